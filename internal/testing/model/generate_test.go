package model_test

import (
	"math"
	"math/big"
	"math/rand/v2"
	"time"

	"github.com/weir/weir/internal/testing/model"
)

// The range that the limiter promises.
const (
	year          = 365*24*time.Hour + 6*time.Hour
	span          = 20 * year
	longestRefill = 5 * year
	longestPeriod = 366 * 24 * time.Hour
	mostUnits     = 1e15
	mostLogUnits  = 10_000
	mostSlots     = 64
	mostPerNano   = 10
)

type dice struct{ *rand.Rand }

func newDice(seed uint64) dice { return dice{rand.New(rand.NewPCG(seed, 0))} }

func (d dice) oneIn(n int) bool { return d.IntN(n) == 0 }

func pick[T any](d dice, from ...T) T { return from[d.IntN(len(from))] }

// between is log-uniform on [lo, hi], with extra weight on both ends.
func (d dice) between(lo, hi int64) int64 {
	if hi <= lo || d.oneIn(6) {
		return pick(d, lo, max(lo, hi))
	}
	x := float64(lo) * math.Pow(float64(hi)/float64(lo), d.Float64())
	return min(max(int64(x), lo)+d.Int64N(2), hi)
}

func (d dice) duration(lo, hi time.Duration) time.Duration {
	return time.Duration(d.between(int64(lo), int64(hi)))
}

func (d dice) newStart() time.Time {
	if d.oneIn(4) {
		return time.Unix(0, pick[int64](d, 0, -1, 1, -int64(time.Second), 1_700_000_000e9))
	}
	from := time.Date(pick(d, 1900, 1955, 1969, 2026, 2100), 1, 1, 0, 0, 0, 0, time.UTC)
	return from.Add(time.Duration(d.Int64N(int64(year))))
}

func (d dice) period() time.Duration {
	if d.oneIn(4) {
		return pick(d, time.Second, 49*time.Second, time.Minute, time.Hour, 24*time.Hour)
	}
	return d.duration(time.Millisecond, longestPeriod)
}

func (d dice) newLimit(a model.Algorithm) model.Limit {
	l := model.Limit{Algorithm: a, Period: d.period()}
	if a == model.SlidingWindow {
		l.Slots = int(d.between(1, mostSlots))
	}
	return d.resize(l)
}

// resize draws n and the burst afresh.
func (d dice) resize(l model.Limit) model.Limit {
	most := min(mostUnits, int64(l.Period)*mostPerNano)
	if l.Algorithm == model.SlidingWindow {
		most = min(mostUnits, int64(l.Period)/int64(l.Slots))
	}
	if l.Algorithm == model.SlidingLog {
		most = mostLogUnits
	}
	l.N = d.between(1, pick(d, 20, most, most))
	if d.oneIn(12) {
		l.N = 0
	}
	if l.IsBucket() {
		most = mostUnits
		if l.N > 0 {
			most = unitsIn(l, longestRefill)
		}
		l.Burst = d.between(1, pick(d, min(20, most), most, most))
		if l.N > 0 && d.oneIn(4) {
			l.Burst = l.N
		}
	}
	return l
}

// change returns a limit that SetLimit must accept in place of l.
func (d dice) change(l model.Limit) model.Limit {
	switch {
	case !l.IsBucket():
		return d.resize(l)
	case d.oneIn(4):
		l.Burst = d.between(1, l.Burst)
		return l
	case l.N > 0 && d.oneIn(2):
		l.N = l.N/2 + 1 + d.Int64N(l.N-l.N/2)
		l.Burst = min(l.Burst, unitsIn(l, longestRefill))
		return l
	}
	return d.newLimit(l.Algorithm)
}

// unitsIn returns the whole units that l lets through in d.
func unitsIn(l model.Limit, d time.Duration) int64 {
	return wholeUnits(new(big.Rat).Mul(l.Rate(), big.NewRat(int64(d), 1)))
}

func wholeUnits(r *big.Rat) int64 {
	if n := new(big.Int).Quo(r.Num(), r.Denom()); n.IsInt64() {
		return n.Int64()
	}
	return math.MaxInt64
}
