package weirgrpc_test

import (
	"context"
	"fmt"
	"log"
	"strings"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/metadata"

	"github.com/weir/weir"
	"github.com/weir/weir/contrib/weirgrpc"
	"github.com/weir/weir/engine"
)

// caller stands for whatever your authentication has established.
func caller(ctx context.Context, _ string) string {
	return strings.Join(metadata.ValueFromIncomingContext(ctx, "caller"), ",")
}

func ExampleUnaryLimit() {
	l, err := weir.New[string](weir.TokenBucket(100, time.Second, 20))
	if err != nil {
		log.Fatal(err)
	}
	server := grpc.NewServer(
		grpc.ChainUnaryInterceptor(weirgrpc.UnaryLimit(l, caller)),
		grpc.ChainStreamInterceptor(weirgrpc.StreamLimit(l, caller, weirgrpc.WithPerMessage())),
	)
	defer server.Stop()
}

func ExampleUnaryQuota() {
	e, err := engine.New(&engine.Policy{
		DefaultPlan: "free",
		Plans:       map[string][]engine.Rule{"free": {{Name: "calls", Limit: "600/m"}, {Name: "busy", Limit: "in-flight 8"}}},
	})
	if err != nil {
		log.Fatal(err)
	}
	request := func(ctx context.Context, method string) engine.Request {
		return engine.Request{Tenant: caller(ctx, method), Route: method}
	}
	server := grpc.NewServer(
		grpc.ChainUnaryInterceptor(weirgrpc.UnaryQuota(e, request)),
		grpc.ChainStreamInterceptor(weirgrpc.StreamQuota(e, request)),
	)
	defer server.Stop()
}

// A call that turns out not to count, such as a login that succeeds, is given back.
func ExampleResultFrom() {
	e, err := engine.New(&engine.Policy{DefaultPlan: "p", Plans: map[string][]engine.Rule{"p": {{Name: "login", Limit: "1/h"}}}})
	if err != nil {
		log.Fatal(err)
	}
	quota := weirgrpc.UnaryQuota(e, func(ctx context.Context, method string) engine.Request {
		return engine.Request{Tenant: caller(ctx, method), Route: method}
	})
	login := func(ctx context.Context, password any) (any, error) {
		if res, ok := weirgrpc.ResultFrom(ctx); ok && password == "right" {
			return "welcome", e.Cancel(ctx, res)
		}
		return "try again", nil
	}
	for _, password := range []string{"right", "wrong", "right"} {
		fmt.Println(quota(context.Background(), password, &grpc.UnaryServerInfo{FullMethod: "/auth.Auth/Login"}, login))
	}
	// Output:
	// welcome <nil>
	// try again <nil>
	// <nil> rpc error: code = ResourceExhausted desc = rate limit exceeded
}

func ExampleReportNamedCost() {
	e, err := engine.New(&engine.Policy{
		DefaultPlan: "p",
		Costs:       []string{"output"},
		Plans:       map[string][]engine.Rule{"p": {{Name: "out", Limit: "sliding-window 1000/h", Cost: "output"}}},
	})
	if err != nil {
		log.Fatal(err)
	}
	quota := weirgrpc.UnaryQuota(e, func(ctx context.Context, method string) engine.Request {
		return engine.Request{Tenant: caller(ctx, method), Route: method}
	})
	complete := func(ctx context.Context, _ any) (any, error) {
		weirgrpc.ReportNamedCost(ctx, "output", 1000)
		return "text", nil
	}
	for range 2 {
		fmt.Println(quota(context.Background(), nil, &grpc.UnaryServerInfo{FullMethod: "/llm.Model/Complete"}, complete))
	}
	// Output:
	// text <nil>
	// <nil> rpc error: code = ResourceExhausted desc = rate limit exceeded
}

func ExampleWithSkip() {
	l, err := weir.New[string](weir.TokenBucket(100, time.Second, 20))
	if err != nil {
		log.Fatal(err)
	}
	health := func(_ context.Context, method string) bool { return method == "/grpc.health.v1.Health/Watch" }
	server := grpc.NewServer(grpc.ChainStreamInterceptor(weirgrpc.StreamLimit(l, caller, weirgrpc.WithSkip(health))))
	defer server.Stop()
}

func ExampleUnarySkip() {
	l, err := weir.New[string](weir.TokenBucket(100, time.Second, 20))
	if err != nil {
		log.Fatal(err)
	}
	health := func(_ context.Context, method string) bool { return method == "/grpc.health.v1.Health/Check" }
	server := grpc.NewServer(grpc.ChainUnaryInterceptor(weirgrpc.UnarySkip(weirgrpc.UnaryLimit(l, caller), health)))
	defer server.Stop()
}
