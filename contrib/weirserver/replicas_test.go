//go:build unix

package main

import (
	"encoding/json"
	"fmt"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/weir/weir/internal/testing/redistest"
	"github.com/weir/weir/internal/testing/testenv"
)

const replicasPolicy = `
default_plan: free
plans:
  free: []
  pro:
    - {name: units, limit: total 1000, weighted: true}
    - {name: slots, limit: in-flight 3}
`

func grantIn(t *testing.T, answer string) string {
	var decision struct{ Grant string }
	require.NoError(t, json.Unmarshal([]byte(answer), &decision))
	require.NotEmpty(t, decision.Grant, answer)
	return decision.Grant
}

// balance runs the nginx of docs/server.md in front of three addresses, and returns its URL.
func balance(t *testing.T, ready string, addrs ...string) string {
	addr := "127.0.0.1:" + testenv.FreePort(t)
	snippet := strings.NewReplacer(
		"10.0.0.1:8080", addrs[0], "10.0.0.2:8080", addrs[1], "10.0.0.3:8080", addrs[2], "listen 8080", "listen "+addr,
	).Replace(quoted(t, "docs/server.md", "(?ms)^## Running several replicas$.*?^```nginx\n(.*?)^```")[0])
	runProxy(t, "nginx", "http://"+addr+ready, func(text string) string { return strings.ReplaceAll(text, "SNIPPET", snippet) })
	return "http://" + addr
}

func TestThreeReplicasActAsOne(t *testing.T) {
	t.Parallel()
	args := []string{"-policy", tempFile(t, "p.yaml", replicasPolicy), "-redis", "redis://" + redistest.Start(t).Addr, "-redis-timeout=30s"}
	replicas := []*child{startChild(t, args...), startChild(t, args...), startChild(t, args...)}
	callers := balance(t, "/healthcheck", replicas[0].http, replicas[1].http, replicas[2].http)
	admin := balance(t, "/v1/stats", replicas[0].admin, replicas[1].admin, replicas[2].admin)
	tenant := admin + "/v1/tenants/acme"
	want := func(status int, method, url, body string, headers ...string) string {
		t.Helper()
		got, text := ask(t, method, url, body, headers...)
		require.Equal(t, status, got, "%s %s: %s", method, url, text)
		return text
	}
	// nginx takes the replicas in turn, so three calls reach all of them.
	wantUsage := func(units, quota, slots int) {
		t.Helper()
		for range replicas {
			text := want(200, "GET", tenant+"/usage", "")
			assert.Contains(t, text, fmt.Sprintf(`"units","quota":%d,"remaining":%d,"used":%d,`, quota, quota-units, units))
			assert.Contains(t, text, fmt.Sprintf(`"slots","quota":3,"remaining":%d,"used":%d,`, 3-slots, slots))
		}
	}

	var patches sync.WaitGroup
	for _, patch := range []string{`{"plan":"pro"}`, `{"zone":"Asia/Tokyo"}`, `{"billing_day":15}`} {
		patches.Go(func() {
			status, text := ask(t, "PATCH", tenant, patch)
			assert.Equal(t, 204, status, text)
		})
	}
	patches.Wait()
	for _, c := range replicas {
		pollUntil(t, "all three patches", func() bool {
			_, text := ask(t, "GET", "http://"+c.admin+"/v1/tenants/acme", "")
			return strings.Contains(text, `{"plan":"pro","zone":"Asia/Tokyo","billing_day":15}`)
		})
		c.awaitLog(`msg="administrative change" action=patch tenant=acme`)
	}

	hold := func() string {
		return grantIn(t, want(200, "POST", callers+"/v1/take", `{"tenant":"acme","cost":100,"hold_seconds":600}`))
	}
	settled, cancelled, extended := hold(), hold(), hold()
	pay := func() {
		for range replicas {
			want(200, "POST", callers+"/v1/charge", `{"tenant":"acme","cost":7}`, "Idempotency-Key", "order-1")
			want(204, "POST", tenant+"/credit", `{"limit":"units","units":500}`, "Idempotency-Key", "order-1")
		}
	}
	pay()
	wantUsage(307, 1500, 3)
	denial := want(429, "POST", callers+"/v1/take", `{"tenant":"acme","cost":10,"explain":true}`)
	assert.Contains(t, denial, `"allowed":true,"reason":"granted","quota":1500,"remaining":1193,`)
	assert.Contains(t, denial, `"allowed":false,"reason":"limited","quota":3,"remaining":0,`)

	// One is killed, and the others stop cleanly.
	for i, old := range replicas {
		if i == 0 {
			require.NoError(t, old.cmd.Process.Kill())
		} else {
			old.terminate()
		}
		old.exitCode()
		replicas[i] = startChild(t, append([]string{"-http", old.http, "-admin", old.admin}, args...)...)
	}
	pay()
	wantUsage(307, 1500, 3)

	for _, status := range []int{204, 404, 404} {
		want(status, "POST", callers+"/v1/settle", `{"grant":"`+settled+`","cost":40}`)
	}
	for _, status := range []int{204, 404, 404} {
		want(status, "POST", callers+"/v1/cancel", `{"grant":"`+cancelled+`"}`)
	}
	for range replicas {
		want(204, "POST", callers+"/v1/extend", `{"grant":"`+extended+`","hold_seconds":900}`)
	}
	wantUsage(147, 1500, 1)
	want(204, "POST", callers+"/v1/settle", `{"grant":"`+extended+`"}`)
	want(404, "POST", callers+"/v1/cancel", `{"grant":"`+extended+`"}`)
	wantUsage(147, 1500, 0)

	// The pages of a list come from different replicas.
	want(200, "POST", callers+"/v1/take", `{"tenant":"acme","hold_seconds":600}`)
	var listed []string
	for query := ""; ; {
		var page struct {
			Usage []struct{ Limit string }
			Next  string `json:"next_cursor"`
		}
		require.NoError(t, json.Unmarshal([]byte(want(200, "GET", admin+"/v1/usage?page_size=1"+query, "")), &page))
		require.Len(t, page.Usage, 1)
		listed = append(listed, page.Usage[0].Limit)
		if page.Next == "" {
			break
		}
		query = "&cursor=" + page.Next
	}
	assert.ElementsMatch(t, []string{"units", "slots"}, listed)
}
