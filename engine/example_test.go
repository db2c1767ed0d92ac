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

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}

func must[T any](v T, err error) T {
	check(err)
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

	check(e.SetTenant("acme", engine.Tenant{Plan: "pro"}))
	month := must(e.Usage(ctx, "acme"))[0]
	fmt.Println("on pro:", month.Remaining, "of", month.Quota, "left")
	// Output:
	// script: 60 served, then "user" says to wait 1s
	// browser: 40 served, then "month" says to wait 12h0m0s
	// on pro: 9900 of 10000 left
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

// A query is charged an estimate of its rows, and settled when the true count is known.
func ExampleEngine_Settle() {
	policy := must(engine.ParsePolicy([]byte(`
default_plan: standard
plans:
  standard: [{name: rows, limit: 40000/m, weighted: true}]
`)))
	ctx, e := context.Background(), must(engine.New(policy, engine.WithClock(&handClock{time.Now()})))

	res := must(e.Take(ctx, engine.Request{Tenant: "acme", Cost: 30_000}))
	fmt.Println(res.Remaining, "left")
	check(e.Settle(ctx, &res, 4_000))
	fmt.Println(must(e.Usage(ctx, "acme"))[0].Remaining, "left")
	// Output:
	// 10000 left
	// 36000 left
}

// An ad server bids for the campaigns that have budget, and hears later what each win cost.
func ExampleEngine_Charge() {
	policy := must(engine.ParsePolicy([]byte(`
default_plan: campaign
plans:
  campaign: [{name: budget, limit: calendar 100/day, weighted: true}]
`)))
	ctx, e := context.Background(), must(engine.New(policy, engine.WithClock(&handClock{time.Now()})))

	for _, price := range []int64{70, 50} {
		res := must(e.Charge(ctx, engine.Request{Tenant: "shoes", Cost: price}))
		fmt.Println("within budget:", res.Allowed)
	}
	fmt.Println("spent:", must(e.Usage(ctx, "shoes"))[0].Used)

	bids, ok := []engine.Request{{Tenant: "shoes"}, {Tenant: "hats"}}, make([]bool, 2)
	check(e.PeekBatch(ctx, bids, ok))
	fmt.Println("may bid:", ok)
	// Output:
	// within budget: true
	// within budget: false
	// spent: 120
	// may bid: [false true]
}

// SetTenant replaces all of a tenant's settings, so a change to one starts from the present ones.
func ExampleEngine_Tenant() {
	e := must(engine.New(must(engine.ParsePolicy([]byte(`
plans: {free: [], pro: []}
tenants:
  acme: {plan: free, billing_day: 15}
`)))))

	if t, ok := e.Tenant("acme"); ok {
		t.Plan = "pro"
		check(e.SetTenant("acme", t))
	}
	for id, t := range e.Tenants() {
		fmt.Println(id, t.Plan, t.BillingDay)
	}
	// Output: acme pro 15
}

func ExampleEngine_Watch() {
	const path = "/etc/app/policy.yaml"
	e := must(engine.New(must(engine.LoadPolicy(path)), engine.WithErrorHandler(func(err error) {
		log.Print(err) // a bad edit: the old policy stands
	})))

	ctx, stop := context.WithCancel(context.Background())
	defer stop()
	go func() {
		if err := e.Watch(ctx, path); ctx.Err() == nil {
			log.Print(err)
		}
	}()
	// Serve requests.
}
