package fair

import "sync/atomic"

// heldColumns is the size of a row of counters. Both rows together take 64 KiB.
const heldColumns = 4096

// holdings counts the slots that tenants and classes hold, in fixed memory.
//
// A tenant has a counter in each of two rows, picked by the halves of its secret hash, and
// holds the lower count. It seems to hold too many only while it shares both counters with other
// holders: beside one flooder, that is one tenant in 16 million.
type holdings struct {
	since   uint64 // the lowest stamp of a grant that is counted
	classes [slotClasses]atomic.Int64
	tenants [2][heldColumns]atomic.Int64
}

func (h *holdings) counters(tenant uint32) (first, second *atomic.Int64) {
	return &h.tenants[0][tenant%heldColumns], &h.tenants[1][(tenant>>16)%heldColumns]
}

func (h *holdings) ofTenant(tenant uint32) int64 {
	first, second := h.counters(tenant)
	return min(first.Load(), second.Load())
}

// below returns what the classes after this one hold.
func (h *holdings) below(class int) (slots int64) {
	for i := class + 1; i < slotClasses; i++ {
		slots += h.classes[i].Load()
	}
	return slots
}

func (h *holdings) add(who Who, slots int64, stamp uint64) {
	if stamp < h.since {
		return
	}
	first, second := h.counters(who.Tenant)
	addHeld(first, slots)
	addHeld(second, slots)
	addHeld(&h.classes[who.Class], slots)
}

// addHeld stops at 0. A grant that races with a reset may be counted in the old holdings, and freed
// in the new. A count below 0 would give its tenant an extra slot for ever.
func addHeld(count *atomic.Int64, slots int64) {
	for {
		old := count.Load()
		if count.CompareAndSwap(old, max(old+slots, 0)) {
			return
		}
	}
}
