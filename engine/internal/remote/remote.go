// Package remote applies calls to usage that a store keeps: from advances where it can, in the
// store otherwise, and by the fallback when that fails.
package remote

import (
	"context"
	"time"

	"github.com/weir/weir"
	"github.com/weir/weir/engine/internal/advance"
	"github.com/weir/weir/engine/internal/usage"
)

// Fallback is how a request is decided when the store has failed. It mirrors engine.Fallback.
type Fallback uint8

// The fallbacks.
const (
	Deny Fallback = iota
	Allow
	Share
)

// Store is an engine.Store, in the engine's own terms.
type Store interface {
	// Do answers the checks of each call, or else sets its StoreErr. Several calls are all Peeks.
	Do(ctx context.Context, calls ...*usage.Call) Fallback
	// Draw draws up to the Cost of c's one check.
	Draw(c *usage.Call, lot int64, hold time.Duration) (advance.Drawn, error)
}

// Remote is an engine's side of a store. It is safe for concurrent use.
type Remote struct {
	store    Store
	records  *usage.Records  // has the terms, and what the fallback has counted
	stocks   *advance.Stocks // nil without advances
	replicas int64
	// owing holds back the keys of windows that were granted more than their share, since a
	// window forgets its debt when it ends. A unit is a millisecond.
	owing *weir.Limiter[uint64]
}

// New returns a Remote. A hold of 0 means no advances, and clock may be nil.
func New(store Store, records *usage.Records, replicas int64, hold time.Duration, clock weir.Clock) (r *Remote, err error) {
	r = &Remote{store: store, records: records, replicas: max(replicas, 1)}
	if hold > 0 {
		r.stocks = advance.New(records.Clock(), hold)
	}
	var withClock weir.Option
	if clock != nil {
		withClock = weir.WithClock(clock)
	}
	r.owing, err = weir.New[uint64](weir.TokenBucket(1, time.Millisecond, 1), withClock)
	return r, err
}

// Close hands back what it can of the advances.
func (r *Remote) Close() {
	if r.stocks != nil {
		r.stocks.Close()
	}
}

// Apply carries out c.
func (r *Remote) Apply(ctx context.Context, c *usage.Call) {
	if c.Follows || c.Op >= usage.Charge && c.Op <= usage.Finish {
		ctx = context.WithoutCancel(ctx) // what was spent must be recorded, and a lockout started
	}
	if c.Op > usage.Peek {
		r.adjust(ctx, c)
		return
	}
	c.Allowed = true
	if left := r.useBlocks(c); left == 0 {
		return
	}
	rest := c.Rest()
	if c.Batched {
		c.Unsent = rest
		return
	}
	fallback := r.store.Do(ctx, rest)
	r.learn(c, rest)
	answered := r.fallBack(fallback, rest)
	if !rest.Allowed {
		r.undoBlocks(c)
	}
	c.Join(rest)
	c.Stamp = rest.Stamp // the fallback's, which its refunds need
	if !answered {
		c.Unanswer()
	}
}

// Send decides what Batched calls have left Unsent, in one round trip. r may be nil if there is none.
func (r *Remote) Send(ctx context.Context, calls []*usage.Call) {
	if len(calls) == 0 {
		return
	}
	fallback := r.store.Do(ctx, calls...)
	for _, c := range calls {
		r.fallBack(fallback, c)
	}
}

// fallBack decides c if the store has not, and reports whether its checks have answers.
func (r *Remote) fallBack(f Fallback, c *usage.Call) (answered bool) {
	switch {
	case c.StoreErr == nil:
		return true
	case f == Share && !c.Strict:
		r.decideShare(c)
		return true
	}
	c.Allowed = f == Allow && !c.Strict
	return false
}

// adjust carries out the operations that have no fallback.
func (r *Remote) adjust(ctx context.Context, c *usage.Call) {
	corrects := c.Op == usage.Settle || c.Op == usage.Finish
	if c.Op == usage.Charge {
		c.Now = r.records.Clock().Now()
	}
	checks, left := c.Checks(), 0
	for i := range checks {
		k := &checks[i]
		k.Local = corrects && (k.Stored == nil || k.Stored.Block != nil && k.Stored.Block.Add(-k.Cost))
		if !k.Local {
			left++
		}
	}
	c.Allowed = true
	if left > 0 {
		rest := c.Rest()
		r.store.Do(ctx, rest)
		c.Join(rest)
	}
	if c.Op == usage.Charge {
		return
	}
	if corrects || c.StoreErr == nil {
		r.records.Apply(c) // to what the fallback has counted
	}
	for i := range checks {
		k := &checks[i]
		if k.Local {
			k.Charged, k.Returned = false, false // the fallback raises no alert, and lifts no lockout
		}
		if !corrects || k.Cost < 0 {
			r.refilled(c, k)
		}
	}
}
