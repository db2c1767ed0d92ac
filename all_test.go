package weir_test

import (
	"maps"
	"net/netip"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/weir/weir"
)

func TestAllYieldsBalancesAndDebts(t *testing.T) {
	eachAlgorithm(t, 10, time.Minute, func(t *testing.T, limit weir.Limit) {
		l, clock := newKeyed[string](t, limit)
		long := strings.Repeat("x", 100)
		l.Allow("idle")
		clock.set(time.Hour)
		for key, n := range map[string]int64{"": 1, "eight by": 10, long: 13} {
			require.NoError(t, l.Charge(key, n))
		}
		want := map[string]int64{"": 9, "eight by": 0, long: -3}
		if limit.Algorithm() == "sliding-log" {
			want[long] = 0 // it keeps no debt
		}
		assert.Equal(t, want, maps.Collect(l.All()))
		for range l.All() {
			break
		}
	})
}

func TestAllYieldsEachKeyOnceWhileItsBodyChangesTheLimiter(t *testing.T) {
	const keys = 1000
	l, _ := newKeyed[int](t, weir.TokenBucket(1, sec, 5))
	for key := range keys {
		l.Allow(key)
	}
	seen := map[int]int{}
	for key := range l.All() {
		seen[key]++
		if key >= keys {
			continue
		}
		l.Reset(key)
		l.Allow(key)
		l.Allow(key + keys)
		if key%200 == 0 {
			require.NoError(t, l.SetLimit(weir.TokenBucket(int64(2+key), sec, 5)))
		}
	}
	for key := range keys {
		require.Equal(t, 1, seen[key], key)
		require.LessOrEqual(t, seen[key+keys], 1)
	}
}

func TestAnAddressIsOneKeyHoweverItIsSpelt(t *testing.T) {
	l, _ := newKeyed[netip.Addr](t, weir.FixedWindow(100, time.Hour))
	addr := netip.MustParseAddr
	keys := []netip.Addr{addr("1.2.3.4"), addr("::ffff:1.2.3.4"), addr("::1.2.3.4"), addr("fe80::1%a"), addr("fe80::1%b"), addr("fe80::1"), {}}
	ok := make([]bool, len(keys))
	l.AllowBatch(keys, ok)
	for _, key := range keys {
		l.Allow(key)
		l.Take(key, 1)
		l.AllowN(key, 1)
	}
	want := map[netip.Addr]int64{addr("1.2.3.4"): 92, addr("::1.2.3.4"): 96, addr("fe80::1"): 88, addr("::"): 96}
	assert.Equal(t, want, maps.Collect(l.All()))
	assert.Zero(t, testing.AllocsPerRun(10, func() {
		l.Allow(keys[0])
		l.PeekBatch(keys, ok)
		d := l.Take(keys[3], 1)
		l.Cancel(keys[3], &d)
		_ = l.Settle(keys[3], &d, 0)
	}))
}

func TestEveryByteOfADigestCounts(t *testing.T) {
	l, _ := newKeyed[[32]byte](t, weir.FixedWindow(1, time.Hour))
	want := map[[32]byte]int64{}
	for i := range 32 {
		var key [32]byte
		key[i] = 1
		require.True(t, l.Allow(key))
		require.False(t, l.Allow(key))
		want[key] = 0
	}
	assert.Equal(t, want, maps.Collect(l.All()))
}
