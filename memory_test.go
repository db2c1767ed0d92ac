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
