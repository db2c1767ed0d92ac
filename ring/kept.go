package ring

import (
	"github.com/weir/weir/internal/ratio"
	"github.com/weir/weir/internal/state"
)

// Dates gives Windows their places on the wall clock, in Unix seconds.
type Dates interface {
	// StartDate returns when a window starts.
	StartDate(window uint64) int64
	// Date returns what the wall clock shows at t.
	Date(t int64) int64
}

// kept is a Periodic or Paced algorithm that also keeps its last closed period, until the next
// one ends. The price is a brief lock on the key.
//
// Its cells are a state.Closed, and then the state of the inner algorithm, which starts with the
// head of a fixed one. A period is closed by the first write after its end. Until then, a reader
// finds it in that head.
type kept struct {
	inner state.Algorithm
	count *fixed
	dates Dates
}

const closedCells = 5

// Kept returns an algorithm of Periodic or Paced that keeps its last closed period.
func Kept(inner state.Algorithm, dates Dates) state.Algorithm {
	return &kept{inner, counterOf(inner), dates}
}

func (k *kept) Shape() state.Shape {
	return state.Shape{Cells: closedCells + max(k.inner.Shape().Cells, 1), Locked: true}
}

func (k *kept) Count(mark uint64) uint64 { return k.count.Count(mark) }

// innerState returns the state and the head of the inner algorithm.
func innerState(s state.State) (state.State, uint64) {
	if len(s.Cells) == 0 {
		return state.State{}, state.Empty
	}
	return state.State{Head: &s.Cells[closedCells], Cells: s.Cells[closedCells:]}, s.Cells[closedCells]
}

func storeClosed(cells []uint64, c state.Closed) {
	copy(cells, []uint64{c.Used, c.Quota, uint64(c.Start), uint64(c.End), uint64(c.Until)})
}

// closing returns a window as a closed period.
func (k *kept) closing(window, used uint64) state.Closed {
	date := k.dates.StartDate
	return state.Closed{Used: used, Quota: k.count.gate.Span, Start: date(window), End: date(window + 1), Until: date(window + 2)}
}

// ended returns the window and the count of a head, and whether that has usage and is over.
func (k *kept) ended(head uint64, now int64) (window, used uint64, ok bool) {
	window, used = head/k.count.gate.Scale, k.count.Count(head)
	return window, used, used > 0 && window < k.count.index(now)
}

// closed returns the period that is kept at now. It is zero if there is none, or it has no usage.
func (k *kept) closed(cells []uint64, now int64) state.Closed {
	c := state.Closed{Used: cells[0], Quota: cells[1], Start: int64(cells[2]), End: int64(cells[3]), Until: int64(cells[4])}
	if window, used, ok := k.ended(cells[closedCells], now); ok {
		c = k.closing(window, used)
	}
	if c.Used == 0 || k.dates.Date(now) >= c.Until {
		return state.Closed{}
	}
	return c
}

// closeEnded must come before each write, which would forget a period that has ended.
func (k *kept) closeEnded(cells []uint64, now int64) {
	if _, used, ok := k.ended(cells[closedCells], now); ok {
		storeClosed(cells, k.closed(cells, now))
		cells[closedCells] -= used
	}
}

// ChargedAt implements state.Keeping. The charge may have read the clock after its Receipt did.
func (k *kept) ChargedAt(r state.Receipt) int64 {
	if r.Mark == 0 {
		return r.At
	}
	return max(r.At, k.count.start(r.Mark/k.count.gate.Scale))
}

// closedAt returns the closed period that holds the time at, and whether there is one.
func (k *kept) closedAt(cells []uint64, at, now int64) (state.Closed, bool) {
	c := k.closed(cells, now)
	if last := k.count.index(now) - 1; c.Used == 0 && k.count.index(at) == last {
		return k.closing(last, 0), true
	}
	// While a clock that was set back shows a closed period, new grants count in the present one.
	date := k.dates.Date(at)
	return c, c.Start <= date && date < c.End && c.End <= k.dates.Date(now)
}

func (k *kept) Take(s state.State, _ uint64, now int64, op state.Op) (state.Outcome, state.Receipt) {
	if op.Writes() {
		k.closeEnded(s.Cells, now)
	}
	if at, late := op.SpentAt(); late {
		if c, ok := k.closedAt(s.Cells, at, now); ok {
			c.Used = k.count.add(c.Used, uint64(op.Cost))
			storeClosed(s.Cells, c)
			// No Mark, or the present period's count would seem to include this cost.
			return state.Outcome{Status: state.Granted}, state.Receipt{At: now}
		}
	}
	inner, head := innerState(s)
	return k.inner.Take(inner, head, now, op)
}

func (k *kept) Refund(s state.State, _ uint64, now int64, r state.Refund) state.Status {
	k.closeEnded(s.Cells, now)
	if under, ok := r.Under.(*kept); ok && r.Receipt.Mark != 0 {
		c, ok := k.closedAt(s.Cells, under.ChargedAt(r.Receipt), now)
		if ok && c.Used > 0 {
			c.Used = ratio.Sub(c.Used, uint64(r.Units))
			storeClosed(s.Cells, c)
			return state.Granted
		}
	}
	inner, head := innerState(s)
	return k.inner.Refund(inner, head, now, r)
}

func (k *kept) Idle(s state.State, _ uint64, now int64) bool {
	inner, head := innerState(s)
	return k.inner.Idle(inner, head, now) && k.closed(s.Cells, now).Used == 0
}

// Export gives one entry, for the present period and the closed one.
func (k *kept) Export(s state.State, _ uint64, now int64, to []state.Entry) []state.Entry {
	inner, head := innerState(s)
	all := k.inner.Export(inner, head, now, to)
	c := k.closed(s.Cells, now)
	if c.Used == 0 {
		return all
	}
	if len(all) == len(to) {
		all = append(all, state.Entry{At: now, Den: 1})
	}
	all[len(to)].Closed = &c
	return all
}

func (k *kept) Import(cells []uint64, now int64, usage []state.Entry) uint64 {
	var latest state.Closed
	keep := func(c state.Closed) {
		switch {
		case c.End == latest.End:
			latest.Used = k.count.add(latest.Used, c.Used)
		case c.End > latest.End:
			latest = c
		}
	}
	last := k.count.index(now) - 1
	for _, e := range usage {
		if e.Closed != nil {
			keep(*e.Closed)
		}
		if e.Num > 0 && e.At < now && k.count.index(e.At) == last {
			keep(k.closing(last, e.Num))
		}
	}
	storeClosed(cells, latest)
	head := k.inner.Import(cells[closedCells:], now, usage)
	if !k.inner.Shape().Locked {
		cells[closedCells] = head
	}
	return state.First
}
