package ring

import (
	"math"
	"sync/atomic"
	"time"

	"github.com/weir/weir/internal/ratio"
	"github.com/weir/weir/internal/state"
)

// fixed grants at most n units in each window, and so up to 2n across an edge.
// It takes no lock. Its whole state is the head:
//
//	window*radix + count
//
// Splitting the word by bits instead would waste up to one bit on each side,
// and 10^10 units a second for 40 years leaves none to spare.
type fixed struct {
	windows state.Windows
	radix   uint64
	n       int64
}

// Fixed returns the rule that grants n units in each window of length per,
// counted from the Unix epoch, or an error if one word cannot hold its state.
// Its times are nanoseconds since origin.
func Fixed(n int64, per time.Duration, origin time.Time) (state.Rule, error) {
	if err := state.CheckPeriod(per); err != nil {
		return nil, err
	}
	g := &even{grid: newGrid(per, 1, origin)}
	return g, g.init(n, &g.grid)
}

// Periodic is Fixed for windows of any lengths, such as calendar months.
func Periodic(n int64, windows state.Windows) (state.Rule, error) {
	f := new(fixed)
	return f, f.init(n, windows)
}

func (f *fixed) init(n int64, windows state.Windows) error {
	*f = fixed{windows: windows, radix: math.MaxUint64 / windows.Count(), n: n}
	return state.CheckN(n, f.radix-2)
}

// even is a fixed whose windows all have one length.
type even struct {
	fixed
	grid grid
}

// read returns the present window and its count. An older head is below the
// window's base, and counts nothing.
func (f *fixed) read(seen uint64, now int64) (window, count uint64) {
	window = f.windows.Index(now)
	return window, ratio.Sub(seen, window*f.radix)
}

// add saturates, so that debt cannot spill into the next window.
func (f *fixed) add(count, units uint64) uint64 { return min(ratio.Add(count, units), f.radix-1) }

func (f *fixed) Shape() state.Shape { return state.Shape{} }

func (f *even) Gate() state.Gate {
	return state.Gate{PerNano: f.grid.perNano, Shift: f.grid.shift, Scale: f.radix, Room: uint64(f.n), Step: 1}
}

func (f *fixed) Take(s state.State, seen uint64, now int64, op state.Op) (state.Outcome, state.Receipt) {
	window, count := f.read(seen, now)
	out := admit(f.n, count, op)
	if out.Status == state.Granted {
		count = f.add(count, uint64(op.Cost))
		// The grant takes effect here, together with any change of window.
		if op.Writes() && !atomic.CompareAndSwapUint64(s.Head, seen, window*f.radix+count) {
			return state.Outcome{Status: state.Retry}, state.Receipt{}
		}
	}
	receipt := state.Receipt{At: now}
	if !op.Brief && count > 0 {
		end := f.windows.Start(window + 1)
		out.ResetAfter, receipt.Mark = state.Until(end, now), uint64(end)
		if curable(out) {
			out.RetryAfter = out.ResetAfter
		}
	}
	return out, receipt
}

func (f *fixed) Refund(s state.State, seen uint64, now int64, r state.Refund) state.Status {
	window, count := f.read(seen, now)
	// The grant may have been made under other windows, so it must count under both.
	if uint64(now) >= r.Receipt.Mark || f.windows.Index(r.Receipt.At) != window || count == f.radix-1 {
		return state.Granted
	}
	if !atomic.CompareAndSwapUint64(s.Head, seen, seen-min(count, uint64(r.Units))) {
		return state.Retry
	}
	return state.Granted
}

func (f *fixed) Idle(_ state.State, seen uint64, now int64) bool {
	_, count := f.read(seen, now)
	return count == 0
}

func (f *fixed) Export(_ state.State, seen uint64, now int64, to []state.Entry) []state.Entry {
	if _, count := f.read(seen, now); count > 0 {
		to = append(to, state.Entry{At: now, Num: count, Den: 1})
	}
	return to
}

func (f *fixed) Import(_ []uint64, now int64, usage []state.Entry) uint64 {
	window, count := f.windows.Index(now), uint64(0)
	for _, e := range usage {
		if e.At >= now || f.windows.Index(e.At) == window {
			count = f.add(count, e.Num)
		}
	}
	return window*f.radix + count
}
