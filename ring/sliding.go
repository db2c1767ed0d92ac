package ring

import (
	"fmt"
	"math/bits"
	"sync/atomic"
	"time"

	"github.com/weir/weir/internal/ratio"
	"github.com/weir/weir/internal/state"
)

const (
	maxSlots = 64
	// sealed marks a head whose sub-window is over and whose count is final.
	sealed = 1 << 63
)

// sliding grants at most n units in any span of its period, at the price of
// holding a unit for up to one sub-window too long. It takes no lock.
//
// The head counts the newest sub-window, and cell i%slots the closed
// sub-window i. Each is a counter:
//
//	| sealed | sub-window | count: countBits |
//
// To advance, a caller seals the head, copies it to its cell, and swaps in the
// new head. Any caller can do the steps that a stalled one left. A cell's
// sub-window only ever grows, and cells gain usage only while the head is
// sealed, so cells read under an unchanged head are consistent with it.
type sliding struct {
	grid      state.Grid
	n         int64
	slots     uint64
	countBits uint8
	maxCount  uint64
}

// Sliding returns the rule that grants at most n units in any span per, counted
// in the given number of sub-windows, or an error if a word cannot hold a
// sub-window's number and count. Its times are nanoseconds since origin.
func Sliding(n int64, per time.Duration, slots int, origin time.Time) (state.Rule, error) {
	if slots < 1 || slots > maxSlots {
		return nil, fmt.Errorf("slots must be from 1 to %d, got %d", maxSlots, slots)
	}
	if err := state.CheckPeriod(per); err != nil {
		return nil, err
	}
	countBits := uint8(63 - bits.Len64(windows(per, slots)))
	maxCount := uint64(1)<<countBits - 1
	if err := state.CheckRate(n, per, maxCount-1); err != nil {
		return nil, err
	}
	return &sliding{
		grid: newGrid(per, slots, origin), n: n,
		slots: uint64(slots), countBits: countBits, maxCount: maxCount,
	}, nil
}

func (r *sliding) counter(window, count uint64) uint64 {
	return window<<(r.countBits&63) | min(count, r.maxCount)
}
func (r *sliding) window(counter uint64) uint64 { return counter &^ sealed >> (r.countBits & 63) }
func (r *sliding) count(counter uint64) uint64  { return counter & r.maxCount }

// expiry returns when a sub-window stops counting.
func (r *sliding) expiry(window uint64) int64 { return r.grid.Start(window + r.slots + 1) }

// sum returns the units that count in sub-window present, and the counter of
// the newest of them.
func (r *sliding) sum(cells []uint64, seen, present uint64) (used, newest uint64) {
	// A sealed head may be in its cell already, and must not count twice.
	from, to := r.counter(present-r.slots, 0), seen&^sealed&^r.maxCount
	for i := range cells {
		if c := atomic.LoadUint64(&cells[i]); c >= from && c < to && r.count(c) > 0 {
			used, newest = used+r.count(c), max(newest, c)
		}
	}
	if to >= from && r.count(seen) > 0 {
		used, newest = used+r.count(seen), seen
	}
	return used, newest
}

// at returns the count of one sub-window.
func (r *sliding) at(cells []uint64, seen, window uint64) uint64 {
	c := seen
	if r.window(seen) != window {
		c = atomic.LoadUint64(&cells[window%r.slots])
	}
	if r.window(c) != window {
		return 0
	}
	return r.count(c)
}

func (r *sliding) Shape() state.Shape { return state.Shape{Cells: int(r.slots)} }

func (r *sliding) Take(s state.State, seen uint64, now int64, op state.Op) (state.Outcome, state.Receipt) {
	present := r.grid.Index(now)
	if r.window(seen)+seen>>63 > present {
		// The time is older than the head, or than its seal.
		return state.Outcome{Status: state.Retry}, state.Receipt{}
	}
	used, newest := r.sum(s.Cells, seen, present)
	out := admit(r.n, used, op)
	granted := out.Status == state.Granted
	if granted && op.Cost > 0 {
		newest = r.counter(present, 0)
	}
	if !op.Brief {
		if newest != 0 {
			out.ResetAfter = state.Until(r.expiry(r.window(newest)), now)
		}
		if curable(out) {
			out.RetryAfter = state.Until(r.freed(s.Cells, seen, present, used+uint64(op.Cost)-uint64(r.n)), now)
		}
	}
	if granted && op.Writes() {
		if !r.add(s, seen, present, uint64(op.Cost)) {
			return state.Outcome{Status: state.Retry}, state.Receipt{}
		}
	} else if s.Head != nil && atomic.LoadUint64(s.Head) != seen {
		// An advance may have replaced a cell while it was being summed.
		return state.Outcome{Status: state.Retry}, state.Receipt{}
	}
	return out, state.Receipt{At: now, Mark: r.counter(present, 0)}
}

// freed returns when at least excess units will have expired.
func (r *sliding) freed(cells []uint64, seen, present, excess uint64) int64 {
	window := present - r.slots
	for ; window < present; window++ {
		if excess = ratio.Sub(excess, r.at(cells, seen, window)); excess == 0 {
			break
		}
	}
	return r.expiry(window)
}

// add charges units to the present sub-window, advancing to it if need be. It
// fails if the head has changed.
func (r *sliding) add(s state.State, seen, present, units uint64) bool {
	if r.window(seen) == present {
		return atomic.CompareAndSwapUint64(s.Head, seen, r.counter(present, r.count(seen)+units))
	}
	if r.count(seen) > 0 && r.window(seen) >= present-r.slots {
		// Without the seal, a caller that read the clock earlier could add to
		// the head after it was copied, and that grant would be lost.
		if seen&sealed == 0 && !atomic.CompareAndSwapUint64(s.Head, seen, seen|sealed) {
			return false
		}
		seen |= sealed
		r.close(s.Cells, seen&^sealed)
	}
	// The grant takes effect here.
	return atomic.CompareAndSwapUint64(s.Head, seen, r.counter(present, units))
}

// close copies a sealed counter to its cell. It writes only over an older
// sub-window: a stalled caller would otherwise undo a refund, or erase a newer
// count.
func (r *sliding) close(cells []uint64, counter uint64) {
	cell := &cells[r.window(counter)%r.slots]
	for {
		old := atomic.LoadUint64(cell)
		if r.window(old) >= r.window(counter) || atomic.CompareAndSwapUint64(cell, old, counter) {
			return
		}
	}
}

func (r *sliding) Refund(s state.State, seen uint64, now int64, f state.Refund) state.Status {
	present, window := r.grid.Index(now), r.window(f.Receipt.Mark)
	if window < present-r.slots {
		return state.Granted
	}
	word, old := s.Head, seen
	switch {
	case r.window(seen) != window:
		// A rebuild watches only the head, and would miss a change to a cell.
		if !f.Exclusive {
			return state.NeedsLock
		}
		word = &s.Cells[window%r.slots]
		old = atomic.LoadUint64(word)
	case seen&sealed != 0:
		// The count is final in the head. Finish the advance, then try the cell.
		r.add(s, seen, present, 0)
		return state.Retry
	}
	if r.window(old) != window || r.count(old) == r.maxCount {
		return state.Granted
	}
	if !atomic.CompareAndSwapUint64(word, old, old-min(r.count(old), uint64(f.Units))) {
		return state.Retry
	}
	return state.Granted
}

func (r *sliding) Idle(s state.State, seen uint64, now int64) bool {
	used, _ := r.sum(s.Cells, seen, r.grid.Index(now))
	return used == 0
}

func (r *sliding) Export(s state.State, seen uint64, now int64, to []state.Entry) []state.Entry {
	for window := r.grid.Index(now) - r.slots; window <= r.window(seen); window++ {
		if count := r.at(s.Cells, seen, window); count > 0 {
			to = append(to, state.Entry{At: r.grid.Start(window), Num: count, Den: 1})
		}
	}
	return to
}

func (r *sliding) Import(cells []uint64, now int64, usage []state.Entry) uint64 {
	present := r.grid.Index(now)
	// The cells may be those of a key that was reset while a caller was about
	// to close an earlier sub-window. None of them is left older than that.
	for i := range cells {
		atomic.StoreUint64(&cells[i], r.counter(present-1, 0))
	}
	head := uint64(0)
	for _, e := range usage {
		switch window := r.grid.Index(min(e.At, now)); {
		case window == present:
			head = min(ratio.Add(head, e.Num), r.maxCount)
		case window >= present-r.slots:
			cell := &cells[window%r.slots]
			atomic.StoreUint64(cell, r.counter(window, ratio.Add(r.count(atomic.LoadUint64(cell)), e.Num)))
		}
	}
	return r.counter(present, head)
}
