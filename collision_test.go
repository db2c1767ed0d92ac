package weir_test

import (
	"encoding/binary"
	"math/bits"
	"testing"
	"time"

	"github.com/cespare/xxhash/v2"
	"github.com/stretchr/testify/require"

	"github.com/weir/weir"
)

// inverse returns 1/odd modulo 2^64, by Newton's method.
func inverse(odd uint64) uint64 {
	x := odd
	for range 5 {
		x *= 2 - odd*x
	}
	return x
}

// collidingKeys returns n 16-byte keys with one XXH64 hash. XXH64 xors an
// invertible function of each word into its state, so whatever the first word
// is, a second can be chosen that takes the state to zero.
func collidingKeys(tb testing.TB, n int) []string {
	tb.Helper()
	const (
		prime1 = 0x9E3779B185EBCA87
		prime2 = 0xC2B2AE3D27D4EB4F
		prime4 = 0x85EBCA77C2B2AE63
		prime5 = 0x27D4EB2F165667C5
	)
	keys := make([]string, n)
	for i := range keys {
		first := uint64(i)
		state := (prime5 + 16) ^ bits.RotateLeft64(first*prime2, 31)*prime1
		state = bits.RotateLeft64(state, 27)*prime1 + prime4
		second := bits.RotateLeft64(state*inverse(prime1), -31) * inverse(prime2)
		keys[i] = string(binary.LittleEndian.AppendUint64(binary.LittleEndian.AppendUint64(nil, first), second))
		require.Equal(tb, xxhash.Sum64String(keys[0]), xxhash.Sum64String(keys[i]))
	}
	return keys
}

func TestKeysWithOneHashAreDistinct(t *testing.T) {
	keys := collidingKeys(t, 2000)
	eachAlgorithm(t, 1, time.Hour, func(t *testing.T, limit weir.Limit) { requireDistinct(t, limit, keys...) })
}

// The two kinds of key should cost the same at every size.
func BenchmarkCollidingKeys(b *testing.B) {
	for _, n := range []int{100, 10_000, 100_000} {
		ordinary := make([]string, n)
		for i := range ordinary {
			key := key16(uint64(i))
			ordinary[i] = string(key[:])
		}
		b.Run(name("hash=ordinary/keys=", n), func(b *testing.B) { benchmarkLookups(b, ordinary) })
		b.Run(name("hash=colliding/keys=", n), func(b *testing.B) { benchmarkLookups(b, collidingKeys(b, n)) })
	}
}

func benchmarkLookups(b *testing.B, keys []string) {
	l, err := weir.New[string](weir.TokenBucket(1, 10*sec, 1e7))
	require.NoError(b, err)
	for _, key := range keys {
		require.True(b, l.AllowN(key, 1000))
	}
	require.Equal(b, len(keys), l.Len())
	i, granted := 0, 0
	for b.Loop() {
		if l.Allow(keys[i]) {
			granted++
		}
		if i++; i == len(keys) {
			i = 0
		}
	}
	b.ReportMetric(float64(granted)/float64(b.N), "granted/op")
}
