package weir_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/weir/weir"
)

func TestKeysThatRefillBetweenCallsStayAndAllocateNothing(t *testing.T) {
	const keys = 10_000
	eachAlgorithm(t, 1, 10*ms, func(t *testing.T, limit weir.Limit) {
		l, clock := newKeyed[int](t, limit)
		calls, granted := 0, 0
		second := func() {
			for key := range keys {
				calls++
				clock.set(time.Minute + time.Duration(calls)*sec/keys)
				if l.Allow(key) {
					granted++
				}
			}
		}
		second()
		require.Equal(t, keys, l.Len())
		assert.Zero(t, testing.AllocsPerRun(2, second))
		assert.Equal(t, keys, l.Len())
		assert.Equal(t, calls, granted)
	})
}

// flood asks once for each of so many keys, evenly over span. It requires that all pass, and
// returns the most keys that were held.
func flood(t *testing.T, l *weir.Limiter[int], clock *testClock, keys int, span time.Duration) (peak int) {
	t.Helper()
	for key := range keys {
		clock.set(span / time.Duration(keys) * time.Duration(key))
		if !l.Allow(key) {
			require.Failf(t, "a new key was refused", "key %d, with %d held", key, l.Len())
		}
		peak = max(peak, l.Len())
	}
	return peak
}

func TestFloodOfOneShotKeysLevelsOffAndGivesItsMemoryBack(t *testing.T) {
	empty := liveHeap()
	l, clock := newKeyed[int](t, weir.TokenBucket(100, sec, 100))
	peak := flood(t, l, clock, 100_000, 50*sec)
	assert.Less(t, peak, 30_000, "the keys of 10 seconds, and the room that arrays have to grow")
	full := liveHeap()

	for i := range 2000 {
		clock.set(time.Minute + time.Duration(i)*sec)
		l.Allow(-1)
	}
	assert.Less(t, liveHeap()-empty, (full-empty)/10)
	assert.Equal(t, 1, l.Len())
}

func TestFasterFloodGetsLessGrace(t *testing.T) {
	if raceDetector {
		t.Skip("slow, and has only one goroutine to watch")
	}
	l, clock := newKeyed[int](t, weir.TokenBucket(100, sec, 100))
	assert.Less(t, flood(t, l, clock, 1_000_000, 10*sec), 450_000)
}

func TestIdleKeysNeverFillABoundedTable(t *testing.T) {
	l, clock := newKeyed[int](t, weir.TokenBucket(100, sec, 100), weir.WithMaxKeys(5000))
	assert.Less(t, flood(t, l, clock, 60_000, 2*sec), 5000)
}

func TestFullTableGivesNoGrace(t *testing.T) {
	const keys = 2000
	l, clock := newKeyed[int](t, weir.TokenBucket(100, sec, 100), weir.WithMaxKeys(keys))
	for key := range keys {
		require.True(t, l.Allow(key))
	}
	clock.set(10 * ms)
	require.True(t, l.Allow(-1))
	assert.Equal(t, 1, l.Len())
}
