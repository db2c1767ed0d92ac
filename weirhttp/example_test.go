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

// Every attempt is charged before its password is checked, so parallel guesses cannot
// pass the limit. One that succeeds is given back.
func ExampleResultFrom() {
	e, err := engine.New(&engine.Policy{
		DefaultPlan: "site",
		Plans: map[string][]engine.Rule{"site": {
			{Name: "login", Limit: "sliding-log 2/15m", Per: "subject", Routes: []string{"POST /login"}, Lockout: "1h"},
		}},
	})
	if err != nil {
		log.Fatal(err)
	}
	client := weirhttp.ClientIP()
	attempt := func(r *http.Request) engine.Request { return engine.Request{Subject: client(r), Route: r.URL.Path} }
	handler := weirhttp.Quota(e, attempt)(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if _, password, _ := r.BasicAuth(); password != "right" {
			w.WriteHeader(http.StatusUnauthorized)
		} else if res, ok := weirhttp.ResultFrom(r.Context()); ok {
			if err := e.Cancel(r.Context(), res); err != nil {
				log.Print(err)
			}
		}
	}))

	for _, password := range []string{"right", "right", "wrong", "wrong", "right"} {
		w, r := httptest.NewRecorder(), httptest.NewRequest(http.MethodPost, "/login", nil)
		r.SetBasicAuth("user", password)
		handler.ServeHTTP(w, r)
		fmt.Println(password, w.Code)
	}
	// Output:
	// right 200
	// right 200
	// wrong 401
	// wrong 401
	// right 429
}

func ExampleReportNamedCost() {
	e, err := engine.New(&engine.Policy{
		DefaultPlan: "free",
		Costs:       []string{"output"},
		Plans:       map[string][]engine.Rule{"free": {{Name: "out", Limit: "sliding-window 1000/h", Cost: "output"}}},
	})
	if err != nil {
		log.Fatal(err)
	}
	byHost := func(r *http.Request) engine.Request { return engine.Request{Tenant: r.Host} }
	handler := weirhttp.Quota(e, byHost, weirhttp.WithXRateLimit())(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		weirhttp.ReportNamedCost(r.Context(), "output", 600)
	}))

	for range 3 {
		w := httptest.NewRecorder()
		handler.ServeHTTP(w, httptest.NewRequest(http.MethodPost, "/complete", nil))
		fmt.Println(w.Code, w.Header().Get("X-RateLimit-Remaining"))
	}
	// Output:
	// 200 1000
	// 200 400
	// 429 0
}

func ExampleWithSkip() {
	l, err := weir.New[string](weir.TokenBucket(1, time.Hour, 1))
	if err != nil {
		log.Fatal(err)
	}
	health := func(r *http.Request) bool { return r.URL.Path == "/healthz" }
	handler := weirhttp.Limit(l, weirhttp.ClientIP(), weirhttp.WithSkip(health))(http.HandlerFunc(func(http.ResponseWriter, *http.Request) {}))

	for _, path := range []string{"/", "/", "/healthz"} {
		w := httptest.NewRecorder()
		handler.ServeHTTP(w, httptest.NewRequest(http.MethodGet, path, nil))
		fmt.Println(path, w.Code)
	}
	// Output:
	// / 200
	// / 429
	// /healthz 200
}

func ExampleShed() {
	mux := http.NewServeMux()
	mux.HandleFunc("/", func(w http.ResponseWriter, _ *http.Request) { _, _ = fmt.Fprint(w, "hello") })
	isHealthCheck := func(r *http.Request) bool { return r.URL.Path == "/healthz" }
	handler := weirhttp.Shed(weirhttp.WithSkip(isHealthCheck))(mux)

	w := httptest.NewRecorder()
	handler.ServeHTTP(w, httptest.NewRequest(http.MethodGet, "/", nil))
	fmt.Println(w.Code, w.Body)
	// Output: 200 hello
}
