// Package checks_test checks the causes of weir's speed that need no timing:
// allocations, bytes a key and locks.
package checks_test

import (
	"encoding/binary"
	"encoding/hex"
	"fmt"
	"os/exec"
	"runtime"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/weir/weir"
)

// textKey returns the i-th key of a length, which is at least 16 bytes.
func textKey(i, length int) string {
	var number [8]byte
	binary.BigEndian.PutUint64(number[:], uint64(i)*0x9E3779B97F4A7C15)
	key := make([]byte, length)
	hex.Encode(key[length-16:], number[:])
	return string(key)
}

func textKeys(n, length int) []string {
	keys := make([]string, n)
	for i := range keys {
		keys[i] = textKey(i, length)
	}
	return keys
}

func liveHeap() float64 {
	runtime.GC()
	var stats runtime.MemStats
	runtime.ReadMemStats(&stats)
	return float64(stats.HeapAlloc)
}

// Bytes a key peak just after the arrays grow. They grow at least once while the
// number of keys doubles, so the samples span a doubling around one million.
func TestBytesAKeyThroughAGrowthCycle(t *testing.T) {
	if testing.Short() {
		t.Skip("adds millions of keys")
	}
	if raceDetector {
		// The detector slows this over tenfold, and has one goroutine to watch.
		out, err := exec.Command("go", "test", "-race=false", "-v", "-run", "^"+t.Name()+"$", ".").CombinedOutput()
		t.Logf("without the race detector:\n%s", out)
		require.NoError(t, err)
		return
	}
	const from, to, step = 700_000, 1_400_000, 5000
	// Under these limits no key falls idle during the test.
	bucket, window := weir.TokenBucket(1, time.Hour, 1000), weir.SlidingWindow(1000, time.Hour, 10)
	for _, c := range []struct {
		limit  weir.Limit
		length int
		most   float64
	}{{bucket, 16, 60}, {bucket, 36, 110}, {window, 16, 200}} {
		t.Run(fmt.Sprintf("%v/key=%d", c.limit.Algorithm(), c.length), func(t *testing.T) {
			empty := liveHeap()
			l, err := weir.New[string](c.limit)
			require.NoError(t, err)
			var worst, atMillion float64
			var worstAt int
			for n := 1; n <= to; n++ {
				l.Allow(textKey(n, c.length))
				if n < from || n%step != 0 {
					continue
				}
				perKey := (liveHeap() - empty) / float64(n)
				if perKey > worst {
					worst, worstAt = perKey, n
				}
				if n == 1_000_000 {
					atMillion = perKey
				}
			}
			require.Equal(t, to, l.Len())
			t.Logf("%.1f bytes a key at 1M keys; at worst %.1f, at %d keys", atMillion, worst, worstAt)
			assert.Greater(t, atMillion, float64(c.length), "the measurement must include the keys")
			assert.LessOrEqual(t, worst, c.most)
		})
	}
}
