package weir_test

import (
	"math/rand/v2"
	"runtime"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/weir/weir"
)

// bytesOfSingles returns the heap that each Single in a map holds once it has been used and changed.
func bytesOfSingles(t *testing.T, count int, limit func(n int64) weir.Limit, opts ...weir.Option) int {
	t.Helper()
	heap := func() int {
		var stats runtime.MemStats
		runtime.GC()
		runtime.GC()
		runtime.ReadMemStats(&stats)
		return int(stats.HeapAlloc)
	}
	singles := map[int]*weir.Single{}
	for i := range count {
		s, err := weir.NewSingle(limit(int64(i)), opts...)
		require.NoError(t, err)
		d := s.Take(1)
		require.NoError(t, s.Settle(&d, 2))
		if i%2 == 1 {
			require.NoError(t, s.SetLimit(limit(int64(i+count))))
		}
		singles[i] = s
	}
	with := heap()
	for i := range singles {
		singles[i] = nil
	}
	without := heap()
	runtime.KeepAlive(singles)
	return (with - without + count/2) / count
}

func TestASingleBucketTakes128Bytes(t *testing.T) {
	for i, limit := range algorithms(1, time.Hour) {
		withRate := func(n int64) weir.Limit { return algorithms(n, time.Hour)[i] }
		if i >= 2 {
			t.Log(limit.Algorithm(), bytesOfSingles(t, 100, withRate))
			continue
		}
		// Sizes go in steps of 8 bytes or more. The rest is what the runtime frees meanwhile.
		size := bytesOfSingles(t, 5000, withRate)
		t.Log(limit.Algorithm(), size)
		assert.Less(t, size, 128+8, limit.Algorithm())
		assert.Greater(t, size, 64, "the measure has missed them")
	}
	assert.Less(t, bytesOfSingles(t, 5000, func(int64) weir.Limit { return weir.Unlimited() }), 128+8)
	t.Log("warm-up", bytesOfSingles(t, 100, func(n int64) weir.Limit { return weir.WarmUp(n, sec, sec) }))
	t.Log("with a clock", bytesOfSingles(t, 100, func(n int64) weir.Limit { return weir.TokenBucket(n, sec, 5) }, weir.WithClock(new(testClock))))
}

func TestASingleBucketAnswersAsALimiterDoes(t *testing.T) {
	for _, bucket := range []func(int64, time.Duration, int64) weir.Limit{weir.TokenBucket, weir.LeakyBucket} {
		random := rand.New(rand.NewPCG(1, 2))
		l, clock := newKeyed[string](t, bucket(7, sec, 5))
		single, err := weir.NewSingle(l.Limit(), weir.WithClock(clock))
		require.NoError(t, err)
		both := [2]allowance{oneKey{l}, single}
		var last [2]weir.Decision
		for step := range 3000 {
			clock.nanos.Add(random.Int64N(2) * random.Int64N(int64(sec)))
			call, n := random.IntN(9), random.Int64N(8)-1
			limit := bucket(random.Int64N(15), sec+time.Duration(n), 1+random.Int64N(8))
			if n < 1 {
				limit = weir.Unlimited()
			}
			var got [2][]any
			for i, a := range both {
				var result any
				switch call {
				case 0:
					result = a.Allow()
				case 1:
					result = a.AllowN(n)
				case 2:
					last[i] = a.Take(n)
				case 3, 4:
					last[i] = a.Reserve(n, 2*sec)
				case 5:
					result = a.Charge(n / 3)
				case 6:
					result = a.Settle(&last[i], n)
				case 7:
					a.Cancel(&last[i])
				case 8:
					result = a.SetLimit(limit)
				}
				got[i] = []any{result, visible(last[i]), visible(a.Peek(n)), a.Limit()}
			}
			require.Equal(t, got[0], got[1], "step %d, call %d", step, call)
		}
	}
}

func TestASingleLosesNoGrantToSetLimit(t *testing.T) {
	s, err := weir.NewSingle(weir.TokenBucket(1, sec, 5000), weir.WithClock(new(testClock)))
	require.NoError(t, err)
	var granted atomic.Int64
	race(func(g int) {
		for i := range 200 {
			switch {
			case g%4 == 0:
				assert.NoError(t, s.SetLimit(weir.TokenBucket(int64(1+i%2), sec, 5000)))
			case g%4 == 1 && s.Take(1).Allowed, g%4 > 1 && s.Allow():
				granted.Add(1)
			}
		}
	})
	assert.EqualValues(t, 5000, granted.Load())
}

func TestAnUnlimitedSingleTakesAnyLimit(t *testing.T) {
	eachAlgorithm(t, 3, 1000*day, func(t *testing.T, limit weir.Limit) {
		s, err := weir.NewSingle(weir.Unlimited(), weir.WithClock(new(testClock)))
		require.NoError(t, err)
		require.True(t, s.AllowN(100))
		race(func(int) { assert.NoError(t, s.SetLimit(limit)) })
		assert.Equal(t, limit, s.Limit())
		assert.True(t, s.AllowN(3))
		assert.False(t, s.Allow())
	})
}
