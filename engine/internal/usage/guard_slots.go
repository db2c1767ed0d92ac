package usage

import (
	"github.com/weir/weir/engine/internal/fair"
	"github.com/weir/weir/internal/state"
)

// An auto limit's word counts against its max. Its checks have a negative Credit, which brings
// their quota down to the present cap.

// slotsInUse returns those of k's limit, with k's own if it has passed.
func (k *Check) slotsInUse() int64 {
	if k.Mark == 0 {
		return k.word.Meter.Quota - k.Out.Remaining
	}
	return int64(k.Mark % k.word.Meter.Gate.Scale)
}

// fitsCap gives k the present cap as its quota, and reports whether it is within that. Ask again
// once k is charged, since it may have lost a race meanwhile.
func (k *Check) fitsCap() bool {
	used := k.slotsInUse()
	k.Credit = min(k.Guard.Cap.Limit()-k.word.Meter.Quota, 0)
	k.Out.Remaining = max(k.Quota()-used, 0)
	return used <= k.Quota()
}

func (u *Records) guardSlots(c *Call, k *Check) {
	g := k.Guard
	used := k.slotsInUse()
	if k.Passed() && k.Purpose != Require {
		used -= k.Cost
	}
	if g.Auto() {
		k.fitsCap()
	}
	if k.Purpose == Read {
		return
	}
	fits := used+k.Cost <= k.Quota()
	if g.Slots != nil {
		fits = g.Slots.Admit(u.who(c, k), k.Cost, fair.Load{Used: used, Limit: k.Quota(), Now: c.Now}, c.Op == Take)
	}
	if !fits && k.Passed() {
		k.refuse(c.Now, inFlightHint)
	}
	if g.Auto() && c.Op == Take && k.Out.Status == state.Limited {
		g.Cap.Refused(c.Now, used, k.Cost)
	}
}

// noteSlots follows the taking or the freeing of k's slots.
func (u *Records) noteSlots(c *Call, k *Check) {
	g := k.Guard
	if k.Cost > 0 {
		if g.Slots != nil {
			g.Slots.Take(u.who(c, k), k.Cost, uint64(c.Stamp))
		}
		return
	}
	balance := Check{Step: k.Step}
	u.look(&c.Caller, &balance, state.Op{Mode: state.Peek})
	used := balance.slotsInUse()
	now := u.clock.Now()
	if g.Slots != nil {
		before := fair.Load{Used: used - k.Cost, Limit: balance.Quota(), Now: now}
		if g.Auto() {
			before.Limit = g.Cap.Limit()
		}
		g.Slots.Free(u.who(c, k), -k.Cost, uint64(c.Stamp), before)
	}
	if g.Auto() && c.Sample != NoSample {
		g.Cap.Done(now, now-c.Now, used, c.Sample == TimedOut)
	}
}

// forgetHolders follows the reset of k's limit.
func (u *Records) forgetHolders(k *Check) {
	if k.Guard != nil && k.Guard.Slots != nil {
		k.Guard.Slots.Reset(uint64(u.Stamp()))
	}
}

// Sample says what a Finish tells an auto limit about the time that requests take.
type Sample uint8

// The samples.
const (
	NoSample Sample = iota
	InTime
	TimedOut
)
