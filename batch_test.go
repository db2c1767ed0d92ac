package weir_test

import (
	"math/rand/v2"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/weir/weir"
)

func TestBatchChargesDuplicatesInOrder(t *testing.T) {
	l, _ := newKeyed[string](t, weir.FixedWindow(2, sec), weir.WithMaxKeys(2))
	keys := []string{"a", strings.Repeat("k", 4097), "a", "b", "a", "c", "b", "b"}
	ok := make([]bool, len(keys))
	l.PeekBatch(keys, ok)
	assert.Equal(t, []bool{true, false, true, true, true, true, true, true}, ok)
	l.AllowBatch(keys, ok)
	assert.Equal(t, []bool{true, false, true, true, false, false, true, false}, ok)
	l.PeekBatch(keys, ok)
	assert.NotContains(t, ok, true)
}

func TestBatchesAnswerAsSingleCallsDo(t *testing.T) {
	eachAlgorithm(t, 3, sec, func(t *testing.T, limit weir.Limit) {
		rng := rand.New(rand.NewPCG(1, 2))
		batched, clock := newKeyed[string](t, limit)
		single, _ := newKeyed[string](t, limit, weir.WithClock(clock))
		for round, size := range []int{0, 1, 63, 64, 65, 128, 129, 1000, 1000, 7} {
			clock.set(time.Duration(round) * 300 * ms)
			keys, got, want := make([]string, size), make([]bool, size), make([]bool, size)
			for i := range keys {
				k := rng.IntN(150)
				keys[i] = name(strings.Repeat("k", k), k)
				want[i] = single.Peek(keys[i], 1).Allowed
			}
			batched.PeekBatch(keys, got)
			require.Equal(t, want, got, "PeekBatch of %d", size)
			for i, key := range keys {
				want[i] = single.Allow(key)
			}
			batched.AllowBatch(keys, got)
			require.Equal(t, want, got, "AllowBatch of %d", size)
		}
	})
}

func TestBatchGrantsARepeatedKeyExactlyItsRoom(t *testing.T) {
	eachAlgorithm(t, 5, sec, func(t *testing.T, limit weir.Limit) {
		batched, _ := newKeyed[int](t, limit)
		single, _ := newKeyed[int](t, limit)
		require.True(t, batched.Allow(0) && single.Allow(0))
		keys, got := make([]int, 8), make([]bool, 8)
		batched.AllowBatch(keys, got)
		for i := range keys {
			assert.Equal(t, single.Allow(0), got[i], "call %d", i)
		}
	})
}

func TestBatchWithAShortResultPanicsBeforeCharging(t *testing.T) {
	l, _ := newKeyed[int](t, weir.FixedWindow(1, sec))
	keys := make([]int, 100)
	// Spare capacity must not be mistaken for length.
	for _, ok := range [][]bool{nil, make([]bool, 99), make([]bool, 99, 100)} {
		assert.Panics(t, func() { l.AllowBatch(keys, ok) })
		assert.Panics(t, func() { l.PeekBatch(keys, ok) })
	}
	assert.Zero(t, l.Len())
}

func TestBatchLeavesTheRestOfALongResultAlone(t *testing.T) {
	l, _ := newKeyed[int](t, weir.FixedWindow(1, sec))
	ok := []bool{false, true, true, false}
	l.AllowBatch(nil, nil)
	l.AllowBatch([]int{1, 1}, ok)
	assert.Equal(t, []bool{true, false, true, false}, ok)
}

func TestPeekBatchJudgesNewKeysByTheLimitInForce(t *testing.T) {
	l, _ := newKeyed[int](t, weir.FixedWindow(1, sec))
	keys, ok := make([]int, 2000), make([]bool, 2000)
	for i := range keys {
		keys[i] = i
	}
	l.AllowBatch(keys[:1000], ok)
	l.PeekBatch(keys, ok)
	assert.NotContains(t, ok[:1000], true)
	assert.NotContains(t, ok[1000:], false)

	require.NoError(t, l.SetLimit(weir.FixedWindow(0, sec)))
	l.PeekBatch(keys, ok)
	assert.NotContains(t, ok, true)
}

func TestBatchesFollowASlidingWindowThroughManyLaps(t *testing.T) {
	for _, n := range []int64{20, 100} {
		rng := rand.New(rand.NewPCG(1, 2))
		limit := weir.SlidingWindow(n, sec, 10)
		batched, clock := newKeyed[int](t, limit)
		single, _ := newKeyed[int](t, limit, weir.WithClock(clock))
		var now time.Duration
		ok := make([]bool, 1)
		for call := range 5000 {
			now += time.Duration(rng.Int64N(int64(2*sec) / n))
			if rng.IntN(200) == 0 {
				now += 700 * ms
			}
			clock.set(now)
			batched.AllowBatch([]int{0}, ok)
			require.Equal(t, single.Take(0, 1).Allowed, ok[0], "call %d under %v", call, limit)
		}
	}
}
