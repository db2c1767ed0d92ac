package engine

import (
	"context"
	"fmt"
	"slices"

	"github.com/weir/weir"
	"github.com/weir/weir/engine/internal/plan"
	"github.com/weir/weir/engine/internal/usage"
)

// Charge records what has been spent already: it charges r to its limits even into debt, and
// Allowed tells whether all had room. It leaves in-flight limits alone, starts no lockout, goes
// on when ctx is cancelled, and is final. Stats does not count it.
//
// An unknown tenant is denied and charged nothing. A failed store is an error, and so is a
// limit with no room for a new key, which matches weir.ErrTableFull and charges nothing.
func (e *Engine) Charge(ctx context.Context, r Request) (res Result, err error) {
	if err = checkRequest(&r); err != nil {
		return res, err
	}
	if err = e.needs(FeatureCharge, "Charge"); err != nil {
		return res, fmt.Errorf("engine: %w", err)
	}
	var who usage.Caller
	if e.identify(&r, &who); who.Terms.Plan == nil {
		return Result{RetryAfter: weir.Never}, nil
	}
	limits := slices.DeleteFunc(slices.Clone(r.limits(who.Terms, nil)), func(l *plan.Limit) bool {
		index := l.Index
		if l.IsLock {
			index--
		}
		return who.Terms.Column(index).Rule.Spec.Holds()
	})
	checks := gather(&who, limits)
	if e.store != nil && len(checks) > 0 {
		if e.askFor(context.WithoutCancel(ctx), e.callFor(OpCharge, &who, checks), checks, &res); res.StoreErr != nil {
			return res, fmt.Errorf("engine: %w", res.StoreErr)
		}
	} else {
		var full *usage.Check
		if full, res.grant.at = e.records.Charge(&who, checks); full != nil {
			return Result{Name: full.Limit.Name}, fmt.Errorf("engine: limit %q: %w", full.Limit.Name, weir.ErrTableFull)
		}
		res.Allowed = !slices.ContainsFunc(checks, func(c usage.Check) bool { return !c.Passed() && !c.Limit.Shadow })
		e.records.Tend(res.grant.at)
	}
	res.grant.engine = e
	e.alerts.check(&who, checks)
	res.report(checks)
	return res, nil
}

// gather is for the calls that may allocate.
func gather(who *usage.Caller, limits []*plan.Limit) []usage.Check {
	checks := make([]usage.Check, len(limits))
	who.Gather(checks, limits)
	return checks
}
