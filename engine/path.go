package engine

import (
	"context"
	"fmt"

	"github.com/weir/weir"
	"github.com/weir/weir/engine/internal/plan"
	"github.com/weir/weir/engine/internal/usage"
	"github.com/weir/weir/internal/state"
)

// Every call goes through prepare, apply and observe. Calls differ only in their operation,
// and in which checks they keep.

// prepare checks r, finds its tenant's terms unless c has some, and gives c a check for each
// step that applies. An unknown tenant has none. Call c.End afterwards.
func (e *Engine) prepare(c *usage.Call, op usage.Op, r *Request) error {
	if !r.valid() {
		return checkRequest(r)
	}
	c.Op = op
	c.Tenant = r.Tenant
	c.Subject = r.Subject
	hasExtras := !r.extras.Empty()
	if hasExtras {
		if r.extras.HasID() && (op == usage.Take || op == usage.Reset) {
			return errNotOnce
		}
		c.Extras = r.extras
	}
	if c.Terms == nil {
		e.records.Identify(c)
	}
	p := c.Terms.Plan
	if p == nil {
		return nil
	}
	if hasExtras {
		if err := p.Names.Check(&r.extras); err != nil {
			return fmt.Errorf("engine: %w: %w", err, weir.ErrInvalid)
		}
	}
	if steps, all := c.Terms.Always(); all {
		checks := c.Begin(len(steps))[:len(steps)]
		for i := range steps {
			checks[i].Set(&steps[i], r.Cost)
		}
	} else {
		selectChecks(c, r)
	}
	if p.Unusual {
		c.SetPurposes(r.Cost)
	}
	return nil
}

// selectChecks gives c the checks that r's route and labels pick.
func selectChecks(c *usage.Call, r *Request) {
	var room [plan.UsualSteps]*plan.Step
	steps := c.Terms.Select(room[:0], r.Method, r.Route, &r.extras)
	checks := c.Begin(len(steps))
	for i, s := range steps {
		checks[i].Set(s, r.Cost)
	}
}

// apply is the only choice between memory and a store.
func (e *Engine) apply(ctx context.Context, c *usage.Call) {
	switch {
	case c.Terms.Plan == nil:
	case e.remote == nil:
		e.records.Apply(c)
	default:
		e.remote.Apply(ctx, c)
	}
}

// observe does what follows from an applied call: alerts, lockouts, and waking waiters.
func (e *Engine) observe(ctx context.Context, c *usage.Call) {
	if !c.Quiet {
		e.observeChecks(ctx, c)
	}
}

func (e *Engine) observeChecks(ctx context.Context, c *usage.Call) {
	if c.Op > usage.Charge {
		e.wake(c)
	}
	if p := c.Terms.Plan; p != nil && p.Watched && c.Op != usage.Peek && c.StoreErr == nil && !c.Unjudged {
		e.observeWatched(ctx, c)
	}
	if !c.Allowed && c.Op <= usage.Charge && c.Op != usage.Peek {
		e.reportFull(c)
	}
}

func (e *Engine) observeWatched(ctx context.Context, c *usage.Call) {
	checks := c.Checks()
	for i := range checks {
		k := &checks[i]
		if len(k.AlertAt) > 0 && e.onAlert != nil {
			e.observeMarks(ctx, c, k)
		}
		if k.Lock != nil {
			e.observeLockout(ctx, c, k)
		}
	}
}

// aside applies one more operation to one step of who's, and returns its check, and whether
// the store or memory has answered it.
func (e *Engine) aside(ctx context.Context, who *usage.Caller, op usage.Op, s *plan.Step, cost int64) (usage.Check, bool) {
	c := who.Aside(op, s, usage.Spend, cost)
	e.records.Find(&c)
	e.apply(ctx, &c)
	if c.StoreErr != nil {
		return usage.Check{}, false
	}
	return c.Checks()[0], true
}

// reportFull tells the error handler if the bound has refused a key.
func (e *Engine) reportFull(c *usage.Call) {
	checks := c.Checks()
	for i := range checks {
		k := &checks[i]
		if k.Out.Status == state.Full && e.fullReports.pass(c.Now) {
			e.onError(fmt.Errorf("engine: limit %q: %w: raise WithMaxKeys or WithMaxMemory, or limit who can make keys", k.Name, weir.ErrTableFull))
		}
	}
}
