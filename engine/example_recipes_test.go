package engine_test

import (
	"context"
	"fmt"
	"sync"
	"time"

	"github.com/weir/weir/engine"
)

// docs/recipes.md has the bodies of these examples, word for word.

// Logins with a lockout. A try is charged before the password is checked, and given back if
// it was right. Peek and then Charge would let every parallel guess through.
func Example_logins() {
	policy := must(engine.ParsePolicy([]byte(`
labels: [ip]
default_plan: site
plans:
  site:
    - {name: login, limit: sliding-log 5/15m, per: [subject, ip], lockout: 1h}
    - {name: address, limit: sliding-log 100/15m, per: ip}
`)))
	ctx, e := context.Background(), must(engine.New(policy))

	login := func(user, ip, password string) string {
		res := must(e.Take(ctx, engine.Request{Subject: user}.With("ip", ip)))
		if !res.Allowed {
			return fmt.Sprint(res.Reason(), " by ", res.Name)
		}
		if password != "correct horse" {
			return "wrong password"
		}
		check(e.Cancel(ctx, &res)) // only failures count
		return "welcome"
	}

	var guesses sync.WaitGroup
	for i := range 100 {
		guesses.Go(func() { login("alice", "203.0.113.9", fmt.Sprint("guess ", i)) })
	}
	guesses.Wait()
	fmt.Println("tries:", e.Stats().Plans[0].Allowed)
	fmt.Println("the guesser:", login("alice", "203.0.113.9", "correct horse"))
	for i := range 1000 {
		login(fmt.Sprint("made-up ", i), "203.0.113.9", "guess")
	}
	fmt.Println("tries after a flood:", e.Stats().Plans[0].Allowed)
	for range 20 {
		login("alice", "192.0.2.1", "correct horse")
	}
	fmt.Println("alice:", login("alice", "192.0.2.1", "correct horse"))
	// Output:
	// tries: 5
	// the guesser: locked-out by login
	// tries after a flood: 100
	// alice: welcome
}

// An LLM gateway. Calls queue in order for a model's streams and tokens. The input is charged
// beforehand, and the output once it is known.
func Example_llmGateway() {
	policy := must(engine.ParsePolicy([]byte(`
labels: [model]
costs: [input, output]
default_plan: pro
plans:
  pro:
    - {name: streams, limit: in-flight 2, per: model}
    - {name: in,      limit: 40000/m, cost: input, per: model}
    - {name: out,     limit: 8000/m, cost: output, when: {model: [large, huge]}}
    - {name: month,   limit: calendar 10000/month, cost: output, alert_at: [80]}
`)))
	clock := &handClock{time.Date(2025, 6, 1, 0, 0, 0, 0, time.UTC)}
	e := must(engine.New(policy, engine.WithClock(clock), engine.WithAlerts(func(a engine.Alert) {
		fmt.Printf("%s is at %d%% of %q: %d of %d\n", a.Tenant, a.Percent, a.Name, a.Used, a.Quota)
	})))

	complete := func(ctx context.Context, r engine.Request) error {
		res, err := e.Wait(ctx, r)
		if err != nil {
			return err
		}
		defer func() { check(e.Finish(ctx, &res)) }() // frees the stream for the next in line
		const output = 1000                           // as the model reports it
		return e.SettleCost(ctx, &res, "output", output)
	}

	ctx, acme := context.Background(), engine.Request{Tenant: "acme"}
	var calls sync.WaitGroup
	for _, model := range []string{"large", "small", "large"} {
		for range 3 {
			calls.Go(func() { check(complete(ctx, acme.With("model", model).WithCost("input", 5000))) })
		}
	}
	calls.Wait()
	check(e.Close()) // waits for the alert
	for _, u := range must(e.Inspect(ctx, acme.With("model", "large"))) {
		fmt.Println(u.Name, u.Used, "of", u.Quota)
	}
	// Output:
	// acme is at 80% of "month": 8000 of 10000
	// streams 0 of 2
	// in 30000 of 40000
	// out 6000 of 8000
	// month 9000 of 10000
}

// A support desk looks at one user, gives back some units, and lifts a lockout.
func Example_supportDesk() {
	policy := must(engine.ParsePolicy([]byte(`
default_plan: team
plans:
  team:
    - {name: exports, limit: calendar 10/day, per: subject, routes: [POST /exports]}
    - {name: codes, limit: sliding-log 3/h, per: subject, routes: ["POST /phones/{id}/code"], lockout: 1d}
`)))
	clock := &handClock{time.Date(2025, 6, 1, 0, 0, 0, 0, time.UTC)}
	ctx, e := context.Background(), must(engine.New(policy, engine.WithClock(clock)))
	for range 10 {
		must(e.Take(ctx, engine.Request{Tenant: "acme", Subject: "bob", Route: "POST /exports"}))
		must(e.Take(ctx, engine.Request{Tenant: "acme", Subject: "bob", Route: "POST /phones/7/code"}))
	}

	bob := engine.Request{Tenant: "acme", Subject: "bob"}
	show := func() {
		for _, u := range must(e.Inspect(ctx, bob)) {
			fmt.Printf("%s: %d of %d used, locked for %v\n", u.Name, u.Used, u.Quota, u.Lockout)
		}
	}
	show()
	check(e.Credit(ctx, bob, "exports", 4))
	check(e.Reset(ctx, bob, "codes"))
	show()
	// Output:
	// exports: 10 of 10 used, locked for 0s
	// codes: 3 of 3 used, locked for 24h0m0s
	// exports: 6 of 10 used, locked for 0s
	// codes: 0 of 3 used, locked for 0s
}
