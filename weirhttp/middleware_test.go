package weirhttp_test

import (
	"bufio"
	"encoding/json"
	"fmt"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/weir/weir"
	"github.com/weir/weir/engine"
	"github.com/weir/weir/weirhttp"
)

type middleware = func(http.Handler) http.Handler

type clock struct{ nanos atomic.Int64 }

func (c *clock) Now() time.Time { return time.Unix(0, c.nanos.Load()) }

func header(r *http.Request) string { return r.Header.Get("Key") }

func limited(t *testing.T, limit string, c *clock, key func(*http.Request) string, opts ...weirhttp.Option) middleware {
	t.Helper()
	parsed, err := weir.ParseLimit(limit)
	require.NoError(t, err)
	l, err := weir.New[string](parsed, weir.WithClock(c))
	require.NoError(t, err)
	return weirhttp.Limit(l, key, opts...)
}

func quota(t *testing.T, rules ...engine.Rule) (middleware, *engine.Engine) {
	t.Helper()
	e, err := engine.New(&engine.Policy{
		Plans:   map[string][]engine.Rule{"p": rules},
		Tenants: map[string]engine.Tenant{"": {Plan: "p"}},
	}, engine.WithClock(new(clock)))
	require.NoError(t, err)
	return weirhttp.Quota(e, func(r *http.Request) engine.Request {
		return engine.Request{Tenant: header(r), Route: r.URL.Path, Cost: 10}
	}), e
}

// serve starts a real server on loopback.
func serve(t *testing.T, m middleware, h http.HandlerFunc) string {
	if h == nil {
		h = func(http.ResponseWriter, *http.Request) {}
	}
	server := httptest.NewUnstartedServer(m(h))
	server.Config.ErrorLog = log.New(io.Discard, "", 0)
	server.Start()
	t.Cleanup(server.Close)
	return server.URL
}

type reply struct {
	status int
	http.Header
	body string
}

// get sends a request with the given pairs of field and value.
func get(t *testing.T, url string, fields ...string) reply {
	t.Helper()
	r, err := http.NewRequestWithContext(t.Context(), http.MethodGet, url, nil)
	require.NoError(t, err)
	for i := 0; i < len(fields); i += 2 {
		r.Header.Add(fields[i], fields[i+1])
	}
	resp, err := http.DefaultClient.Do(r)
	require.NoError(t, err)
	body, err := io.ReadAll(resp.Body)
	require.NoError(t, err)
	require.NoError(t, resp.Body.Close())
	return reply{resp.StatusCode, resp.Header, string(body)}
}

func TestRetryAfterIsRoundedUp(t *testing.T) {
	c := new(clock)
	url := serve(t, limited(t, "1/2300ms", c, header), nil)
	require.Equal(t, 200, get(t, url).status)
	for _, step := range []struct {
		at   time.Duration
		want string
	}{{0, "3"}, {300 * time.Millisecond, "2"}, {2100 * time.Millisecond, "1"}, {2300*time.Millisecond - 1, "1"}} {
		c.nanos.Store(int64(step.at))
		r := get(t, url)
		assert.Equal(t, 429, r.status)
		assert.Equal(t, step.want, r.Get("Retry-After"))
		assert.Equal(t, `"default";a=0;r=0;w=`+step.want+";t="+step.want, r.Get("RateLimit"))
		assert.Equal(t, "application/problem+json", r.Get("Content-Type"))
		assert.JSONEq(t, `{"type":"https://iana.org/assignments/http-problem-types#quota-exceeded",
			"title":"Quota exceeded","status":429,"violated-policies":["default"]}`, r.body)
	}
}

func TestFields(t *testing.T) {
	for limit, want := range map[string][2]string{
		"10/m burst=5":                     {`"n";q=5;w=30`, `"n";a=4;r=4;w=6;t=6`},
		"fixed-window 5/100ms":             {`"n";q=50;w=1`, `"n";a=49;r=49;w=1;t=1`},
		"fixed-window 0/m":                 {`"n";q=0;w=60`, `"n";a=0;r=0`},
		"fixed-window 5000000000000000/7d": {`"n";q=999999999999999;w=604800`, `"n";a=999999999999999;r=999999999999999;w=604800;t=604800`},
		"in-flight 8":                      {`"n";q=8;qu="concurrent-requests"`, `"n";a=7;r=7`},
	} {
		m, _ := quota(t, engine.Rule{Name: "n", Limit: limit})
		both := []middleware{m}
		if limit != "in-flight 8" {
			both = append(both, limited(t, limit, new(clock), header, weirhttp.WithName("n")))
		}
		for _, m := range both {
			r := get(t, serve(t, m, nil))
			assert.Equal(t, want, [2]string{r.Get("RateLimit-Policy"), r.Get("RateLimit")}, limit)
			assert.Empty(t, r.Get("Retry-After"), "%s: granted, or denied for ever", limit)
			assert.Empty(t, r.Get("X-RateLimit-Limit"))
		}
	}
}

func TestStackedLimitsNeverRepeatAName(t *testing.T) {
	stack := func(h http.Handler) http.Handler {
		for i, name := range []string{"A", "b", "a"} {
			h = limited(t, fmt.Sprintf("fixed-window %d/m", i+1), new(clock), header, weirhttp.WithName(name))(h)
		}
		return h
	}
	assert.Equal(t, []string{`"b";q=2;w=60`, `"A";q=1;w=60`}, get(t, serve(t, stack, nil)).Values("RateLimit-Policy"))
}

func TestNameCannotBreakAHeader(t *testing.T) {
	const name = "a\"b\\\r\nSet-Cookie: é%"
	m, _ := quota(t, engine.Rule{Name: name, Limit: "fixed-window 0/m"})
	r := get(t, serve(t, m, nil))
	assert.Equal(t, `"a\"b\\%0D%0ASet-Cookie: %C3%A9%25";q=0;w=60`, r.Get("RateLimit-Policy"))
	assert.Empty(t, r.Get("Set-Cookie"))
	var body map[string]any
	require.NoError(t, json.Unmarshal([]byte(r.body), &body))
	assert.Equal(t, []any{name}, body["violated-policies"])
}

func TestRefusedRequestsNeverReachTheHandler(t *testing.T) {
	unreached := func(http.ResponseWriter, *http.Request) { t.Error("the handler ran") }
	m, _ := quota(t, engine.Rule{Name: "search", Limit: "0/s", Routes: []string{"/search"}})
	url := serve(t, m, unreached)
	for _, path := range []string{"/search", "//search", "/a/../search/x", "/%73earch"} {
		assert.Equal(t, 429, get(t, url+path).status, path)
	}
	unknown := get(t, url, "Key", "stranger")
	assert.Equal(t, 429, unknown.status)
	assert.Empty(t, unknown.Get("RateLimit")+unknown.Get("Retry-After"))

	long := strings.Repeat("k", 4097)
	assert.Equal(t, 400, get(t, url, "Key", long).status)
	assert.Equal(t, 400, get(t, serve(t, limited(t, "9/s", new(clock), header), unreached), "Key", long).status)

	custom := limited(t, "0/s", new(clock), header, weirhttp.WithDenied(http.NotFoundHandler()))
	assert.Equal(t, 404, get(t, serve(t, custom, unreached)).status)
}

func TestQuotaSettlesAndFinishesAfterAPanic(t *testing.T) {
	m, e := quota(t, engine.Rule{Name: "busy", Limit: "in-flight 1"}, engine.Rule{Name: "tokens", Limit: "100/h", Weighted: true})
	url := serve(t, m, func(_ http.ResponseWriter, r *http.Request) {
		assert.False(t, weirhttp.ReportCost(r.Context(), -1))
		assert.True(t, weirhttp.ReportCost(r.Context(), 3))
		panic("broken")
	})
	resp, err := http.Post(url, "", nil) //nolint:bodyclose // there is no response
	require.Error(t, err, resp)
	usage, err := e.Usage(t.Context(), "")
	require.NoError(t, err)
	assert.Equal(t, [2]int64{1, 97}, [2]int64{usage[0].Remaining, usage[1].Remaining})
	assert.False(t, weirhttp.ReportCost(t.Context(), 1))
}

func TestFlushAndHijackWork(t *testing.T) {
	byEngine, _ := quota(t, engine.Rule{Name: "n", Limit: "9/s"})
	for _, m := range []middleware{byEngine, limited(t, "9/s", new(clock), header)} {
		read := make(chan struct{})
		url := serve(t, m, func(w http.ResponseWriter, r *http.Request) {
			if r.URL.Path == "/hijack" {
				conn, _, err := w.(http.Hijacker).Hijack()
				assert.NoError(t, err)
				_, err = io.WriteString(conn, "HTTP/1.0 200 OK\r\n\r\nraw")
				assert.NoError(t, err)
				assert.NoError(t, conn.Close())
				return
			}
			_, _ = io.WriteString(w, "first\n")
			w.(http.Flusher).Flush()
			<-read
		})
		assert.Equal(t, "raw", get(t, url+"/hijack").body)

		resp, err := http.Get(url)
		require.NoError(t, err)
		line, err := bufio.NewReader(resp.Body).ReadString('\n')
		close(read)
		assert.NoError(t, err)
		assert.Equal(t, "first\n", line)
		assert.NoError(t, resp.Body.Close())
	}
}

// asPeer has a request come from the address in its Peer field. Nothing is contacted.
func asPeer(key func(*http.Request) string) func(*http.Request) string {
	return func(r *http.Request) string {
		r = r.Clone(r.Context())
		r.RemoteAddr = r.Header.Get("Peer")
		return key(r)
	}
}

func TestClientsAreGroupedByNetwork(t *testing.T) {
	url := serve(t, limited(t, "fixed-window 1/m", new(clock), asPeer(weirhttp.ClientIP())), nil)
	for _, step := range []struct {
		peer string
		want int
	}{
		{"[2001:db8:a:b::1]:4000", 200}, {"[2001:DB8:a:b:f::2]:4001", 429}, {"[2001:db8:a:c::1]:4000", 200},
		{"198.51.100.7:80", 200}, {"[::ffff:c633:6407]:81", 429}, {"[::ffff:198.51.100.8]:80", 200},
		{"[2001:db8:a:b::198.51.100.9]:80", 429}, {"[fe80::1%a]:1", 200}, {"[fe80::2%b]:1", 429},
	} {
		assert.Equal(t, step.want, get(t, url, "Peer", step.peer).status, step.peer)
	}
}

func TestForwardedForIsBelievedOnlyFromProxies(t *testing.T) {
	key := asPeer(weirhttp.ClientIP(netip.MustParsePrefix("10.0.0.0/8")))
	url := serve(t, func(h http.Handler) http.Handler { return h }, func(w http.ResponseWriter, r *http.Request) {
		_, _ = io.WriteString(w, key(r))
	})
	for _, tc := range []struct {
		peer  string
		lines []string
		want  string
	}{
		{"203.0.113.5:1", []string{"192.0.2.1"}, "203.0.113.5"},
		{"10.0.0.2:1", []string{"192.0.2.1, 198.51.100.7, 10.0.0.3"}, "198.51.100.7"},
		{"10.0.0.2:1", []string{"192.0.2.1", "198.51.100.7"}, "198.51.100.7"},
		{"10.0.0.2:1", []string{"198.51.100.7:50123"}, "198.51.100.7"},
		{"10.0.0.2:1", []string{"junk"}, "10.0.0.2"},
		{"10.0.0.2:1", []string{"192.0.2.1, junk, 10.0.0.3"}, "10.0.0.3"},
		{"[::ffff:10.0.0.2]:1", []string{"[2001:db8::1],"}, "2001:db8::/64"},
		{"@", []string{"192.0.2.1"}, "@"},
		{"[64:ff9b::198.51.100.7]:1", nil, "198.51.100.7"},
		{"[64:ff9b::10.0.0.2]:1", []string{"192.0.2.1"}, "10.0.0.2"},
		{"10.0.0.2:1", []string{"64:ff9b::c633:6408"}, "198.51.100.8"},
		{"[64:ff9b:1::c633:6408]:1", nil, "64:ff9b:1::c633:6408"},
		{"[198.51.100.7]", nil, "198.51.100.7"},
	} {
		fields := []string{"Peer", tc.peer}
		for _, line := range tc.lines {
			fields = append(fields, "X-Forwarded-For", line)
		}
		assert.Equal(t, tc.want, get(t, url, fields...).body, tc)
	}
}

func TestTheProgramsOwnWriterIsNotWrapped(t *testing.T) {
	l, err := weir.New[string](weir.FixedWindow(1, time.Hour))
	require.NoError(t, err)
	own := httptest.NewRecorder()
	var got http.ResponseWriter
	handler := http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { got = w })
	weirhttp.Limit(l, weirhttp.ClientIP())(handler).ServeHTTP(own, httptest.NewRequestWithContext(t.Context(), http.MethodGet, "/", nil))
	require.Same(t, own, got)
}
