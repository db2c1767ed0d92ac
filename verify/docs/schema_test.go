package docs

import (
	"encoding/json"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/santhosh-tekuri/jsonschema/v6"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.yaml.in/yaml/v3"

	"github.com/weir/weir/engine"
	"github.com/weir/weir/internal/testing/testenv"
)

// Each of these is a valid policy once %s is replaced by fields of one level.
const (
	atTop    = "{plans: {p: []}, %s}"
	atLimit  = "{labels: [ip], costs: [input], plans: {p: [{name: a, limit: calendar 9/day, %s}]}}"
	atGlobal = "{labels: [class, ip], plans: {p: []}, global: [{name: a, limit: 1000/s, %s}]}"
	atTenant = "{default_plan: p, plans: {p: [{name: a, limit: 1/s}]}, tenants: {t: {%s}}}"
)

// schema compiles the part of the policy's schema that a JSON pointer names.
func schema(t *testing.T, pointer string) *jsonschema.Schema {
	s, err := jsonschema.NewCompiler().Compile(filepath.Join(testenv.Root(t), "docs", "policy.schema.json") + "#" + pointer)
	require.NoError(t, err)
	return s
}

func fill(format string, fields ...string) (all []string) {
	for _, field := range fields {
		all = append(all, fmt.Sprintf(format, field))
	}
	return all
}

// The parser lists a level's fields when it meets an unknown one.
func TestSchemaAndManualHaveTheParsersFields(t *testing.T) {
	manual := pages(t)["docs/policy.md"]
	for pointer, level := range map[string]string{"": atTop, "/definitions/limit": atLimit, "/definitions/tenant": atTenant} {
		_, err := engine.ParsePolicy(fmt.Appendf(nil, level, "zzzzzzzz: 1"))
		require.Error(t, err)
		_, list, ok := strings.Cut(err.Error(), "unknown field: want ")
		require.True(t, ok, err)

		properties := schema(t, pointer).Properties
		assert.ElementsMatch(t, regexp.MustCompile(", | or ").Split(list, -1), slices.Collect(maps.Keys(properties)))
		for name, property := range properties {
			assert.NotEmpty(t, property.Description, name)
			assert.Contains(t, manual, "\n| `"+name+"` |")
		}
	}
}

func assertVerdicts(t *testing.T, parses, validates bool, policies ...[]string) {
	t.Helper()
	s := schema(t, "")
	for _, text := range slices.Concat(policies...) {
		var value any
		if json.Unmarshal([]byte(text), &value) != nil {
			require.NoError(t, yaml.Unmarshal([]byte(text), &value), text)
		}
		_, err := engine.ParsePolicy([]byte(text))
		assert.Equal(t, parses, err == nil, "the parser, on %s: %v", text, err)
		err = s.Validate(value)
		assert.Equal(t, validates, err == nil, "the schema, on %s: %v", text, err)
	}
}

func TestSchemaAcceptsWhatTheParserDoes(t *testing.T) {
	var whole []string
	for _, page := range []string{"docs/policy.md", "docs/fairness.md"} {
		whole = append(whole, code(t, page, "yaml")...)
	}
	for _, name := range []string{"examples/policy.yaml", "engine/testdata/policy-v1.json"} {
		text, err := os.ReadFile(filepath.Join(testenv.Root(t), name))
		require.NoError(t, err)
		whole = append(whole, string(text))
	}
	for _, example := range schema(t, "/definitions/rate").Examples {
		whole = append(whole, fmt.Sprintf(atTenant, fmt.Sprintf("overrides: {a: %s}", example)))
	}
	assertVerdicts(t, true, true, whole, []string{`{"plans": {"p": null}}`},
		fill(atTop, "version: 1", "version: '1'", "labels: []", "costs: [a, 2]", "global: []", "tenants: {}"),
		fill(atLimit, "per: subject", "per: [subject, ip]", "per: 'subject,ip'", "when: {ip: a}", "when: {ip: [1, true, '']}",
			"routes: ['GET /a/{id}/{$}', /b/*, /c*, '*']", "except_routes: []", "except_routes: [/a]", "weighted: true", "shadow: 'No'",
			"cost: input", "lockout: 1h30m", "alert_at: []", "alert_at: [1, '80', 100]",
			"shadow: true, alert_at: [150, '10000']", "keep: true", "keep: 'off'"),
		fill(atGlobal, "fair: true", "fair: 'no'", "fair: true, weights: {p: 1000}", "fair: true, weights: {p: '04'}", "fair: true, priority: {class: [1, 2, c, '']}"),
		fill(atTenant, "", "plan: p", "zone: UTC", "billing_day: 31", "billing_day: '08'"))
}

func TestSchemaRefusesWhatTheParserDoes(t *testing.T) {
	assertVerdicts(t, false, false,
		[]string{"[]", "{}", "plans: {}", "plans: {'': []}", "plans: {p: {}}", "plans: {p: [{name: a}]}", "plans: {p: [{limit: 1/s}]}",
			"plans: {p: [{name: '', limit: 1/s}]}", "plans: {p: [{name: a, limit: 5}]}"},
		fill(atTop, "other: 1", "version: 2", "default_plan: [p]", "default_plan: null", "labels: ip", "labels: [a, a]", "labels: [subject]",
			"labels: ['a,b']", "costs: ['']", "costs: [a, a]", "global: {}", "global: [{name: a}]", "tenants: []", "tenants: {t: p}"),
		fill(atLimit, "other: 1", "per: []", "per: {ip: 1}", "when: [ip]", "when: {ip: []}", "when: {ip: null}", "routes: []", "routes: /a",
			"routes: ['']", "routes: [/.*]", "except_routes: /a", "except_routes: [/.*]", "weighted: 1", "shadow: maybe", "cost: ''",
			"cost: [input]", "lockout: 60", "lockout: ''", "alert_at: 80", "alert_at: [0]", "shadow: true, alert_at: [10001]", "alert_at: [0.8]", "alert_at: [80%]",
			"keep: 1"),
		fill(atGlobal, "fair: 1"),
		fill(fmt.Sprintf(atGlobal, "fair: true, %s"), "weights: [4]", "weights: {p: 0}", "weights: {p: 1001}", "weights: {p: 0.5}", "priority: [a, b]", "priority: {}",
			"priority: {class: a}", "priority: {class: [a]}", "priority: {class: [a, a]}", "priority: {class: [a, b, c, d, e]}", "priority: {class: [a, b], ip: [a, b]}"),
		fill(atTenant, "other: 1", "plan: [p]", "zone: 9", "billing_day: 0", "billing_day: 32", "billing_day: '32'", "overrides: [a]", "overrides: {a: 5}"))
}

// These are the kinds of mistake that the manual says need weir check.
func TestSchemaLeavesMeaningToTheParser(t *testing.T) {
	assertVerdicts(t, false, true,
		fill(atTop, "default_plan: other"), fill(atLimit, "per: other", "cost: other", "lockout: soon", "alert_at: [101]"),
		fill(atLimit, "fair: true"), fill(atGlobal, "weights: {p: 2}", "fair: true, weights: {other: 2}"),
		fill(atTenant, "zone: Mars/Olympus", "overrides: {a: often}"))
}
