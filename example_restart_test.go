package weir_test

import (
	"bytes"
	"fmt"
	"log"
	"time"

	"github.com/weir/weir"
)

func ExampleLimiter_WriteTo() {
	limit := weir.SlidingLog(5, time.Hour)
	before, err := weir.New[string](limit)
	if err != nil {
		log.Fatal(err)
	}
	before.AllowN("alice", 3)
	var file bytes.Buffer
	if _, err := before.WriteTo(&file); err != nil {
		log.Fatal(err)
	}

	after, err := weir.New[string](limit)
	if err != nil {
		log.Fatal(err)
	}
	if _, err := after.ReadFrom(&file); err != nil {
		log.Fatal(err)
	}
	for user, balance := range after.All() {
		fmt.Println(user, balance)
	}
	// Output: alice 2
}

func ExampleSingle_Cancel() {
	limiter, err := weir.NewSingle(weir.TokenBucket(1, time.Hour, 1))
	if err != nil {
		log.Fatal(err)
	}
	limiter.Allow()
	d := limiter.Reserve(1, weir.Never)
	limiter.Cancel(&d) // an hour is too long to wait
	fmt.Println(limiter.Peek(1).RetryAfter.Round(time.Hour))
	// Output: 1h0m0s
}
