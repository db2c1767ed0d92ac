package usage

import "github.com/weir/weir/internal/state"

// An auto limit's word counts against its max. Its checks have a negative Credit, which brings
// their quota down to the present cap.

// slotsInUse returns those of k's limit, with k's own if it has passed.
func (k *Check) slotsInUse() int64 {
	if k.Mark == 0 {
		return k.word.Meter.Quota - k.Out.Remaining
	}
	return int64(k.Mark % k.word.Meter.Gate.Scale)
}

// fitsCap reports whether a charged check is within its cap. It may have lost a race since it was guarded.
func (k *Check) fitsCap() bool {
	k.Credit = k.Guard.Cap.Limit() - k.word.Meter.Quota
	k.Out.Remaining = max(k.Quota()-k.slotsInUse(), 0)
	return k.slotsInUse() <= k.Quota()
}

func (u *Records) guardSlots(c *Call, k *Check) {
	g, used := k.Guard, k.slotsInUse()
	takes := c.Op == Take && c.Allowed
	passed := k.Passed() && (!g.Auto() || k.fitsCap() || k.Purpose == Read)
	if passed && g.Slots != nil && k.Purpose != Read {
		passed = g.Slots.Admit(u.who(c, k), k.Cost, used-k.Cost, k.Quota(), c.Now, takes)
	}
	if !passed && k.Passed() {
		k.refuse(c.Now, inFlightHint)
	}
	if !passed && g.Auto() && c.Op == Take {
		g.Cap.Refused()
	}
}

// noteSlots follows the taking or the freeing of k's slots.
func (u *Records) noteSlots(c *Call, k *Check) {
	g := k.Guard
	if k.Cost > 0 {
		if g.Slots != nil {
			g.Slots.Take(u.who(c, k), k.Cost)
		}
		return
	}
	balance := Check{Step: k.Step}
	u.look(&c.Caller, &balance, state.Op{Mode: state.Peek})
	used, limit, now := balance.slotsInUse(), k.Meter.Quota, u.clock.Now()
	if g.Auto() {
		limit = g.Cap.Limit()
	}
	if g.Slots != nil {
		g.Slots.Free(u.who(c, k), -k.Cost, used-k.Cost, limit, now)
	}
	if g.Auto() && c.Sample != NoSample {
		g.Cap.Done(now, now-c.Now, used, c.Sample == TimedOut)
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
