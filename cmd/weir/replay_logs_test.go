package main

import (
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"net/http"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/weir/weir/internal/testing/testenv"
	"github.com/weir/weir/weirhttp"
)

func TestLogsOfManyProducers(t *testing.T) {
	text, err := os.ReadFile(testenv.Data(t, "logs/expected.json"))
	require.NoError(t, err)
	var expected map[string]map[string]int64
	require.NoError(t, json.Unmarshal(text, &expected))
	require.NotEmpty(t, expected)
	for name, want := range expected {
		args := []string{testenv.Data(t, "logs/"+name), "-limit", "sliding-log 5/10s"}
		switch name {
		case "nginx-main.log":
			args = append(args, "-trusted", "10.0.1.7")
		case "caddy.log":
			// The file's figures go by ts, which is the end. These go by ts less duration.
			want["admitted"], want["admitted_by_64"] = 91, 86
		case "newest-first.csv":
			args = append(args, "-key", "ip")
		}
		whole, stderr := replayJSON(t, args...)
		assert.Empty(t, stderr, name)
		by64, stderr := replayJSON(t, append(args, "-key", "network")...)
		assert.Empty(t, stderr, name)
		assert.Equal(t, want, map[string]int64{
			"requests": whole.Requests, "clients": whole.Keys, "admitted": whole.Limits[0].Allowed,
			"clients_by_64": by64.Keys, "admitted_by_64": by64.Limits[0].Allowed,
		}, name)
	}
}

func logLine(peer, forwarded string) string {
	return peer + ` - - [16/Nov/2023:18:17:03 +0000] "GET / HTTP/1.1" 200 1 "-" "-" "` + forwarded + "\"\n"
}

func TestNetworkIsTheKeyOfClientIP(t *testing.T) {
	key := weirhttp.ClientIP(netip.MustParsePrefix("10.0.0.0/8"), netip.MustParsePrefix("::ffff:172.16.0.0/112"))
	for _, peer := range []string{"10.0.0.1", "::ffff:172.16.0.1", "2001:db8::1", "unix:"} {
		for _, forwarded := range []string{"-", "192.0.2.9, 64:ff9b::c000:201,, 10.0.0.2", "192.0.2.9, junk, 10.0.0.2", "[2001:db8:1::1]:80"} {
			got, _ := replayJSON(t, named(t, "a.log", logLine(peer, forwarded)), "-limit", "0/s", "-key", "network", "-trusted", "10.0.0.0/8,::ffff:172.16.0.0/112")
			want := key(&http.Request{RemoteAddr: peer, Header: http.Header{"X-Forwarded-For": {forwarded}}})
			assert.Equal(t, want, got.Limits[0].MostDenied[0].Key, "%s for %s", peer, forwarded)
		}
	}
}

func TestOneClientIsNeverSilent(t *testing.T) {
	proxied := named(t, "a.log", logLine("10.0.0.1", "-")+logLine("10.0.0.1", "192.0.2.1, 10.0.0.2"))
	chained := named(t, "b.log", logLine("10.0.0.1", "192.0.2.1, 10.0.0.2")+logLine("10.0.0.1", "192.0.2.2, 10.0.0.2"))
	several := named(t, "c.log", logLine("192.0.2.1", "-")+logLine("192.0.2.2", "-"))
	for want, args := range map[string][]string{
		`one client, "10.0.0.1": it forwards for others, so if it is your proxy, give -trusted 10.0.0.1/32`: {proxied},

		"give -trusted 10.0.0.2/32":          {chained, "-trusted", "10.0.0.1"},
		"(likewise in 1 more file)":          {proxied, chained},
		"log X-Forwarded-For":                {named(t, "a.log", strings.Repeat(logLine("10.0.0.1", "-"), 2))},
		`try -key "ip"`:                      {several, "-key", "user"},
		`try -key "Remote Addr"`:             {several, file(t, "time,Remote Addr\n1700158620,a\n1700158620,b\n")},
		`try -key "req.user_id"`:             {named(t, "a.jsonl", strings.Repeat(`{"time":1,"req":{"user_id":1}}`+"\n", 2))},
		`-key one of the columns "time", "x`: {file(t, "time,x\n1,a\n2,b\n")},
		"-trusted changed nothing":           {several, "-trusted", "10.0.0.0/8"},
	} {
		_, stderr := replayJSON(t, append(args, "-limit", "1/s")...)
		assert.Contains(t, stderr, want)
	}
	_, stderr := replayJSON(t, chained, "-limit", "1/s", "-trusted", "10.0.0.0/8")
	assert.Empty(t, stderr)
}

func TestNewestFirstGivesTheSameResult(t *testing.T) {
	for name, tc := range map[string]struct{ rows, perSecond, jitter int }{
		"short": {50, 5, 0}, "spooled": {17000, 4, 0}, "out of order": {9000, 4, 30}, "a long tie": {8400, 8300, 0},
	} {
		// The costs make the order of ties count.
		random := rand.New(rand.NewPCG(1, 2))
		rows := make([]string, tc.rows)
		for i := range rows {
			rows[i] = fmt.Sprintf("%d,%d,%d\n", i/tc.perSecond+random.IntN(tc.jitter+1), random.IntN(3), 1+random.IntN(9))
		}
		args := []string{"replay", "-json", "-format", "csv", "-key", "k", "-cost", "n", "-limit", "sliding-log 20/10s"}
		_, want, _ := piped("time,k,n\n"+strings.Join(rows, ""), append(args, "-")...)
		require.Contains(t, want, `"late": 0`)
		slices.Reverse(rows)
		text, source := "time,k,n\n"+strings.Join(rows, ""), "-"
		if tc.jitter > 0 {
			source = named(t, "a.gz", packed(t, text))
		}
		_, got, stderr := piped(text, append(args, source)...)
		assert.Equal(t, want, got, name)
		assert.Empty(t, stderr, name)
	}
}

func TestSpoolIsOnlyForFallingTimes(t *testing.T) {
	var rising, falling strings.Builder
	for i := range 9000 {
		fmt.Fprintln(&rising, i)
		fmt.Fprintln(&falling, 9000-i)
	}
	up, down := file(t, "time\n"+rising.String()), file(t, "time\n"+falling.String())
	for _, name := range []string{"TMPDIR", "TMP"} {
		t.Setenv(name, filepath.Join(filepath.Dir(up), "absent"))
	}
	replayJSON(t, up, "-limit", "1/s")
	status, _, stderr := command("replay", down, "-limit", "1/s")
	assert.Equal(t, 1, status)
	assert.Contains(t, stderr, "takes a temporary file")
}
