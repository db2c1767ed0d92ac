package weirgrpc_test

import (
	"log"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"

	"github.com/weir/weir"
	"github.com/weir/weir/contrib/weirgrpc"
)

func ExampleClientInterceptors() {
	perTarget, err := weir.New[string](weir.TokenBucket(100, time.Second, 10))
	if err != nil {
		log.Fatal(err)
	}
	unary, stream := weirgrpc.ClientInterceptors(perTarget, nil, time.Minute)
	conn, err := grpc.NewClient("localhost:50051", grpc.WithTransportCredentials(insecure.NewCredentials()),
		grpc.WithChainUnaryInterceptor(unary), grpc.WithChainStreamInterceptor(stream))
	if err != nil {
		log.Fatal(err)
	}
	_ = conn.Close()
}
