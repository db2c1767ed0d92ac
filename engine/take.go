package engine

import (
	"context"
	"fmt"

	"github.com/weir/weir"
	"github.com/weir/weir/internal/sleep"
	"github.com/weir/weir/internal/state"
)

// Take charges r to all its limits if every one has room, and otherwise to none. A
// denial is a Result, also for an unknown tenant. An error means a bad request, and
// matches weir.ErrInvalid.
//
// If the plan has in-flight limits, pass every allowed Result to Finish.
func (e *Engine) Take(ctx context.Context, r Request) (res Result, err error) {
	err = e.decide(ctx, r, state.Take, nil, &res)
	return res, err
}

// Peek returns what Take would, and charges nothing. Stats does not count it.
func (e *Engine) Peek(ctx context.Context, r Request) (res Result, err error) {
	err = e.decide(ctx, r, state.Peek, nil, &res)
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
		if err := e.decide(ctx, r, state.Take, final, &res); err != nil || res.Allowed {
			return res, err
		}
		if hopeless != nil {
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

// decide fills in res. A denial is counted unless final is set and says that the
// caller will try again.
func (e *Engine) decide(ctx context.Context, r Request, mode state.Mode, final func(Result) bool, res *Result) error {
	if err := checkRequest(r); err != nil {
		return err
	}
	r.Cost = max(r.Cost, 1)
	c := e.config.Load()
	tenant := e.hasher.Key(r.Tenant)
	for _, l := range c.likely {
		l.Prefetch(tenant)
	}
	b := c.binding(r.Tenant)

	// Clearing room for the most checks would cost as much as making a few.
	var few [4]check
	checks := few[:0]
	switch {
	case b == nil:
		res.RetryAfter = weir.Never
	case len(b.plan.limits) > len(few):
		var many [maxChecks]check
		checks = many[:0]
		fallthrough
	default:
		checks = b.gather(checks, &r)
		if e.store == nil || !e.decideInStore(ctx, r, checks, mode, res) {
			e.decideHere(&r, tenant, b != c.fallback, checks, mode, res)
		}
	}

	if mode == state.Peek {
		return nil
	}
	if res.status == state.Gone {
		// Passing now would escape both the old limit and those that replaced it.
		*res = Result{}
		return e.decide(ctx, r, mode, final, res)
	}
	if res.Allowed {
		res.grant.engine, res.grant.binding, res.grant.request = e, b, r
		res.grant.record(checks)
	}
	if res.Allowed || final == nil || final(*res) {
		e.counts.add(b, r.Tenant, checks, res)
	}
	return nil
}
