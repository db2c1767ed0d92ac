package engine

import (
	"context"
	"fmt"
	"time"

	"github.com/weir/weir"
	"github.com/weir/weir/engine/internal/plan"
	"github.com/weir/weir/engine/internal/usage"
	"github.com/weir/weir/internal/sleep"
	"github.com/weir/weir/internal/state"
)

// Take charges r to all its limits if every one has room, and otherwise to none. A
// denial is a Result, also for an unknown tenant. An error means a bad request, and
// matches weir.ErrInvalid.
//
// If the plan has in-flight limits, pass every allowed Result to Finish.
func (e *Engine) Take(ctx context.Context, r Request) (res Result, err error) {
	var who usage.Caller
	who.Tenant, who.Subject, who.Cost = r.Tenant, r.Subject, r.Cost
	if !r.valid() {
		return res, checkRequest(&r)
	}
	e.records.Identify(&who)
	g, terms, i, remaining := &res.grant, who.Terms, -1, uint64(0)
	if terms.Plain && e.store == nil {
		i, remaining = e.records.TakePlain(&who, &g.marks)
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
	g.at, g.unsettled, g.unfinished = who.Now, uint32(terms.Weighted&^terms.Holds), uint32(terms.Holds)
	g.engine, g.terms = e, terms
	g.request = r
	return res, nil
}

// Peek returns what Take would, and charges nothing. Stats does not count it.
func (e *Engine) Peek(ctx context.Context, r Request) (res Result, err error) {
	who, err := e.identify(&r)
	if err == nil {
		e.decide(ctx, &r, &who, state.Peek, nil, &res)
	}
	return res, err
}

// Wait repeats Take, sleeping for each RetryAfter, until r is allowed. It books
// nothing ahead, so waiters are not served in order.
//
// It fails at once, charging nothing, if ctx is done, if waiting cannot help, if a
// limit has no room for a new key, or if the wait would outlast ctx's deadline. The
// errors are those of weir.Limiter.Wait.
func (e *Engine) Wait(ctx context.Context, r Request) (Result, error) {
	if err := ctx.Err(); err != nil {
		return Result{}, err
	}
	for {
		var res Result
		var hopeless error
		final := func(denied Result) bool {
			hopeless = denied.hopeless(ctx)
			return hopeless != nil
		}
		who, err := e.identify(&r)
		if err != nil {
			return res, err
		}
		if e.decide(ctx, &r, &who, state.Take, final, &res); res.Allowed || hopeless != nil {
			return res, hopeless
		}
		if err := sleep.For(ctx, res.RetryAfter); err != nil {
			return res, err
		}
	}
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
	case res.RetryAfter > left:
		return sleep.TooLate(weir.ErrLimited, res.RetryAfter, left)
	}
	return nil
}

// identify checks r, and looks up its tenant.
func (e *Engine) identify(r *Request) (who usage.Caller, err error) {
	if err = checkRequest(r); err == nil {
		who.Tenant, who.Subject, who.Cost = r.Tenant, r.Subject, r.Cost
		e.records.Identify(&who)
	}
	return who, err
}

// decide fills in res. A denial is counted unless final is set and says that the
// caller will try again.
func (e *Engine) decide(ctx context.Context, r *Request, who *usage.Caller, mode state.Mode, final func(Result) bool, res *Result) {
	// Clearing room for the most checks would cost as much as making a few.
	var few [4]usage.Check
	var room [plan.MaxChecks]*plan.Limit
	var checks []usage.Check
	if p := who.Terms.Plan; p == nil {
		res.RetryAfter = weir.Never
	} else {
		limits := p.Select(r.Route, room[:0])
		if checks = few[:]; len(limits) > plan.MaxChecks {
			checks = make([]usage.Check, len(limits))
		} else if len(limits) > len(few) {
			var many [plan.MaxChecks]usage.Check
			checks = many[:]
		}
		checks = checks[:len(limits)]
		e.records.Gather(checks, limits, who)
		checks = e.judge(ctx, who, checks, mode, res)
		e.records.Tend(res.grant.at)
	}
	if g := &res.grant; res.Allowed {
		g.engine, g.terms, g.request = e, who.Terms, *r
	}
	if binds := res.report(checks); mode != state.Peek && (res.Allowed || final == nil || final(*res)) {
		e.count(who, checks, binds, res)
	}
}

// judge decides checks, in the store or here, and returns those that have an outcome.
func (e *Engine) judge(ctx context.Context, who *usage.Caller, checks []usage.Check, mode state.Mode, res *Result) []usage.Check {
	if e.store != nil && len(checks) > 0 {
		switch fallback := e.judgeInStore(ctx, who, checks, mode, res); {
		case res.StoreErr == nil:
			return checks
		case fallback == FallbackAllow:
			res.Allowed = true
			return nil
		case fallback != FallbackLocal:
			res.RetryAfter = storeDownHint
			return nil
		}
		res.Allowed, res.grant.at = e.decideShare(who, checks, mode)
		return checks
	}
	res.Allowed, res.grant.at = e.records.Decide(who, checks, mode)
	return checks
}
