package weirgrpc_test

import (
	"context"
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
