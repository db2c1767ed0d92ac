package remote

import (
	"hash/maphash"
	"sync/atomic"
	"time"

	"github.com/weir/weir/engine/internal/plan"
	"github.com/weir/weir/engine/internal/usage"
	"github.com/weir/weir/internal/state"
)

// A fair limit may deny one tenant while it has room for others. That says nothing of its key, so it
// is remembered apart, and only for a moment: long enough that a flood does not reach the store.

const (
	maxPauses = 4096
	// longestPause is for a bucket, and slotPause for slots, which another replica may free at any time.
	longestPause, slotPause = int64(100 * time.Millisecond), int64(2 * time.Millisecond)
)

// pauses has the tenants that are denied without asking. One that loses its place to another asks again.
type pauses struct {
	seed   maphash.Seed
	places [maxPauses]atomic.Pointer[pause]
}

// pause denies one share any cost from this one up. It is immutable.
type pause struct {
	guard                   *plan.Guard // a new policy ends it
	share                   uint64
	cost                    int64
	until, retryAt, resetAt int64
}

// shareOf returns a hash of the limit, the tenant and the class of a fair check.
func (r *Remote) shareOf(c *usage.Call, k *usage.Check) uint64 {
	class := k.Guard.Who(c.Terms, &c.Extras).Class
	seed := r.pauses.seed
	return maphash.Comparable(seed, [...]uint64{maphash.String(seed, k.Ledger.ID), maphash.String(seed, c.Tenant), uint64(class)})
}

// withheld reports whether the store has denied k a cost that its limit has room for.
func withheld(k *usage.Check) bool {
	return k.Guard.Fair() && k.Out.Status == state.Limited && k.Out.Remaining >= k.Cost
}

// noteShares follows learn. It starts and ends the pauses of c's tenant.
func (r *Remote) noteShares(c *usage.Call) {
	checks := c.Checks()
	for i := range checks {
		k := &checks[i]
		switch {
		case !k.Guard.Fair():
		case c.Op == usage.Reset:
			for i := range r.pauses.places {
				r.pauses.places[i].Store(nil)
			}
		case k.Cost < 0:
			r.pauses.places[r.shareOf(c, k)%maxPauses].Store(nil)
		case c.Op <= usage.Peek && withheld(k):
			k.Out.Remaining = 0 // what is left is not for this caller
			c.Guessed = true
			if c.Op == usage.Take && !k.Shadow {
				r.startPause(c, k)
			}
		}
	}
}

func (r *Remote) startPause(c *usage.Call, k *usage.Check) {
	now := r.clock.Exact()
	length := slotPause
	if !k.Holds {
		// The bucket must not fill up meanwhile, or the pause would waste some of the limit.
		length = min(k.Out.RetryAfter, int64(k.Meter.Window(now))/16, longestPause)
	}
	p := &pause{guard: k.Guard, share: r.shareOf(c, k), cost: k.Cost, until: now + length}
	p.retryAt = after(now, k.Out.RetryAfter)
	p.resetAt = after(now, k.Out.ResetAfter)
	r.pauses.places[p.share%maxPauses].Store(p)
}

// denyPaused denies c if its tenant is paused on a fair limit, and reports whether it has.
func (r *Remote) denyPaused(c *usage.Call) bool {
	checks := c.Checks()
	for i := range checks {
		k := &checks[i]
		if !k.Guard.Fair() {
			continue
		}
		share := r.shareOf(c, k)
		p := r.pauses.places[share%maxPauses].Load()
		if p == nil || p.share != share || p.guard != k.Guard || k.Cost < p.cost || k.Cost > k.Meter.Quota {
			continue
		}
		now := r.clock.Exact()
		if now >= p.until {
			continue
		}
		passAll(c)
		k.Answer(state.Outcome{Status: state.Limited, RetryAfter: state.Until(p.retryAt, now), ResetAfter: state.Until(p.resetAt, now)})
		c.Now = now
		c.Allowed, c.Unsure = false, true
		c.Guessed = true
		return true
	}
	return false
}

// withoutGuard returns a step for usage that is no one tenant's.
func withoutGuard(s *plan.Step) *plan.Step {
	if s.Guard == nil {
		return s
	}
	step, rule := *s, *s.Rule
	rule.Guard = nil
	step.Rule = &rule
	return &step
}

// Target is what a late charge to a fair bucket goes to. All tenants' units are one debt to the
// bucket, since they drain one after the other. So each tenant's share needs a debt of its own.
type Target uint8

// The targets.
const (
	LimitAndShare Target = iota
	LimitOnly
	ShareOnly
)

// fairDebt is the two debts that a grant on a fair bucket is in.
type fairDebt struct{ limit, share *debt }

// Add is that of a debt, for both.
func (d fairDebt) Add(units int64) bool { return d.limit.Add(units) && d.share.Add(units) }

// oweShare adds k's cost to what its tenant's share owes, up to a burst. It returns nil if that would
// take memory which the limits' debts may need: a flood of made-up tenants must not make the fallback deny.
func (r *Remote) oweShare(c *usage.Call, k *usage.Check) *debt {
	id := debtID{key: r.shareOf(c, k)}
	d, _ := r.owed.open.Compute(id, func(d *debt, found bool) (_ *debt, remove bool) {
		if !found && r.owed.bytes.Load() < maxOwedBytes/4 {
			d = &debt{all: r.owed, id: id, who: ownCopy(&c.Caller), step: k.Step, target: ShareOnly}
		}
		return d, d == nil
	})
	if d == nil {
		return nil
	}
	now := r.clock.Exact()
	d.mu.Lock()
	defer d.mu.Unlock()
	if now >= d.ends {
		d.units = 0
	}
	d.at = now
	d.ends = after(now, max(int64(k.Meter.Window(now)), int64(time.Second)))
	d.units += min(k.Cost, k.Meter.Quota-d.units)
	r.owed.note(d)
	return d
}
