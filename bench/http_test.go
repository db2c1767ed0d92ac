package bench

import (
	"fmt"
	"net/http"
	"testing"
	"time"

	"github.com/go-chi/httprate"
	"github.com/stretchr/testify/require"

	"github.com/weir/weir"
	"github.com/weir/weir/engine"
	"github.com/weir/weir/weirhttp"
)

// headersOnly is a ResponseWriter that costs nothing but its header map.
type headersOnly http.Header

func (w headersOnly) Header() http.Header       { return http.Header(w) }
func (headersOnly) Write(b []byte) (int, error) { return len(b), nil }
func (headersOnly) WriteHeader(int)             {}

// BenchmarkMiddleware measures a request from one of 1,000 addresses, from its key to
// its response headers, with no network. Each limiter has a sliding window.
func BenchmarkMiddleware(b *testing.B) {
	requests := make([]*http.Request, 1000)
	for i := range requests {
		requests[i] = &http.Request{RemoteAddr: fmt.Sprintf("198.51.%d.%d:4000", i/256, i%256), Header: http.Header{}}
	}
	run := func(name string, deny bool, middleware func(http.Handler) http.Handler) {
		b.Run("impl="+name+"/path="+pathName(deny), func(b *testing.B) {
			granted, w := 0, headersOnly{}
			h := middleware(http.HandlerFunc(func(http.ResponseWriter, *http.Request) { granted++ }))
			for _, r := range requests {
				h.ServeHTTP(w, r) // uses up a denying limit
			}
			granted = 0
			b.ReportAllocs()
			for i := 0; b.Loop(); i++ {
				clear(w)
				h.ServeHTTP(w, requests[i%len(requests)])
			}
			reportCalls(b, b.N, granted, deny)
		})
	}

	run("none", false, func(h http.Handler) http.Handler { return h })
	for _, n := range []int{1e9, 1} {
		limit := weir.SlidingWindow(int64(n), 24*time.Hour, 10)
		l, err := weir.New[string](limit)
		require.NoError(b, err)
		clientIP := weirhttp.ClientIP()
		run("weir-limit", n == 1, weirhttp.Limit(l, clientIP))

		policy, err := engine.ParsePolicy(fmt.Appendf(nil, "{default_plan: all, plans: {all: [{name: ip, limit: %s}]}}", limit))
		require.NoError(b, err)
		e, err := engine.New(policy)
		require.NoError(b, err)
		run("weir-quota", n == 1, weirhttp.Quota(e, func(r *http.Request) engine.Request { return engine.Request{Tenant: clientIP(r)} }))

		run("httprate", n == 1, httprate.NewRateLimiter(n, 24*time.Hour, httprate.WithKeyFuncs(func(r *http.Request) (string, error) {
			return clientIP(r), nil
		})).Handler)
	}
}
