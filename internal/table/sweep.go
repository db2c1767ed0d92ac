package table

import "github.com/weir/weir/internal/state"

// Sweep drops the idle keys and gives their memory back.
func (t *Table) Sweep() { t.eachArray(t.sweep) }

// eachArray calls f with every array, under the lock of its shard.
func (t *Table) eachArray(f func(shard uint8, a *array)) {
	for i := range t.shards {
		t.shards[i].locked(func() { t.eachArrayOf(uint8(i), f) })
	}
}

func (sh *shard) locked(f func()) {
	sh.mu.Lock()
	defer sh.mu.Unlock()
	f()
}

func (t *Table) eachArrayOf(shard uint8, f func(shard uint8, a *array)) {
	for c := range class(classes) {
		if a := t.array(c, shard); a != nil {
			f(shard, a)
		}
	}
}

// sweepIfDue sweeps unless someone has in the last sweepInterval, and reports
// whether it did.
func (t *Table) sweepIfDue() bool {
	due, now := t.nextSweep.Load(), t.clock.Now()
	if now < due || !t.nextSweep.CompareAndSwap(due, now+sweepInterval) {
		return false
	}
	t.Sweep()
	// Counted from the end, or a sweep slower than the interval would never rest.
	t.nextSweep.Store(t.clock.Now() + sweepInterval)
	return true
}

// sweepOthers sweeps a locked shard's arrays besides the one being inserted
// into, which sweeps itself as it fills. Keys of a length that no longer
// arrives would otherwise stay for good. The next round waits for enough inserts
// to pay for this one.
func (t *Table) sweepOthers(shard uint8, except class) {
	kept := 0
	t.eachArrayOf(shard, func(_ uint8, a *array) {
		if a.class != except {
			t.sweep(shard, a)
		}
		kept += a.live.slots
	})
	t.shards[shard].sweepIn = kept
}

func (t *Table) sweep(shard uint8, a *array) {
	t.dropIdle(a)
	switch slots, _ := sizeFor(a.live.slots, a.stride); {
	case a.live.slots == 0:
		t.publish(a.class, shard, nil)
	case a.weigh(a.live)*4 < a.weigh(a.taken)*3 || uint64(slots)*4 < a.slots*3:
		t.rebuild(a.class, shard, a.rule, room{}, a.ruleAt)
	}
}

// dropIdle drops the keys that would answer the same if they were new.
func (t *Table) dropIdle(a *array) {
	// An early time can only make a key look busier than it is.
	now := t.clock.Now()
	var dropped room
	a.each(func(at int) {
		s := a.hold(at)
		if !a.ruleAt(at).Idle(a.state(at), s.seen, now) {
			s.release()
		} else if s.retire(state.Dropped) {
			dropped = dropped.plus(a.size(at))
		}
	})
	if dropped.slots > 0 {
		t.forget(a, dropped)
	}
}
