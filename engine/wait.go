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
	"github.com/weir/weir/internal/state"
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
	var who usage.Caller
	if w != nil {
		w.Look()
	}
	e.identify(r, &who)
	mode, ahead := state.Take, e.firstBehind(r, &who, w)
	if held.terms = who.Terms; ahead != nil {
		mode = state.Peek
	}
	var binds *plan.Ledger
	e.decide(ctx, r, &who, mode, func(denied Result, by *plan.Ledger) bool {
		binds, err = by, denied.hopeless(ctx)
		return err != nil
	}, &res)
	if res.Allowed && ahead != nil {
		res, binds = Result{Name: ahead.Name}, who.Terms.Column(ahead.Index).Ledger
	}
	if binds != nil {
		held.key, held.byKey = e.lineKey(binds, &who), true
	}
	return res, held, err
}

// firstBehind returns the first of r's limits for which an earlier waiter is in line, or nil.
func (e *Engine) firstBehind(r *Request, who *usage.Caller, w *line.Waiter) *plan.Limit {
	if w == nil || who.Terms.Plan == nil {
		return nil
	}
	var room [plan.MaxChecks]*plan.Limit
	limits, keys := make([]*plan.Limit, 0, plan.MaxChecks), make([]line.Key, 0, plan.MaxChecks)
	for _, l := range r.limits(who.Terms, room[:0]) {
		if !l.Shadow && !l.IsLock {
			limits, keys = append(limits, l), append(keys, e.lineKey(who.Terms.Column(l.Index).Ledger, who))
		}
	}
	if i := w.Behind(keys); i >= 0 {
		return limits[i]
	}
	return nil
}

func (e *Engine) lineKey(l *plan.Ledger, who *usage.Caller) line.Key {
	return line.Key(e.records.Hash(l, who))
}

// wake is for a key that has got units back.
func (e *Engine) wake(c *plan.Column, who *usage.Caller) {
	if e.stocks != nil {
		e.refilled(who, c)
	}
	l := c.Ledger
	switch {
	case !e.lines.Any():
	case l.Group.Scope == plan.Global:
		e.lines.WakeAll(e.lineKey(l, who))
	default:
		e.lines.Wake(who.Tenant, e.lineKey(l, who))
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
	case res.status == state.TooCostly:
		return fmt.Errorf("engine: limit %q: %w", res.Name, weir.ErrTooCostly)
	case res.status == state.Full:
		return fmt.Errorf("engine: limit %q: %w", res.Name, weir.ErrTableFull)
	case res.RetryAfter == weir.Never && res.Name == "":
		return fmt.Errorf("engine: the tenant is not listed, and there is no default plan: %w", weir.ErrLimited)
	case res.RetryAfter == weir.Never:
		return fmt.Errorf("engine: limit %q: %w", res.Name, weir.ErrLimited)
	case res.RetryAfter > left && res.algorithm != spec.InFlight: // whose wait is only a hint
		return sleep.TooLate(weir.ErrLimited, res.RetryAfter, left)
	}
	return nil
}
