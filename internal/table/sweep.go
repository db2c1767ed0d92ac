package table

import (
	"time"

	"github.com/weir/weir/internal/state"
)

// sweepInterval is how often a full table looks for idle keys.
const sweepInterval = int64(time.Second)

// Full is the answer to a new key that the bound refuses.
func Full() (state.Outcome, state.Receipt) {
	return state.Outcome{Status: state.Full, RetryAfter: sweepInterval}, state.Receipt{}
}

// Sweep drops the idle keys and gives their memory back.
func (t *Table) Sweep() {
	for sh := range t.EachShard {
		for a := range sh.Arrays() {
			a.sweep()
			a.Tidy()
		}
	}
}

// SweepIfDue sweeps unless someone has in the last sweepInterval, and reports
// whether it did.
func (t *Table) SweepIfDue() bool {
	due, now := t.nextSweep.Load(), t.clock.Now()
	if now < due || !t.nextSweep.CompareAndSwap(due, now+sweepInterval) {
		return false
	}
	t.Sweep()
	// Counted from the end, or a sweep slower than the interval would never rest.
	t.nextSweep.Store(t.clock.Now() + sweepInterval)
	return true
}

// sweepOthers sweeps a locked shard's arrays besides the one being added to,
// which sweeps itself as it fills. Keys of a length that no longer
// arrives would otherwise stay for good. The next round waits for enough new keys
// to pay for this one.
func (sh *Shard) sweepOthers(except class) {
	sh.sweepIn = 0
	for a := range sh.Arrays() {
		if a.class != except {
			a.sweep()
			a.Tidy()
		}
		sh.sweepIn += a.live
	}
}

func (a *Array) sweep() {
	// An early time can only make a key look busier than it is.
	now := a.shard.table.clock.Now()
	for s := range a.Slots() {
		a.Contents.Sweep(s, now)
	}
}
