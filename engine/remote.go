package engine

import (
	"context"
	"iter"
	"time"

	"github.com/weir/weir/engine/internal/plan"
	"github.com/weir/weir/engine/internal/usage"
	"github.com/weir/weir/internal/state"
)

// storeDownHint is the RetryAfter of a request denied because the store failed.
const storeDownHint = time.Second

func storeCheck(l *plan.Limit, column *plan.Column, cost int64) Check {
	s := &column.Rule.Spec
	c := Check{
		Name: l.Name, ID: column.Ledger.ID, Scope: Scope(column.Ledger.Group.Scope), Shadow: l.Shadow, Cost: cost,
		Algorithm: s.Algorithm.String(), N: s.N, Burst: s.Quota(), Period: s.Period, Slots: int(s.Slots),
	}
	if cal := column.Rule.Calendar; cal != nil {
		c.Calendar = cal.Bounds
	}
	return c
}

// askStore lets the store refuse the limits of plans, which may be nil, and of tenants' overrides.
func (e *Engine) askStore(plans iter.Seq[*plan.Plan], tenants ...iter.Seq[*plan.Terms]) error {
	if e.store == nil {
		return nil
	}
	call := Call{Op: OpValidate}
	if plans != nil {
		for p := range plans {
			for i := range p.Limits {
				call.Checks = append(call.Checks, storeCheck(&p.Limits[i], &p.Limits[i].Column, 0))
			}
		}
	}
	for _, some := range tenants {
		for terms := range some {
			for l, column := range terms.Overridden {
				call.Checks = append(call.Checks, storeCheck(l, column, 0))
			}
		}
	}
	if len(call.Checks) == 0 {
		return nil
	}
	return e.store.Do(context.Background(), &call)
}

func (e *Engine) newCall(op Op, who *usage.Caller, checks int) *Call {
	call := &Call{Op: op, Tenant: who.Tenant, Subject: who.Subject, Checks: make([]Check, 0, checks)}
	if e.customClock != nil {
		call.Now = e.clock.Wall().Time(e.clock.Now())
	}
	return call
}

// judgeInStore fills in the checks' outcomes and res.Allowed, or else res.StoreErr.
func (e *Engine) judgeInStore(ctx context.Context, who *usage.Caller, checks []usage.Check, mode state.Mode, res *Result) Fallback {
	call := e.newCall(OpTake, who, len(checks))
	if mode == state.Peek {
		call.Op = OpPeek
	}
	for i := range checks {
		c := &checks[i]
		call.Checks = append(call.Checks, storeCheck(c.Limit, c.Column, c.Cost))
	}
	res.StoreErr = e.store.Do(ctx, call)
	if call.Report != nil {
		e.onError(call.Report)
	}
	if res.StoreErr != nil {
		return call.Fallback
	}

	res.Allowed, res.grant.at = true, e.clock.Now()
	for i := range call.Checks {
		c, answer := &checks[i], &call.Checks[i]
		c.Answer(state.Outcome{Remaining: answer.Remaining, RetryAfter: int64(answer.RetryAfter), ResetAfter: int64(answer.ResetAfter)})
		if answer.Allowed {
			c.Out.Status = state.Granted
		} else if answer.N > 0 && c.Cost > answer.Burst {
			c.Out.Status = state.TooCostly
		}
		c.Charged = mode == state.Take && (answer.Allowed || answer.Charged)
		res.Allowed = res.Allowed && (answer.Allowed || c.Limit.Shadow)
	}
	if res.Allowed && mode == state.Take {
		res.grant.call = call
	}
	return call.Fallback
}
