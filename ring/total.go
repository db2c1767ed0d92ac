package ring

import (
	"sync/atomic"

	"github.com/weir/weir/internal/ratio"
	"github.com/weir/weir/internal/state"
)

// mostUnits is where a total's usage and its credit stop growing. Three of it fit in an int64.
const mostUnits = 1 << 61

// total grants n units and its credit, and never starts again. It takes no lock. Its head is
// state.First plus what is used, and its one cell is the credit.
//
// The cell never changes while the head is live. To add credit, the owner moves the state, and
// so a grant's CAS fails if the credit that it read is out of date.
type total struct{ n uint64 }

// Total returns the algorithm that grants n units in all, and as many more as a key has Credit.
func Total(n int64) (state.Algorithm, error) {
	return &total{uint64(n)}, state.CheckN(n, mostUnits-1)
}

func (t *total) Shape() state.Shape { return state.Shape{Cells: 1} }

func (t *total) Count(mark uint64) uint64 { return ratio.Sub(mark, state.First) }

func creditOf(s state.State) uint64 {
	if len(s.Cells) == 0 {
		return 0
	}
	return atomic.LoadUint64(&s.Cells[0])
}

func (t *total) Take(s state.State, seen uint64, now int64, op state.Op) (state.Outcome, state.Receipt) {
	used := t.Count(seen)
	out := admit(int64(t.n+creditOf(s)), used, op)
	receipt := state.Receipt{At: now}
	if out.Status == state.Granted {
		used = min(ratio.Add(used, uint64(op.Cost)), mostUnits)
		receipt.Mark = state.First + used
		if op.Writes() && !atomic.CompareAndSwapUint64(s.Head, seen, receipt.Mark) { // the grant takes effect here
			return state.Outcome{Status: state.Retry}, state.Receipt{}
		}
	} else {
		// No cost is too large for good, since credit may come. But waiting does not bring it.
		out.Status = state.Limited
		out.RetryAfter = state.Never
	}
	if used > 0 {
		out.ResetAfter = state.Never
	}
	return out, receipt
}

func (t *total) Refund(s state.State, seen uint64, _ int64, r state.Refund) state.Status {
	used := t.Count(seen)
	if used == mostUnits {
		return state.Granted // the count has saturated, so the true one may be far higher
	}
	if !atomic.CompareAndSwapUint64(s.Head, seen, seen-min(used, uint64(r.Units))) {
		return state.Retry
	}
	return state.Granted
}

func (t *total) Idle(s state.State, seen uint64, _ int64) bool {
	return t.Count(seen) == 0 && creditOf(s) == 0
}

func (t *total) Export(s state.State, seen uint64, now int64, to []state.Entry) []state.Entry {
	if t.Idle(s, seen, now) {
		return to
	}
	return append(to, state.Entry{At: now, Num: t.Count(seen), Den: 1, Credit: creditOf(s)})
}

func (t *total) Import(cells []uint64, _ int64, usage []state.Entry) uint64 {
	var used, credit uint64
	for _, e := range usage {
		used = ratio.Add(used, e.Num)
		credit = ratio.Add(credit, e.Credit)
	}
	atomic.StoreUint64(&cells[0], min(credit, mostUnits))
	return state.First + min(used, mostUnits)
}
