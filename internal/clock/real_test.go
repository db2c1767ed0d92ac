package clock

import (
	"flag"
	"runtime"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

var watchFor = flag.Duration("watch", 200*time.Millisecond, "how long to compare the counter with the system's clock")

// Each time from Now lies between two from the system's clock, so a caller that is descheduled
// cannot fail this test.
func TestNowIsNeverAheadNorFarBehind(t *testing.T) {
	s := New(nil)
	require.Equal(t, kernelTrustsTicks(), s.Rough())
	var wg sync.WaitGroup
	for range max(runtime.GOMAXPROCS(0), 2) {
		wg.Go(func() {
			var calls, counted, ahead, behind int64
			for s.Exact() < int64(*watchFor) {
				for range 10_000 {
					before := s.Exact()
					now := s.Now()
					ahead = max(ahead, now-s.Exact())
					behind = max(behind, before-now)
					calls++
					if _, ok := s.counter.at(ticks()); ok {
						counted++
					}
				}
				// Waking at the same instants makes the goroutines run at once, on different cores.
				const round = 20 * time.Millisecond
				time.Sleep(round - time.Duration(s.Exact())%round)
			}
			t.Logf("%d calls, %d by the counter, at most %d ns behind; stopped: %v", calls, counted, behind, s.counter.stopped())
			assert.Zero(t, ahead)
			assert.LessOrEqual(t, behind, Lag)
		})
	}
	wg.Wait()
}

func TestNowDoesNotAllocate(t *testing.T) {
	s := New(nil)
	assert.Zero(t, testing.AllocsPerRun(1, func() {
		for end := s.Now() + 10*Reach; s.Now() < end; {
			continue
		}
	}))
}

type systemClock struct{}

func (systemClock) Now() time.Time { return time.Now() }

func TestACustomClockHasNoCounter(t *testing.T) { assert.False(t, New(systemClock{}).Rough()) }

func TestABubbleHasNoCounter(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := New(nil)
		assert.False(t, s.Rough())
		time.Sleep(time.Hour)
		assert.Equal(t, int64(time.Hour), s.Now())
	})
}

func TestASourceFromOutsideStandsStillInABubble(t *testing.T) {
	s := New(nil)
	for s.Now() < 20*Reach {
		continue
	}
	time.Sleep(time.Duration(Reach))
	synctest.Test(t, func(t *testing.T) {
		for range 100_000 {
			if now := s.Now(); now != 0 {
				require.Zero(t, now)
			}
		}
	})
	assert.Equal(t, s.Rough(), s.counter.stopped())
}
