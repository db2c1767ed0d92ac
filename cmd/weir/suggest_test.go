package main

import (
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"os"
	"os/exec"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/weir/weir"
	"github.com/weir/weir/cmd/weir/internal/input"
	"github.com/weir/weir/cmd/weir/internal/replay"
	"github.com/weir/weir/cmd/weir/internal/suggest"
	"github.com/weir/weir/internal/testing/testenv"
)

func suggestJSON(t *testing.T, args ...string) (result suggest.Result) {
	t.Helper()
	status, stdout, stderr := command(append([]string{"suggest", "-json"}, args...)...)
	require.Zero(t, status, stderr)
	require.NoError(t, json.Unmarshal([]byte(stdout), &result))
	require.Len(t, result.Suggestions, 5)
	return result
}

func limitsOf(r suggest.Result) (limits []string) {
	for _, s := range r.Suggestions {
		limits = append(limits, s.Limit)
	}
	return limits
}

// tighter returns the limits one step below text: in its rate, at the largest size that
// may go with that, and in its size.
func tighter(t *testing.T, text string, maxCost int64) (limits []weir.Limit) {
	l, err := weir.ParseLimit(text)
	require.NoError(t, err)
	n, per := l.N(), l.Period()
	limits = map[string][]weir.Limit{
		"token-bucket":   {weir.TokenBucket(n-1, per, n-1), weir.TokenBucket(n, per, l.Burst()-1)},
		"leaky-bucket":   {weir.LeakyBucket(n-1, per, maxCost), weir.LeakyBucket(n, per, l.Burst()-1)},
		"fixed-window":   {weir.FixedWindow(n-1, per)},
		"sliding-window": {weir.SlidingWindow(n-1, per, l.Slots())},
		"sliding-log":    {weir.SlidingLog(n-1, per)},
	}[l.Algorithm()]
	return slices.DeleteFunc(limits, func(l weir.Limit) bool { return l.N() == 0 || l.Burst() == 0 })
}

// Replay names only five clients and no delayed one, so each client is replayed alone.
func TestSuggestOnRandomTraffic(t *testing.T) {
	const clients, maxCost = 16, 9
	var delayed, leaky, noLeaky int
	for seed := range uint64(6) {
		rng := rand.New(rand.NewPCG(seed, 1))
		all, rows := "", map[string]string{}
		for c := range clients {
			key, step := fmt.Sprint("c", c), []int{1, 1, 1000}[seed%3]
			for range 1 + rng.IntN(40) {
				rows[key] += fmt.Sprintf("%d,%s,%d\n", 1_700_000_000_000+int64(rng.IntN(200_000/step)*step), key, rng.IntN(maxCost+1))
			}
			all += rows[key]
		}
		share, period := []int{50, 75, 90, 100}[seed%4], []string{"m", "7s", "1500ms", "h", "10s"}[seed%5]
		flags := []string{"-key", "k", "-cost", "n", "-time-unit", "ms"}
		got := suggestJSON(t, append(flags, file(t, "time,k,n\n"+all), "-share", fmt.Sprint(share), "-period", period)...)
		needed := (clients*share + 99) / 100
		require.EqualValues(t, needed, got.Needed)

		var limits []weir.Limit
		suggested := map[int]suggest.Suggestion{}
		for _, s := range got.Suggestions {
			if s.Limit == "" {
				require.Equal(t, "leaky-bucket", s.Algorithm)
				noLeaky++
				limits = append(limits, weir.LeakyBucket(1e9, 1e9, maxCost)) // even this must fail
				continue
			}
			if delayed += int(s.Delayed); s.Algorithm == "leaky-bucket" {
				leaky++
			}
			l, err := weir.ParseLimit(s.Limit)
			require.NoError(t, err)
			suggested[len(limits)] = s
			limits = append(append(limits, l), tighter(t, s.Limit, maxCost)...)
		}
		touched := make([][]suggest.Client, len(limits))
		for key, text := range rows {
			src, err := input.Open(strings.NewReader("time,k,n\n"+text), "in.csv", "", input.Options{Key: "k", Cost: "n", TimeUnit: 1e6})
			require.NoError(t, err)
			alone, err := replay.Run([]input.Source{src}, replay.Config{Limits: limits, Reorder: 300e9, Warn: func(string) {}})
			require.NoError(t, err)
			for i, o := range alone.Limits {
				c := suggest.Client{Key: key, Requests: o.Offered(), Denied: o.Denied}
				if o.Queue != nil {
					c.Delayed = o.Queue.Delayed
				}
				if c.Denied+c.Delayed > 0 {
					touched[i] = append(touched[i], c)
				}
			}
		}
		for i, l := range limits {
			untouched := clients - len(touched[i])
			if s, ok := suggested[i]; ok {
				assert.GreaterOrEqual(t, untouched, needed, "seed %d: %v", seed, l)
				assert.EqualValues(t, untouched, s.Untouched, "seed %d: %v", seed, l)
				assert.ElementsMatch(t, touched[i], s.Touched, "seed %d: %v", seed, l)
			} else {
				assert.Less(t, untouched, needed, "seed %d: %v", seed, l)
			}
		}
	}
	assert.Positive(t, min(delayed, leaky, noLeaky), "the seeds must reach each case of the leaky bucket")
}

func TestSuggestOnRealTraces(t *testing.T) {
	for _, tc := range []struct {
		file         string
		flags, asked []string
		maxCost      int64
		needed       int64
		none         []string
	}{
		{"nasa_19950701.tsv", []string{"-key", "host"}, nil, 1, 927, []string{"leaky-bucket"}},
		{"apache_combined.log", nil, []string{"-share", "99.8", "-period", "10s"}, 1, 1750, []string{"leaky-bucket"}},
		{"azure_llm_code.csv", []string{"-cost", "ContextTokens"}, nil, 1 << 13, 1, []string{"sliding-log"}},
	} {
		t.Run(tc.file, func(t *testing.T) {
			args := append([]string{testenv.Data(t, "traces/"+tc.file)}, tc.flags...)
			got := suggestJSON(t, slices.Concat(args, tc.asked)...)
			require.Equal(t, tc.needed, got.Needed)
			// One replay has each limit, followed by the tighter ones.
			var none []string
			for _, s := range got.Suggestions {
				if s.Limit == "" {
					none = append(none, s.Algorithm)
					continue
				}
				args = append(args, "-limit", s.Limit)
				for _, l := range tighter(t, s.Limit, tc.maxCost) {
					args = append(args, "-limit", l.String())
				}
			}
			assert.Equal(t, tc.none, none)
			queue := strings.NewReplacer("token", "leaky", "burst", "capacity").Replace(got.Suggestions[0].Limit)
			replayed, _ := replayJSON(t, append(args, "-limit", queue)...)
			last := len(replayed.Limits) - 1
			assert.Equal(t, got.Suggestions[0].Denied, replayed.Limits[last].Denied, "the advice for clients that may wait")

			confirmed := 0
			for _, o := range replayed.Limits[:last] {
				untouched := got.Keys - o.DeniedKeys
				if o.Queue != nil && o.Queue.Delayed > 0 {
					untouched = 0 // the one trace with a leaky bucket has one client
				}
				i := slices.Index(limitsOf(got), o.Limit)
				if i < 0 {
					assert.Less(t, untouched, tc.needed, o.Limit)
					continue
				}
				s := got.Suggestions[i]
				confirmed++
				assert.GreaterOrEqual(t, untouched, tc.needed, s.Limit)
				assert.Equal(t, untouched, s.Untouched, s.Limit)
				assert.Equal(t, o.Denied, s.Denied, s.Limit)
				require.Len(t, s.Touched, int(o.DeniedKeys), s.Limit)
				for i, k := range o.MostDenied {
					assert.Equal(t, suggest.Client{Key: k.Key, Requests: k.Requests, Denied: k.Denied}, s.Touched[i], s.Limit)
				}
			}
			assert.Equal(t, len(got.Suggestions)-len(none), confirmed)
			assert.GreaterOrEqual(t, last, 2*confirmed)
		})
	}
}

func TestSuggestText(t *testing.T) {
	const rows = "time,k\n0,a\n0,a\n50,a\n70,a\n1,\x1b[2J\n2,\x1b[2J\n3,\x1b[2J\n4,\x1b[2J\n5,\x1b[2J\nsoon,a\n6,b\n6,b\n"
	status, stdout, _ := piped(rows, "suggest", "-", "-format", "csv", "-key=k", "-share", "60%")
	assert.Zero(t, status)
	assert.Equal(t, `11 requests, 3 clients; 1 row skipped
The tightest limits that leave 60% of clients (2) with no request denied or delayed:

LIMIT                        CLIENTS UNTOUCHED  REQUESTS DENIED
token-bucket 2/m burst=2     2 of 3             3 of 11
fixed-window 3/m             2 of 3             2 of 11
sliding-window 3/m slots=10  2 of 3             2 of 11
sliding-log 3/m              2 of 3             2 of 11

No leaky-bucket limit does it: it cannot pass two requests at one instant, and 2 clients sent two with the same time; if they may wait, give it the token bucket's numbers.

UNDER           DENIED  CLIENT
token-bucket    3 of 5  "\x1b[2J"
fixed-window    2 of 5  "\x1b[2J"
sliding-window  2 of 5  "\x1b[2J"
sliding-log     2 of 5  "\x1b[2J"

To confirm, on the same input:
  weir replay -format csv -key k -limit 'token-bucket 2/m burst=2' -limit 'fixed-window 3/m' -limit 'sliding-window 3/m slots=10' -limit 'sliding-log 3/m' -
`, stdout)
}

func TestSuggestForOneClient(t *testing.T) {
	path := file(t, "time,n,free,huge\n50,2,0,1\n55,1,0,9000000000000000000\n65,3,0,1\n")
	got := suggestJSON(t, path, "-cost", "n")
	assert.Equal(t, []string{
		"token-bucket 5/m burst=5", "leaky-bucket 24/m capacity=3", "fixed-window 3/m", "sliding-window 6/m slots=10", "sliding-log 6/m",
	}, limitsOf(got))
	assert.Equal(t, []string{
		"token-bucket 1/m burst=1", "leaky-bucket 1/m capacity=1", "fixed-window 1/m", "sliding-window 1/m slots=10", "sliding-log 1/m",
	}, limitsOf(suggestJSON(t, path, "-cost", "free")))

	got = suggestJSON(t, path, "-cost", "huge")
	assert.Empty(t, got.Command)
	for _, s := range got.Suggestions {
		assert.Empty(t, s.Limit)
		assert.Contains(t, s.Reason, "the most that this algorithm can hold")
	}

	_, stdout, stderr := command("suggest", path, "-period", "100ms")
	assert.Contains(t, stdout, "3 requests, 1 client\n")
	assert.Contains(t, stderr, "too coarse for a period of 100ms")
}

func TestSuggestsCommandRunsInAShell(t *testing.T) {
	bash, err := exec.LookPath("bash")
	if err != nil {
		t.Skip("no bash")
	}
	t.Chdir(t.TempDir())
	const column = `it's $HOME`
	files := []string{"-a b.csv", "$(echo x)`echo y`*!'\".csv", "\x1b[2J\n\t'\\7é.csv"}
	for i, name := range files {
		require.NoError(t, os.WriteFile(name, fmt.Appendf(nil, "time,%s\n%d,a\n", column, i), 0o600))
	}
	got := suggestJSON(t, append([]string{"-key", column, "-cost", "", "--"}, files...)...)
	assert.NotRegexp(t, `[[:cntrl:]]`, got.Command)

	out, err := exec.CommandContext(t.Context(), bash, "-c", `weir() { printf '%s\0' "$@"; }; `+got.Command).Output()
	require.NoError(t, err)
	words := strings.Split(strings.TrimSuffix(string(out), "\x00"), "\x00")
	assert.Equal(t, []string{"replay", "-key", column, "-cost", ""}, words[:5])
	assert.Equal(t, files, words[len(words)-len(files):])
	replayed, _ := replayJSON(t, words[1:]...)
	assert.EqualValues(t, 3, replayed.Requests)
	require.Len(t, replayed.Limits, 5)
	for i, o := range replayed.Limits {
		assert.Equal(t, got.Suggestions[i].Limit, o.Limit)
		assert.Zero(t, o.Denied)
	}
}

func TestSuggestRefuses(t *testing.T) {
	path := file(t, "time,k\n0,a\n")
	for _, tc := range []struct {
		args   []string
		status int
		want   string
	}{
		{nil, 2, "no file"},
		{[]string{path, path}, 2, "given twice"},
		{[]string{path, "-share", "0"}, 2, "want a percentage"},
		{[]string{path, "-share", "100.1"}, 2, "want a percentage"},
		{[]string{path, "-share", "NaN"}, 2, "want a percentage"},
		{[]string{path, "-share", "-5"}, 2, "want a percentage"},
		{[]string{path, "-share", "0.99"}, 2, "a fraction or a percentage"},
		{[]string{path, "-share", "1"}, 2, "a fraction or a percentage"},
		{[]string{path, "-period", "0s"}, 2, "want a period"},
		{[]string{path, "-period", "60"}, 2, "want a period"},
		{[]string{path, "-period", "m burst=3"}, 2, "want a period"},
		{[]string{path, "-period", "3661d"}, 2, "want a period"},
		{[]string{path, "-limit", "1/s"}, 2, `-limit (see "weir suggest -h")`},
		{[]string{path, "-reorder", "-1s"}, 2, "-reorder is negative"},
		{[]string{path, "-time-unit", "days"}, 2, "want s, ms"},
		{[]string{path, "-key", "user"}, 1, "user"},
		{[]string{"-"}, 1, "empty"},
		{[]string{file(t, "time,k\n")}, 1, "only a header"},
	} {
		status, stdout, stderr := command(append([]string{"suggest"}, tc.args...)...)
		assert.Equal(t, tc.status, status, tc.args)
		assert.Contains(t, stderr, tc.want)
		assert.Empty(t, stdout)
	}
}

func TestSuggestsBoundOnRequests(t *testing.T) {
	read := func(most int64) error {
		f := replayFlags{files: []string{file(t, "time\n0\n1\n2\n")}, config: replay.Config{MaxRequests: most}}
		_, err := f.replay(nil, newStatusLine(new(strings.Builder)))
		return err
	}
	require.NoError(t, read(3))
	require.ErrorContains(t, read(2), "more than 2 requests")
}

func TestSuggestReadsAsReplayDoes(t *testing.T) {
	line := func(client string, minute int) string {
		return fmt.Sprintf(`{"level":"info","ts":%d,"logger":"http.log.access","msg":"handled request","request":{"remote_ip":"10.0.0.1",`+
			`"method":"GET","uri":"/","headers":{"X-Forwarded-For":[%q]}},"size":1,"status":200}`+"\n", 1_700_000_040+60*minute, client)
	}
	newestFirst := named(t, "access.log", line("192.0.2.1", 30)+line("192.0.2.2", 20)+line("192.0.2.1", 10)+line("192.0.2.1", 0))
	_, _, stderr := command("suggest", newestFirst)
	assert.Contains(t, stderr, "judged as one client")

	got := suggestJSON(t, newestFirst, "-trusted", "10.0.0.0/8")
	assert.EqualValues(t, 2, got.Keys)
	assert.Zero(t, got.Late)
	assert.Equal(t, "sliding-log 1/m", got.Suggestions[4].Limit)
	assert.Contains(t, got.Command, "-trusted 10.0.0.0/8")
}
