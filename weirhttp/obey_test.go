package weirhttp_test

import (
	"net/http"
	"net/http/httptest"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/weir/weir/engine"
	"github.com/weir/weir/weirhttp"
)

// bothMiddlewares returns a limit as a Quota and, if a Limiter can have it, as a Limit.
func bothMiddlewares(t *testing.T, limit string, c *clock, opts ...weirhttp.Option) map[string]middleware {
	t.Helper()
	e, err := engine.New(&engine.Policy{DefaultPlan: "p", Plans: map[string][]engine.Rule{"p": {{Name: "default", Limit: limit}}}}, engine.WithClock(c))
	require.NoError(t, err)
	forms := map[string]middleware{"Quota": weirhttp.Quota(e, func(*http.Request) engine.Request { return engine.Request{} }, opts...)}
	if !strings.HasPrefix(limit, "calendar") {
		forms["Limit"] = limited(t, limit, c, header, opts...)
	}
	return forms
}

func bothForms(t *testing.T, limit string, c *clock, opts ...weirhttp.Option) map[string]http.Handler {
	t.Helper()
	forms := map[string]http.Handler{}
	for form, m := range bothMiddlewares(t, limit, c, opts...) {
		forms[form] = m(nothing)
	}
	return forms
}

var nothing = http.HandlerFunc(func(http.ResponseWriter, *http.Request) {})

func record(h http.Handler) *httptest.ResponseRecorder {
	w := httptest.NewRecorder()
	h.ServeHTTP(w, new(http.Request))
	return w
}

func parameter(t *testing.T, w *httptest.ResponseRecorder, key string) time.Duration {
	_, value, _ := strings.Cut(w.Header().Get("RateLimit"), ";"+key+"=")
	value, _, _ = strings.Cut(value, ";")
	n, err := strconv.Atoi(value)
	if err != nil {
		require.NoError(t, err, w.Header())
	}
	return time.Duration(n)
}

// obey returns the wait before the next request: Retry-After, or else w/(a+1).
func obey(t *testing.T, w *httptest.ResponseRecorder) time.Duration {
	if s, err := strconv.Atoi(w.Header().Get("Retry-After")); err == nil {
		return time.Duration(s) * time.Second
	}
	a := parameter(t, w, "a")
	return (parameter(t, w, "w")*time.Second + a) / (a + 1)
}

func TestClientThatObeysIsNotRefusedAndGetsTheRate(t *testing.T) {
	const s, m, day = time.Second, time.Minute, 24 * time.Hour
	for _, tc := range []struct {
		limit string
		n     int
		per   time.Duration
		share float64
	}{
		{"100/s burst=1", 100, s, .9}, {"100/s burst=2", 100, s, .9}, {"100/s burst=20", 100, s, .9},
		{"100/s", 100, s, .9}, {"20/s burst=60", 20, s, .9}, {"5/s", 5, s, .9}, {"3/s burst=1", 3, s, .9},
		{"20/11s burst=3", 20, 11 * s, .9}, {"10/3s burst=2", 10, 3 * s, .9}, {"10/11s burst=2", 10, 11 * s, .9},
		{"10/23s burst=1", 10, 23 * s, .9}, {"10/m burst=1", 10, m, .9}, {"10/m burst=5", 10, m, .9}, {"7/m burst=50", 7, m, .9},
		{"leaky-bucket 50/s", 50, s, .9}, {"leaky-bucket 3/s capacity=2", 3, s, .9},
		{"leaky-bucket 40/m", 40, m, .9}, {"leaky-bucket 7/m capacity=5", 7, m, .9},
		{"fixed-window 5/100ms", 5, s / 10, .9}, {"fixed-window 1/600ms", 1, s * 6 / 10, .9}, {"fixed-window 100/s", 100, s, .9},
		{"fixed-window 3/s", 3, s, .9}, {"fixed-window 20/5s", 20, 5 * s, .9}, {"fixed-window 100/10s", 100, 10 * s, .9},
		{"fixed-window 2/m", 2, m, .9}, {"fixed-window 100/m", 100, m, .9},
		{"sliding-window 5/m", 5, m, .9}, {"sliding-window 100/m", 100, m, .9}, {"sliding-window 100/h slots=60", 100, 60 * m, .9},
		{"sliding-log 5/100ms", 5, s / 10, .9}, {"sliding-log 100/10s", 100, 10 * s, .9},
		{"sliding-log 2/m", 2, m, .9}, {"sliding-log 100/m", 100, m, .9},
		{"calendar 3/day", 3, day, .9}, {"calendar 100/week", 100, 7 * day, .9},
		{"sliding-window 10/100ms", 10, s / 10, .9}, {"fixed-window 1/1500ms", 1, s * 3 / 2, .9},
		// Whole seconds are too coarse for these.
		{"sliding-window 2/100ms", 2, s / 10, .8}, {"sliding-window 1/100ms", 1, s / 10, .8},
		{"sliding-log 100/s", 100, s, .5}, {"sliding-window 100/s", 100, s, .5},
		{"sliding-log 50/5s", 50, 5 * s, .85}, {"sliding-window 100/10s", 100, 10 * s, .85},
	} {
		t.Run(tc.limit, func(t *testing.T) {
			c := new(clock)
			for form, h := range bothForms(t, tc.limit, c) {
				// Starting with nothing left keeps a burst from making up for a low rate.
				c.nanos.Add(int64(337 * time.Millisecond))
				w := record(h)
				for w.Code == http.StatusOK {
					w = record(h)
				}
				c.nanos.Add(int64(obey(t, w)))
				requests, start := max(6*tc.n, 300), c.Now()
				for i := range requests {
					if w = record(h); w.Code != http.StatusOK {
						require.Failf(t, "refused", "%s, request %d: %v", form, i, w.Header())
					}
					c.nanos.Add(int64(obey(t, w)))
				}
				share := float64(requests) / float64(tc.n) * float64(tc.per) / float64(c.Now().Sub(start))
				t.Logf("%s: %.3f of the rate", form, share)
				assert.GreaterOrEqual(t, share, tc.share, form)
			}
		})
	}
}

func TestClientThatSpendsAtOnceIsToldToStop(t *testing.T) {
	for _, limit := range []string{"100/s burst=20", "5/s", "10/m burst=1", "leaky-bucket 10/m", "fixed-window 10/s", "sliding-window 10/s", "sliding-log 5/100ms", "calendar 3/day"} {
		c := new(clock)
		for form, h := range bothForms(t, limit, c) {
			for range 60 {
				w := record(h)
				require.Equal(t, http.StatusOK, w.Code, "%s, %s", limit, form)
				if parameter(t, w, "a") == 0 {
					c.nanos.Add(int64(obey(t, w)))
				}
			}
		}
	}
}

func TestValuesOfBuckets(t *testing.T) {
	for limit, want := range map[string][]string{
		"100/s burst=20":    {"a=99;r=99;w=1;t=1 19", "a=98;r=98;w=1;t=1 18"},
		"10/m burst=2":      {"a=1;r=1;w=6;t=6 1", "a=0;r=0;w=6;t=6 0", "a=0;r=0;w=6;t=6 0"},
		"leaky-bucket 50/s": {"a=49;r=49;w=1;t=1 0", "a=0;r=0;w=1;t=1 0"},
	} {
		for form, h := range bothForms(t, limit, new(clock), weirhttp.WithXRateLimit()) {
			for _, values := range want {
				got := record(h).Header()
				assert.Equal(t, `"default";`+values, got.Get("RateLimit")+" "+got.Get("X-RateLimit-Remaining"), "%s, %s", limit, form)
			}
		}
	}
}
