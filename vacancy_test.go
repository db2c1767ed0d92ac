package weir_test

import (
	"context"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/weir/weir"
)

// waitUntil waits with no deadline, and is cancelled after patience.
func waitUntil(s *weir.Single, n int64, patience time.Duration) error {
	ctx, cancel := context.WithCancel(context.Background())
	defer cancel()
	defer time.AfterFunc(patience, cancel).Stop()
	_, err := s.Wait(ctx, n)
	return err
}

func TestCancelledWaitersDoNotStarveABucket(t *testing.T) {
	for _, c := range []struct {
		limit        weir.Limit
		burst, costs int64
	}{
		{weir.TokenBucket(100, sec, 10), 10, 1},
		{weir.TokenBucket(100, sec, 10), 10, 4},
		{weir.LeakyBucket(100, sec, 1000), 1, 1},
		{weir.LeakyBucket(100, sec, 1000), 4, 4},
		{weir.WarmUp(100, sec, sec/2), 1, 1},
	} {
		synctest.Test(t, func(t *testing.T) {
			s, err := weir.NewSingle(c.limit)
			require.NoError(t, err)
			var mu sync.Mutex
			var units []time.Duration
			var wg sync.WaitGroup
			start := time.Now()
			for g := range int64(200) {
				wg.Go(func() {
					time.Sleep(time.Duration(g) * time.Microsecond)
					for cost := 1 + g%c.costs; time.Since(start) < 10*sec; {
						if waitUntil(s, cost, 500*ms) == nil {
							mu.Lock()
							units = append(units, slices.Repeat([]time.Duration{time.Since(start)}, int(cost))...)
							mu.Unlock()
						}
					}
				})
			}
			wg.Wait()
			require.GreaterOrEqual(t, len(units), 900, "%v", c)
			for i := range units {
				for j := i; j < min(i+150, len(units)); j++ {
					if most := c.burst + int64((units[j]-units[i]+time.Microsecond)/(10*ms)); int64(j-i+1) > most {
						t.Fatalf("%v: %d units from %v to %v", c, j-i+1, units[i], units[j])
					}
				}
			}
			require.Less(t, s.Peek(1).RetryAfter, 6*sec, "%v", c)
		})
	}
}

func TestVacantTurnsReturnToTheBucketAndEndWithTheirLimit(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s, err := weir.NewSingle(weir.TokenBucket(1, time.Minute, 1))
		require.NoError(t, err)
		require.True(t, s.Allow())
		queue := func() {
			for i := range 3 {
				go waitUntil(s, 1, time.Duration(i+1)*sec) //nolint:errcheck // each is cancelled
				synctest.Wait()
			}
		}
		queue()
		time.Sleep(4 * sec)
		require.Equal(t, 56*sec, s.Peek(1).RetryAfter)

		queue()
		time.Sleep(1500 * ms)
		require.NoError(t, s.SetLimit(weir.TokenBucket(1, time.Hour, 1)))
		require.ErrorIs(t, waitUntil(s, 1, time.Hour), context.Canceled)
	})
}

func TestResetForgetsVacantTurns(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l, err := weir.New[string](weir.LeakyBucket(1, time.Minute, 5))
		require.NoError(t, err)
		wait := func(patience time.Duration) error {
			ctx, cancel := context.WithCancel(t.Context())
			defer time.AfterFunc(patience, cancel).Stop()
			_, err := l.Wait(ctx, "k", 1)
			return err
		}
		require.True(t, l.Allow("k"))
		for _, patience := range []time.Duration{sec, 2 * time.Minute} {
			go wait(patience) //nolint:errcheck // only their turns matter
			synctest.Wait()
		}
		time.Sleep(30 * sec)
		l.Reset("k")
		start := time.Now()
		require.True(t, l.Allow("k"))
		require.NoError(t, wait(time.Hour))
		require.Equal(t, time.Minute, time.Since(start))
		time.Sleep(time.Hour)
	})
}

func TestALimiterFromOutsideABubbleStandsStillInside(t *testing.T) {
	for _, limit := range algorithms(1, sec) {
		l, err := weir.New[string](limit)
		require.NoError(t, err)
		synctest.Test(t, func(t *testing.T) {
			require.True(t, l.Allow("k"), "%v", limit)
			time.Sleep(time.Hour)
			d := l.Take("k", 1)
			require.False(t, d.Allowed, "%v", limit)
			require.Less(t, d.RetryAfter, 2*sec, "%v", limit)
		})
	}
}
