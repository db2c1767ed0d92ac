package engine

import (
	"context"
	"slices"
	"sync"
	"time"

	"github.com/weir/weir"
	"github.com/weir/weir/engine/internal/plan"
	"github.com/weir/weir/engine/internal/usage"
	"github.com/weir/weir/internal/state"
)

// A limit with a lockout has a second check, for its lock.
const maxWithLocks = 2 * plan.MaxChecks

// moreChecks has cleared room for the requests with more than a few limits.
var moreChecks = sync.Pool{New: func() any { return new([]usage.Check) }}

// Take charges r to all its limits if every one has room, and otherwise to none. A
// denial is a Result, also for an unknown tenant. An error means a bad request, and
// matches weir.ErrInvalid.
//
// If the plan has in-flight limits, pass every allowed Result to Finish.
func (e *Engine) Take(ctx context.Context, r Request) (res Result, err error) {
	var who usage.Caller
	if r.fill(&who); !r.valid() {
		return res, checkRequest(&r)
	}
	e.records.Identify(&who)
	g, terms, i, remaining := &res.grant, who.Terms, -1, uint64(0)
	if terms.Plain && e.store == nil {
		i, remaining = e.records.TakePlain(&who, (*[plan.MaxPlain]uint64)(g.marks[:]))
	}
	if i < 0 {
		e.decide(ctx, &r, &who, state.Take, nil, &res)
		return res, nil
	}
	e.records.Tend(who.Now)
	terms.Plan.Counts.Allowed.Inc()
	rule := terms.Own.Columns[i].Rule
	res.Allowed, res.status, res.algorithm, res.Name = true, state.Granted, rule.Spec.Algorithm, terms.Plan.Limits[i].Name
	res.Quota, res.Remaining, res.Window = rule.Spec.Quota(), int64(remaining), rule.Window(who.Now)
	if !rule.Spec.Holds() {
		res.ResetAfter = time.Duration(state.Until(rule.Gate.Drained(g.marks[i]), who.Now))
	}
	g.at, g.open = who.Now, plan.Part(terms.Parts)
	g.engine, g.terms = e, terms
	g.request = r
	return res, nil
}

// Peek returns what Take would, charges nothing and starts no lockout. Stats does not count it.
func (e *Engine) Peek(ctx context.Context, r Request) (res Result, err error) {
	if err = checkRequest(&r); err == nil {
		var who usage.Caller
		e.identify(&r, &who)
		e.decide(ctx, &r, &who, state.Peek, nil, &res)
	}
	return res, err
}

// decide fills in res. A waiter sets final, which hears of a denial and of the ledger that
// binds, if any. The denial counts only if final says that the waiter will not try again.
func (e *Engine) decide(ctx context.Context, r *Request, who *usage.Caller, mode state.Mode, final func(Result, *plan.Ledger) bool, res *Result) {
	// Clearing room for the most checks would cost as much as making a few.
	var few [4]usage.Check
	var checks []usage.Check
	if who.Terms.Plan == nil {
		res.RetryAfter = weir.Never
	} else {
		limits, same := who.Terms.Plan.Always()
		if !same {
			var room [maxWithLocks]*plan.Limit
			limits = r.limits(who.Terms, room[:0])
		}
		if len(limits) <= len(few) {
			checks = few[:len(limits)]
		} else {
			more := moreChecks.Get().(*[]usage.Check)
			defer moreChecks.Put(more)
			*more = slices.Grow((*more)[:0], len(limits))[:len(limits)]
			checks = *more
			defer clear(checks)
		}
		who.Gather(checks, limits)
		checks = e.judge(ctx, who, checks, mode, res)
		e.records.Tend(res.grant.at)
	}
	if g := &res.grant; res.Allowed {
		if g.engine, g.terms, g.request = e, who.Terms, *r; mode == state.Take {
			g.note(checks)
		}
	}
	if mode == state.Take && res.StoreErr == nil && who.Terms.Plan != nil && who.Terms.Plan.Watched {
		if res.Allowed {
			e.alerts.check(who, checks)
		} else if final == nil {
			e.lockOut(ctx, who, checks)
		}
	}
	binds, counts := res.report(checks), mode == state.Take
	if !res.Allowed && final != nil {
		var by *plan.Ledger
		if binds != nil {
			by = binds.Ledger
		}
		counts = final(*res, by)
	}
	if counts {
		e.count(who, checks, binds, res)
	}
}

// judge decides checks, in the store or here, and returns those that have an outcome.
func (e *Engine) judge(ctx context.Context, who *usage.Caller, checks []usage.Check, mode state.Mode, res *Result) []usage.Check {
	switch {
	case e.store == nil || len(checks) == 0:
		res.Allowed, res.grant.at = e.records.Decide(who, checks, mode)
		return checks
	case e.stocks != nil:
		return e.judgeAhead(ctx, who, checks, mode, res)
	}
	return e.judgeInStore(ctx, who, checks, mode, res)
}

// lockOut starts the lockouts of the limits that a denied Take has found out of units. Filling
// a lock is a Take that passes only if the lock is empty, so none is ever extended.
func (e *Engine) lockOut(ctx context.Context, who *usage.Caller, checks []usage.Check) {
	for i := range checks {
		c := &checks[i]
		if !c.Limit.HasLock || c.Raced || !checks[i+1].Passed() || !c.OutOfUnits() {
			continue
		}
		lock := &checks[i+1]
		var fill [1]usage.Check
		var res Result
		who.Gather(fill[:], []*plan.Limit{lock.Limit})
		if fill[0].Cost, fill[0].Probe = lock.Rule.Spec.Burst, false; e.store != nil {
			// The caller must not get out of it by hanging up.
			e.askFor(context.WithoutCancel(ctx), e.callFor(OpTake, who, fill[:]), fill[:], &res)
		} else {
			_, res.grant.at = e.records.Decide(who, fill[:], state.Take)
		}
		if res.StoreErr == nil && fill[0].Out.Status != state.Full {
			lock.Answer(state.Outcome{Status: state.Limited, RetryAfter: fill[0].ResetAfter(res.grant.at)})
		}
	}
}
