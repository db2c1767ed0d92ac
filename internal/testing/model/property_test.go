package model_test

import (
	"flag"
	"fmt"
	"math"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/weir/weir/internal/testing/model"
)

var seeds = flag.Uint64("seeds", 100, "random histories for each property and algorithm")

func forSeeds(t *testing.T, of []model.Algorithm, count uint64, run func(*testing.T, model.Algorithm, dice)) {
	for _, a := range of {
		t.Run(string(a), func(t *testing.T) {
			for seed := range count {
				if !t.Run(fmt.Sprint(seed), func(t *testing.T) { run(t, a, newDice(seed)) }) {
					return
				}
			}
		})
	}
}

// walk makes random calls on a pair.
type walk struct {
	*pair
	dice
	tickets []*ticket
	peak    int64 // the largest cost of any limit so far
}

func newWalk(t *testing.T, a model.Algorithm, d dice) *walk {
	w := &walk{pair: newPair(t, d.newLimit(a), d.newStart()), dice: d}
	w.peak = w.limit.Largest()
	if d.oneIn(3) {
		w.skip(pick(d, span/2, span-year, span-w.limit.Period))
	}
	return w
}

func (w *walk) key() int { return pick(w.dice, 0, w.IntN(len(keys))) }

func (w *walk) cost(key int) int64 {
	largest := w.limit.Largest()
	switch w.IntN(10) {
	case 0:
		return pick(w.dice, 0, -1, math.MinInt64, largest+1, math.MaxInt64)
	case 1, 2:
		return w.peek(key, 0).Remaining + w.Int64N(2)
	case 3, 4:
		return 1 + w.Int64N(largest/3+1)
	}
	return w.between(1, largest)
}

func (w *walk) maxWait(key int, cost int64) time.Duration {
	if need := w.peek(key, cost).RetryAfter; w.oneIn(2) {
		return pick(w.dice, need, need-1, need/2)
	}
	return pick(w.dice, 0, -1, math.MinInt64, model.Never, model.Never, w.duration(1, span))
}

func (w *walk) moveClock(key int) {
	switch busy := min(w.peek(key, 0).ResetAfter, year); w.IntN(12) {
	case 0:
		w.skip(w.duration(1, 5*year))
	case 1:
		w.skip(w.limit.Period + pick[time.Duration](w.dice, -1, 0, 1))
	case 2, 3:
		w.stepBack(w.duration(1, 50*year))
	case 4, 5, 6:
		w.skip(time.Duration(w.Int64N(int64(busy/3 + 1))))
	default:
		w.skip(w.duration(1, busy/2))
	}
}

// probeRetry holds a denial to its word, with no tolerance: the same call fails
// 1 ns before RetryAfter and passes at it.
func (w *walk) probeRetry(denied *ticket, again func() *ticket) {
	retry := denied.decision.RetryAfter
	if denied.decision.Allowed || retry > year || !w.skip(retry-1) {
		return
	}
	w.must(same("RetryAfter 1 ns early", again().decision.RetryAfter, 1))
	if w.skip(1) {
		w.must(same("Allowed at RetryAfter", again().decision.Allowed, true))
	}
}

func (w *walk) probeReset(key int) {
	reset := w.peek(key, 0).ResetAfter
	if reset == 0 || reset > year || !w.skip(reset-1) {
		return
	}
	w.sweep()
	w.must(same("ResetAfter 1 ns early", w.peek(key, 0).ResetAfter, 1))
	if w.skip(1) {
		w.must(same("ResetAfter on time", w.peek(key, 0).ResetAfter, 0))
	}
}

func (w *walk) request(key int) {
	cost := w.cost(key)
	call := func() *ticket { return w.take(key, cost) }
	if w.oneIn(2) {
		maxWait := w.maxWait(key, cost)
		call = func() *ticket { return w.reserve(key, cost, maxWait) }
	}
	t := call()
	if t.decision.Allowed || w.oneIn(8) {
		w.tickets = append(w.tickets, t)
	}
	if w.oneIn(4) {
		w.probeRetry(t, call)
	}
}

func (w *walk) decide(key int) {
	switch w.IntN(20) {
	case 0:
		w.sweep()
	case 1:
		if w.oneIn(2) {
			w.reset(key)
		} else {
			w.probeReset(key)
		}
	case 2:
		batch := make([]int, w.IntN(8))
		for i := range batch {
			batch[i] = w.key()
		}
		w.batch(batch)
	case 3, 4:
		w.allow(key, pick(w.dice, 1, w.cost(key)))
	case 5, 6, 7, 8, 9:
		w.moveClock(key)
	default:
		w.request(key)
	}
}

// extra returns a cost that can be charged without saturating a window.
func (w *walk) extra(key int) int64 {
	if w.limit.IsBucket() || w.limit.Algorithm == model.SlidingLog {
		return w.between(1, 2*w.limit.Largest())
	}
	room := w.peak*7/5 - 1 - wholeUnits(w.models[key].Used(w.now))
	return min(w.between(1, room), max(room, 0))
}

func (w *walk) settleOne() {
	if len(w.tickets) == 0 {
		return
	}
	last := len(w.tickets) - 1
	t := w.tickets[pick(w.dice, last, last, max(last-1, 0), w.IntN(last+1))]
	if t == w.tickets[last] && !w.oneIn(4) {
		w.tickets = w.tickets[:last] // Those that stay are settled twice.
	}
	if w.models[t.key].Doubtful(w.now, t.grant) {
		return
	}
	actual := int64(1)
	if t.decision.Allowed {
		actual = pick(w.dice, 0, 0, 0, -1, t.cost, w.Int64N(t.cost+1), t.cost+w.extra(t.key))
	}
	w.settle(t, actual)
	w.peek(t.key, 0)
}

func (w *walk) adjust(key int) {
	switch w.IntN(9) {
	case 0:
		w.setLimit(w.change(w.limit))
		w.peak = max(w.peak, w.limit.Largest())
	case 1, 2:
		w.charge(key, pick(w.dice, 0, -1, w.extra(key), w.extra(key), w.extra(key)))
	case 3: // A Peek is no grant, so settling it changes nothing.
		w.settle(&ticket{key: key, cost: 1, decision: w.peek(key, 1)}, pick[int64](w.dice, 0, 2))
		w.peek(key, 0)
	default:
		w.settleOne()
	}
}

// resetSaturated resets the buckets whose debt may no longer be exact.
func (w *walk) resetSaturated() {
	if !w.limit.IsBucket() {
		return
	}
	most := int64(2 * mostUnits)
	if w.limit.N > 0 {
		most = min(unitsIn(w.limit, model.Lifetime-w.now.Sub(w.start)), math.MaxInt64/2)
	}
	for key, m := range w.models {
		if wholeUnits(m.Used(w.now)) >= most {
			w.peek(key, 1)
			w.reset(key)
		}
	}
}

func TestDecisionsMatchTheModel(t *testing.T) {
	forSeeds(t, algorithms, *seeds, func(t *testing.T, a model.Algorithm, d dice) {
		w := newWalk(t, a, d)
		for range 80 {
			w.decide(w.key())
		}
	})
}

func TestAdjustmentsMatchTheModel(t *testing.T) {
	forSeeds(t, algorithms, *seeds, func(t *testing.T, a model.Algorithm, d dice) {
		w := newWalk(t, a, d)
		for range 100 {
			if w.oneIn(3) {
				w.adjust(w.key())
			} else {
				w.decide(w.key())
			}
			w.resetSaturated()
		}
	})
}

// A bucket that is never idle never forgets an error, so one of a hundredth of
// a nanosecond a grant would outgrow the tolerance here.
func TestErrorDoesNotAccumulate(t *testing.T) {
	const grants = 400
	forSeeds(t, algorithms[:2], *seeds/8, func(t *testing.T, a model.Algorithm, d dice) {
		limit := d.newLimit(a)
		for limit.N == 0 || unitsIn(limit, span) < 2*grants {
			limit = d.newLimit(a)
		}
		least := unitsIn(limit, 4) + 1 // outlasts the rounding of a wait
		most := max(least, min(limit.Burst/4, unitsIn(limit, span/(2*grants))))
		limit.Burst = 4 * most
		p := newPair(t, limit, d.newStart())
		p.take(0, 2*most)
		for range grants {
			cost := d.between(least, most)
			before := p.peek(0, 0).ResetAfter
			granted := p.reserve(0, cost, model.Never).decision
			require.True(t, granted.Allowed)
			require.Positive(t, before)
			if granted.Remaining < 2*most {
				require.True(t, p.skip(granted.ResetAfter/2))
			}
		}
	})
}

// However large the debt, it neither wraps round nor is refunded away.
func TestSaturatedKeysStayDenied(t *testing.T) {
	forSeeds(t, algorithms[:4], *seeds, func(t *testing.T, a model.Algorithm, d dice) {
		w := newWalk(t, a, d)
		first := w.take(0, w.between(1, w.limit.Largest()))
		for range 3 {
			w.charge(0, math.MaxInt64)
		}
		w.settle(first, 0)
		w.sweep()
		for range 5 {
			require.False(t, w.take(0, 1).decision.Allowed)
			require.False(t, w.reserve(0, 1, model.Never).decision.Allowed)
			w.skip(min(w.peek(0, 1).RetryAfter/2, 3*year))
		}
		w.probeRetry(w.take(0, 1), func() *ticket { return w.take(0, 1) })
	})
}
