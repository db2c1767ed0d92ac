package interleave

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/weir/weir/engine"
	"github.com/weir/weir/verify/interleave/sched"
	"github.com/weir/weir/verify/internal/pry"
)

// limit is one limit of a plan. Its name is a letter, which gives its scope: s is per
// subject and comes first, g is global and comes last, and the others are the tenant's.
type limit struct {
	name      string
	algorithm algorithm
	n         int
}

type plan []limit

func (l limit) weighted() bool { return l.name != "g" && l.algorithm != flight }

// An op's key is a tenant, which has one subject. These give tenant 0 the limits of plans[n]:
func override(n int) op { return op{verb: "Override", n: n} }
func replan(n int) op   { return op{verb: "Replan", n: n} }

// reload gives them to every tenant.
func reload(n int) op { return op{verb: "Reload", key: none, n: n} }

func (o op) changes() bool { return o.verb == "Override" || o.verb == "Replan" || o.verb == "Reload" }

// Like refund, these act on the scenario's first call.
func finish() op      { return op{verb: "Finish"} }
func finishCopy() op  { return op{verb: "FinishCopy"} }
func charge(n int) op { return op{verb: "Charge", n: n} }

// credit, like reset, acts on the first limit of tenant 0.
func credit(n int) op { return op{verb: "Credit", n: n} }

// story is a scenario for an Engine.
type story struct {
	name     string
	plans    []plan // the first is in force at the start
	maxKeys  int    // a sweep needs 1
	setup    ops
	threads  []ops
	after    ops  // follow when all threads have finished
	large    bool // a Take reads the clock early
	pieces   bool // an array is swept and moved a few slots at a time
	collides bool
	long     bool

	watch   func(*engine.Rule)   // adds alerts, a lockout or fair
	verdict func(*telling) error // judges a run, in place of the serial orders
}

// policy puts every tenant on plans[n]. Another plan for Replan costs time, and so is
// there only if it is used.
func (s *story) policy(n int) *engine.Policy {
	p := &engine.Policy{DefaultPlan: "0", Plans: map[string][]engine.Rule{}}
	add := func(name string, limits plan) {
		p.Plans[name] = nil
		for _, l := range limits {
			r := engine.Rule{Name: l.name, Limit: l.algorithm.text(l.n), Weighted: l.weighted()}
			if l.name == "s" {
				r.Per = "subject"
			}
			if s.watch != nil {
				s.watch(&r)
			}
			if l.name == "g" {
				p.Global = []engine.Rule{r}
			} else {
				p.Plans[name] = append(p.Plans[name], r)
			}
		}
	}
	if add("0", s.plans[n]); slices.Contains(slices.Concat(s.setup, slices.Concat(s.threads...)), replan(1)) {
		add("1", s.plans[1])
	}
	return p
}

// telling is one run of a story.
type telling struct {
	*story
	history
	policies []*engine.Policy
	engine   *engine.Engine
	results  []*engine.Result
	copied   engine.Result // of the first
	alerts   []engine.Alert
}

// program returns a builder of fresh runs, and the set of histories that have passed.
func (s *story) program() (build func() sched.Program, passed map[string]bool) {
	passed = map[string]bool{}
	var policies []*engine.Policy
	for n := range s.plans {
		policies = append(policies, s.policy(n))
	}
	var bound engine.Option
	if s.maxKeys > 0 {
		bound = engine.WithMaxKeys(s.maxKeys)
	}
	return func() sched.Program {
		t := &telling{story: s, policies: policies}
		e, err := engine.New(policies[0], bound, engine.WithAlerts(func(a engine.Alert) { t.alerts = append(t.alerts, a) }))
		must(err)
		t.engine = e
		pry.OneShard(e)
		for _, table := range pry.Tables(e) {
			if s.pieces {
				pry.SetPiece(table, piece)
			}
			if s.large {
				pry.EnlargeTable(table)
			}
		}
		return sched.Program{Threads: t.begin(t.do, s.setup, s.threads), Check: func() error { return t.check(passed) }}
	}, passed
}

func request(tenant, cost int) engine.Request {
	return engine.Request{Tenant: string(rune('a' + tenant)), Subject: "u", Cost: int64(cost)}
}

func (t *telling) do(e *event) {
	switch ctx, r := context.Background(), request(e.key, e.n); e.verb {
	case "Take":
		res, err := t.engine.Take(ctx, r)
		must(err)
		if e.ID == 0 {
			t.copied = res
		}
		t.results = append(t.results, &res)
		e.allowed, e.limit, e.remaining = res.Allowed, res.Name, int(res.Remaining)
	case "Refund":
		must(t.engine.Settle(ctx, t.results[0], int64(t.setup[0].n-1)))
	case "Charge":
		must(t.engine.Settle(ctx, t.results[0], int64(t.setup[0].n+e.n)))
	case "Finish":
		must(t.engine.Finish(ctx, t.results[0]))
	case "FinishCopy":
		must(t.engine.Finish(ctx, &t.copied))
	case "Credit":
		must(t.engine.Credit(ctx, r, t.plans[0][0].name, int64(e.n)))
	case "Reset":
		must(t.engine.Reset(ctx, r, t.plans[0][0].name))
	case "Override":
		overrides := map[string]string{}
		for _, rule := range t.policies[e.n].Plans["0"] {
			overrides[rule.Name] = rule.Limit
		}
		must(t.engine.SetTenant(r.Tenant, engine.Tenant{Overrides: overrides}))
	case "Replan":
		must(t.engine.SetTenant(r.Tenant, engine.Tenant{Plan: fmt.Sprint(e.n)}))
	case "Reload":
		must(t.engine.Reload(t.policies[e.n]))
	case "Sweep":
		// A stranger who finds a ledger full sweeps its table.
		_, err := t.engine.Peek(ctx, request(far, 1))
		must(err)
	case "Tick":
		sched.Advance(time.Duration(e.n) * time.Second)
	}
}

// check reads the final balances, and judges the whole history.
func (t *telling) check(passed map[string]bool) error {
	t.end()
	for _, o := range t.after {
		t.alone(o)
	}
	if t.verdict != nil {
		return t.verdict(t)
	}
	tenants, change := []int{0}, op{}
	for _, e := range t.events {
		if e.changes() {
			change = e.op
		}
		if e.verb == "Take" && !slices.Contains(tenants, e.key) {
			tenants = append(tenants, e.key)
		}
	}
	for id, keys := range pry.KeyCounts(t.engine) {
		if keys < 0 || keys > len(tenants) {
			return fmt.Errorf("%s counts %d keys, for %d tenants\n%s", id, keys, len(tenants), &t.history)
		}
	}
	t.read(tenants, t.plans[change.n])
	// Parked usage is found by going back to it.
	last := t.plans[change.n]
	for n, p := range t.plans {
		if change.n = n; slices.ContainsFunc(p, func(l limit) bool { return last.find(l) == nil }) {
			t.alone(change)
			t.read(tenants, p)
		}
	}

	for _, res := range t.results {
		must(t.engine.Finish(context.Background(), res))
	}
	if slots := pry.UnclaimedSlots(t.engine); slots != 0 {
		return fmt.Errorf("a Reset still waits for %d slots after all have finished\n%s", slots, &t.history)
	}
	must(t.engine.DeleteTenant(request(0, 0).Tenant))
	sched.Advance(24 * time.Hour)
	for _, table := range pry.Tables(t.engine) {
		table.Sweep()
	}
	for id, keys := range pry.KeyCounts(t.engine) {
		if keys != 0 {
			return fmt.Errorf("%s counts %d keys after all have left\n%s", id, keys, &t.history)
		}
	}

	id := t.fingerprint()
	if !passed[id] && !t.explained(nil, tenants) {
		return fmt.Errorf("no serial orders explain the ledgers\n%s", &t.history)
	}
	passed[id] = true
	return nil
}

// read adds a Peek for each balance of tenants, of which the first is on p.
func (t *telling) read(tenants []int, p plan) {
	for _, tenant := range tenants {
		r := request(tenant, 100)
		balances, err := t.engine.Usage(context.Background(), r.Tenant)
		must(err)
		if p[0].name == "s" {
			// Of the limits that this cost is too high for, the first binds.
			res, err := t.engine.Peek(context.Background(), r)
			must(err)
			balances = append(balances, engine.Usage{Name: res.Name, Remaining: res.Remaining})
		}
		for _, b := range balances {
			e := t.past(peek(tenant, 0))
			e.allowed, e.limit, e.remaining = true, b.Name, int(b.Remaining)
		}
	}
}
