package main

import (
	"compress/gzip"
	"encoding/json"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/weir/weir/cmd/weir/internal/replay"
	"github.com/weir/weir/internal/testing/testenv"
)

func command(args ...string) (status int, stdout, stderr string) { return piped("", args...) }

func piped(stdin string, args ...string) (status int, stdout, stderr string) {
	var out, errs strings.Builder
	status = run(args, strings.NewReader(stdin), &out, &errs)
	return status, out.String(), errs.String()
}

func replayJSON(t *testing.T, args ...string) (result replay.Result, stderr string) {
	t.Helper()
	status, stdout, stderr := command(append([]string{"replay", "-json"}, args...)...)
	require.Zero(t, status, stderr)
	require.NoError(t, json.Unmarshal([]byte(stdout), &result))
	return result, stderr
}

func file(t *testing.T, text string) string { return named(t, "in.CSV", text) }

func named(t *testing.T, name, text string) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), name)
	require.NoError(t, os.WriteFile(path, []byte(text), 0o600))
	return path
}

func packed(t *testing.T, text string) string {
	var b strings.Builder
	w := gzip.NewWriter(&b)
	_, err := w.Write([]byte(text))
	require.NoError(t, err)
	require.NoError(t, w.Close())
	return b.String()
}

// The values come from a separate model in exact fractions.
func TestRealTraces(t *testing.T) {
	type want struct {
		limit         string
		allowed, peak int64 // peak 0: the model gives none
	}
	for _, tc := range []struct {
		file           string
		args           []string
		requests, keys int64
		want           []want
	}{
		{"nasa_19950701.tsv", []string{"-key", "host"}, 9999, 936, []want{
			{"token-bucket 5/m burst=3", 8687, 7},
			{"leaky-bucket 5/m capacity=4", 9349, 0},
			{"fixed-window 5/m", 9249, 10},
			{"sliding-window 5/m slots=10", 8620, 5},
			{"sliding-log 5/m", 8692, 5},
			{"sliding-log 2/10s", 8154, 2},
		}},
		{"azure_llm_code.csv", []string{"-cost", "ContextTokens"}, 8819, 1, []want{
			{"token-bucket 300000/m", 6840, 0},
			{"fixed-window 300000/m", 4989, 0},
			{"sliding-window 300000/m slots=10", 4300, 0},
		}},
		{"apache_combined.log", nil, 10000, 1753, []want{{"sliding-log 10/10s", 9847, 0}}},
	} {
		t.Run(tc.file, func(t *testing.T) {
			args := append([]string{testenv.Data(t, "traces/"+tc.file)}, tc.args...)
			for _, w := range tc.want {
				args = append(args, "-limit", w.limit)
			}
			got, stderr := replayJSON(t, args...)
			if tc.keys == 1 {
				assert.Regexp(t, `^weir: .*: all 8819 requests were judged as one client: .*\n$`, stderr)
			} else {
				assert.Empty(t, stderr)
			}
			assert.Equal(t, tc.requests, got.Requests)
			assert.Equal(t, tc.keys, got.Keys)
			require.Len(t, got.Limits, len(tc.want))
			for i, w := range tc.want {
				assert.Equal(t, w.allowed, got.Limits[i].Allowed, w.limit)
				assert.Equal(t, tc.requests-w.allowed, got.Limits[i].Denied, w.limit)
				if w.peak > 0 {
					assert.Equal(t, w.peak, *got.Limits[i].Peak, w.limit)
				}
			}
		})
	}
}

func TestJSON(t *testing.T) {
	path := file(t, "time,k,n\n0,a,1\n0,a,1\n0,a,1\n0,a,1\n0,b,4\n")
	_, stdout, _ := command("replay", "-key", "k", path, "-cost", "n", "-json", "-limit", "leaky-bucket 2/s capacity=3")
	assert.JSONEq(t, `{"requests": 5, "keys": 2, "skipped": 0, "late": 0, "limits": [{
		"limit": "leaky-bucket 2/s capacity=3", "allowed": 3, "denied": 2, "peak": 3,
		"too_costly": 1, "table_full": 0, "denied_keys": 2,
		"queue": {"delayed": 2, "mean_delay_seconds": 0.75, "max_delay_seconds": 1},
		"most_denied": [{"key": "a", "requests": 4, "denied": 1}, {"key": "b", "requests": 1, "denied": 1}]}]}`, stdout)
}

func TestOrderAndPeak(t *testing.T) {
	for name, tc := range map[string]struct {
		rows                string
		allowed, peak, late int64
	}{
		"ties in file order":  {"5,2\n5,1\n5,1\n", 1, 2, 0},
		"sorted by time":      {"300,2\n0,2\n", 2, 2, 0},
		"a late row":          {"100,2\n400,2\n99,2\n", 2, 2, 1},
		"inside one period":   {"9,2\n18.999999999,2\n", 2, 4, 0},
		"a full period apart": {"9,2\n19,2\n", 2, 2, 0},
	} {
		got, stderr := replayJSON(t, file(t, "time,n\n"+tc.rows), "-cost", "n", "-limit", "fixed-window 2/10s")
		assert.Equal(t, []int64{tc.allowed, tc.peak, tc.late}, []int64{got.Limits[0].Allowed, *got.Limits[0].Peak, got.Late}, name)
		assert.Equal(t, tc.late > 0, strings.Contains(stderr, "-reorder 5m1s"), name)
	}
}

func TestFilesOfAnyFormatAreMerged(t *testing.T) {
	// The limit passes the first of each ten seconds' rows, and each file has one of those.
	const log = `b - - [01/Jan/1970:00:00:10 +0000] "GET / HTTP/1.1" 200 1` + "\n" + `b - - [01/Jan/1970:00:00:00 +0000] "GET / HTTP/1.1" 200 2`
	status, stdout, stderr := piped(log, "replay", "-json", "-limit", "fixed-window 3/10s", "-key", "ip", "-cost", "bytes",
		named(t, "a.CSV.GZ", packed(t, "time,ip,bytes\n0,b,3\n21,b,1\n")), "-", named(t, "empty.log", ""),
		named(t, "c.ndjson", `{"time":11,"ip":"b","bytes":3}`+"\n"+`{"time":20,"ip":"b","bytes":3}`))
	require.Zero(t, status, stderr)
	var got replay.Result
	require.NoError(t, json.Unmarshal([]byte(stdout), &got))
	assert.Equal(t, []replay.DeniedKey{{Key: "b", Requests: 6, Denied: 3}}, got.Limits[0].MostDenied)
	assert.EqualValues(t, 3, *got.Limits[0].Peak)
}

const trialPolicy = `
plans:
  free:
    - {name: user, limit: fixed-window 2/m, per: subject}
    - {name: search, limit: fixed-window 1/m, routes: [/search]}
    - {name: tokens, limit: 100/m, weighted: true}
    - {name: busy, limit: in-flight 1}
    - {name: trial, limit: fixed-window 1/m, shadow: true}
  unused: [{name: x, limit: 1/s}]
tenants: {acme: {plan: free}}
`

const trialTraffic = `time,org,user,path,n
1,acme,al,/search?q=/x,1
2,acme,al,/a,1
3,acme,al,/a,1
4,acme,,https://api.example//search?q=1,1
5,acme,bo,,101
6,other,al,/a,1
61,acme,al,/a,1
`

func TestPolicy(t *testing.T) {
	t.Chdir(filepath.Dir(named(t, "p.yaml", trialPolicy)))
	args := []string{"replay", "-policy", "p.yaml", "-tenant", "org", "-subject", "user", "-route", "path", "-cost", "n", file(t, trialTraffic)}
	_, stdout, stderr := command(append(args, "-json")...)
	assert.JSONEq(t, `{"requests": 7, "keys": 4, "skipped": 0, "late": 0, "limits": [{
		"limit": "policy p.yaml", "allowed": 3, "denied": 4, "too_costly": 1, "table_full": 0, "denied_keys": 4,
		"policy": {"unknown_tenant": 1, "limits": [
			{"plan": "free", "name": "user", "shadow": false, "plan_requests": 6, "denied": 1},
			{"plan": "free", "name": "search", "shadow": false, "plan_requests": 6, "denied": 1},
			{"plan": "free", "name": "tokens", "shadow": false, "plan_requests": 6, "denied": 1},
			{"plan": "free", "name": "busy", "shadow": false, "plan_requests": 6, "denied": 0},
			{"plan": "free", "name": "trial", "shadow": true, "plan_requests": 6, "denied": 4}]},
		"most_denied": [
			{"key": "acme", "requests": 1, "denied": 1}, {"key": "acme", "subject": "al", "requests": 4, "denied": 1},
			{"key": "acme", "subject": "bo", "requests": 1, "denied": 1}, {"key": "other", "subject": "al", "requests": 1, "denied": 1}]}]}`, stdout, stderr)

	_, stdout, _ = command(args...)
	assert.Contains(t, stdout, "free  trial (shadow)  4 of 6\n")
	assert.Contains(t, stdout, "1 of 4  acme / al\n")
	assert.Contains(t, stdout, "denied 1 request of tenants that it does not list")
}

func TestRouteMatchesAsSentOrAsCleaned(t *testing.T) {
	policy := named(t, "p.yaml", "{default_plan: p, plans: {p: [{name: search, limit: 0/s, routes: [/search]}]}}")
	for target, denied := range map[string]string{
		"/search/..%2Fbooks": "1", "/search/%2E%2E?q=1": "1", "//search": "1", "/a/../search": "1", "/%73earch": "1",
		"/books?q=/../search": "0",
	} {
		for _, input := range [][]string{
			{named(t, "access.log", `192.0.2.1 - - [16/Nov/2023:18:17:03 +0000] "GET `+target+` HTTP/1.1" 200 1`+"\n")},
			{"-route", "path", file(t, "time,path\n1,"+target+"\n")},
		} {
			_, stdout, stderr := command(append([]string{"replay", "-json", "-policy", policy}, input...)...)
			assert.Regexp(t, `"allowed": ?\d,\s*"denied": ?`+denied, stdout, "%s %s", target, stderr)
		}
	}
}

func TestWholeSecondsAreTooCoarseForAShorterPeriod(t *testing.T) {
	for rows, warned := range map[string]bool{"1\n1\n": true, "1\n1.5\n": false} {
		_, stderr := replayJSON(t, file(t, "time\n"+rows), "-limit", "1/100ms")
		assert.Equal(t, warned, strings.Contains(stderr, "too coarse for token-bucket 1/100ms"), stderr)
	}
}

func TestOnlyTenSkippedRowsAreNamed(t *testing.T) {
	got, stderr := replayJSON(t, file(t, "time\n1\n"+strings.Repeat("soon\n", 12)), "-limit", "1/s")
	assert.Equal(t, []int64{1, 12}, []int64{got.Requests, got.Skipped})
	assert.Contains(t, stderr, `in.CSV:3: skipped: time "soon" is not`)
	assert.Equal(t, 10, strings.Count(stderr, "skipped:"))
	assert.Contains(t, stderr, "2 more")
}

func TestKeysStayText(t *testing.T) {
	path := file(t, "time,k\n1,\x1b[2J\n1,\xff\n1,\xfe\n1,\u202e\n1,\"\"\"\\xff\"\"\"\n")
	_, stdout, _ := command("replay", path, "-key", "k", "-limit", "0/s")
	assert.Regexp(t, `^[ -~\n]+$`, stdout)
	got, _ := replayJSON(t, path, "-key", "k", "-limit", "0/s")
	var keys []string
	for _, k := range got.Limits[0].MostDenied {
		keys = append(keys, k.Key)
		assert.Contains(t, stdout, k.Key)
	}
	assert.ElementsMatch(t, []string{`"\x1b[2J"`, `"\xff"`, `"\xfe"`, `"\u202e"`, `"\"\\xff\""`}, keys)
}

func TestKeysThatLookAlikeAreCountedApartWithAWarning(t *testing.T) {
	for rows, want := range map[string]string{
		"1,al\n2,Al\n": `"Al" and "al"`, "1,AL\n2,Al\n": `"Al" and "AL"`, "1,e\u0301\n2,\u00e9\n": `"e\u0301" and "\u00e9"`, "1,Al\n2,Bo\n": "",
	} {
		got, stderr := replayJSON(t, file(t, "time,k\n"+rows), "-key", "k", "-limit", "1/m")
		assert.EqualValues(t, 2, got.Limits[0].Allowed)
		assert.Contains(t, stderr, want)
		assert.Equal(t, want == "", stderr == "", stderr)
	}
}

func TestErrors(t *testing.T) {
	good := file(t, "time,host\n1,a\n")
	for _, tc := range []struct {
		args   []string
		status int
		want   string
	}{
		{nil, 2, "no file"},
		{[]string{good, good}, 2, "given twice"},
		{[]string{good, filepath.Dir(good) + "/./in.CSV"}, 2, "given twice"},
		{[]string{file(t, "time\n20231116\n")}, 1, "-time-layout 20060102"},
		{[]string{file(t, "time\n01/13/2024 10:00\n13/01/2024 10:00\n")}, 1, "both day-first and month-first"},
		{[]string{good, "-policy", "p.yaml"}, 2, "not both"},
		{[]string{good, "-tenant", "host"}, 2, "are for -policy"},
		{[]string{"-html", good, "-"}, 2, "-html would overwrite"},
		{[]string{good, "-html", "absent/r.html"}, 2, "-html: "},
		{[]string{good, named(t, "b.txt", "time,host\n1,a\n")}, 1, "b.txt: no readable row: line 1: want an access log"},
		{[]string{named(t, "a.jsonl", `{"time":1,"host":"a"}`), "-key", "ip"}, 1, `no readable row: line 1: no column "ip" for -key; the columns are "time", "host"`},
		{[]string{named(t, "a.gz", "plain text here")}, 1, "a.gz: gzip: invalid header"},
		{[]string{named(t, "a.csv.gz", packed(t, "time\n1\n2\n")[:25])}, 1, "unexpected EOF"},
		{[]string{"-"}, 1, "the input is empty"},
		{[]string{good, "-limit", "fast"}, 2, `"fast" for flag -limit`},
		{[]string{good, "-time-unit", "h"}, 2, "want s, ms, us or ns"},
		{[]string{good, "-format", "xls"}, 2, "want log, csv, tsv or jsonl"},
		{[]string{good, "-reorder", "-1s"}, 2, "negative"},
		{[]string{good, "-key", "ip"}, 1, `no column "ip" for -key; the columns are "time", "host"`},
		{[]string{"--", "-\x1b.csv"}, 1, `open -\x1b.csv`},
		{[]string{"main.go"}, 1, "give -format"},
		{[]string{file(t, "time\n")}, 1, "no readable row"},
		{[]string{file(t, "time\n1700158620000\n")}, 1, "-time-unit"},
		{[]string{file(t, "time\n01/02/2024 10:00\n")}, 1, `-time-layout "2/1/2006 15:04" or "1/2/2006 15:04"`},
		{[]string{file(t, "time\n0\n1700158620\n")}, 1, "more than 40 years"},
	} {
		status, stdout, stderr := command(append([]string{"replay", "-limit", "1/s"}, tc.args...)...)
		assert.Equal(t, tc.status, status, tc.want)
		assert.Contains(t, stderr, tc.want)
		assert.Empty(t, stdout)
	}
}

func TestManualShowsTheRealOutput(t *testing.T) {
	t.Chdir("../..")
	status, stdout, stderr := command("replay", "-key", "client", "-limit", "10/m", "-limit", "leaky-bucket 10/m capacity=5",
		"-limit", "fixed-window 10/m", "-limit", "sliding-window 10/m", "-limit", "sliding-log 10/m", "examples/sample.csv")
	require.Zero(t, status, stderr)
	manual, err := os.ReadFile("docs/replay.md")
	require.NoError(t, err)
	summary, _, found := strings.Cut(stdout, "\nMOST DENIED")
	require.True(t, found)
	assert.Contains(t, strings.ReplaceAll(string(manual), "\r\n", "\n"), summary)
}
