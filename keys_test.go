package weir_test

import (
	"math"
	"strings"
	"testing"
	"time"
	"unsafe"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/weir/weir"
)

// requireDistinct checks that each key has an allowance of its own, which survives a rebuild.
func requireDistinct[K weir.Key](t *testing.T, limit weir.Limit, keys ...K) {
	t.Helper()
	l, _ := newKeyed[K](t, limit)
	for i, key := range keys {
		require.True(t, l.Allow(key), "%T key %d shares an allowance", key, i)
	}
	l.Sweep()
	require.Equal(t, len(keys), l.Len())
	ok := make([]bool, len(keys))
	l.AllowBatch(keys, ok)
	for i, key := range keys {
		require.False(t, ok[i] || l.Allow(key), "%T key %d was forgotten", key, i)
	}
}

func TestEveryKeyType(t *testing.T) {
	type (
		user string
		port int32
		id   uint64
		addr [16]byte
		pair [2]uint64
	)
	eachAlgorithm(t, 1, time.Hour, func(t *testing.T, limit weir.Limit) {
		requireDistinct(t, limit, "", "a", "A", "a ", "é", "e\u0301", "\xff")
		requireDistinct[user](t, limit, "", "a", "b")
		requireDistinct(t, limit, 0, 1, -1, math.MinInt, math.MaxInt)
		requireDistinct[int32](t, limit, 0, 1, -1, math.MinInt32, math.MaxInt32)
		requireDistinct[port](t, limit, 0, 1, -1, 1<<24)
		requireDistinct[int64](t, limit, 0, 1, -1, 1<<32, math.MinInt64, math.MaxInt64)
		requireDistinct[uint](t, limit, 0, 1, math.MaxUint)
		requireDistinct[uint32](t, limit, 0, 1, 1<<31, math.MaxUint32)
		requireDistinct[uint64](t, limit, 0, 1, 1<<32, 1<<63, math.MaxUint64)
		requireDistinct[id](t, limit, 0, 1, 1<<63)
		requireDistinct(t, limit, [16]byte{}, [16]byte{0: 1}, [16]byte{8: 1}, [16]byte{15: 1})
		requireDistinct(t, limit, addr{}, addr{0: 1}, addr{15: 1})
		requireDistinct(t, limit, [2]uint64{}, [2]uint64{0, 1}, [2]uint64{1, 0}, [2]uint64{0, 1 << 63})
		requireDistinct(t, limit, pair{}, pair{0, 1}, pair{1, 0})
	})
}

func keyLengths() []int {
	lengths := []int{4095, 4096}
	for n := range 201 {
		lengths = append(lengths, n)
	}
	return lengths
}

func TestKeysThatDifferInOneByteAreDistinct(t *testing.T) {
	var keys []string
	for _, n := range keyLengths() {
		base := strings.Repeat("a", n)
		keys = append(keys, base)
		for i := range n {
			if i < 200 || i >= n-32 || i%61 == 0 {
				keys = append(keys, base[:i]+"b"+base[i+1:])
			}
		}
	}
	requireDistinct(t, weir.FixedWindow(1, time.Hour), keys...)
}

func TestKeysThatDifferInTrailingNULsAreDistinct(t *testing.T) {
	var keys []string
	for _, n := range keyLengths() {
		keys = append(keys, strings.Repeat("\x00", n))
		if n > 0 {
			keys = append(keys, "a"+strings.Repeat("\x00", n-1))
		}
		if n > 1 && n < 256 {
			// The last byte looks like the length of a shorter key.
			keys = append(keys, "a"+strings.Repeat("\x00", n-2)+"\x01")
		}
	}
	eachAlgorithm(t, 1, time.Hour, func(t *testing.T, limit weir.Limit) { requireDistinct(t, limit, keys...) })
}

func TestKeysAreCopied(t *testing.T) {
	l, _ := newKeyed[string](t, weir.FixedWindow(1, time.Hour))
	for _, n := range keyLengths() {
		key := strings.Repeat("a", n)
		// Some HTTP servers hand out strings that view a buffer they reuse.
		buf := []byte(key)
		require.True(t, l.Allow(unsafe.String(unsafe.SliceData(buf), n)))
		clear(buf)
		require.False(t, l.Allow(key), "length %d", n)
	}
}

func TestOversizedKeysAreRefused(t *testing.T) {
	l, _ := newKeyed[string](t, weir.FixedWindow(1, sec), weir.WithAllowWhenFull())
	for _, n := range []int{4097, 64 << 10} {
		key := strings.Repeat("k", n)
		for _, d := range []weir.Decision{l.Take(key, 1), l.Peek(key, 1), l.Reserve(key, 1, sec)} {
			assert.Equal(t, answer{err: weir.ErrInvalid, retry: weir.Never}, visible(d))
		}
		assert.False(t, l.Allow(key))
		l.Reset(key)
	}
	assert.Zero(t, l.Len())
}
