package weirhttp_test

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/weir/weir"
	"github.com/weir/weir/weirhttp"
)

// inMemory serves requests with a handler, which is the given time away in each direction.
type inMemory struct {
	handler http.Handler
	away    time.Duration
}

func (m inMemory) RoundTrip(r *http.Request) (*http.Response, error) {
	w := httptest.NewRecorder()
	time.Sleep(m.away)
	m.handler.ServeHTTP(w, r)
	time.Sleep(m.away)
	return w.Result(), nil
}

func limiterOf(t *testing.T, text string) *weir.Limiter[string] {
	limit, err := weir.ParseLimit(text)
	require.NoError(t, err)
	l, err := weir.New[string](limit)
	require.NoError(t, err)
	return l
}

func fetch(ctx context.Context, rt http.RoundTripper, url string) (int, error) {
	r, err := http.NewRequestWithContext(ctx, http.MethodGet, url, nil)
	if err != nil {
		return 0, err
	}
	resp, err := rt.RoundTrip(r)
	if err != nil {
		return 0, err
	}
	_, _ = io.Copy(io.Discard, resp.Body)
	return resp.StatusCode, resp.Body.Close()
}

// crowd runs 50 callers, and returns the share of the limit's rate that they got after
// the warm-up, and the share of all their requests that was refused.
func crowd(t *testing.T, rt http.RoundTripper, url string, limit weir.Limit, warmUp, span time.Duration) (share, refusals float64) {
	ctx, cancel := context.WithCancel(t.Context())
	var served, refused atomic.Int64
	var wg sync.WaitGroup
	for range 50 {
		wg.Go(func() {
			for ctx.Err() == nil {
				switch code, err := fetch(ctx, rt, url); {
				case err != nil:
					if !assert.ErrorIs(t, err, context.Canceled) {
						return
					}
				case code == http.StatusOK:
					served.Add(1)
				default:
					refused.Add(1)
				}
			}
		})
	}
	time.Sleep(warmUp)
	early := served.Load()
	time.Sleep(span)
	share = float64(served.Load()-early) / float64(limit.N()) * float64(limit.Period()) / float64(span)
	cancel()
	wg.Wait()
	t.Logf("%.1f%% of the rate, %d of %d refused", 100*share, refused.Load(), served.Load()+refused.Load())
	return share, float64(refused.Load()) / float64(served.Load()+refused.Load())
}

func TestTransportGetsTheServersRate(t *testing.T) {
	for server, want := range map[string]float64{
		"100/s": .9, "100/s burst=20": .9, "100/s burst=1": .9, "100/m": .9, "leaky-bucket 50/s": .9, "leaky-bucket 40/m capacity=50": .9,
		"fixed-window 100/s": .9, "fixed-window 20/5s": .9, "fixed-window 100/m": .9,
		"sliding-log 100/s": .9, "sliding-log 50/5s": .9, "sliding-log 100/m": .9,
		"sliding-window 100/m": .9, "sliding-window 100/s slots=50": .9,
		// Ten slots hold a unit for up to 11 tenths of the period, which leaves a steady client 10/11 of the rate.
		"sliding-window 100/s": .9 * 10 / 11, "sliding-window 100/10s": .9 * 10 / 11,
	} {
		for name, client := range map[string]string{"loose": "100000/s", "same": server} {
			t.Run(server+"/"+name, func(t *testing.T) {
				synctest.Test(t, func(t *testing.T) {
					time.Sleep(337 * time.Millisecond)
					l := limiterOf(t, server)
					rt := &weirhttp.Transport{Limiter: limiterOf(t, client), Base: inMemory{weirhttp.Limit(l, header)(nothing), 10 * time.Millisecond}}
					share, refusals := crowd(t, rt, "http://a/", l.Limit(), 2*l.Limit().Period(), 11*l.Limit().Period())
					assert.GreaterOrEqual(t, share, want)
					assert.Less(t, refusals, .01)
				})
			})
		}
	}
}

// This is a measurement: its figures depend on the machine's load.
func TestTransportOverLoopback(t *testing.T) {
	if os.Getenv("WEIR_LOOPBACK") == "" {
		t.Skip("set WEIR_LOOPBACK=1 to measure in real time")
	}
	for _, limit := range []string{"100/s burst=20", "2000/s", "leaky-bucket 50/s", "fixed-window 100/s", "sliding-log 100/s", "sliding-window 100/s"} {
		t.Run(limit, func(t *testing.T) {
			t.Parallel()
			l := limiterOf(t, limit)
			server := httptest.NewServer(weirhttp.Limit(l, header)(nothing))
			defer server.Close()
			rt := &weirhttp.Transport{Limiter: limiterOf(t, "100000/s"), Base: server.Client().Transport}
			_, refusals := crowd(t, rt, server.URL, l.Limit(), 2*time.Second, 11*time.Second)
			assert.Less(t, refusals, .01)
		})
	}
}

// saysOnce answers the first request with a status and fields, and the rest with a plain 200.
func saysOnce(code int, fields ...string) http.HandlerFunc {
	var said atomic.Bool
	return func(w http.ResponseWriter, _ *http.Request) {
		if !said.Swap(true) {
			for _, field := range fields {
				name, value, _ := strings.Cut(field, ": ")
				w.Header().Add(name, value)
			}
			w.WriteHeader(code)
		}
	}
}

func TestTransportHoldsAsTold(t *testing.T) {
	const s = time.Second
	for _, tc := range []struct {
		code   int
		fields string
		want   time.Duration
	}{
		{429, "Retry-After: 7", 7 * s},
		{503, "Retry-After: Sat, 01 Jan 2000 00:00:09 GMT", 9 * s},
		{429, "Retry-After: Mon, 01 Jan 1990 00:00:09 GMT|Date: Mon, 01 Jan 1990 00:00:05 GMT", 4 * s},
		{429, "Retry-After: 99999999999999999999999", 10 * time.Minute},
		{429, `Retry-After: 2|RateLimit: "a";a=0;w=30`, 2 * s},
		{503, "Retry-After: -1", 0}, {503, "Retry-After: soon", 0}, {503, "Retry-After: NaN", 0}, {202, "Retry-After: 7", 0},
		{429, "Retry-After: soon", s / 4}, {429, "Retry-After: 0", s / 4},
		{404, "Retry-After: 7", 0}, {500, "Retry-After: 7", 0}, {403, "Retry-After: 7", 7 * s},
		{429, "Retry-After: 29.5", 29*s + s/2},
		{200, "X-RateLimit-Remaining: 0|X-RateLimit-Reset: 1000000030000|Date: Sun, 09 Sep 2001 01:46:40 GMT", 30 * s},
		{200, "X-RateLimit-Remaining: 0|X-RateLimit-Reset: 1000000030.1|Date: Sun, 09 Sep 2001 01:46:40 GMT", 30*s + s/10},
		{200, "X-RateLimit-Remaining: 0.0|X-RateLimit-Reset: 2000-01-01T01:00:30+01:00", 30 * s},
		{200, "X-RateLimit-Remaining: 0|X-RateLimit-Reset: 99|X-RateLimit-Reset-After: 1.5", s + s/2},
		{200, "X-Rate-Limit-Remaining: 0|X-Rate-Limit-Reset: 30", 30 * s},
		{200, "RateLimit: limit=10, remaining=0, reset=30", 30 * s},
		{200, "RateLimit: limit=10, remaining=1, reset=30", 0},
		{200, "x-ratelimit-remaining-requests: 0|x-ratelimit-reset-requests: 6m0s", 360 * s},
		{200, "anthropic-ratelimit-requests-remaining: 0|anthropic-ratelimit-requests-reset: 2000-01-01T00:00:30Z", 30 * s},
		{200, `RateLimit: "a";a=99;w=60;c=100`, 60 * s},
		{200, `RateLimit: "a";a=0;w=3`, 3 * s},
		{200, `RateLimit: "a;r=5";r=0;t=3, b;r=0;t=8|RateLimit: c;r=9;t=99`, 8 * s},
		{200, `RateLimit: "a";a=0|RateLimit-Policy: "A";q=5;w=6`, 6 * s},
		{200, `RateLimit: "a";a=999;w=86400`, 0},
		{200, `RateLimit: "a";a=9223372036854775807;w=9223372036854775807`, 0},
		{200, `RateLimit: "a";a=0;w=3|Age: 5`, 0}, {200, `RateLimit: "a";a=-1;w=3, ;;, "`, 0},
		{200, "X-RateLimit-Remaining: 0|X-RateLimit-Reset: 1000000012|Date: Sun, 09 Sep 2001 01:46:40 GMT", 12 * s},
		{200, "RateLimit-Remaining: 0|RateLimit-Reset: 5", 5 * s},
		{200, "X-RateLimit-Remaining: 1|X-RateLimit-Reset: 5", 0},
	} {
		synctest.Test(t, func(t *testing.T) {
			rt, start := &weirhttp.Transport{Base: inMemory{handler: saysOnce(tc.code, strings.Split(tc.fields, "|")...)}}, time.Now()
			code, err := fetch(t.Context(), rt, "http://a/")
			require.NoError(t, err)
			assert.Equal(t, tc.code, code, "there is no retry")
			_, err = fetch(t.Context(), rt, "http://b/")
			require.NoError(t, err)
			assert.Zero(t, time.Since(start), "another host is not held")
			_, err = fetch(t.Context(), rt, "http://A:80/")
			require.NoError(t, err)
			assert.Equal(t, tc.want, time.Since(start), tc.fields)
		})
	}
}

type closeCounter struct {
	io.Reader
	closed int
}

func (c *closeCounter) Close() error { c.closed++; return nil }

func TestTransportFailsAtOnceAndClosesTheBody(t *testing.T) {
	for _, rt := range []func() *weirhttp.Transport{
		func() *weirhttp.Transport {
			return &weirhttp.Transport{Base: inMemory{handler: saysOnce(429, "Retry-After: 60")}}
		},
		func() *weirhttp.Transport {
			return &weirhttp.Transport{Base: inMemory{handler: nothing}, Limiter: limiterOf(t, "1/m")}
		},
	} {
		synctest.Test(t, func(t *testing.T) {
			rt, start, body := rt(), time.Now(), new(closeCounter)
			_, err := fetch(t.Context(), rt, "http://a/")
			require.NoError(t, err)
			ctx, cancel := context.WithTimeout(t.Context(), 59*time.Second)
			defer cancel()
			_, err = rt.RoundTrip(httptest.NewRequestWithContext(ctx, http.MethodPost, "http://a/", body)) //nolint:bodyclose // there is no response
			assert.ErrorIs(t, err, weir.ErrLimited)
			assert.ErrorIs(t, err, context.DeadlineExceeded)
			assert.Equal(t, 1, body.closed)
			assert.Zero(t, time.Since(start))
		})
	}
}

func TestTransportReleasesAHoldGradually(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		rt := &weirhttp.Transport{Base: inMemory{saysOnce(429, "Retry-After: 5"), 50 * time.Millisecond}}
		_, err := fetch(t.Context(), rt, "http://a/")
		require.NoError(t, err)
		start, done := time.Now(), make(chan time.Duration)
		for range 15 {
			go func() {
				_, err := fetch(t.Context(), rt, "http://a/")
				assert.NoError(t, err)
				done <- time.Since(start)
			}()
		}
		waves := map[string]int{}
		for range 15 {
			waves[fmt.Sprint(<-done)]++
		}
		assert.Equal(t, map[string]int{"5.1s": 1, "5.2s": 2, "5.3s": 4, "5.4s": 8}, waves)
	})
}
