package engine_test

import (
	"context"
	"fmt"
	"log"
	"time"

	"github.com/weir/weir/engine"
)

// handClock makes the examples' output the same on every run.
type handClock struct{ now time.Time }

func (c *handClock) Now() time.Time { return c.now }

func must[T any](v T, err error) T {
	if err != nil {
		log.Fatal(err)
	}
	return v
}

// A SaaS API: each user has a limit inside the tenant's monthly quota, and an
// upgrade keeps what the tenant has used.
func Example_saasAPI() {
	policy := must(engine.ParsePolicy([]byte(`
default_plan: free
plans:
  free:
    - {name: user,  limit: 60/m, per: subject}
    - {name: month, limit: calendar 100/month}
  pro:
    - {name: user,  limit: 600/m, per: subject}
    - {name: month, limit: calendar 10000/month}
`)))
	ctx, clock := context.Background(), &handClock{time.Date(2025, 6, 30, 12, 0, 0, 0, time.UTC)}
	e := must(engine.New(policy, engine.WithClock(clock)))

	for _, user := range []string{"script", "browser"} {
		r, served := engine.Request{Tenant: "acme", Subject: user}, 0
		for range 500 {
			if must(e.Take(ctx, r)).Allowed {
				served++
			}
		}
		next := must(e.Peek(ctx, r))
		fmt.Printf("%s: %d served, then %q says to wait %v\n", user, served, next.Name, next.RetryAfter)
	}

	if err := e.SetTenant("acme", engine.Tenant{Plan: "pro"}); err != nil {
		log.Fatal(err)
	}
	month := must(e.Usage(ctx, "acme"))[0]
	fmt.Println("on pro:", month.Remaining, "of", month.Quota, "left")
	// Output:
	// script: 60 served, then "user" says to wait 1s
	// browser: 40 served, then "month" says to wait 12h0m0s
	// on pro: 9900 of 10000 left
}

// An LLM gateway: a call is charged an estimate of its tokens, and settled when
// the true count is known.
func Example_llmGateway() {
	policy := must(engine.ParsePolicy([]byte(`
default_plan: standard
plans:
  standard:
    - {name: requests, limit: 60/m}
    - {name: tokens,   limit: 40000/m, weighted: true}
    - {name: streams,  limit: in-flight 2}
`)))
	ctx := context.Background()
	e := must(engine.New(policy, engine.WithClock(&handClock{time.Now()})))
	start := func(estimate int64) engine.Result {
		res := must(e.Take(ctx, engine.Request{Tenant: "acme", Cost: estimate}))
		fmt.Printf("allowed=%t %s: %d of %d left\n", res.Allowed, res.Name, res.Remaining, res.Quota)
		return res
	}

	first := start(30_000)
	start(30_000) // too many tokens
	start(1_000)
	start(1_000) // too many streams

	// The first call ends, having used 4,000 tokens.
	if err := e.Settle(ctx, &first, 4_000); err != nil {
		log.Fatal(err)
	}
	if err := e.Finish(ctx, &first); err != nil {
		log.Fatal(err)
	}
	start(30_000)
	// Output:
	// allowed=true tokens: 10000 of 40000 left
	// allowed=false tokens: 10000 of 40000 left
	// allowed=true streams: 0 of 2 left
	// allowed=false streams: 0 of 2 left
	// allowed=true streams: 0 of 2 left
}

// An advertiser's budget of 10^12 micro-units for each day in its own time zone.
// A bucket paces the spending, so that the budget lasts until the evening.
func Example_advertiserBudget() {
	policy := must(engine.ParsePolicy([]byte(`
plans:
  paced:
    - {name: budget, limit: calendar 1000000000000/day, weighted: true}
    - {name: pace,   limit: 1000000000000/d burst=10000000000, weighted: true}
tenants:
  shoes: {plan: paced, zone: Asia/Tokyo}
`)))
	tokyo := must(time.LoadLocation("Asia/Tokyo"))
	ctx, clock := context.Background(), &handClock{time.Date(2025, 6, 1, 0, 0, 0, 0, tokyo)}
	e := must(engine.New(policy, engine.WithClock(clock)))

	bid, spent := engine.Request{Tenant: "shoes", Cost: 1e9}, int64(0)
	for minute := range 24 * 60 {
		for must(e.Take(ctx, bid)).Allowed {
			spent += bid.Cost
		}
		if minute%(6*60) == 0 || minute == 24*60-1 {
			fmt.Println(clock.now.Format("15:04"), spent)
		}
		clock.now = clock.now.Add(time.Minute)
	}
	// Output:
	// 00:00 10000000000
	// 06:00 260000000000
	// 12:00 510000000000
	// 18:00 760000000000
	// 23:59 1000000000000
}
