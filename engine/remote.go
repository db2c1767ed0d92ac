package engine

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"time"

	"github.com/weir/weir/engine/internal/plan"
	"github.com/weir/weir/engine/internal/usage"
	"github.com/weir/weir/internal/spec"
	"github.com/weir/weir/internal/state"
)

// storeDownHint is the RetryAfter of a request denied because the store failed.
const storeDownHint = time.Second

var opOf = [...]Op{state.Take: OpTake, state.Peek: OpPeek}

func storeCheck(l *plan.Limit, column *plan.Column) Check {
	s := &column.Rule.Spec
	c := Check{
		Name: l.Name, ID: column.Ledger.ID, Scope: Scope(column.Ledger.Group.Scope), Shadow: l.Shadow, Watched: l.Watched,
		Algorithm: s.Algorithm.String(), N: s.N, Burst: s.Quota(), Period: s.Period, Slots: int(s.Slots),
	}
	if cal := column.Rule.Calendar; cal != nil {
		c.Calendar, c.Ahead = cal.Bounds, s.Ahead
	}
	return c
}

// needs returns an error if there is a store, and it lacks f.
func (e *Engine) needs(f Feature, what string) error {
	if e.store != nil && e.features&f != f {
		return fmt.Errorf("the store does not support %s: %w", what, errors.ErrUnsupported)
	}
	return nil
}

func (e *Engine) checkFeatures(l *plan.Limit, column *plan.Column) (err error) {
	if len(l.Ledger.Group.Labels) > 0 {
		err = e.needs(FeatureLabels, "limits per label")
	}
	if l.HasLock {
		err = errors.Join(err, e.needs(FeatureProbe, "lockouts"))
	}
	if l.Part > plan.Weighted {
		err = errors.Join(err, e.needs(FeatureProbe, "named costs"))
	}
	if len(l.AlertAt) > 0 {
		err = errors.Join(err, e.needs(FeatureUsed, "alerts"))
	}
	if column.Rule.Spec.Algorithm == spec.Paced {
		err = errors.Join(err, e.needs(FeaturePaced, "paced limits"))
	}
	if err != nil {
		return fmt.Errorf("limit %q: %w", l.Name, err)
	}
	return nil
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
				l := &p.Limits[i]
				if err := e.checkFeatures(l, &l.Column); err != nil {
					return err
				}
				call.Checks = append(call.Checks, storeCheck(l, &l.Column))
			}
		}
	}
	for _, some := range tenants {
		for terms := range some {
			for l, column := range terms.Overridden {
				if err := e.checkFeatures(l, column); err != nil {
					return err
				}
				call.Checks = append(call.Checks, storeCheck(l, column))
			}
		}
	}
	if len(call.Checks) == 0 {
		return nil
	}
	return e.store.Do(context.Background(), &call)
}

func (e *Engine) callFor(op Op, who *usage.Caller, checks []usage.Check) *Call {
	call := &Call{Op: op, Tenant: who.Tenant, Subject: who.Subject, Checks: make([]Check, len(checks))}
	if e.customClock != nil {
		call.Now = e.clock.Wall().Time(e.clock.Now())
	}
	for i := range checks {
		c, sent := &checks[i], &call.Checks[i]
		*sent = storeCheck(c.Limit, c.Column)
		sent.Cost, sent.Probe = c.Cost, c.Probe
		for _, label := range c.Ledger.Group.Labels {
			sent.Labels = append(sent.Labels, who.Extras.Label(label))
		}
	}
	return call
}

func (e *Engine) do(ctx context.Context, call *Call) error {
	err := e.store.Do(ctx, call)
	if call.Report != nil {
		e.onError(call.Report)
	}
	return err
}

func (e *Engine) judgeInStore(ctx context.Context, who *usage.Caller, checks []usage.Check, mode state.Mode, res *Result) []usage.Check {
	call := e.callFor(opOf[mode], who, checks)
	if e.askFor(ctx, call, checks, res); res.StoreErr != nil {
		return e.fallBack(call.Fallback, who, checks, mode, res)
	}
	if res.Allowed && mode == state.Take {
		res.grant.unusual().call = call
	}
	return checks
}

// askFor fills in the checks' outcomes and res.Allowed, or else res.StoreErr.
func (e *Engine) askFor(ctx context.Context, call *Call, checks []usage.Check, res *Result) {
	if res.StoreErr = e.do(ctx, call); res.StoreErr != nil {
		return
	}
	res.Allowed, res.grant.at = call.allowed(), e.clock.Now()
	for i := range call.Checks {
		c, answer := &checks[i], &call.Checks[i]
		c.Answer(state.Outcome{Remaining: answer.Remaining, RetryAfter: int64(answer.RetryAfter), ResetAfter: int64(answer.ResetAfter)})
		if answer.Allowed {
			c.Out.Status = state.Granted
		} else if answer.N > 0 && c.Cost > answer.Burst {
			c.Out.Status = state.TooCostly
		}
		c.Used = answer.Used
		c.Charged = !c.Probe && (call.Op == OpCharge || call.Op == OpTake && (answer.Allowed || answer.Charged))
	}
}

func (call *Call) allowed() bool {
	for i := range call.Checks {
		if c := &call.Checks[i]; !c.Allowed && !c.Shadow {
			return false
		}
	}
	return true
}

// fallBack decides a request that the store did not, and returns the checks that have an outcome.
func (e *Engine) fallBack(f Fallback, who *usage.Caller, checks []usage.Check, mode state.Mode, res *Result) []usage.Check {
	switch f {
	case FallbackLocal:
		res.Allowed, res.grant.at = e.decideShare(who, checks, mode)
		return checks
	case FallbackAllow:
		res.Allowed = true
	default:
		res.RetryAfter = storeDownHint
	}
	return nil
}
