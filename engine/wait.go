package engine

import (
	"context"
	"fmt"
	"time"

	"github.com/weir/weir"
	"github.com/weir/weir/engine/internal/line"
	"github.com/weir/weir/engine/internal/plan"
	"github.com/weir/weir/engine/internal/usage"
	"github.com/weir/weir/internal/sleep"
	"github.com/weir/weir/internal/spec"
)

// The first in a line asks a store again after a tenth of its wait, within these bounds,
// since it does not hear of other replicas' refunds. Without a store it looks every maxPoll,
// since a Take that loses a race gives its units back without a word.
const minPoll, maxPoll = 100 * time.Millisecond, time.Second

// Wait is Take, once r's turn has come. In this process, a tenant's waiters that are held by
// the same key of the same limit are served in order of arrival. Wait books nothing ahead,
// and Take does not queue, so a Take can pass them. Wait never starts a lockout.
//
// It fails at once, charging nothing, if ctx is done, if waiting cannot help, if a
// limit has no room for a new key, or if the wait is known to outlast ctx's deadline. The
// errors are those of weir.Limiter.Wait.
func (e *Engine) Wait(ctx context.Context, r Request) (res Result, err error) {
	if err = ctx.Err(); err == nil {
		err = checkRequest(&r)
	}
	if err != nil {
		return res, err
	}
	var w *line.Waiter // made only if there is waiting to do
	defer func() {
		if w != nil {
			w.Leave()
		}
	}()
	for {
		if w == nil && e.lines.Any() {
			w = e.lines.Arrive(r.Tenant)
		}
		var held hold
		if res, held, err = e.attempt(ctx, &r, w); res.Allowed || err != nil {
			return res, err
		}
		if w == nil {
			w = e.lines.Arrive(r.Tenant)
		}
		if held.byKey {
			// What happened before it joined has not woken it. If it is behind another, that one will.
			if moved, first := w.Join(held.key); moved && (first || e.records.Terms(r.Tenant) != held.terms) {
				continue
			}
		}
		if err = e.rest(ctx, w, &res, held); err != nil {
			return res, err
		}
	}
}

// hold is what keeps a waiter waiting.
type hold struct {
	key   line.Key
	byKey bool // or else by a store that has failed
	terms *plan.Terms
}

// attempt takes, unless w, which may be nil, is behind another. An error means that it is no use waiting.
func (e *Engine) attempt(ctx context.Context, r *Request, w *line.Waiter) (res Result, held hold, err error) {
	if w != nil {
		w.Look()
	}
	var c usage.Call
	c.Waiting = true
	if err := e.prepare(&c, usage.Take, r); err != nil {
		return res, held, err
	}
	defer c.End()
	ahead := e.firstBehind(&c, w)
	if ahead != nil {
		c.Op = usage.Peek
	}
	e.apply(ctx, &c)
	e.observe(ctx, &c)
	binds := e.fill(&res, &c, r)
	if !res.Allowed {
		err = res.hopeless(ctx)
	}
	if err != nil || res.Allowed && ahead == nil {
		e.count(&c, binds, &res)
	} else if res.Allowed {
		res, binds = Result{Name: ahead.Name}, &usage.Check{Step: ahead}
	}
	held.terms = c.Terms
	if binds != nil {
		held.key, held.byKey = e.lineKey(binds.Ledger, &c.Caller), true
	}
	return res, held, err
}

// firstBehind returns the first of c's steps for which an earlier waiter is in line, or nil.
func (e *Engine) firstBehind(c *usage.Call, w *line.Waiter) *plan.Step {
	if w == nil {
		return nil
	}
	var steps []*plan.Step
	var keys []line.Key
	for _, k := range c.Checks() {
		if !k.Shadow {
			steps = append(steps, k.Step)
			keys = append(keys, e.lineKey(k.Ledger, &c.Caller))
		}
	}
	if i := w.Behind(keys); i >= 0 {
		return steps[i]
	}
	return nil
}

func (e *Engine) lineKey(l *plan.Ledger, who *usage.Caller) line.Key {
	return line.Key(e.records.Hash(l, who))
}

// wake wakes the waiters for the keys that c has given units back to.
func (e *Engine) wake(c *usage.Call) {
	if !e.lines.Any() {
		return
	}
	for _, k := range c.Checks() {
		switch key := e.lineKey(k.Ledger, &c.Caller); {
		case c.Op == usage.Settle && k.Cost > 0:
		case k.Ledger.Group.Scope == plan.Global:
			e.lines.WakeAll(key)
		default:
			e.lines.Wake(c.Tenant, key)
		}
	}
}

// rest sleeps until w should look again. Only the first in a line watches the clock.
func (e *Engine) rest(ctx context.Context, w *line.Waiter, res *Result, held hold) error {
	var timer <-chan time.Time
	start, wait := time.Now(), weir.Never
	if w.Rest() || !held.byKey {
		if wait = min(res.RetryAfter, maxPoll); e.store != nil && held.byKey {
			wait = min(wait, max(res.RetryAfter/10, minPoll))
		}
		t := time.NewTimer(wait)
		defer t.Stop()
		timer = t.C
	}
	select {
	case <-timer:
	case <-w.Woken:
	case <-ctx.Done():
		// A sleep that ends just as ctx does has succeeded.
		if wait == 0 || time.Since(start) < wait {
			return ctx.Err()
		}
	}
	return nil
}

// hopeless returns why it is no use waiting after this denial, or nil.
func (res *Result) hopeless(ctx context.Context) error {
	switch left := sleep.Left(ctx); {
	case res.reason == TooCostly:
		return fmt.Errorf("engine: limit %q: %w", res.Name, weir.ErrTooCostly)
	case res.reason == Full:
		return fmt.Errorf("engine: limit %q: %w", res.Name, weir.ErrTableFull)
	case res.reason == UnknownTenant:
		return fmt.Errorf("engine: the tenant is not listed, and there is no default plan: %w", weir.ErrLimited)
	case res.RetryAfter == weir.Never:
		return fmt.Errorf("engine: limit %q: %w", res.Name, weir.ErrLimited)
	case res.RetryAfter > left && res.algorithm != spec.InFlight: // whose wait is only a hint
		return sleep.TooLate(weir.ErrLimited, res.RetryAfter, left)
	}
	return nil
}
