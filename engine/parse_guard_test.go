package engine

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestParseMistakesInFairAndAuto(t *testing.T) {
	const (
		head   = "labels: [class, ip]\ndefault_plan: free\nplans: {free: [], pro: []}\nglobal:\n  - name: g\n" // line 6 is next
		bucket = head + "    limit: 1000/s\n"                                                                  // line 7 is next
		fair   = bucket + "    fair: true\n"                                                                   // line 8 is next
		auto   = head + "    limit: in-flight auto\n"                                                          // line 7 is next
	)
	for _, m := range []parseMistake{
		{bucket + "    fair: 1", 7, "true or false"},
		{bucket + "    fair:", 7, "got nothing"},
		{bucket + "    Fair: true", 7, `did you mean "fair"?`},
		{bucket + "    fairness: true", 7, "unknown field"},
		{head + "    limit: 1000/s fair", 6, `unknown option "fair"`},
		{parseRule + "      limit: 100/s\n      fair: true", 7, "move it under global"},
		{head + "    limit: fixed-window 100/s\n    fair: true", 7, "needs a token bucket or an in-flight limit, and this is a fixed-window"},
		{head + "    limit: leaky-bucket 100/s\n    fair: true", 7, "needs a token bucket or an in-flight limit"},
		{head + "    limit: 100/s burst=5\n    fair: true", 6, "needs a burst of at least 30"},
		{fair + "    per: ip", 8, "one allowance"},
		{fair + "    lockout: 1m", 8, "cannot have a lockout"},

		{bucket + "    weights: {pro: 4}", 7, "needs fair: true"},
		{bucket + "    fair: false\n    weights: {pro: 4}", 8, "needs fair: true"},
		{fair + "    weight: {pro: 4}", 8, `did you mean "weights"?`},
		{fair + "    weights: 4", 8, "such as {pro: 4, free: 1}"},
		{fair + "    weights:\n      - pro: 4", 8, "such as {pro: 4, free: 1}, got a list"},
		{fair + "    weights: pro=4", 8, "such as {pro: 4, free: 1}"},
		{fair + "    weights:\n      free: 1\n      Pro: 4", 10, `did you mean "pro"?`},
		{fair + "    weights: {acme: 4}\ntenants: {acme: {plan: pro}}", 8, `the plan "acme" is not declared`},
		{fair + "    weights:\n      pro: 4\n      pro: 2", 10, "repeated from line 9"},
		{fair + "    weights:\n      pro: 4\n      free: 0", 10, "from 1 to 1000, got 0"},
		{fair + "    weights: {pro: -1}", 8, "from 1 to 1000"},
		{fair + "    weights: {pro: 1001}", 8, "from 1 to 1000, got 1001"},
		{fair + "    weights: {pro: 0.5}", 8, `a whole number from 1 to 1000, got "0.5"`},
		{fair + "    weights: {pro: 80%}", 8, `a whole number from 1 to 1000, got "80%"`},
		{fair + "    weights: {pro:4}", 8, "pro:4"},

		{bucket + "    priority: {class: [a, b]}", 7, "needs fair: true"},
		{fair + "    priority: high", 8, "such as {class: [interactive, batch]}"},
		{fair + "    priority: [interactive, batch]", 8, "such as {class: [interactive, batch]}, got a list"},
		{fair + "    priority: {}", 8, "want one label"},
		{fair + "    priority: {class: [a, b], ip: [c, d]}", 8, "got 2 labels"},
		{fair + "    priority: {interactive: 1, batch: 2}", 8, "a list of the label's values"},
		{fair + "    priority:\n      class: interactive, batch", 9, "such as [interactive, batch]"},
		{fair + "    priority:\n      clas: [a, b]", 9, `did you mean "class"?`}, //nolint:misspell // it is the slip under test
		{fair + "    priority: {plan: [pro, free]}", 8, `the label "plan" is not declared under labels`},
		{fair + "    priority: {class: [a]}", 8, "2 to 4 values"},
		{fair + "    priority: {class: [a, b, c, d, e]}", 8, "2 to 4 values"},
		{fair + "    priority:\n      class:\n      - a\n      - b\n      - a", 12, `the value "a" is repeated`},
		{head + "    limit: 50/s\n    fair: true\n    priority: {class: [a, b]}", 6, "needs a burst of at least 70"},

		{head + "    limit: auto", 6, `write "in-flight auto"`},
		{head + "    limit: 100/s auto", 6, `write "in-flight auto"`},
		{head + "    limit: token-bucket auto", 6, `write "in-flight auto"`},
		{head + "    limit: in-flight 100 auto", 6, `write "in-flight auto"`},
		{head + "    limit: in-flight adaptive", 6, `write "in-flight auto"`},
		{head + "    limit: in-flight min=4 max=100", 6, `write "in-flight auto"`},
		{head + "    limit: inflight auto", 6, `unknown algorithm "inflight"`},
		{head + "    limit: in-flight auto 100", 6, "takes min= and max="},
		{head + "    limit: in-flight auto start=10", 6, "takes min= and max="},
		{head + "    limit: in-flight auto min=1 min=2", 6, "once each"},
		{head + "    limit: in-flight auto min=4, max=100", 6, `min must be a whole number and not negative, got "4,"`},
		{head + "    limit: in-flight auto max=1k", 6, "max must be a whole number"},
		{head + "    limit: in-flight auto max=0", 6, "max must be at least 1"},
		{head + "    limit: in-flight auto min=0", 6, "min must be from 1 to max"},
		{head + "    limit: in-flight auto min=2000", 6, "max, which is 1000, got 2000"},
		{head + "    limit: in-flight auto max=9000000000000000000", 6, "9000000000000000000"},
		{auto + "    max: 100", 7, "unknown field"},
		{auto + "    per: ip", 7, "one allowance"},
		{auto + "    lockout: 1m", 7, "lockout"},
		{parseRule + "      limit: in-flight auto", 6, "move it under global"},
		{parseTenant + "    overrides:\n      a: in-flight auto", 9, "move it under global"},
	} {
		_, err := ParsePolicy([]byte(m.text))
		assert.ErrorContains(t, err, fmt.Sprintf("policy: line %d: ", m.line), m.text)
		assert.ErrorContains(t, err, m.cause, m.text)
		t.Log(err)
	}
}

func TestParseAcceptsAutoHoweverSpelled(t *testing.T) {
	for _, limit := range []string{"in-flight auto", "In-Flight AUTO", "in-flight auto max=9 min=9", "in-flight  auto min = 4 max = 50"} {
		parseValid(t, "plans: {p: []}\nglobal: [{name: g, limit: "+limit+"}]")
	}
}
