package weirhttp_test

import (
	"fmt"
	"log"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"time"

	"github.com/weir/weir"
	"github.com/weir/weir/engine"
	"github.com/weir/weir/weirhttp"
)

func ExampleLimit() {
	l, err := weir.New[string](weir.TokenBucket(1, time.Minute, 1))
	if err != nil {
		log.Fatal(err)
	}
	byClient := weirhttp.ClientIP(netip.MustParsePrefix("10.0.0.0/8"))
	handler := weirhttp.Limit(l, byClient, weirhttp.WithName("client"))(http.NotFoundHandler())

	for range 2 {
		w := httptest.NewRecorder()
		handler.ServeHTTP(w, httptest.NewRequest(http.MethodGet, "/", nil))
		fmt.Println(w.Code, w.Header().Get("RateLimit-Policy"))
	}
	// Output:
	// 404 "client";q=1;w=60
	// 429 "client";q=1;w=60
}

func ExampleQuota() {
	e, err := engine.New(&engine.Policy{
		DefaultPlan: "free",
		Plans:       map[string][]engine.Rule{"free": {{Name: "tokens", Limit: "sliding-window 1000/h", Weighted: true}}},
	})
	if err != nil {
		log.Fatal(err)
	}
	estimate := func(r *http.Request) engine.Request {
		return engine.Request{Tenant: r.Host, Route: r.URL.Path, Cost: 100}
	}
	handler := weirhttp.Quota(e, estimate, weirhttp.WithXRateLimit())(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		weirhttp.ReportCost(r.Context(), 250)
	}))

	for range 2 {
		w := httptest.NewRecorder()
		handler.ServeHTTP(w, httptest.NewRequest(http.MethodPost, "/complete", nil))
		fmt.Println(w.Header().Get("X-RateLimit-Remaining"))
	}
	// Output:
	// 900
	// 650
}
