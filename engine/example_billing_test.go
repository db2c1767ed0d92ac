package engine_test

import (
	"context"
	"fmt"
	"time"

	"github.com/weir/weir/engine"
)

// docs/billing.md quotes these examples, word for word.

// An invoice with overage. The shadow limit counts past the plan's quota, and the cap bounds the bill.
func Example_invoice() {
	policy := must(engine.ParsePolicy([]byte(`
default_plan: pro
plans:
  pro:
    - {name: included, limit: calendar 1000/month, weighted: true, shadow: true, keep: true}
    - {name: cap, limit: calendar 3000/month, weighted: true, keep: true}
`)))
	ctx, clock := context.Background(), &handClock{time.Date(2025, 6, 30, 23, 59, 0, 0, time.UTC)}
	e := must(engine.New(policy, engine.WithClock(clock)))

	must(e.Take(ctx, engine.Request{Tenant: "acme", Cost: 900}))
	job := must(e.Take(ctx, engine.Request{Tenant: "acme", Cost: 200}))
	clock.now = clock.now.Add(time.Hour) // July begins
	check(e.Settle(ctx, &job, 350))      // this still counts in June

	for entry, err := range e.Usages(ctx, engine.Filter{Limit: "included", Closed: true}) {
		check(err)
		fmt.Println(entry.Tenant, entry.Start.Month(), "used:", entry.Used, "overage:", max(entry.Used-entry.Quota, 0))
	}
	// Output: acme June used: 1250 overage: 250
}

// Prepaid credit. The payment's id makes a webhook that is delivered again do nothing.
func Example_prepaid() {
	policy := must(engine.ParsePolicy([]byte(`
default_plan: prepaid
plans:
  prepaid:
    - {name: balance, limit: total 0, weighted: true}
`)))
	ctx, e := context.Background(), must(engine.New(policy))

	webhook := func(payment, tenant string, units int64) error {
		return e.Credit(ctx, engine.Request{Tenant: tenant}.WithID(payment), "balance", units)
	}
	spend := func(cost int64) {
		res := must(e.Take(ctx, engine.Request{Tenant: "acme", Cost: cost}))
		fmt.Println(res.Reason(), "with", res.Remaining, "left")
	}

	check(webhook("payment-1", "acme", 500))
	check(webhook("payment-1", "acme", 500)) // delivered twice
	spend(400)
	spend(400)
	check(webhook("payment-2", "acme", 500))
	spend(400)
	// Output:
	// granted with 100 left
	// limited with 100 left
	// granted with 200 left
}
