package weirredis_test

import (
	"context"
	"fmt"
	"log"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/weir/weir/contrib/weirredis"
	"github.com/weir/weir/engine"
)

func ExampleNewStore() {
	client := redis.NewClient(&redis.Options{Addr: "localhost:6379"})
	store, err := weirredis.NewStore(client, weirredis.WithTimeout(20*time.Millisecond), weirredis.WithLocalFallback(8))
	if err != nil {
		log.Fatal(err)
	}
	policy, err := engine.LoadPolicy("policy.yaml")
	if err != nil {
		log.Fatal(err)
	}
	e, err := engine.New(policy, engine.WithStore(store))
	if err != nil {
		log.Fatal(err)
	}

	res, err := e.Take(context.Background(), engine.Request{Tenant: "acme"})
	if err != nil {
		log.Fatal(err)
	}
	if res.StoreErr != nil {
		log.Print("decided on this replica's eighth of the limits: ", res.StoreErr)
	}
	fmt.Println(res.Allowed)
}
