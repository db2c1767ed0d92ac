package weir_test

import (
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/weir/weir"
)

func TestAnOldRefundLeavesNewerChargesAlone(t *testing.T) {
	for _, limit := range []weir.Limit{
		weir.TokenBucket(10_000, time.Minute, 10_000), weir.TokenBucket(5000, time.Minute, 10_000), weir.TokenBucket(0, time.Minute, 10_000),
	} {
		l, clock := newKeyed[string](t, weir.TokenBucket(10_000, time.Minute, 10_000))
		var grants []weir.Decision
		for i := range 6 {
			clock.set(time.Duration(i) * time.Minute)
			grants = append(grants, l.Take("k", 10_000))
			require.True(t, grants[i].Allowed)
		}
		require.NoError(t, l.SetLimit(limit))
		for i := range 5 {
			require.NoError(t, l.Settle("k", &grants[i], 0))
		}
		require.NoError(t, l.SetLimit(weir.TokenBucket(10_000, time.Minute, 10_000)))
		require.False(t, l.Allow("k"), "%v", limit)
	}
}

func TestALongCallOnASaturatedBucketIsRefunded(t *testing.T) {
	clock := new(testClock)
	s, err := weir.NewSingle(weir.TokenBucket(6000, time.Minute, 6000), weir.WithClock(clock))
	require.NoError(t, err)
	require.True(t, s.AllowN(5000))
	call := s.Take(1000)
	clock.set(20 * sec)
	require.True(t, s.AllowN(2000))
	require.NoError(t, s.Settle(&call, 100))
	require.EqualValues(t, 900, s.Peek(0).Remaining)
}

// The bound is that of docs/internals/guarantees.md.
func TestRefundsStayWithinTheirBound(t *testing.T) {
	const burst = 100 // and a unit a millisecond
	type grant struct {
		d                weir.Decision
		at, cost, refund int64
		step, refundStep int
		overlaps         bool
	}
	needed := 0
	for seed := range uint64(40) {
		rng := rand.New(rand.NewPCG(seed, 0))
		l, clock := newKeyed[string](t, weir.TokenBucket(1000, sec, burst))
		var all, open []*grant
		now, lastRefund := int64(0), -1
		for step := range 200 {
			now += rng.Int64N(40) * int64(rng.IntN(3)/2)
			clock.set(time.Duration(now) * ms)
			if cost := l.Peek("k", 0).Remaining; cost > 0 {
				g := &grant{d: l.Take("k", cost), at: now, cost: cost, step: step}
				all, open = append(all, g), append(open, g)
			} else if len(open) > 0 {
				i := max(len(open)-1-rng.IntN(12), 0)
				g := open[i]
				actual := rng.Int64N(g.cost+1) / 2
				require.NoError(t, l.Settle("k", &g.d, actual))
				g.refund, g.refundStep, g.overlaps = l.Peek("k", 0).Remaining, step, lastRefund > g.step
				require.LessOrEqual(t, g.refund, max(burst-(now-g.at), 0), "seed %d", seed)
				g.cost, lastRefund, open = actual, step, slices.Delete(open, i, i+1)
			}
		}
		for i, first := range all {
			used := int64(0)
			for _, last := range all[i:] {
				used += last.cost
				bound := burst + last.at - first.at
				if used <= bound {
					continue
				}
				needed++
				for _, g := range all[:i] {
					if g.overlaps && first.step < g.refundStep && g.refundStep < last.step {
						bound += g.refund
					}
				}
				require.LessOrEqual(t, used, bound, "seed %d", seed)
			}
		}
	}
	require.Positive(t, needed, "no overlap added to a burst")
}
