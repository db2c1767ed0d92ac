package remote

import (
	"math"
	"slices"
	"time"

	"github.com/weir/weir/engine/internal/usage"
	"github.com/weir/weir/internal/ratio"
	"github.com/weir/weir/internal/spec"
	"github.com/weir/weir/internal/state"
)

// Fallback is how a request is decided when the store has failed. It mirrors engine.Fallback.
type Fallback uint8

// The fallbacks.
const (
	Deny Fallback = iota
	Allow
	Local // a fixed share of each whole limit
	Share // a share of what is known to be left
)

// shareHint is the longest wait that a used-up Share gives. The store may soon be back, with more.
const shareHint = int64(time.Second)

// fallBack decides a Take or a Peek that the store has not.
func (r *Remote) fallBack(c *Call) {
	switch {
	case c.StoreErr == nil:
		return
	case c.Strict:
		leaveUnjudged(c.Call, false)
	case r.denyKnown(c.Call):
		c.StoreErr = nil
		c.Allowed, c.Unsure = false, true
	case c.Fallback == Deny, r.owed.full(), c.Fallback == Share && (c.Replicas == 0 || slices.ContainsFunc(c.Checks(), isMoney)):
		leaveUnjudged(c.Call, false)
	case c.Fallback == Local && slices.ContainsFunc(c.Checks(), isBalance), r.lacksCredit(c.Call):
		leaveUnjudged(c.Call, false)
	case c.Fallback == Allow:
		leaveUnjudged(c.Call, true)
	default:
		r.decideShare(c)
	}
	if c.Allowed && c.Op == usage.Take {
		r.oweGrant(c)
	}
}

// isMoney reports whether k's limit is a budget, which a guess must not overspend.
func isMoney(k usage.Check) bool {
	a := k.Meter.Limit.Algorithm
	return !k.Shadow && (a == spec.Paced || a == spec.Total)
}

// isBalance reports whether k's limit is an enforced total. It has no whole to take a share of:
// only the store knows its credit, and what was spent of it never comes back.
func isBalance(k usage.Check) bool { return !k.Shadow && isTotal(&k) }

// A share is kept in the records, under the whole limit: with 4 replicas, each unit counts as 4.
// So a key with 10 left has room for 2, a bucket refills at a quarter of its rate, and the number
// of replicas may change at any time.

// portion is how one check counts against its share.
type portion struct {
	key   *knownKey
	cost  int64 // the request's own
	scale int64
	debt  int64 // what is counted after the grant, beyond what needs room
	wait  int64 // if positive, it is denied for that long
}

// portionOf also starts the count of k's key from what is known, for the fallback Share.
func (r *Remote) portionOf(c *Call, k *usage.Check) portion {
	p := portion{key: r.keyOf(c.Call, k), cost: k.Cost, scale: max(c.Replicas, 1)}
	quota := k.Meter.Quota
	left := quota
	if c.Fallback == Share && !k.Holds {
		left -= r.seed(c.Call, k, p.key)
	}
	if !k.Meter.Limit.Books() {
		p.scale = min(p.scale, max(left, 1)) // a share is at least 1
	}
	whole := scaled(k.Cost, p.scale)
	switch {
	case k.Cost > quota: // it is too costly as it is
		p.debt = whole - k.Cost
	case k.Meter.Limit.Books():
		p.debt = whole - min(whole, max(left, k.Cost))
	case c.Fallback == Local:
		p.debt = whole - min(whole, quota)
		p.wait = state.Until(p.key.pausedUntil.Load(), c.Now)
	case whole > quota:
		p.wait = shareHint
	}
	return p
}

func scaled(units, scale int64) int64 {
	return int64(min(ratio.Mul(uint64(units), uint64(scale)), math.MaxInt64))
}

// seed returns what k's key is known to have used. If that is news, and has all that this replica
// has granted, the fallback's count starts again from it.
func (r *Remote) seed(c *usage.Call, k *usage.Check, key *knownKey) (used int64) {
	key.mu.Lock()
	defer key.mu.Unlock()
	if b := key.balance.Load(); b != key.seeded && (key.seeded == nil || key.unpaid.Load() == 0) {
		if key.unpaid.Load() == 0 {
			reset := c.Aside(usage.Reset, k.Step, usage.Spend, 0)
			r.Records.Apply(&reset)
		}
		r.count(c, &usage.Check{Step: withoutGuard(k.Step)}, b.usedAt(c.Now))
		key.seeded = b
	}
	return key.seeded.usedAt(c.Now)
}

// count adds units to the fallback's count of k's key, with room or without. It gives negative
// ones back to k's receipt.
func (r *Remote) count(c *usage.Call, k *usage.Check, units int64) {
	if units == 0 || isBalance(*k) {
		return
	}
	local := c.Aside(usage.Settle, k.Step, usage.Spend, units)
	local.Now, local.Stamp = c.Now, c.Stamp
	local.Checks()[0].Mark = k.Mark
	r.Records.Apply(&local)
}

// countLocally is count for a correction of a grant by the fallback.
func (r *Remote) countLocally(c *usage.Call, k *usage.Check, scale int64) {
	if k.Cost < 0 {
		r.count(c, k, -scaled(-k.Cost, scale))
	} else {
		r.count(c, k, scaled(k.Cost, scale))
	}
}

// decideShare decides c against this replica's share of each limit.
func (r *Remote) decideShare(c *Call) {
	op := c.Op
	c.Now = r.clock.Exact()
	checks := c.Checks()
	portions := make([]portion, len(checks))
	for i := range checks {
		k := &checks[i]
		p := r.portionOf(c, k)
		*k = usage.Check{Step: k.Step, Purpose: k.Purpose, Cost: scaled(p.cost, p.scale) - p.debt, Spared: k.Spared}
		if p.wait > 0 && !k.Shadow {
			c.Op = usage.Peek
		}
		portions[i] = p
	}
	r.Records.Find(c.Call)
	r.Records.Apply(c.Call)
	c.Op, c.Quiet = op, false
	for i, p := range portions {
		k := &checks[i]
		if p.wait > 0 && (k.Out.Status != state.Limited || k.Out.RetryAfter < p.wait) {
			k.Answer(state.Outcome{Status: state.Limited, RetryAfter: p.wait, ResetAfter: p.wait})
			c.Allowed = c.Allowed && k.Shadow
		}
		if c.Fallback == Share && k.Out.Status != state.TooCostly && k.Meter.Limit.N > 0 {
			k.Out.RetryAfter = min(k.Out.RetryAfter, shareHint)
		}
		if k.Charged && p.debt > 0 {
			r.chargeDebt(c.Call, k, p)
		}
		k.Cost = p.cost
		k.Out.Remaining /= p.scale
		k.Stored = &usage.Stored{Scale: p.scale, Unsent: true}
	}
}

// chargeDebt follows the grant of a cost that is more than the share holds at once.
func (r *Remote) chargeDebt(c *usage.Call, k *usage.Check, p portion) {
	r.count(c, k, p.debt)
	if !k.Meter.Limit.Books() {
		wait := ratio.Ceil(uint64(k.Meter.Window(c.Now)), uint64(k.Cost+p.debt), uint64(k.Cost))
		p.key.pausedUntil.Store(after(c.Now, int64(min(wait, math.MaxInt64))))
	}
}
