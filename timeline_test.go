package weir_test

import (
	"math"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/weir/weir"
)

// admitted sends one request each second, and returns the seconds at which they passed.
func admitted(t *testing.T, limit weir.Limit, seconds int) (passed []int) {
	t.Helper()
	l, clock := newKeyed[string](t, limit)
	for s := range seconds {
		clock.set(time.Duration(s) * sec)
		if l.Allow("k") {
			passed = append(passed, s)
		}
	}
	return passed
}

func TestDeniedCostIsNotCharged(t *testing.T) {
	play(t, weir.FixedWindow(10, time.Minute), []step{
		{at: 0, cost: 7, left: 3},
		{at: sec, cost: 5, err: weir.ErrLimited, left: 3, retry: 59 * sec},
		{at: 2 * sec, cost: 3},
	})
	assert.Equal(t, []int{0, 1, 10, 11, 20, 21}, admitted(t, weir.SlidingLog(2, 10*sec), 30))
}

func TestDenialsAndPeeksLeaveNoTrace(t *testing.T) {
	eachAlgorithm(t, 3, time.Minute, func(t *testing.T, limit weir.Limit) {
		l, _ := newKeyed[string](t, limit)
		assert.True(t, l.Peek("k", 3).Allowed)
		assert.Equal(t, answer{allowed: true, left: 3}, visible(l.Take("k", 0)))
		assert.True(t, l.AllowN("k", 0))
		assert.True(t, l.Reserve("k", 0, sec).Allowed)
		assert.False(t, l.AllowN("k", 4))
		assert.False(t, l.AllowN("k", -1))
		assert.False(t, l.Allow(strings.Repeat("k", 4097)))
		l.PeekBatch([]string{"k"}, make([]bool, 1))
		require.Zero(t, l.Len())

		require.True(t, spend(l, "k", 2).Allowed)
		before := visible(l.Peek("k", 0))
		assert.EqualValues(t, 1, before.left)
		assert.ErrorIs(t, spend(l, "k", 2).Err(), weir.ErrLimited)
		l.Peek("k", 1)
		assert.Equal(t, before, visible(l.Peek("k", 0)))

		assert.True(t, spend(l, "k", 1).Allowed)
		assert.True(t, l.Take("k", 0).Allowed, "cost 0 passes with no room")
	})
}

func TestFreshBucketAdmitsItsBurstAndItsRefill(t *testing.T) {
	assert.Equal(t, []int{0, 1, 2, 3, 4, 5, 10, 20, 30, 40, 50}, admitted(t, weir.TokenBucket(6, time.Minute, 6), 60))
	assert.Equal(t, []int{0, 1, 2, 3, 4, 5}, admitted(t, weir.SlidingLog(6, time.Minute), 60))
}

func TestPauseEarnsNoMoreThanTheBurst(t *testing.T) {
	play(t, weir.TokenBucket(2, sec, 3), []step{
		{at: 0, cost: 1, left: 2},
		{at: 100 * sec, cost: 1, left: 2},
		{at: 100 * sec, cost: 1, left: 1},
		{at: 100 * sec, cost: 1},
		{at: 100 * sec, cost: 1, err: weir.ErrLimited, retry: 500 * ms},
	})
}

func TestLeakyBucketPacesAfterAPauseAndOverflows(t *testing.T) {
	l, clock := newKeyed[string](t, weir.LeakyBucket(2, sec, 4))
	require.True(t, l.Allow("k"))
	assert.False(t, l.Allow("k"), "the outlet is busy")
	clock.set(100 * sec)
	for i := range time.Duration(4) {
		want := answer{allowed: true, left: int64(3 - i), delay: i * 500 * ms, reset: (i + 1) * 500 * ms}
		assert.Equal(t, want, visible(l.Reserve("k", 1, weir.Never)))
	}
	assert.Equal(t, answer{err: weir.ErrLimited, retry: 500 * ms, reset: 2 * sec}, visible(l.Reserve("k", 1, weir.Never)))
}

func TestReserveBooksNoFurtherThanMaxWait(t *testing.T) {
	l, _ := newKeyed[string](t, weir.TokenBucket(1, sec, 1))
	assert.True(t, l.Reserve("k", 1, math.MinInt64).Allowed, "a negative wait is no wait")
	assert.Equal(t, answer{err: weir.ErrLimited, retry: 1, reset: sec}, visible(l.Reserve("k", 1, sec-1)))
	assert.Equal(t, answer{allowed: true, delay: sec, reset: 2 * sec}, visible(l.Reserve("k", 1, sec)))
}

func TestWindowsDoNotBookAhead(t *testing.T) {
	for _, limit := range []weir.Limit{weir.FixedWindow(1, sec), weir.SlidingWindow(1, sec, 4), weir.SlidingLog(1, sec)} {
		l, _ := newKeyed[string](t, limit)
		require.True(t, l.Reserve("k", 1, weir.Never).Allowed, limit)
		d := l.Reserve("k", 1, weir.Never)
		assert.False(t, d.Allowed, limit)
		assert.Equal(t, visible(l.Take("k", 1)), visible(d), limit)
	}
}

func TestSlidingLimitsHoldAcrossAWindowEdge(t *testing.T) {
	for limit, retry := range map[weir.Limit]time.Duration{
		weir.SlidingLog(8, 4*sec):       999 * ms,
		weir.SlidingWindow(8, 4*sec, 4): sec,
	} {
		t.Run(limit.Algorithm(), func(t *testing.T) {
			play(t, limit, []step{
				{at: 999 * ms, cost: 8},
				{at: 4 * sec, cost: 8, err: weir.ErrLimited, retry: retry},
				{at: 4*sec + retry - 1, cost: 8, err: weir.ErrLimited, retry: 1},
				{at: 4*sec + retry, cost: 8},
			})
		})
	}
}

// These are the timelines in the picture of docs/algorithms.md.
func TestOnlyAFixedWindowDoublesAtItsEdge(t *testing.T) {
	play(t, weir.FixedWindow(100, sec), []step{
		{at: 950 * ms, cost: 100},
		{at: 1050 * ms, cost: 100},
		{at: 1050 * ms, cost: 1, err: weir.ErrLimited, retry: 950 * ms},
	})
	play(t, weir.SlidingWindow(100, sec, 10), []step{
		{at: 950 * ms, cost: 100},
		{at: 1050 * ms, cost: 1, err: weir.ErrLimited, retry: 950 * ms},
		{at: 2 * sec, cost: 100},
	})
}

func TestRemainingAndResetCountEveryGrant(t *testing.T) {
	l, clock := newKeyed[string](t, weir.TokenBucket(1, 2*sec, 5))
	assert.Equal(t, answer{allowed: true, left: 2, reset: 6 * sec}, visible(l.Take("k", 3)))
	clock.set(sec)
	assert.Equal(t, answer{allowed: true, left: 1, reset: 7 * sec}, visible(l.Take("k", 1)))
	clock.set(100 * sec)
	assert.Equal(t, answer{allowed: true, left: 4, reset: 2 * sec}, visible(l.Take("k", 1)))
}
