package engine

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.yaml.in/yaml/v3"
	"golang.org/x/text/encoding/unicode"
)

const (
	parseRules   = "plans:\n  free:\n    - {name: a, limit: 1/s}\n" // line 4 is next
	parseTenants = parseRules + "tenants:\n  ok: {plan: free}\n"    // line 6 is next
	parseTenant  = parseTenants + "  acme:\n    plan: free\n"       // line 8 is next
	// parseRule is a limit's name, under some labels and costs. Line 6 is next.
	parseRule = "labels: [ip, model]\ncosts: [input, output]\nplans:\n  free:\n    - name: a\n"
	// parseLimit gives it a limit. Line 7 is next.
	parseLimit = parseRule + "      limit: calendar 9/day\n"
)

func parseFormat1() *Policy {
	return &Policy{
		DefaultPlan: "free",
		Global:      []Rule{{Name: "site", Limit: "50000/s"}},
		Plans: map[string][]Rule{"internal": {}, "free": {
			{Name: "user", Limit: "sliding-window 100/m", Per: "subject"},
			{Name: "search", Limit: "sliding-log 5/m", Routes: []string{"/search", "/find"}, Shadow: true},
			{Name: "month", Limit: "calendar 10000/month", Weighted: true},
		}},
		Tenants: map[string]Tenant{"007": {}, "café😀": {
			Plan: "free", Zone: "Asia/Tokyo", BillingDay: 31, Overrides: map[string]string{"month": "calendar 5000000/month"},
		}},
	}
}

func parseValid(t testing.TB, text string) *Policy {
	t.Helper()
	p, err := ParsePolicy([]byte(text))
	require.NoError(t, err)
	return p
}

func TestParseFormat1HoweverSaved(t *testing.T) {
	for _, path := range []string{"testdata/policy-v1.yaml", "testdata/policy-v1.json"} {
		p, err := LoadPolicy(path)
		require.NoError(t, err)
		assert.Equal(t, parseFormat1(), p)

		data, err := os.ReadFile(path)
		require.NoError(t, err)
		crlf := strings.ReplaceAll(string(data), "\n", "\r\n")
		texts := []string{crlf, "\ufeff" + crlf}
		for _, order := range []unicode.Endianness{unicode.LittleEndian, unicode.BigEndian} {
			text, err := unicode.UTF16(order, unicode.UseBOM).NewEncoder().String(crlf)
			require.NoError(t, err)
			texts = append(texts, text)
		}
		for _, text := range texts {
			assert.Equal(t, parseFormat1(), parseValid(t, text))
		}
	}
}

func TestParseAcceptsDocumentMarkers(t *testing.T) {
	for _, head := range []string{
		"%YAML 1.2\n---\n", "%YAML 1.2\n", "%YAML 1.1\n---\n", "# a\n\n%YAML  1.2 # b\n--- # c\n", "---\n", "---\n# a\n---\n",
		"\ufeff%YAML 1.2\r\n---\r\n", "%TAG !a! tag:a,2000:\n%YAML 1.2\n---\n",
	} {
		for _, tail := range []string{"", "...\n", "---\n", "---\n# a\n"} {
			assert.Equal(t, parseValid(t, parseRules), parseValid(t, head+parseRules+tail), "%q", head+tail)
		}
		for _, mistake := range []string{"oops: 1", "a: b: c", "default_plan: pro"} {
			_, err := ParsePolicy([]byte(head + parseRules + mistake))
			assert.ErrorContains(t, err, fmt.Sprintf("line %d: ", 4+strings.Count(head, "\n")), "%q", head+mistake)
		}
	}
	assert.Contains(t, parseValid(t, "plans: {? 'a\n%YAML 1.2\n' : []}").Plans, "a %YAML 1.2 ")
}

func TestParseAcceptsNumbersAndSwitchesHoweverSpelled(t *testing.T) {
	const form = `{"version": %s, "plans": {"p": [{"name": "a", "limit": "1/s", "weighted": %s, "shadow": %s}]},
		"tenants": {"t": {"plan": "p", "billing_day": %s}}}`
	want := &Policy{
		Plans:   map[string][]Rule{"p": {{Name: "a", Limit: "1/s", Weighted: true}}},
		Tenants: map[string]Tenant{"t": {Plan: "p", BillingDay: 8}},
	}
	for _, spelled := range [][]any{
		{`"1"`, `"true"`, `"false"`, `"8"`}, {`'1'`, `'True'`, `'FALSE'`, `'08'`}, {`1.0`, `yes`, `no`, `8.0`}, {`"1.0"`, `On`, `Off`, `08`},
	} {
		assert.Equal(t, want, parseValid(t, fmt.Sprintf(form, spelled...)), spelled)
	}
}

func TestParseMarshalled(t *testing.T) {
	for _, marshal := range []func(any) ([]byte, error){json.Marshal, yaml.Marshal} {
		data, err := marshal(parseFormat1())
		require.NoError(t, err)
		assert.Equal(t, parseFormat1(), parseValid(t, string(data)))

		data, err = marshal(Policy{Plans: map[string][]Rule{"open": nil}})
		require.NoError(t, err)
		assert.Contains(t, parseValid(t, string(data)).Plans, "open")
	}
}

const parseGateway = `
labels: [ip, model]
costs: [input, output]
global:
  - {name: address, limit: 300/m, per: ip}
plans:
  pro:
    - {name: login, limit: sliding-log 5/15m, per: [subject, ip], routes: [POST /login], lockout: 1h}
    - {name: posts, limit: 10/s, routes: ["/users/{id}/posts", "*/feed"], except_routes: [/users/me]}
    - {name: in, limit: 40000/m, cost: input, when: {model: large}}
    - {name: out, limit: 8000/m, cost: output, when: {model: [1.10, no, "null", ""], ip: ["::1"]}}
    - {name: month, limit: calendar 10000/month, alert_at: [100, "80"]}
`

func TestParseGatewayFieldsSurviveRoundTrips(t *testing.T) {
	want := &Policy{
		Labels: []string{"ip", "model"},
		Costs:  []string{"input", "output"},
		Global: []Rule{{Name: "address", Limit: "300/m", Per: "ip"}},
		Plans: map[string][]Rule{"pro": {
			{Name: "login", Limit: "sliding-log 5/15m", Per: "subject,ip", Routes: []string{"POST /login"}, Lockout: "1h"},
			{Name: "posts", Limit: "10/s", Routes: []string{"/users/{id}/posts", "*/feed"}, ExceptRoutes: []string{"/users/me"}},
			{Name: "in", Limit: "40000/m", Cost: "input", When: map[string][]string{"model": {"large"}}},
			{Name: "out", Limit: "8000/m", Cost: "output", When: map[string][]string{"model": {"1.10", "no", "null", ""}, "ip": {"::1"}}},
			{Name: "month", Limit: "calendar 10000/month", AlertAt: []int{100, 80}},
		}},
	}
	require.Equal(t, want, parseValid(t, parseGateway))

	for _, codec := range []struct {
		marshal   func(any) ([]byte, error)
		unmarshal func([]byte, any) error
	}{{json.Marshal, json.Unmarshal}, {yaml.Marshal, yaml.Unmarshal}} {
		data, err := codec.marshal(want)
		require.NoError(t, err)
		assert.Equal(t, want, parseValid(t, string(data)))
		decoded := new(Policy)
		require.NoError(t, codec.unmarshal(data, decoded))
		assert.Equal(t, want, decoded)
	}
}

func TestParseKeepsText(t *testing.T) {
	for _, id := range []string{"007", "1e3", "no", "null", "~", "0x1F", "1_000", "1.10", "2026-01-01", "True"} {
		assert.Contains(t, parseValid(t, parseTenants+"  "+id+": {plan: free}").Tenants, id)
	}
	p := parseValid(t, "plans: {1.10: []}\ntenants: {a: {plan: 1.10, billing_day: 010}}")
	assert.Equal(t, Tenant{Plan: "1.10", BillingDay: 10}, p.Tenants["a"])
}

func TestParseMerges(t *testing.T) {
	p := parseValid(t, `
plans: {free: &rules [{name: a, limit: 1/s}], pro: *rules}
tenants:
  a: &a {plan: free, billing_day: 2}
  b: &b {plan: pro, zone: Asia/Tokyo}
  c: &c {<<: [*a, *b], billing_day: 3}
  d: {<<: [*c, *b]}
  "<<": *a
`)
	assert.Equal(t, []Rule{{Name: "a", Limit: "1/s"}}, p.Plans["pro"])
	merged := Tenant{Plan: "free", Zone: "Asia/Tokyo", BillingDay: 3}
	assert.Equal(t, merged, p.Tenants["c"])
	assert.Equal(t, merged, p.Tenants["d"])
	assert.Equal(t, p.Tenants["a"], p.Tenants["<<"])
}

type parseMistake struct {
	text  string
	line  int
	cause string
}

func parseMistakes() []parseMistake {
	padding := strings.Repeat("  x: {}\n", 40)
	return []parseMistake{
		{"", 1, "empty"},
		{"# nothing\n", 1, "empty"},
		{"[]", 1, "want a mapping"},
		{"{}", 1, "at least one plan"},
		{parseRules + "---\n" + parseRules, 4, "second YAML document"},
		{"future: 1\nversion: 2\n", 2, `want version 1, the only one that this release reads, got "2"`},
		{"version: '1.1'\n", 1, "want version 1"},
		{"%YAML 2.0\n---\n" + parseRules, 1, "incompatible"},
		{"---\n---\n", 1, "empty"},
		{parseRules + "---\n---\n" + parseRules, 5, "second YAML document"},
		{parseRules + "plan: x", 4, "plan: unknown field"},
		{parseRules + "default_plan: pro", 4, `no plan "pro"`},
		{parseRules + "default_plan: null", 4, "no value"},
		{parseRules + "  free: []", 4, "repeated from line 2"},
		{parseRules + "  pro:\n", 4, "or [] for none, got nothing"},
		{parseRules + "  pro: null\n", 4, "or [] for none"},
		{parseRules + "    - {name: A, limit: 1/s}", 4, "repeats"},
		{parseRules + "    - {name: b}", 4, "a limit is required"},
		{parseRules + "    - name: b\n      limit: often", 5, "often"},
		{parseRules + "    - {name: b, limit: 1/s, limit: 2/s}", 4, "repeated"},
		{parseRules + "    - {name: b, limit: 1/s, route: /a}", 4, "unknown field"},
		{parseRules + "    - {name: b, limit: 1/s, routes: []}", 4, "the list is empty"},
		{parseRules + "    - {name: b, limit: 1/s, routes: /a}", 4, "want a list"},
		{parseRules + "    - name: b\n      routes:\n      - /b$\n      - /c$\n      limit: 1/s", 6, "as in /login/{$}"},
		{parseLimit + "      routes:\n      - /v[0-9]+/chat", 8, "as in /v*/chat"},
		{parseLimit + "      routes:\n      - /(a|b)", 8, "list each alternative"},
		{parseLimit + "      routes: ['/search?q=x']", 7, "write the path alone"},
		{parseRules + "    - {name: b, limit: 1/s, shadow: 1}", 4, "true or false"},
		{parseRules + "    - {name: [b], limit: 1/s}", 4, "want text, got a list"},
		{parseRules + "    - {name: !!binary YQ==, limit: 1/s}", 4, "tag"},
		{parseTenants + "  'ok': {}", 6, "repeated from line 5"},
		{parseTenants + "  acme: {}", 6, "needs a plan"},
		{parseTenants + "  [a]: {}", 6, "as a key"},
		{parseTenants + "  a: {plan: " + strings.Repeat("x", 4097) + "}", 6, "the most is 4096"},
		{parseTenant + "    zone: Mars/Olympus", 8, "unknown time zone"},
		{parseTenant + "    day: 1", 8, "unknown field"},
		{parseTenant + "    billing_day: 0", 8, "from 1 to 31"},
		{parseTenant + "    billing_day: 32", 8, "from 1 to 31"},
		{parseTenant + "    billing_day: 1.5", 8, "from 1 to 31"},
		{parseTenant + "    overrides:\n      a: 2/s\n      b: 2/s", 10, `no limit "b"`},
		{parseTenant + "    <<: text", 8, "to merge"},
		{parseTenant + "    <<: {}\n    <<: {}", 9, "repeated"},
		{parseTenants + "  a: &a {<<: *a}", 6, "inside its own anchor"},
		{parseTenants + "  a: *b\n" + padding, 6, "unknown anchor"},
		{parseTenants + "  a: {plan: free\n" + padding, 6, "bad YAML"},
		{parseTenants + "  a: 'free\n" + padding, 6, "bad YAML"},
		{parseTenants + padding + " a: {}\n" + padding, 46, "bad YAML"},
		{parseTenant + "\tzone: UTC\n" + padding, 8, "tab"},
		{parseTenants + "  a\x01: {}\n" + padding, 6, "control characters"},
		{parseTenants + "  caf\xe9: {}\n" + padding, 6, "UTF-8"},
		{"plans:\n\tfree: []", 2, "indent with spaces"},
		{"a: b: c", 1, "bad YAML"},
		{"{\n\"plans\": {\n\"a\": []\n\"b\": []}}", 4, "bad JSON"},
		{"{\n\"plans\": {\n\"a\": [],\n\"a\": []}}", 4, "repeated from line 3"},
		{"{\"plans\": {\"a\": [\n],\n\"b\": [\n{\"name\": \"x\"}]}}", 4, "a limit is required"},

		{parseRules + "label: [ip]", 4, `did you mean "labels"?`},
		{parseRules + "labels: ip", 4, "labels: want a list of names"},
		{parseRules + "labels:\n- ip\n- ip", 6, `the label "ip" is repeated`},
		{parseRules + "labels:\n- ip\n- Subject", 6, "every request has a subject"},
		{parseRules + "labels:\n- ip, model", 5, "no comma"},
		{parseRules + "labels:\n- ''", 5, "a name is required"},
		{parseRules + "costs: {input: 1}", 4, "costs: want a list of names"},
		{parseRules + "costs:\n- input\n- input", 6, `the cost "input" is repeated`},
		{parseRules + "costs:\n- ''", 5, "a name is required"},
		{parseRules + "costs:\n" + parseNumbered("- c%d\n", 33), 37, "at most 32 costs"},
		{parseLimit + "      per: modeel", 7, `"modeel", which is not declared under labels; did you mean "model"?`},
		{parseLimit + "      per: [ip, subjet]", 7, `did you mean "subject"?`},
		{parseLimit + "      per: IP", 7, `did you mean "ip"?`},
		{parseLimit + "      per: [ip, ip]", 7, `the label "ip" is repeated`},
		{parseLimit + "      per: []", 7, "the list is empty"},
		{parseLimit + "      per: {ip: 1}", 7, "want text or a list"},
		{parseLimit + "global:\n- {name: g, limit: 1/s, per: [ip, subject]}", 8, "move it to a plan"},
		{"labels: [a, b, c, d, e, f, g, h, i]\n" + parseRules + "    - {name: b, limit: 1/s, per: [a, b, c, d, e, f, g, h, i]}", 5, "at most 8 labels"},
		{parseLimit + "      when:\n        ip: a\n        modl: b", 9, `the label "modl" is not declared under labels; did you mean "model"?`},
		{parseLimit + "      when:\n        model: []", 8, "would never apply"},
		{parseLimit + "      when:\n        model:", 8, "got nothing"},
		{parseLimit + "      when: large", 7, "want a mapping"},
		{parseLimit + "      cost: outpu2", 7, `the cost "outpu2" is not declared under costs; did you mean "output"?`},
		{parseLimit + "      cost: [input, output]", 7, "want text, got a list"},
		{parseLimit + "      cost: ''", 7, "it is empty"},
		{parseRules + "    - {name: b, limit: 1/s, cost: input}", 4, "not declared under costs"},
		{parseLimit + "      routes:\n      - GET /a\n      - ''", 9, "routes.1: a route is a path prefix"},
		{parseLimit + "      routes: [/a, /b]\n      except_routes:\n      - /a/b\n      - POST /a/.*", 10, "except_routes.1: a route is not a regular expression"},
		{parseLimit + "      routes: [/users/{id}]", 7, "put a route with braces in quotes"},
		{parseLimit + "      except_routes: /a", 7, "want a list of routes"},
		{parseLimit + "      except-routes: [/a]", 7, `did you mean "except_routes"?`},
		{parseLimit + "      lockout: soon", 7, `"soon"`},
		{parseLimit + "      lockout: 60", 7, "a lockout"},
		{parseLimit + "      lockout: 0s", 7, "lockout: "},
		{parseLimit + "      lockout: 1500us", 7, "whole milliseconds"},
		{parseLimit + "      lockout: 3661d", 7, "3660d"},
		{parseLimit + "      lockout: ''", 7, "it is empty"},
		{parseLimit + "      alert_at: 80", 7, "want a list of percentages"},
		{parseLimit + "      alert_at:\n      - 50\n      - 80%", 9, `a whole number from 1 to 100, got "80%"`},
		{parseLimit + "      alert_at: [0.8]", 7, "a whole number from 1 to 100"},
		{parseLimit + "      alert_at: [0]", 7, "from 1 to 100, got 0"},
		{parseLimit + "      alert_at: [80, 101]", 7, "from 1 to 100, got 101"},
		{parseRule + "      limit: 9/s\n      alert_at: [80]", 7, "needs a calendar or a fixed window, and this is a token-bucket"},
		{parseLimit + "      alert_at: [80]\ntenants:\n  t:\n    plan: free\n    overrides:\n      a: 9/s", 12, "overrides.a: alert_at needs a calendar"},
		{parseLimit + "tenants:\n  t: {plan: free, overrides: {aa: 9/s}}", 8, `did you mean "a"?`},
	}
}

func parseNumbered(format string, n int) string {
	var b strings.Builder
	for i := range n {
		fmt.Fprintf(&b, format, i)
	}
	return b.String()
}

func TestParseMistakes(t *testing.T) {
	for _, m := range parseMistakes() {
		for _, text := range []string{m.text, "\ufeff" + strings.ReplaceAll(m.text, "\n", "\r\n")} {
			p, err := ParsePolicy([]byte(text))
			assert.Nil(t, p)
			assert.ErrorContains(t, err, fmt.Sprintf("policy: line %d: ", m.line), "%.200q", text)
			assert.ErrorContains(t, err, m.cause, "%.200q", text)
		}
	}
}

func TestParseRefusesAliasBlowUps(t *testing.T) {
	nested, merges := "- &a0 [x]\n", "- &a0 {}\n"
	for i := range 70 {
		nested += fmt.Sprintf("- &a%d [*a%d, *a%[2]d]\n", i+1, i)
		merges += fmt.Sprintf("- &a%d {<<: [*a%d, *a%[2]d]}\n", i+1, i)
	}
	aliases := strings.Repeat("- *a\n", 10_000)
	for _, text := range []string{
		nested, merges,
		"- &a [" + strings.Repeat("x,", 1000) + "]\n" + aliases,
		"- &a " + strings.Repeat("x", 4000) + "\n" + aliases,
	} {
		_, err := ParsePolicy([]byte(text))
		assert.ErrorContains(t, err, "aliases expand to more than 32 MiB")
	}
}

// Each of these would take over a gigabyte as a tree, if it filled a file.
func TestParseRefusesTooManyEntries(t *testing.T) {
	for _, entry := range []string{"a,", "[", "- ", "? ", "a:\n", "a:\u0085", "-\r"} {
		_, err := ParsePolicy([]byte("\nplans: {p: {" + strings.Repeat(entry, 1_650_000)))
		assert.ErrorContains(t, err, "more than 1650000 keys, list items and comments", "%q", entry)
	}
}

func TestParseRefusesTooManyLimits(t *testing.T) {
	text := "global:\n" + strings.Repeat("- {name: a, limit: 1/s}\n", 400) + "plans:\n"
	for i := range 251 {
		text += fmt.Sprintf("  p%d: []\n", i)
	}
	_, err := ParsePolicy([]byte(text))
	assert.ErrorContains(t, err, "line 402: plans: there are 100400 limits")
}

func TestParseRefusesTooManyPlans(t *testing.T) {
	p := &Policy{Plans: make(map[string][]Rule, 500_001)}
	for i := range 500_000 {
		p.Plans[strconv.Itoa(i)] = nil
	}
	require.NoError(t, checkCounts(p))
	p.Plans["more"] = nil
	assert.ErrorContains(t, checkCounts(p), "there are 500001 plans: the most is 500000")
}

func TestLoadPolicyErrors(t *testing.T) {
	path := filepath.Join(t.TempDir(), "p.yaml")
	_, err := LoadPolicy(path)
	require.ErrorIs(t, err, os.ErrNotExist)

	require.NoError(t, os.WriteFile(path, []byte(parseRules+"oops: 1"), 0o600))
	_, err = LoadPolicy(path)
	assert.ErrorContains(t, err, path+": line 4: oops")

	require.NoError(t, os.Truncate(path, maxPolicyBytes+1))
	_, err = LoadPolicy(path)
	assert.ErrorContains(t, err, "larger than 16 MiB")
}

func parseManyTenants(n int) string {
	var b strings.Builder
	b.WriteString(parseRules + "tenants:\n  t0: &t {plan: free, zone: Asia/Tokyo, billing_day: 5}\n")
	for i := 1; i < n; i++ {
		fmt.Fprintf(&b, "  t%d: *t\n", i)
	}
	return b.String()
}

func TestParseManyTenants(t *testing.T) {
	p := parseValid(t, parseManyTenants(100_000))
	assert.Len(t, p.Tenants, 100_000)
	assert.Equal(t, Tenant{Plan: "free", Zone: "Asia/Tokyo", BillingDay: 5}, p.Tenants["t99999"])
}

func BenchmarkParsePolicy(b *testing.B) {
	for _, n := range []int{10_000, 100_000} {
		b.Run(fmt.Sprint("tenants=", n), func(b *testing.B) {
			text := parseManyTenants(n)
			for b.Loop() {
				parseValid(b, text)
			}
		})
	}
}

// Any text is refused with a line, or is a policy that survives being written out.
func FuzzParsePolicy(f *testing.F) {
	for _, m := range parseMistakes() {
		f.Add([]byte(m.text))
	}
	f.Add([]byte(parseGateway))
	for _, path := range []string{"testdata/policy-v1.yaml", "testdata/policy-v1.json"} {
		data, err := os.ReadFile(path)
		require.NoError(f, err)
		f.Add(data)
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		p, err := ParsePolicy(data)
		if err != nil {
			require.Regexp(t, `^engine: policy: line [1-9]\d*: .`, err.Error())
			return
		}
		first, err := json.Marshal(p)
		require.NoError(t, err)
		second, err := json.Marshal(parseValid(t, string(first)))
		require.NoError(t, err)
		require.Equal(t, string(first), string(second))
	})
}
