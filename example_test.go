package weir_test

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log"
	"net/netip"
	"time"

	"github.com/weir/weir"
)

func Example() {
	limiter, err := weir.New[string](weir.TokenBucket(10, time.Hour, 2))
	if err != nil {
		log.Fatal(err)
	}
	for _, user := range []string{"a", "a", "a", "b"} {
		fmt.Println(user, limiter.Allow(user))
	}
	// Output:
	// a true
	// a true
	// a false
	// b true
}

func ExampleNew_addresses() {
	limiter, err := weir.New[[16]byte](weir.SlidingWindow(1, time.Hour, 10))
	if err != nil {
		log.Fatal(err)
	}
	for _, text := range []string{"192.0.2.1", "::ffff:192.0.2.1"} {
		fmt.Println(limiter.Allow(netip.MustParseAddr(text).As16()))
	}
	// Output:
	// true
	// false
}

func ExampleParseLimit() {
	limit, err := weir.ParseLimit("sliding-window 600/minute")
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(limit)
	fmt.Println(limit.Algorithm(), limit.N(), limit.Period(), limit.Slots())
	// Output:
	// sliding-window 600/m slots=10
	// sliding-window 600 1m0s 10
}

// manualClock is a weir.Clock that moves only when told to.
type manualClock struct{ now time.Time }

func (c *manualClock) Now() time.Time { return c.now }

func ExampleLimiter_Take() {
	limiter, err := weir.New[string](weir.TokenBucket(1, time.Second, 5), weir.WithClock(&manualClock{time.Now()}))
	if err != nil {
		log.Fatal(err)
	}
	for range 2 {
		d := limiter.Take("a", 3)
		fmt.Println(d.Allowed, d.Remaining, d.RetryAfter, d.ResetAfter)
	}
	fmt.Println("balance:", limiter.Peek("a", 0).Remaining)
	// Output:
	// true 2 0s 3s
	// false 2 1s 3s
	// balance: 2
}

func ExampleLimiter_Reserve() {
	limiter, err := weir.New[string](weir.LeakyBucket(2, time.Second, 3), weir.WithClock(&manualClock{time.Now()}))
	if err != nil {
		log.Fatal(err)
	}
	for range 4 {
		if d := limiter.Reserve("a", 1, time.Minute); d.Allowed {
			fmt.Println("act in", d.Delay)
		} else {
			fmt.Println("the queue is full")
		}
	}
	// Output:
	// act in 0s
	// act in 500ms
	// act in 1s
	// the queue is full
}

func ExampleLimiter_AllowBatch() {
	limiter, err := weir.New[uint64](weir.SlidingLog(2, time.Hour))
	if err != nil {
		log.Fatal(err)
	}
	campaigns := []uint64{7, 7, 9, 7}
	ok := make([]bool, len(campaigns))
	limiter.AllowBatch(campaigns, ok)
	fmt.Println(ok)
	limiter.PeekBatch(campaigns, ok)
	fmt.Println(ok)
	// Output:
	// [true true true false]
	// [false false true false]
}

func ExampleLimiter_Sweep() {
	clock := &manualClock{time.Now()}
	limiter, err := weir.New[string](weir.FixedWindow(5, time.Minute), weir.WithClock(clock))
	if err != nil {
		log.Fatal(err)
	}
	limiter.Allow("a")
	limiter.Allow("b")
	limiter.Reset("b")
	fmt.Println(limiter.Len())

	clock.now = clock.now.Add(time.Minute)
	limiter.Sweep()
	fmt.Println(limiter.Len())
	// Output:
	// 1
	// 0
}

func ExampleWithMaxKeys() {
	limiter, err := weir.New[string](weir.SlidingLog(5, time.Hour), weir.WithMaxKeys(1))
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(limiter.Allow("a"), limiter.Allow("b"), limiter.Allow("a"))
	// Output: true false true
}

func ExampleNewCoarseClock() {
	clock := weir.NewCoarseClock(time.Millisecond)
	defer clock.Stop()
	limiter, err := weir.New[string](weir.TokenBucket(100, time.Second, 100), weir.WithClock(clock))
	if err != nil {
		fmt.Println(err)
		return
	}
	fmt.Println(limiter.Allow("a"))
	// Output: true
}

func ExampleLimiter_Wait() {
	limiter, err := weir.New[string](weir.TokenBucket(1, time.Hour, 1))
	if err != nil {
		log.Fatal(err)
	}
	ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
	defer cancel()

	_, err = limiter.Wait(ctx, "a", 1)
	fmt.Println(err)
	// The next turn is an hour away, so this fails without sleeping.
	_, err = limiter.Wait(ctx, "a", 1)
	fmt.Println(errors.Is(err, weir.ErrLimited), errors.Is(err, context.DeadlineExceeded))
	// Output:
	// <nil>
	// true true
}

func ExampleLimiter_Charge() {
	limiter, err := weir.New[string](weir.TokenBucket(100, time.Second, 100), weir.WithClock(&manualClock{time.Now()}))
	if err != nil {
		log.Fatal(err)
	}
	// 299 bytes were sent before their size was known.
	if err := limiter.Charge("a", 299); err != nil {
		log.Fatal(err)
	}
	fmt.Println(limiter.Take("a", 1).RetryAfter)
	// Output: 2s
}

func ExampleLimiter_Settle() {
	limiter, err := weir.New[string](weir.SlidingLog(1000, time.Hour))
	if err != nil {
		log.Fatal(err)
	}
	d := limiter.Take("a", 400) // an estimate
	fmt.Println(d.Remaining)
	if err := limiter.Settle("a", &d, 150); err != nil {
		log.Fatal(err)
	}
	fmt.Println(limiter.Peek("a", 0).Remaining)
	// Output:
	// 600
	// 850
}

func ExampleLimiter_SetLimit() {
	limiter, err := weir.New[string](weir.SlidingLog(10, time.Hour))
	if err != nil {
		log.Fatal(err)
	}
	limiter.AllowN("a", 10)
	if err := limiter.SetLimit(weir.SlidingLog(25, time.Hour)); err != nil {
		log.Fatal(err)
	}
	fmt.Println(limiter.Limit(), "leaves", limiter.Peek("a", 0).Remaining)
	// Output: sliding-log 25/h leaves 15
}

func ExampleSingle() {
	limiter, err := weir.NewSingle(weir.TokenBucket(10, time.Hour, 2))
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(limiter.Allow(), limiter.Allow(), limiter.Allow())
	// Output: true true false
}

func ExampleWarmUp() {
	limiter, err := weir.NewSingle(weir.WarmUp(20, time.Second, time.Second), weir.WithClock(&manualClock{time.Now()}))
	if err != nil {
		log.Fatal(err)
	}
	var turns []int64
	for range 12 {
		turns = append(turns, limiter.Reserve(1, time.Minute).Delay.Milliseconds())
	}
	fmt.Println(turns)
	// Output: [0 145 280 405 520 625 720 805 880 945 1000 1050]
}

func ExampleWithAllowWhenFull() {
	limiter, err := weir.New[string](weir.SlidingLog(1, time.Hour), weir.WithMaxKeys(1), weir.WithAllowWhenFull())
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println("tracked:", limiter.Allow("a"), limiter.Allow("a"))
	fmt.Println("untracked:", limiter.Allow("b"), limiter.Allow("b"))
	// Output:
	// tracked: true false
	// untracked: true true
}

func ExampleDecision_Err() {
	limiter, err := weir.New[string](weir.SlidingLog(2, time.Hour))
	if err != nil {
		log.Fatal(err)
	}
	for _, cost := range []int64{2, 1, 3} {
		fmt.Println(limiter.Take("a", cost).Err())
	}
	// Output:
	// <nil>
	// weir: rate limit exceeded
	// weir: cost is more than the limit grants at once
}

func ExampleLimit_UnmarshalText() {
	var config struct{ Login weir.Limit }
	if err := json.Unmarshal([]byte(`{"Login": "sliding-log 5/15m"}`), &config); err != nil {
		log.Fatal(err)
	}
	fmt.Println(config.Login.N(), config.Login.Period())
	// Output: 5 15m0s
}
