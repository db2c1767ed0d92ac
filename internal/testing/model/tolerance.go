package model

import (
	"fmt"
	"math/big"
	"time"
)

// tick returns the most units in one tick of a real bucket, which has at least
// five ticks to a nanosecond and one to a unit. At rate 0 there are no ticks,
// and it keeps the units used to 56 bits.
func (k *Key) tick(l Limit) *big.Rat {
	if l.N == 0 {
		return quo(add(k.used, whole(1)), whole(1<<56))
	}
	return lesser(quo(l.Rate(), whole(5)), whole(1))
}

// slack returns how far a real key's units may lie from the model's: what
// drains in a nanosecond, one unit at most, plus the drift. No number of grants
// widens it, so an error that accumulates is caught.
func (k *Key) slack() *big.Rat {
	if k.drift == nil {
		return whole(0)
	}
	return add(k.drift, lesser(k.limit.Rate(), whole(1)))
}

// Check returns an error unless a real limiter may answer a Reserve with got.
// For Take and Peek, maxWait is 0. It charges nothing.
//
// Windows and the log must be exact, and so must the units of a bucket in which
// nothing has drained since it was idle.
func (k *Key) Check(now time.Time, cost int64, maxWait time.Duration, got Decision) error {
	least, most := k.bounds(now, cost, maxWait, got.Verdict)
	if got.Verdict == least.Verdict &&
		most.Remaining <= got.Remaining && got.Remaining <= least.Remaining &&
		least.RetryAfter <= got.RetryAfter && got.RetryAfter <= most.RetryAfter &&
		least.ResetAfter <= got.ResetAfter && got.ResetAfter <= most.ResetAfter &&
		least.Delay <= got.Delay && got.Delay <= most.Delay &&
		(got.Delay == 0 || got.Delay <= maxWait) {
		return nil
	}
	return fmt.Errorf("got %+v, want %+v (from %+v to %+v) with %s units used",
		got, k.decide(cost, maxWait), least, most, k.used.FloatString(12))
}

// bounds returns the answers of the least and the most used key within the
// slack. If their verdicts differ, both follow the one given.
func (k *Key) bounds(now time.Time, cost int64, maxWait time.Duration, follow Verdict) (least, most Decision) {
	k.advance(now)
	slack := k.slack()
	if !k.limit.IsBucket() {
		d := k.decide(cost, maxWait)
		return d, d
	}
	low, high := k.Clone(), k.Clone()
	low.used, high.used = positive(sub(k.used, slack)), add(k.used, slack)
	// Where low has no slack to give, its units still began to drain on a tick.
	low.early = k.drift == nil || low.used.Sign() == 0
	least, most = low.decide(cost, maxWait), high.decide(cost, maxWait)
	switch {
	case least.Verdict == most.Verdict:
		return least, most
	case follow == Allowed:
		return least, high.granted(cost)
	}
	return low.report(Limited, 1), most
}

// Doubtful reports whether rounding could decide if a real bucket still finds
// the state that g left, and so whether it refunds g.
func (k *Key) Doubtful(now time.Time, g Grant) bool {
	k.advance(now)
	if !g.open || k.drift == nil || !k.holdsTurn(g) || g.rate.Cmp(k.limit.Rate()) != 0 {
		return false
	}
	gap := new(big.Rat).Abs(sub(g.mark, k.mark()))
	if gap.Sign() == 0 {
		return g.changes != k.changes
	}
	return gap.Cmp(k.slack()) <= 0
}

// CheckAllow is Check for a call that tells only whether it passed.
func (k *Key) CheckAllow(now time.Time, cost int64, allowed bool) error {
	follow := Limited
	if allowed {
		follow = Allowed
	}
	if d, _ := k.bounds(now, cost, 0, follow); allowed != (d.Verdict == Allowed) {
		return fmt.Errorf("got allowed = %t, want %+v", allowed, k.decide(cost, 0))
	}
	return nil
}
