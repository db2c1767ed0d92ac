package weir_test

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/weir/weir"
)

func TestTimeIsNotCreditedTwiceAfterAStepBack(t *testing.T) {
	play(t, weir.TokenBucket(1, sec, 4), []step{
		{at: 100 * sec, cost: 3, left: 1},
		{at: 90 * sec, cost: 1},
		{at: 100 * sec, cost: 1, err: weir.ErrLimited, retry: sec},
		{at: 100 * sec, cost: 1, err: weir.ErrLimited, retry: sec},
		{at: 101 * sec, cost: 1},
	})
}

func TestTimeStandsStillUntilTheClockCatchesUp(t *testing.T) {
	eachAlgorithm(t, 1, 10*sec, func(t *testing.T, limit weir.Limit) {
		l, clock := newKeyed[string](t, limit)
		clock.set(100 * sec)
		require.True(t, l.Allow("old"))
		want := visible(l.Peek("old", 1))
		require.False(t, want.allowed)

		clock.set(50 * sec)
		require.True(t, l.Allow("new"))
		for _, at := range []time.Duration{-year, 0, 70 * sec, 100 * sec} {
			clock.set(at)
			l.Sweep()
			assert.Equal(t, want, visible(l.Take("old", 1)), "at %v", at)
			assert.Equal(t, want, visible(l.Take("new", 1)), "at %v", at)
		}
		clock.set(100*sec + want.retry - 1)
		assert.False(t, l.Allow("old"))
		clock.set(100*sec + want.retry)
		assert.True(t, l.Allow("old"))
	})
}

func TestWindowsCountFromTheUnixEpochNotFromNew(t *testing.T) {
	for _, start := range []time.Duration{50*year + 45*sec, -15 * sec} {
		clock := new(testClock)
		clock.set(start)
		l, err := weir.New[string](weir.FixedWindow(1, time.Minute), weir.WithClock(clock))
		require.NoError(t, err)
		assert.Equal(t, 15*sec, l.Take("k", 1).ResetAfter, "from %v", start)
	}
}

func TestDefaultClockFollowsPackageTime(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l, err := weir.New[string](weir.TokenBucket(1, sec, 1))
		require.NoError(t, err)
		require.True(t, l.Allow("k"))
		time.Sleep(sec - 1)
		assert.False(t, l.Allow("k"))
		time.Sleep(time.Nanosecond)
		assert.True(t, l.Allow("k"))
	})
}

func TestCoarseClockMovesInSteps(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		clock := weir.NewCoarseClock(10 * ms)
		defer clock.Stop()
		start := clock.Now()
		l, err := weir.New[string](weir.TokenBucket(1, ms, 1), weir.WithClock(clock))
		require.NoError(t, err)
		require.True(t, l.Allow("k"))

		time.Sleep(9 * ms)
		assert.Zero(t, clock.Now().Sub(start))
		assert.False(t, l.Allow("k"))

		time.Sleep(ms)
		synctest.Wait()
		assert.Equal(t, 10*ms, clock.Now().Sub(start))
		assert.True(t, l.Allow("k"))
	})
}

// synctest.Test fails if a goroutine started inside it is left behind.
func TestCoarseClockLeavesNoGoroutine(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		for i := range 200 {
			clock := weir.NewCoarseClock(time.Duration(i-1) * ms) // negative and zero too
			l, err := weir.New[string](weir.TokenBucket(1, sec, 1), weir.WithClock(clock))
			require.NoError(t, err)
			assert.True(t, l.Allow("k"))
			clock.Stop()
			clock.Stop()
			assert.False(t, l.Allow("k"))
			time.Sleep(sec)
			assert.True(t, l.Allow("k"), "a stopped clock still tells the time")
		}
	})
}

func TestAClockThatReadsZeroAtNew(t *testing.T) {
	_, err := weir.New[string](weir.FixedWindow(1, sec), weir.WithClock(&manualClock{}))
	require.ErrorContains(t, err, "reads the zero time")

	eachAlgorithm(t, 1, time.Minute, func(t *testing.T, limit weir.Limit) {
		l, clock := newKeyed[string](t, limit)
		for _, at := range []time.Duration{57 * year, 57*year + time.Hour, 90 * year} {
			clock.set(at)
			assert.True(t, l.Allow("k"), "Unix time 0 is followed by real times")
			assert.False(t, l.Allow("k"))
		}
	})
}
