package weir_test

import (
	"math"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/weir/weir"
)

func TestGapBetweenTurnsIsNotRounded(t *testing.T) {
	l, _ := newKeyed[string](t, weir.LeakyBucket(7000, sec, 7001))
	for i := range time.Duration(7001) {
		d := l.Reserve("k", 1, weir.Never)
		require.True(t, d.Allowed, "turn %d", i)
		switch i {
		case 1:
			assert.Equal(t, 142_858*time.Nanosecond, d.Delay)
		case 7000:
			assert.Equal(t, sec, d.Delay)
		default:
			require.InDelta(t, float64(i*sec)/7000, float64(d.Delay), 1, "turn %d", i)
		}
	}
}

func TestUnitsShorterThanANanosecondAreNotFree(t *testing.T) {
	play(t, weir.TokenBucket(3e9, sec, 3e9), []step{
		{at: 0, cost: 3e9},
		{at: 0, cost: 1, err: weir.ErrLimited, retry: 1},
		{at: 1, cost: 3},
		{at: 1, cost: 1, err: weir.ErrLimited, retry: 1},
		{at: sec, cost: 0, left: 2_999_999_997},
	})
}

func TestRefillLandsOnTheExactInstant(t *testing.T) {
	play(t, weir.TokenBucket(1, 49*sec, 1), []step{
		{at: 0, cost: 1},
		{at: 49*sec - 1, cost: 1, err: weir.ErrLimited, retry: 1},
		{at: 49 * sec, cost: 1},
	})
}

func TestVeryLongWaitsDoNotOverflow(t *testing.T) {
	_, err := weir.New[string](weir.TokenBucket(1, year, 400))
	require.ErrorContains(t, err, "burst 400 takes too long")

	play(t, weir.TokenBucket(1, year, 5), []step{
		{at: 0, cost: 5},
		{at: 0, cost: 5, err: weir.ErrLimited, retry: 5 * year},
	})

	// Bookings run out before their delays can wrap round.
	l, _ := newKeyed[string](t, weir.TokenBucket(1, year, 5))
	for i := range 200 {
		if d := l.Reserve("k", 5, weir.Never); d.Allowed {
			require.Less(t, i, 58, "the delay would not fit a Duration")
			require.Equal(t, time.Duration(i)*5*year, d.Delay)
		} else {
			require.Equal(t, weir.Never, d.RetryAfter)
		}
	}
}

func TestWindowNumbersDoNotComeRoundAgain(t *testing.T) {
	eachAlgorithm(t, 1, ms, func(t *testing.T, limit weir.Limit) {
		for k := 16; k <= 39; k++ {
			l, clock := newKeyed[string](t, limit)
			require.True(t, l.Allow("k"))
			clock.set(ms << k)
			assert.True(t, l.Allow("k"), "at 2^%d ms", k)
			assert.False(t, l.Allow("k"), "again at 2^%d ms", k)
		}
	})
}

func TestRateZeroDeniesForEver(t *testing.T) {
	denied := step{cost: 1, err: weir.ErrLimited, retry: weir.Never}
	for _, limit := range append(algorithms(0, time.Minute), weir.TokenBucket(0, sec, 2), weir.LeakyBucket(0, sec, 2)) {
		t.Run(limit.String(), func(t *testing.T) {
			play(t, limit, []step{
				denied, denied, denied,
				{cost: 0},
				{cost: math.MaxInt64, err: weir.ErrLimited, retry: weir.Never},
				{at: year, cost: 1, err: weir.ErrLimited, retry: weir.Never},
			})
			l, _ := newKeyed[string](t, limit)
			assert.False(t, l.Allow("k"))
			assert.False(t, l.Reserve("k", 1, weir.Never).Allowed)
			assert.Zero(t, l.Len())
		})
	}
}

func TestHugeLimitsAreRefusedWithTheLargestValue(t *testing.T) {
	eachAlgorithm(t, math.MaxInt64, sec, func(t *testing.T, limit weir.Limit) {
		_, err := weir.New[string](limit)
		require.Error(t, err)
		assert.Regexp(t, `largest.* \d+`, err.Error())
	})
}

func TestCostAboveTheLargestCanNeverPass(t *testing.T) {
	eachAlgorithm(t, 7, time.Minute, func(t *testing.T, limit weir.Limit) {
		l, _ := newKeyed[string](t, limit)
		require.True(t, spend(l, "k", 2).Allowed)
		for _, cost := range []int64{8, math.MaxInt64} {
			d := spend(l, "k", cost)
			assert.Equal(t, step{err: weir.ErrTooCostly, left: 5, retry: weir.Never},
				step{err: d.Err(), left: d.Remaining, retry: d.RetryAfter}, "cost %d", cost)
			assert.False(t, l.AllowN("k", cost))
		}
		d := spend(l, "k", 5)
		assert.True(t, d.Allowed)
		assert.Zero(t, d.Remaining)
	})
}

func TestNegativeCostCreatesNoRoom(t *testing.T) {
	eachAlgorithm(t, 3, time.Minute, func(t *testing.T, limit weir.Limit) {
		l, _ := newKeyed[string](t, limit)
		for _, cost := range []int64{-5, math.MinInt64} {
			for _, d := range []weir.Decision{l.Take("k", cost), l.Peek("k", cost), l.Reserve("k", cost, sec)} {
				assert.ErrorIs(t, d.Err(), weir.ErrInvalid)
				assert.Equal(t, weir.Never, d.RetryAfter)
			}
			assert.False(t, l.AllowN("k", cost))
		}
		assert.True(t, spend(l, "k", 0).Allowed)
		for i := range 4 {
			assert.Equal(t, i < 3, spend(l, "k", 1).Allowed, "request %d", i)
		}
		assert.False(t, l.AllowN("k", -5))
		assert.False(t, spend(l, "k", 1).Allowed)
	})
}
