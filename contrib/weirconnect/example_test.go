package weirconnect_test

import (
	"context"
	"fmt"
	"log"
	"net/http"
	"net/http/httptest"
	"strings"
	"time"

	"connectrpc.com/connect"
	"google.golang.org/protobuf/types/known/emptypb"

	"github.com/weir/weir"
	"github.com/weir/weir/contrib/weirconnect"
	"github.com/weir/weir/engine"
)

const procedure = "/llm.Model/Complete"

// tenantOf stands for whatever your authentication has established.
func tenantOf(context.Context) string { return "acme" }

func request(ctx context.Context, call weirconnect.Call) engine.Request {
	return engine.Request{Tenant: tenantOf(ctx), Route: call.Procedure, Cost: 1}
}

func engineWith(rules []engine.Rule, opts ...engine.Option) *engine.Engine {
	e, err := engine.New(&engine.Policy{DefaultPlan: "p", Costs: []string{"output"}, Plans: map[string][]engine.Rule{"p": rules}}, opts...)
	if err != nil {
		log.Fatal(err)
	}
	return e
}

// callTwice prints the HTTP status of two calls to a procedure that runs work.
func callTwice(option connect.HandlerOption, work func(context.Context)) {
	handler := connect.NewUnaryHandlerSimple(procedure, func(ctx context.Context, m *emptypb.Empty) (*emptypb.Empty, error) {
		work(ctx)
		return m, nil
	}, option)
	for range 2 {
		w, r := httptest.NewRecorder(), httptest.NewRequest(http.MethodPost, procedure, strings.NewReader("{}"))
		r.Header.Set("Content-Type", "application/json")
		handler.ServeHTTP(w, r)
		fmt.Println(w.Code)
	}
}

func ExampleLimit() {
	l, err := weir.New[string](weir.TokenBucket(1, time.Hour, 1))
	if err != nil {
		log.Fatal(err)
	}
	limit := weirconnect.Limit(l, func(ctx context.Context, _ weirconnect.Call) string { return tenantOf(ctx) })
	callTwice(connect.WithInterceptors(limit), func(context.Context) {})
	// Output:
	// 200
	// 429
}

func ExampleQuota() {
	e := engineWith([]engine.Rule{{Name: "calls", Limit: "1/h", Routes: []string{"/llm.Model"}}})

	quota := weirconnect.Quota(e, func(ctx context.Context, call weirconnect.Call) engine.Request {
		return engine.Request{Tenant: tenantOf(ctx), Route: call.Procedure}
	})
	option := connect.WithInterceptors(quota) // for a generated New…Handler

	callTwice(option, func(context.Context) {})
	// Output:
	// 200
	// 429
}

func ExampleCall() {
	e := engineWith([]engine.Rule{{Name: "calls", Limit: "1/h"}})
	quota := weirconnect.Quota(e, func(ctx context.Context, call weirconnect.Call) engine.Request {
		fmt.Println(call.Procedure, call.Peer.Protocol, call.Header.Get("Content-Type"))
		return engine.Request{Tenant: tenantOf(ctx)}
	})
	callTwice(connect.WithInterceptors(quota), func(context.Context) {})
	// Output:
	// /llm.Model/Complete connect application/json
	// 200
	// /llm.Model/Complete connect application/json
	// 429
}

func ExampleReportCost() {
	e := engineWith([]engine.Rule{{Name: "tokens", Limit: "sliding-window 1000/h", Weighted: true}})
	callTwice(connect.WithInterceptors(weirconnect.Quota(e, request)), func(ctx context.Context) {
		weirconnect.ReportCost(ctx, 1000)
	})
	// Output:
	// 200
	// 429
}

func ExampleReportNamedCost() {
	e := engineWith([]engine.Rule{{Name: "out", Limit: "sliding-window 1000/h", Cost: "output"}})
	callTwice(connect.WithInterceptors(weirconnect.Quota(e, request)), func(ctx context.Context) {
		weirconnect.ReportNamedCost(ctx, "output", 1000)
	})
	// Output:
	// 200
	// 429
}

// A call that turns out not to count, such as a login that succeeds, is given back.
func ExampleResultFrom() {
	e := engineWith([]engine.Rule{{Name: "login", Limit: "1/h"}})
	callTwice(connect.WithInterceptors(weirconnect.Quota(e, request)), func(ctx context.Context) {
		if res, ok := weirconnect.ResultFrom(ctx); ok {
			if err := e.Cancel(ctx, res); err != nil {
				log.Print(err)
			}
		}
	})
	// Output:
	// 200
	// 200
}
