package engine

import (
	"math"
	"time"

	"github.com/weir/weir"
	"github.com/weir/weir/engine/internal/usage"
	"github.com/weir/weir/internal/ratio"
	"github.com/weir/weir/internal/state"
)

// newOwing returns what holds back the keys of windows that were granted more than their
// share, since a window forgets its debt when it ends. A unit is a millisecond.
func newOwing(o *options) (*weir.Limiter[uint64], error) {
	var opts []weir.Option
	if o.customClock != nil {
		opts = append(opts, weir.WithClock(o.customClock))
	}
	return weir.New[uint64](weir.TokenBucket(1, time.Millisecond, 1), opts...)
}

// decideShare decides checks against this replica's share of each limit. A cost that only
// the whole limit has room for needs all of the share, and leaves the rest as a debt.
func (e *Engine) decideShare(who *usage.Caller, checks []usage.Check, mode state.Mode) (allowed bool, now int64) {
	rests, waits := make([]int64, len(checks)), make([]time.Duration, len(checks))
	for i := range checks {
		c := &checks[i]
		if share := c.Rule.Spec.Share(max(e.catalog.Rules.Replicas, 1)); c.Cost <= c.Rule.Spec.Quota() {
			rests[i] = max(c.Cost-share.Quota(), 0)
			c.Cost -= rests[i]
		}
		if !c.Limit.Shadow && c.Cost > 0 {
			if waits[i] = e.owing.Peek(e.records.Hash(c.Ledger, who), 0).ResetAfter; waits[i] > 0 {
				mode = state.Peek
			}
		}
	}
	allowed, now = e.records.Decide(who, checks, mode)
	for i := range checks {
		c := &checks[i]
		if wait := int64(waits[i]); wait > 0 {
			if allowed = false; c.Passed() || c.Out.RetryAfter < wait {
				c.Answer(state.Outcome{Status: state.Limited, RetryAfter: wait, ResetAfter: wait})
			}
		} else if allowed && c.Charged && rests[i] > 0 {
			rest := usage.Check{Limit: c.Limit, Column: c.Column, Cost: rests[i]}
			if e.records.Correct(who, &rest, state.Receipt{}); !c.Rule.Spec.Books() {
				hold := ratio.Ceil(uint64(c.Rule.Window(now)), uint64(c.Cost+rests[i]), uint64(c.Cost))
				// At its bound, owing leaves the key to its window alone.
				_ = e.owing.Charge(e.records.Hash(c.Ledger, who), int64(min(ratio.Ceil(hold, 1, 1e6), math.MaxInt64)))
			}
		}
	}
	return allowed, now
}
