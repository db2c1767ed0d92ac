package weir_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/weir/weir"
)

// These tests run on the real clock, where the processor's counter may be a little behind.
// A caller that is descheduled cannot fail them.

func TestACallerThatHasWaitedIsNotDenied(t *testing.T) {
	const period = 100 * time.Microsecond
	for _, limit := range []weir.Limit{
		weir.TokenBucket(1, period, 1), weir.LeakyBucket(1, period, 1), weir.SlidingLog(1, period),
	} {
		l, err := weir.New[int](limit)
		require.NoError(t, err)
		calls := []func() bool{
			func() bool { return l.Allow(1) },
			func() bool { return l.AllowN(1, 1) },
			func() bool { return l.Take(1, 1).Allowed },
		}
		for i := range 300 {
			allowed := calls[i%len(calls)]()
			granted := time.Now()
			require.True(t, allowed, "%v, call %d", limit, i)
			for time.Since(granted) < period {
				continue
			}
		}
	}
}

func TestRemainingCountsDownByOne(t *testing.T) {
	l, err := weir.New[int](weir.TokenBucket(1, 24*time.Hour, 10))
	require.NoError(t, err)
	for key := range 5000 {
		first := l.Take(key, 1)
		second := l.Take(key, 1)
		require.Equal(t, [2]int64{9, 8}, [2]int64{first.Remaining, second.Remaining})
	}
}
