package checks_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/weir/weir"
)

// lockFree returns a limit of n an hour for each algorithm that takes no lock.
func lockFree(n int64) []weir.Limit {
	return []weir.Limit{
		weir.TokenBucket(n, time.Hour, n),
		weir.LeakyBucket(n, time.Hour, n),
		weir.FixedWindow(n, time.Hour),
		weir.SlidingWindow(n, time.Hour, 10),
	}
}

// caller returns a function that makes every kind of decision on keys, which it
// has added to l. Each goroutine needs its own.
func caller[K weir.Key](l *weir.Limiter[K], keys []K) func() {
	ok := make([]bool, len(keys))
	l.AllowBatch(keys, ok)
	return func() {
		for _, key := range keys {
			l.Allow(key)
			l.AllowN(key, 2)
			l.Take(key, 1)
			l.Peek(key, 1)
			l.Reserve(key, 1, time.Second)
		}
		l.AllowBatch(keys, ok)
		l.PeekBatch(keys, ok)
	}
}

// allocations counts the allocations of a pass over keys. AllocsPerRun rounds
// down, so a run of one call would hide an allocation made by only some keys.
func allocations[K weir.Key](t *testing.T, limit weir.Limit, keys []K) float64 {
	l, err := weir.New[K](limit)
	require.NoError(t, err)
	pass := caller(l, keys)
	// A log allocates when it grows, and then doubles. This leaves it room for every pass.
	for i := 0; limit.Algorithm() == "sliding-log" && i < len(keys); i++ {
		l.AllowN(keys[i], 100)
		l.Allow(keys[i])
	}
	return testing.AllocsPerRun(5, pass)
}

func TestDecisionsAllocateNothing(t *testing.T) {
	const keys = 200
	numbers := make([]uint64, keys)
	for i := range numbers {
		numbers[i] = uint64(i)
	}
	for _, n := range []int64{1, 1000} { // denials, then grants
		for _, limit := range append(lockFree(n), weir.SlidingLog(n, time.Hour)) {
			t.Run(limit.String(), func(t *testing.T) {
				assert.Zero(t, allocations(t, limit, textKeys(keys, 16)), "16-byte keys")
				assert.Zero(t, allocations(t, limit, textKeys(keys, 36)), "36-byte keys")
				assert.Zero(t, allocations(t, limit, numbers), "integer keys")

				single, err := weir.NewSingle(limit)
				require.NoError(t, err)
				assert.Zero(t, testing.AllocsPerRun(5, func() {
					for range 50 {
						single.Allow()
						single.Take(1)
						single.Peek(1)
					}
				}), "Single")
			})
		}
	}
}
