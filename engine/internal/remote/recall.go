package remote

import (
	"time"

	"github.com/weir/weir/engine/internal/usage"
	"github.com/weir/weir/internal/spec"
)

// With advances, a batch of Peeks is answered from the known balances where it can be. That cannot
// pass a limit, since no Take is ever granted from them.

const (
	// noLasts is short, since a "no" that is out of date loses a grant, and no Take corrects it.
	noLasts = int64(time.Second)
	// yesLasts can be long, since a "yes" that is out of date costs one denied Take, which ends it.
	yesLasts = int64(10 * time.Second)
)

// verdict is what a known balance says of a cost.
type verdict uint8

const (
	unknown verdict = iota
	yes
	no
)

// recall answers the checks that it can from what is known, and marks them Local. It returns how
// many are left for the store, which is 0 after a denial.
func (r *Remote) recall(c *usage.Call) (left int) {
	checks := c.Checks()
	for i := range checks {
		k := &checks[i]
		if k.Local {
			continue
		}
		switch r.verdictOn(c, k) {
		case yes:
			k.Skip()
			k.Local = true
		case no:
			c.Allowed = false
			return 0
		case unknown:
			left++
		}
	}
	return left
}

func (r *Remote) verdictOn(c *usage.Call, k *usage.Check) verdict {
	if k.Shadow {
		return yes
	}
	key := r.findKey(c, k)
	// The balance of a fair limit does not tell whose turn it is.
	if key == nil || k.Guard.Fair() {
		return unknown
	}
	b := key.balance.Load()
	if b == nil || !b.meter.Same(k.Meter) {
		return unknown
	}
	if b.hadRoom(k) {
		if c.Now < b.yesUntil && b.asked >= key.lastDenial.Load() {
			return yes
		}
		return unknown
	}
	if c.Now < min(b.noUntil, b.dueAt(k)) && b.asked >= key.lastRefill.Load() {
		return no
	}
	return unknown
}

// hadRoom reports whether the store would have granted k's cost when it last spoke.
func (b *balance) hadRoom(k *usage.Check) bool {
	locked := k.Lock != nil && b.lockedUntil > b.at
	return k.Cost <= b.left(k) && !b.wasDenied(k) && !b.paused && !locked
}

// wasDenied reports whether the store's answer was a denial that covers k's cost.
func (b *balance) wasDenied(k *usage.Check) bool { return b.cost > 0 && k.Cost >= b.cost }

// dueAt returns the time before which k's cost is sure not to fit, unless the key gets units back.
// It is 0 if that is not known. Unlike wait, it makes no estimate, which could be too late.
func (b *balance) dueAt(k *usage.Check) (due int64) {
	short := k.Cost > b.left(k)
	switch {
	case k.Holds: // a slot may be freed at any moment
	case short && isTotal(k):
		due = b.noUntil // only a credit or a refund can bring units
	case b.wasDenied(k):
		due = b.retryAt
	case short && (k.Meter.Calendar != nil || k.Meter.Limit.Algorithm == spec.FixedWindow):
		due = b.resetAt
	}
	if k.Lock != nil {
		due = max(due, b.lockedUntil)
	}
	return due
}

// endYes follows a denied Take. Mostly the store's answer has replaced the "yes" already. But the
// store may have failed, or its answer may have lost to another that was read out of order.
func (r *Remote) endYes(c *usage.Call) {
	checks := c.Checks()
	for i := range checks {
		k := &checks[i]
		if !k.Denies() && !c.Unjudged {
			continue
		}
		if key := r.findKey(c, k); key != nil && r.verdictOn(c, k) == yes {
			key.lastDenial.Store(r.known.heard.Add(1))
		}
	}
}
