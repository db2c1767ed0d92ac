package weir_test

import (
	"math"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/weir/weir"
)

func TestPerSecond(t *testing.T) {
	for rate, want := range map[float64]weir.Limit{
		0:               weir.TokenBucket(0, time.Second, 2),
		100:             weir.TokenBucket(100, time.Second, 2),
		2.5:             weir.TokenBucket(5, 2*time.Second, 2),
		1.0 / 3:         weir.TokenBucket(1, 3*time.Second, 2),
		1.0 / 86400:     weir.TokenBucket(1, 24*time.Hour, 2),
		math.Pi:         weir.TokenBucket(4, 1273239545, 2),
		math.MaxFloat64: weir.Unlimited(),
		math.Inf(1):     weir.Unlimited(),
	} {
		assert.Equal(t, want, weir.PerSecond(rate, 2), rate)
		again, err := weir.ParseLimit(want.String())
		require.NoError(t, err)
		assert.Equal(t, want, again)
	}
	for _, rate := range []float64{math.NaN(), math.Inf(-1), -1, 1e-9, math.SmallestNonzeroFloat64, 1e11} {
		_, err := weir.NewSingle(weir.PerSecond(rate, 1))
		assert.ErrorContains(t, err, "a rate must be", rate)
	}
}

func TestParseLimitReadsDecimals(t *testing.T) {
	for text, want := range map[string]weir.Limit{
		"2.5/s":                   weir.TokenBucket(5, 2*time.Second, 3),
		"0.1/m":                   weir.TokenBucket(1, 10*time.Minute, 1),
		"010.50/s burst=7":        weir.TokenBucket(21, 2*time.Second, 7),
		"leaky-bucket 1.25/s":     weir.LeakyBucket(5, 4*time.Second, 2),
		"warm-up 0.5/s warmup=9s": weir.WarmUp(1, 2*time.Second, 9*time.Second),
		"fixed-window 2.0/s":      weir.FixedWindow(2, time.Second),
		" Unlimited ":             weir.Unlimited(),
	} {
		got, err := weir.ParseLimit(text)
		require.NoError(t, err)
		assert.Equal(t, want, got, text)
	}
	for text, cause := range map[string]string{
		"sliding-log 2.5/s":          "only a bucket",
		"0.333333333333/s":           "decimal places",
		"0.00000000000000000001/s":   "too many digits",
		"1.5/0s":                     "period",
		"-0.5/s":                     "not negative",
		"nan/s":                      "number",
		"token-bucket unlimited":     "stands alone",
		"unlimited burst=1000000000": "stands alone",
	} {
		_, err := weir.ParseLimit(text)
		assert.ErrorContains(t, err, cause, text)
	}
}

func TestUnlimitedGrantsAllAndHoldsNoKey(t *testing.T) {
	l, err := weir.New[int](weir.Unlimited(), weir.WithMaxKeys(2))
	require.NoError(t, err)
	for key := range 10 {
		assert.True(t, l.Allow(key))
		assert.EqualValues(t, int64(math.MaxInt64), l.Take(key, math.MaxInt64).Remaining)
		assert.NoError(t, l.Charge(key, math.MaxInt64))
		_, err := l.Wait(t.Context(), key, math.MaxInt64)
		assert.NoError(t, err)
	}
	assert.Zero(t, l.Len())
	assert.ErrorContains(t, l.SetLimit(weir.WarmUp(1, time.Second, time.Second)), "NewSingle")
	require.NoError(t, l.SetLimit(weir.SlidingLog(1, time.Hour)))
	assert.True(t, l.Allow(1))
	assert.False(t, l.Allow(1))
}

func TestUsageOutlastsUnlimited(t *testing.T) {
	for _, limit := range []weir.Limit{
		weir.TokenBucket(3, time.Hour, 3), weir.LeakyBucket(3, time.Hour, 3), weir.FixedWindow(3, time.Hour),
		weir.SlidingWindow(3, time.Hour, 4), weir.SlidingLog(3, time.Hour),
	} {
		synctest.Test(t, func(t *testing.T) {
			l, err := weir.New[string](limit)
			require.NoError(t, err)
			s, err := weir.NewSingle(limit)
			require.NoError(t, err)
			set := func(to weir.Limit) {
				require.NoError(t, l.SetLimit(to))
				require.NoError(t, s.SetLimit(to))
				require.Equal(t, to, l.Limit())
				require.Equal(t, to, s.Limit())
			}
			require.True(t, l.AllowN("a", 3) && s.AllowN(3))

			set(weir.Unlimited())
			free, freeSingle := l.Take("a", 1000), s.Take(1000)
			assert.True(t, free.Allowed && freeSingle.Allowed && l.Allow("a") && s.Allow(), limit)
			ok := make([]bool, 2)
			l.AllowBatch([]string{"a", "b"}, ok)
			assert.Equal(t, []bool{true, true}, ok)
			l.Sweep()
			assert.Equal(t, 1, l.Len())
			assert.Error(t, l.SetLimit(weir.FixedWindow(3, time.Minute)), "the usage would be lost")

			set(limit)
			require.NoError(t, l.Settle("a", &free, 0))
			require.NoError(t, s.Settle(&freeSingle, 0))
			assert.False(t, l.Allow("a") || s.Allow(), limit)

			set(weir.Unlimited())
			time.Sleep(2 * time.Hour)
			l.Sweep()
			assert.Zero(t, l.Len())
			set(limit)
			assert.True(t, l.AllowN("a", 3) && s.AllowN(3), limit)
		})
	}
}
