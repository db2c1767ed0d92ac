package weir_test

import (
	"encoding/binary"
	"math/rand/v2"
	"runtime"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/weir/weir"
)

// key16 returns a different random-looking key for each i.
func key16(i uint64) (key [16]byte) {
	binary.LittleEndian.PutUint64(key[:], i*0x9E3779B97F4A7C15)
	binary.BigEndian.PutUint64(key[8:], i*0xD6E8FEB86659FD93)
	return key
}

// liveHeap returns the bytes in use after a collection.
func liveHeap() int64 {
	var stats runtime.MemStats
	runtime.GC()
	runtime.GC() // a sync.Pool takes two to empty
	runtime.ReadMemStats(&stats)
	return int64(stats.HeapAlloc)
}

func TestPresentKeysAllocateNothing(t *testing.T) {
	long := string(make([]byte, 4096))
	// One limit grants most of the calls, and the other denies them.
	for _, limit := range append(algorithms(10_000, time.Hour), algorithms(1, time.Hour)...) {
		t.Run(limit.String(), func(t *testing.T) {
			text, err := weir.New[string](limit)
			require.NoError(t, err)
			array, err := weir.New[[16]byte](limit)
			require.NoError(t, err)
			number, err := weir.New[int](limit)
			require.NoError(t, err)

			// AllocsPerRun's first, uncounted run adds the keys.
			assert.Zero(t, testing.AllocsPerRun(50, func() {
				a, b := key16(1), key16(2)
				// These strings stay on the stack unless the limiter lets them escape.
				callAll(text, string(a[:]), string(a[:])+string(b[:]))
				callAll(text, "", long)
				callAll(array, a, b)
				callAll(number, 1000, 2000)
			}))
			assert.Equal(t, 4, text.Len())
		})
	}
}

func callAll[K weir.Key](l *weir.Limiter[K], a, b K) {
	var (
		keys [70]K
		ok   [70]bool
	)
	for i := 0; i < len(keys); i += 2 {
		keys[i], keys[i+1] = a, b
	}
	l.Allow(a)
	l.AllowN(b, 1)
	l.Take(a, 1)
	l.Peek(b, 1)
	l.Reserve(a, 1, sec)
	l.AllowBatch(keys[:], ok[:])
	l.PeekBatch(keys[:], ok[:])
}

func TestSmallTablesSpendAtMostAMebibyteOfMemoryOnSpeed(t *testing.T) {
	for _, keys := range []uint64{1000, 5000, 10_000, 15_000} {
		empty := liveHeap()
		l, _ := newKeyed[[16]byte](t, weir.TokenBucket(1, sec, 1))
		for i := range keys {
			l.Allow(key16(i))
		}
		assert.LessOrEqual(t, liveHeap()-empty, int64(1<<20+64<<10), "%d keys, and the shards' headers", keys)
		assert.EqualValues(t, keys, l.Len())
	}
}

func TestFloodOfKeysForgivesNoOneAndLeavesNoMemory(t *testing.T) {
	maxKeys, flood := 100_000, uint64(5_000_000)
	if raceDetector {
		// The detector slows this thirtyfold, and has only one goroutine to watch. With
		// fewer keys, the 1 MiB that small arrays spend on speed would be most of the heap.
		maxKeys, flood = 20_000, 300_000
	}
	keys, ok := make([][16]byte, 1000), make([]bool, 1000)
	empty := liveHeap()
	l, clock := newKeyed[[16]byte](t, weir.TokenBucket(1, sec, 3600), weir.WithMaxKeys(maxKeys))
	limited := key16(flood)
	require.True(t, l.AllowN(limited, 3600))
	require.NoError(t, l.Charge(limited, 3600))

	// Each second brings more keys than fit, and the last second's fall idle.
	var peak int64
	for second := range time.Duration(10) {
		clock.set(second * sec)
		granted := 0
		for next := uint64(second) * flood / 10; next < uint64(second+1)*flood/10; {
			for i := range keys {
				keys[i], next = key16(next), next+1
			}
			l.AllowBatch(keys, ok)
			for _, passed := range ok {
				if passed {
					granted++
				}
			}
		}
		require.Equal(t, maxKeys-1, granted)
		require.Equal(t, maxKeys, l.Len())
		require.ErrorIs(t, l.Take(limited, 1).Err(), weir.ErrLimited)
		peak = max(peak, liveHeap()-empty)
	}
	assert.LessOrEqual(t, peak, int64(maxKeys*96), "24-byte slots, in arrays at least a quarter full")

	clock.set(time.Minute)
	l.Sweep()
	kept := liveHeap() - empty
	runtime.KeepAlive(keys) // counted in empty
	assert.Less(t, kept, peak/10)
	assert.Equal(t, 1, l.Len())
	assert.Equal(t, 3541*sec, l.Take(limited, 1).RetryAfter)
	t.Logf("%d bytes at the peak, %d after Sweep", peak, kept)
}

// BenchmarkLiveKeys times Allow on uniformly random 16-byte string keys, all in
// use, with the real clock. It fails if a key takes over 60 bytes of heap.
func BenchmarkLiveKeys(b *testing.B) {
	for _, millions := range []int{1, 10} {
		b.Run(name("keys=", millions)+"M", func(b *testing.B) {
			keys := uint64(millions) * 1e6
			empty := liveHeap()
			// A unit takes an hour to come back, so no key falls idle.
			l, err := weir.New[string](weir.TokenBucket(1, time.Hour, 40_000))
			require.NoError(b, err)
			for i := range keys {
				key := key16(i)
				l.Allow(string(key[:]))
			}
			perKey := float64(liveHeap()-empty) / float64(keys)
			require.EqualValues(b, keys, l.Len())
			require.LessOrEqual(b, perKey, 60.0, "bytes a key")

			rng, granted := rand.New(rand.NewPCG(1, 2)), 0
			for b.Loop() {
				if key := key16(rng.Uint64N(keys)); l.Allow(string(key[:])) {
					granted++
				}
			}
			b.ReportMetric(perKey, "B/key")
			b.ReportMetric(float64(granted)/float64(b.N), "granted/op")
		})
	}
}

func TestMemoryOfASlidingWindowFollowsItsLimitAndOfALogItsEntries(t *testing.T) {
	const keys = 100_000
	for limit, most := range map[weir.Limit]int64{
		weir.SlidingWindow(100, time.Minute, 10): 90,
		weir.SlidingLog(100_000, day):            99,
	} {
		empty := liveHeap()
		l, _ := newKeyed[[16]byte](t, limit)
		for i := range uint64(keys) {
			l.Allow(key16(i))
		}
		assert.LessOrEqual(t, (liveHeap()-empty)/keys, most, "%v", limit)
		assert.Equal(t, keys, l.Len())
	}
}
