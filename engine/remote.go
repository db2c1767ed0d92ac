package engine

import (
	"context"
	"fmt"
	"time"

	"github.com/weir/weir/internal/spec"
	"github.com/weir/weir/internal/state"
)

// storeDownHint is the RetryAfter of a request denied because the store failed.
const storeDownHint = time.Second

func (l limit) asCheck(cost int64) Check {
	a := l.meter.allowance
	c := Check{
		Name: l.name, ID: l.ledger.text, Scope: l.scope, Shadow: l.shadow, Cost: cost,
		Algorithm: string(a.Algorithm), N: a.N, Burst: a.Largest(), Period: a.Period,
	}
	switch a.Algorithm {
	case spec.SlidingWindow:
		c.Slots = int(a.Option)
	case calendarLimit:
		c.Calendar = l.meter.calendar.Bounds
	}
	return c
}

func (e *Engine) newCall(op Op, r Request, checks int) *Call {
	call := &Call{Op: op, Tenant: r.Tenant, Subject: r.Subject, Checks: make([]Check, 0, checks)}
	if e.customClock != nil {
		call.Now = e.clock.Origin().Add(time.Duration(e.clock.Now()))
	}
	return call
}

// decideInStore fills in res, unless it returns false to have the checks decided here.
func (e *Engine) decideInStore(ctx context.Context, r Request, checks []check, mode state.Mode, res *Result) bool {
	if len(checks) == 0 {
		return false
	}
	call := e.newCall(OpTake, r, len(checks))
	if mode == state.Peek {
		call.Op = OpPeek
	}
	for i := range checks {
		call.Checks = append(call.Checks, checks[i].asCheck(checks[i].cost))
	}
	if res.StoreErr = e.store.Do(ctx, call); res.StoreErr != nil {
		if call.Fallback == FallbackLocal {
			return false
		}
		for i := range checks {
			checks[i].out.Status = state.Gone
		}
		if res.Allowed = call.Fallback == FallbackAllow; !res.Allowed {
			res.RetryAfter = storeDownHint
		}
		return true
	}

	allowed := true
	for i, answer := range call.Checks {
		c := &checks[i]
		c.out = state.Outcome{Remaining: answer.Remaining, RetryAfter: int64(answer.RetryAfter), ResetAfter: int64(answer.ResetAfter)}
		if answer.Allowed {
			c.out.Status = state.Granted
		} else if answer.N > 0 && c.cost > answer.Burst {
			c.out.Status = state.TooCostly
		}
		allowed = allowed && (answer.Allowed || c.shadow)
	}
	if res.report(checks, allowed, e.clock.Now()); allowed && mode == state.Take {
		res.grant.call = call
	}
	return true
}

func (e *Engine) correctInStore(ctx context.Context, g *grant, checks []check, op Op, which uint16, extra int64) error {
	call, present := e.newCall(op, g.request, len(checks)), e.config.Load().binding(g.request.Tenant)
	for i, c := range checks {
		if which&(1<<i) == 0 {
			continue
		}
		// Sending a limit that has since changed would put the old rate back.
		if l, ok := present.named(c.ledger.id.name); ok && l.ledger == c.ledger {
			c.limit = l
		}
		if op == OpSettle {
			c.cost = extra
		}
		sent := c.asCheck(c.cost)
		sent.Receipt = g.call.Checks[i].Receipt
		call.Checks = append(call.Checks, sent)
	}
	if err := e.store.Do(context.WithoutCancel(ctx), call); err != nil {
		return fmt.Errorf("engine: %w", err)
	}
	return nil
}
