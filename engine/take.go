package engine

import (
	"context"
	"errors"
	"fmt"

	"github.com/weir/weir"
	"github.com/weir/weir/engine/internal/usage"
)

// Take charges r to all its limits if every one has room, and otherwise to none. A
// denial is a Result, also for an unknown tenant. An error means a bad request, and
// matches weir.ErrInvalid.
//
// If the plan has in-flight limits, pass every allowed Result to Finish.
func (e *Engine) Take(ctx context.Context, r Request) (res Result, err error) {
	var c usage.Call
	if err := e.prepare(&c, usage.Take, &r); err != nil {
		return res, err
	}
	e.apply(ctx, &c)
	e.observe(ctx, &c)
	e.count(&c, e.fill(&res, &c, &r), &res)
	c.End()
	return res, nil
}

// Peek returns what Take would, charges nothing and starts no lockout. Stats does not count it.
func (e *Engine) Peek(ctx context.Context, r Request) (res Result, err error) {
	var c usage.Call
	if err := e.prepare(&c, usage.Peek, &r); err != nil {
		return res, err
	}
	e.apply(ctx, &c)
	e.fill(&res, &c, &r)
	c.End()
	return res, nil
}

// Charge records what has been spent already: it charges r to its limits even into debt, and
// Allowed tells whether all had room. It leaves in-flight limits alone, starts no lockout, goes
// on when ctx is cancelled, and is final. Stats does not count it.
//
// After an error nothing is recorded: for an unknown tenant, or a limit with no room for a new key,
// which matches weir.ErrTableFull. If a store fails but can be told later, the error is nil, and
// the Result has StoreErr and its fallback's verdict.
//
// With Request.WithID it acts once. The Result of a repeat is Allowed, and names no limit.
func (e *Engine) Charge(ctx context.Context, r Request) (res Result, err error) {
	var c usage.Call
	if err := e.prepare(&c, usage.Charge, &r); err != nil {
		return res, err
	}
	defer c.End()
	return e.charge(ctx, &c, &r)
}

// charge carries out a Charge that has been prepared from r.
func (e *Engine) charge(ctx context.Context, c *usage.Call, r *Request) (res Result, err error) {
	checks := c.Checks()
	for i := range checks {
		if checks[i].Holds {
			checks[i].Cost = 0
		}
	}
	c.DropFree()
	err = e.runOnce(ctx, c)
	if errors.Is(err, weir.ErrTableFull) {
		return Result{reason: Full}, err
	}
	e.fill(&res, c, r)
	if full := c.Full(); refused(c) && !c.Owed {
		return Result{Name: full.Name, reason: Full}, fmt.Errorf("engine: limit %q: %w", full.Name, weir.ErrTableFull)
	}
	return res, err
}

// refused reports whether the bound on keys has kept c from being charged. If the bound is reached
// only while c is being charged, all of c is charged.
func refused(c *usage.Call) bool {
	full := c.Full()
	return full != nil && !full.Charged
}

// run applies and observes a call that has no fallback, and returns what went wrong.
func (e *Engine) run(ctx context.Context, c *usage.Call) error {
	if c.Terms.Plan == nil {
		return errUnknownTenant(c.Tenant)
	}
	c.Strict = true
	e.apply(ctx, c)
	e.observe(ctx, c)
	if c.StoreErr != nil && !c.Owed {
		return fmt.Errorf("engine: %w", c.StoreErr)
	}
	return nil
}

func errUnknownTenant(id string) error {
	return fmt.Errorf("engine: tenant %q is not listed, and there is no default plan", id)
}

// batchSize is how many requests' records are on their way at once.
const batchSize = 32

// PeekBatch sets ok[i] to whether Take would allow rs[i], each as if it came alone. The
// requests' cache misses overlap, and a store is asked in one round trip. If the store fails,
// ok holds its fallback's verdicts, and the error is returned. A bad request, or an ok that
// is shorter than rs, is an error that matches weir.ErrInvalid.
//
// Under WithAdvance it answers from what the store has said lately, and asks only about the other
// keys. A "no" may then be a second old. A "yes" may be 10 seconds old, so let Take decide.
func (e *Engine) PeekBatch(ctx context.Context, rs []Request, ok []bool) error {
	if len(ok) < len(rs) {
		return fmt.Errorf("engine: there is room for %d answers to %d requests: %w", len(ok), len(rs), weir.ErrInvalid)
	}
	var c usage.Call
	var unsent []*usage.Call
	var places []int
	var now int64
	for i := range rs {
		if i%batchSize == 0 {
			now = e.prefetch(rs[i:min(i+batchSize, len(rs))])
		}
		c.Again(now)
		if err := e.prepare(&c, usage.Peek, &rs[i]); err != nil {
			clear(ok[:len(rs)])
			return fmt.Errorf("request %d: %w", i, err)
		}
		e.apply(ctx, &c)
		ok[i] = c.Allowed
		if c.Unsent != nil {
			unsent = append(unsent, c.Unsent)
			places = append(places, i)
		}
	}
	c.End()
	err := e.remote.Send(ctx, unsent)
	for i, c := range unsent {
		ok[places[i]] = c.Allowed
	}
	if err != nil {
		return fmt.Errorf("engine: %w", err)
	}
	return nil
}

// prefetch starts loading the records of some requests, and reads the clock meanwhile.
func (e *Engine) prefetch(rs []Request) (now int64) {
	for i := range rs {
		if r := &rs[i]; r.valid() {
			e.records.Prefetch(&usage.Caller{Tenant: r.Tenant, Subject: r.Subject})
		}
	}
	return e.clock.Now()
}
