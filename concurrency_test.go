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

func TestRebuildingUnderABusyKeyLosesNoCharge(t *testing.T) {
	const n = 10_000
	keys := collidingKeys(t, 20) // one hash, so one shard
	hot, others := keys[0], keys[1:]
	eachAlgorithm(t, n, time.Minute, func(t *testing.T, limit weir.Limit) {
		l, _ := newKeyed[string](t, limit)
		var (
			rebuilder sync.WaitGroup
			done      atomic.Bool
		)
		rebuilder.Go(func() {
			for i := 0; !done.Load(); i++ {
				l.Allow(others[i%len(others)])
				l.Reset(others[i%len(others)])
			}
		})
		for round := range 5 {
			granted := 0
			for granted <= n && spend(l, hot, 1).Allowed {
				granted++
			}
			assert.Equal(t, n, granted, "round %d", round)
			l.Reset(hot)
		}
		done.Store(true)
		rebuilder.Wait()
	})
}

// stallingClock holds up one caller just after it has read the time.
type stallingClock struct {
	testClock
	armed           atomic.Bool
	stalled, resume chan struct{}
}

func (c *stallingClock) Now() time.Time {
	now := c.testClock.Now()
	if c.armed.Swap(false) {
		close(c.stalled)
		<-c.resume
	}
	return now
}

// stall runs meanwhile in the middle of call.
func (c *stallingClock) stall(call func() bool, meanwhile func()) bool {
	c.stalled, c.resume = make(chan struct{}), make(chan struct{})
	c.armed.Store(true)
	result := make(chan bool)
	go func() { result <- call() }()
	<-c.stalled
	meanwhile()
	close(c.resume)
	return <-result
}

func TestCallerStalledAcrossASweepIsStillCharged(t *testing.T) {
	eachAlgorithm(t, 1, time.Hour, func(t *testing.T, limit weir.Limit) {
		clock := new(stallingClock)
		l, _ := newKeyed[string](t, limit, weir.WithClock(clock))
		require.True(t, l.Allow("k"))
		clock.set(day)
		assert.True(t, clock.stall(func() bool { return l.Allow("k") }, func() {
			l.Sweep()
			assert.Zero(t, l.Len())
		}))
		assert.False(t, l.Allow("k"))
	})
}

func TestCallerStalledWithAnOldTimeIsNotDenied(t *testing.T) {
	eachAlgorithm(t, 2, time.Hour, func(t *testing.T, limit weir.Limit) {
		clock := new(stallingClock)
		l, _ := newKeyed[string](t, limit, weir.WithClock(clock))
		require.True(t, spend(l, "k", 1).Allowed)
		assert.True(t, clock.stall(func() bool { return spend(l, "k", 1).Allowed }, func() {
			clock.set(day)
			assert.True(t, spend(l, "k", 1).Allowed)
		}))
		assert.False(t, spend(l, "k", 1).Allowed)
	})
}
