package weir_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/weir/weir"
)

// newcomer returns the ith of a series of keys that starts with the empty one.
func newcomer(i int) string {
	if i == 0 {
		return ""
	}
	return name("new", i)
}

func TestFullTableKeepsLimitedKeysAndReopens(t *testing.T) {
	l, clock := newKeyed[string](t, weir.FixedWindow(1, time.Minute), weir.WithMaxKeys(4))
	require.True(t, l.Allow("A"))
	for i := range 20 {
		peeked := l.Peek(newcomer(i), 1)
		d := l.Take(newcomer(i), 1)
		assert.Equal(t, visible(d), visible(peeked), "key %d", i)
		if i < 3 {
			assert.True(t, d.Allowed, "key %d", i)
		} else {
			assert.ErrorIs(t, d.Err(), weir.ErrTableFull, "key %d", i)
			assert.Equal(t, sec, d.RetryAfter)
		}
	}
	assert.ErrorIs(t, l.Take("A", 1).Err(), weir.ErrLimited)
	assert.True(t, l.Take("free", 0).Allowed, "cost 0 needs no slot")
	assert.ErrorIs(t, l.Take("costly", 2).Err(), weir.ErrTooCostly, "a free slot would not help")
	assert.Equal(t, 4, l.Len())

	clock.set(time.Minute)
	assert.True(t, l.Peek("late", 1).Allowed, "Peek sees the room that Take would make")
	assert.True(t, l.Allow("late"))
	assert.LessOrEqual(t, l.Len(), 4)
}

func TestAllowWhenFullPassesOnlyUntrackedKeys(t *testing.T) {
	l, _ := newKeyed[string](t, weir.FixedWindow(1, time.Minute), weir.WithMaxKeys(4), weir.WithAllowWhenFull())
	require.True(t, l.Allow("A"))
	for i := range 20 {
		assert.NoError(t, l.Take(newcomer(i), 1).Err(), "key %d", i)
		assert.Equal(t, i >= 3, l.Peek(newcomer(i), 1).Allowed, "key %d", i)
		assert.Equal(t, i >= 3, l.Allow(newcomer(i)), "key %d", i)
	}
	assert.False(t, l.Allow("A"))
	assert.ErrorIs(t, l.Take("costly", 2).Err(), weir.ErrTooCostly)
	assert.Equal(t, 4, l.Len())
}

func TestFullTableFindsIdleKeysInEveryShard(t *testing.T) {
	eachAlgorithm(t, 1, sec, func(t *testing.T, limit weir.Limit) {
		l, clock := newKeyed[int](t, limit, weir.WithMaxKeys(2))
		for i := range 100 {
			clock.set(time.Duration(i) * 2 * sec)
			require.True(t, l.Allow(2*i) && l.Allow(2*i+1), "round %d", i)
			require.ErrorIs(t, l.Take(-1, 1).Err(), weir.ErrTableFull)
			require.Equal(t, 2, l.Len())
		}
	})
}

func TestFullSmallTableFindsItsOneIdleKeyAtOnce(t *testing.T) {
	const keys = 10_000
	for idle := range 10 {
		l, clock := newKeyed[int](t, weir.TokenBucket(1, sec, 10), weir.WithMaxKeys(keys))
		for key := range keys {
			l.Take(key, 1)
			if key != idle {
				l.Take(key, 9)
			}
		}
		clock.set(2 * sec)
		require.True(t, l.Allow(-1))
	}
}

func TestFullTableLooksForIdleKeysOnceASecond(t *testing.T) {
	l, clock := newKeyed[string](t, weir.FixedWindow(1, ms), weir.WithMaxKeys(2))
	require.True(t, l.Allow("a") && l.Allow("b"))
	require.ErrorIs(t, l.Take("c", 1).Err(), weir.ErrTableFull)
	clock.set(sec - 1)
	assert.ErrorIs(t, l.Take("c", 1).Err(), weir.ErrTableFull)
	clock.set(sec)
	assert.True(t, l.Allow("c"))
}

func TestNewKeysEvictIdleOnesAndNoOthers(t *testing.T) {
	const rounds, each = 40, 1000
	eachAlgorithm(t, 1, sec, func(t *testing.T, limit weir.Limit) {
		l, clock := newKeyed[int](t, limit)
		for round := range rounds {
			clock.set(time.Duration(round) * 2 * sec)
			for _, want := range []bool{true, false} {
				for key := round * each; key < (round+1)*each; key++ {
					if l.Allow(key) != want {
						require.Failf(t, "wrong verdict", "key %d: want %v", key, want)
					}
				}
			}
		}
		assert.Less(t, l.Len(), rounds*each/4)
	})
}

func TestSweepDropsAKeyOnlyOnceItIsIdle(t *testing.T) {
	eachAlgorithm(t, 3, time.Minute, func(t *testing.T, limit weir.Limit) {
		l, clock := newKeyed[string](t, limit)
		idle := l.Take("k", 2).ResetAfter
		clock.set(idle - 1)
		before := visible(l.Peek("k", 3))
		l.Sweep()
		assert.Equal(t, 1, l.Len())
		assert.Equal(t, before, visible(l.Take("k", 3)))
		assert.False(t, before.allowed)

		clock.set(idle)
		l.Sweep()
		assert.Zero(t, l.Len())
	})
}

func TestSweepGivesMemoryBack(t *testing.T) {
	const keys = 100_000
	empty := liveHeap()
	l, clock := newKeyed[string](t, weir.FixedWindow(1, sec))
	for i := range keys {
		l.Allow(name("key", i))
	}
	require.Equal(t, keys, l.Len())
	full := liveHeap()

	clock.set(10 * sec)
	l.Sweep()
	assert.Less(t, liveHeap()-empty, (full-empty)/10)
	assert.Zero(t, l.Len())
}

func TestResetForgetsOneKeyAndFreesItsPlace(t *testing.T) {
	eachAlgorithm(t, 1, time.Hour, func(t *testing.T, limit weir.Limit) {
		l, _ := newKeyed[string](t, limit, weir.WithMaxKeys(2))
		l.Reset("absent")
		require.True(t, l.Allow("other"))
		for i := range 200 {
			key := name("k", i%3)
			require.True(t, l.Allow(key))
			require.False(t, l.Allow(key))
			l.Reset(key)
			l.Reset(key)
			require.Equal(t, 1, l.Len())
		}
		assert.False(t, l.Allow("other"))
	})
}

func TestOrdinaryCallsGiveIdleKeysMemoryBack(t *testing.T) {
	const keys = 50_000
	calls := map[string]func(*weir.Limiter[int], int){
		"Allow":      func(l *weir.Limiter[int], key int) { l.Allow(key) },
		"Take":       func(l *weir.Limiter[int], key int) { l.Take(key, 1) },
		"AllowBatch": func(l *weir.Limiter[int], key int) { l.AllowBatch([]int{key}, []bool{false}) },
	}
	for name, call := range calls {
		empty := liveHeap()
		l, clock := newKeyed[int](t, weir.SlidingWindow(10, time.Minute, 10))
		for i := range keys {
			call(l, i)
		}
		full := liveHeap()
		for i := range 2000 {
			clock.set(time.Duration(i) * sec)
			call(l, i%10)
		}
		assert.Less(t, liveHeap()-empty, (full-empty)/10, name)
		assert.Equal(t, 10, l.Len(), name)
	}
}
