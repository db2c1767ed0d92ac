package weir_test

import (
	"runtime"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/weir/weir"
)

// whileSweeping races work against a goroutine that sweeps without a pause.
func whileSweeping[K weir.Key](l *weir.Limiter[K], work func(g int)) {
	var (
		sweeper sync.WaitGroup
		done    atomic.Bool
	)
	sweeper.Go(func() {
		for !done.Load() {
			l.Sweep()
			runtime.Gosched()
		}
	})
	race(work)
	done.Store(true)
	sweeper.Wait()
}

func TestRacingCallersGetExactlyTheLimit(t *testing.T) {
	const n, keys, fillers = 40, 300, 100
	eachAlgorithm(t, n, time.Minute, func(t *testing.T, limit weir.Limit) {
		l, clock := newKeyed[string](t, limit)
		var granted [keys]atomic.Int64
		// A third of the keys are idle, so the sweeper drops them as they are
		// charged. A third are in use, and the rest are new.
		for k := 0; k < keys; k += 3 {
			require.True(t, spend(l, name("k", k), n).Allowed)
		}
		clock.set(time.Hour)
		for k := 1; k < keys; k += 3 {
			require.True(t, spend(l, name("k", k), 1).Allowed)
			granted[k].Add(1)
		}

		whileSweeping(l, func(g int) {
			for k := range keys {
				if spend(l, name("k", k), 1).Allowed {
					granted[k].Add(1)
				}
				if k%(keys/fillers) == 0 {
					assert.True(t, l.Allow(name("filler", g*keys+k)))
				}
				// Staying in step keeps all the goroutines on the same few keys.
				runtime.Gosched()
			}
		})
		for k := range keys {
			require.EqualValues(t, n, granted[k].Load(), "key %d", k)
		}
		assert.Equal(t, keys+goroutines*fillers, l.Len())
	})
}

func TestRacingCallersAreNotDeniedWhileThereIsRoom(t *testing.T) {
	const each = 100
	eachAlgorithm(t, goroutines*each, time.Minute, func(t *testing.T, limit weir.Limit) {
		l, _ := newKeyed[string](t, limit)
		whileSweeping(l, func(int) {
			for range each {
				assert.NoError(t, spend(l, "hot", 1).Err())
			}
		})
		assert.False(t, spend(l, "hot", 1).Allowed)
	})
}

func TestSweepingAnIdleKeyLosesNoCharge(t *testing.T) {
	eachAlgorithm(t, 1, time.Hour, func(t *testing.T, limit weir.Limit) {
		l, clock := newKeyed[string](t, limit)
		for round := range 100 {
			clock.set(time.Duration(round) * 2 * time.Hour)
			var granted atomic.Int64
			race(func(g int) {
				if g%16 == 0 {
					l.Sweep()
				}
				var ok [1]bool
				if l.AllowBatch([]string{"k"}, ok[:]); ok[0] {
					granted.Add(1)
				}
			})
			require.EqualValues(t, 1, granted.Load(), "round %d", round)
		}
	})
}

func TestKeyBoundIsExactUnderRacingCallers(t *testing.T) {
	const bound, each = 500, 40
	l, clock := newKeyed[int](t, weir.FixedWindow(1, time.Minute), weir.WithMaxKeys(bound))
	for round := range 10 {
		clock.set(time.Duration(round) * time.Minute)
		l.Sweep()
		var granted atomic.Int64
		whileSweeping(l, func(g int) {
			for i := range each {
				// Goroutines ask in pairs, so that they also race to add one key.
				if l.Allow(g/2*each + i) {
					granted.Add(1)
				}
			}
			assert.LessOrEqual(t, l.Len(), bound)
		})
		require.EqualValues(t, bound, granted.Load(), "round %d", round)
		require.Equal(t, bound, l.Len())
	}
}
