package main

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/weir/weir/cmd/weir/internal/replay"
)

const modelPolicy = `
default_plan: p
labels: [model, spare]
costs: [input, output]
plans:
  p:
    - {name: in, limit: fixed-window 100/m, cost: input, per: model}
    - {name: out, limit: fixed-window 10/m, cost: output, when: {model: [large]}}
`

func denials(r replay.Result) (counts []int64) {
	for _, l := range r.Limits[0].Policy.Limits {
		counts = append(counts, l.Denied)
	}
	return counts
}

func TestLabelsAndNamedCosts(t *testing.T) {
	args := []string{"-policy", named(t, "p.yaml", modelPolicy), "-label", "model=m", "-named-cost", "output=o", "-named-cost", "input=i"}
	for _, traffic := range []string{
		file(t, "time,m,i,o\n2,small,60,50\n1,large,60,10\n3,small,60,0\n4,large,1,\n5,,101,\n6,,,\n7,x,many,1\n8,"+strings.Repeat("x", 4097)+",1,1\n"),
		named(t, "in.jsonl", `{"time":2,"m":"small","i":60.000,"o":50}
			{"time":1,"o":"10","m":"large","i":6E1}
			{"time":3,"m":"small","i":60,"o":0}
			{"time":4,"m":"large","i":1,"o":null}
			{"time":5,"i":101}
			{"time":6}
			{"time":7,"i":"many"}
			{"time":8,"m":"`+strings.Repeat("x", 4097)+`"}`),
	} {
		result, stderr := replayJSON(t, append(args, traffic)...)
		assert.Equal(t, []int64{2, 1}, denials(result), traffic)
		assert.Equal(t, []int64{3, 1, 2}, []int64{result.Limits[0].Allowed, result.Limits[0].TooCostly, result.Skipped}, traffic)
		assert.Contains(t, stderr, `input cost "many"`)
		assert.Contains(t, stderr, `the label "model" has 4097 bytes`)
	}
}

func TestFlagsMustFitThePolicy(t *testing.T) {
	policy, table := named(t, "p.yaml", modelPolicy), file(t, "time,m,i\n1,a,1\n")
	costs := " -named-cost input=i -named-cost output="
	for _, tc := range []struct {
		flags, file string
		status      int
		want        string
	}{
		{"-label model=" + costs, table, 0, ""},
		{costs, table, 2, "uses a label that no flag supplies: add -label model=COLUMN ("},
		{"-label model=m", table, 2, "add -named-cost input=COLUMN -named-cost output=COLUMN"},
		{"-label mdl=m", table, 2, `declares no label "mdl"; did you mean "model"?`},
		{"-label model=m -named-cost Input=i", table, 2, `declares no cost "Input"; did you mean "input"?`},
		{"-label model", table, 2, "want NAME=COLUMN"},
		{"-label model=m -label model=i", table, 2, "given twice"},
		{"-label model=x" + costs, table, 1, `no column "x" for -label model`},
		{"-label model=m" + costs, named(t, "a.jsonl", `{"time":1,"m":"a"}`), 1, `no column "i" for -named-cost input`},
		{"-label model=m" + costs, file(t, "time,m,i\n1,a,1.234\n"), 1, "is ambiguous"},
	} {
		status, _, stderr := command(append([]string{"replay", "-policy", policy, tc.file}, strings.Fields(tc.flags)...)...)
		assert.Equal(t, tc.status, status, stderr)
		assert.Contains(t, stderr, tc.want)
	}
	_, _, stderr := command("replay", "-limit", "1/s", "-label", "a=b", table)
	assert.Contains(t, stderr, "are for -policy")

	args := []string{"replay", "-policy", named(t, "p.yaml", "{costs: [a, b, c, d, e], plans: {p: []}}"), table}
	for _, name := range "abcde" {
		args = append(args, "-named-cost", string(name)+"=i")
	}
	_, _, stderr = command(args...)
	assert.Contains(t, stderr, "names 5 columns, and a request has at most 4")
}

func TestMethods(t *testing.T) {
	const onlyOneClient = `^.* judged as one client.*\n$`
	policy := named(t, "p.yaml", "{default_plan: p, plans: {p: [{name: n, limit: 0/s, routes: [POST /a]}]}}")
	const line = `192.0.2.1 - - [16/Nov/2023:18:17:03 +0000] "%s /a?q HTTP/1.1" 200 1` + "\n"
	for _, tc := range []struct {
		args    []string
		denied  int64
		warning string
	}{
		{[]string{named(t, "access.log", fmt.Sprintf(line+line, "GET", "POST"))}, 1, onlyOneClient},
		{[]string{"-route", "r", "-method", "m", file(t, "time,m,r\n1,GET,/a\n2,post,/a\n")}, 1, onlyOneClient},
		{[]string{"-route", "r", file(t, "time,r\n1,GET /a\n2,POST /a?q HTTP/1.1\n3,POST https://api.example/a\n")}, 2, onlyOneClient},
		{[]string{"-route", "r", file(t, "time,m,r\n1,GET,/a\n2,POST,/a\n")}, 2, "give -method"},
		{[]string{file(t, "time\n1\n")}, 0, "give -route"},
	} {
		result, stderr := replayJSON(t, append(tc.args, "-policy", policy)...)
		assert.Equal(t, tc.denied, result.Limits[0].Denied, tc.args)
		assert.Regexp(t, tc.warning, stderr, tc.args)
	}
}

func TestLockoutsAreCounted(t *testing.T) {
	policy := named(t, "p.yaml", `{default_plan: p, labels: [ip], global: [{name: roomy, limit: 99/s, lockout: 1h}],
  plans: {p: [{name: login, limit: fixed-window 1/s, per: ip, lockout: 1m}, {name: trial, limit: 1/h, lockout: 1h, shadow: true}]}}`)
	// a is locked out from 1 to 61 and from 61 on, and b from 2 on.
	args := []string{"-policy", policy, "-label", "ip=ip", file(t, "time,ip\n1,a\n1,a\n1,a\n2,b\n2,b\n30,a\n60,a\n61,a\n61,a\n")}
	result, _ := replayJSON(t, args...)
	limits := result.Limits[0].Policy.Limits
	require.Len(t, limits, 3)
	assert.Equal(t, replay.PolicyLimit{Plan: "p", Name: "login", Requests: 9, Denied: 6, Lockouts: 3, LockedOut: 3}, limits[1])
	assert.Zero(t, limits[0].Lockouts+limits[2].Lockouts)

	page := filepath.Join(t.TempDir(), "r.html")
	_, stdout, _ := command(append([]string{"replay", "-html", page}, args...)...)
	html, err := os.ReadFile(page)
	require.NoError(t, err)
	for _, output := range []string{stdout, string(html)} {
		assert.Contains(t, output, "3 lockouts under the limit login of plan p, and denied 3 requests that came during one")
	}
}

func TestReplayOfTotalAndKeep(t *testing.T) {
	policy := named(t, "p.yaml", "{default_plan: p, plans: {p: [{name: t, limit: total 2}, {name: d, limit: calendar 1/day, keep: true}]}}")
	result, stderr := replayJSON(t, "-policy", policy, file(t, "time\n1\n2\n100000\n200000\n40000000\n"))
	assert.Equal(t, []int64{2, 1}, denials(result))
	assert.Contains(t, stderr, "a log has no credit")
}
