// Package latency_test times single calls while a table grows, or is full.
package latency_test

import (
	"runtime"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/weir/weir"
	"github.com/weir/weir/bench/internal/impl"
)

const presentKeys = 1000

// BenchmarkLatency times each call on 1,000 present keys while another goroutine
// adds 5 million (20,000 under -short). Run it with -benchtime 1x.
//
// Every figure includes the timer. impl=timer times an empty call while weir
// grows, which shows what the timer, the scheduler and the collector add.
//
// Calls follow one another, so a stall is one sample however long it lasts. Read
// the percentiles with max-ns and stalled-%, the share of the time that went to
// calls of over a millisecond.
func BenchmarkLatency(b *testing.B) {
	newKeys := 5_000_000
	if testing.Short() {
		newKeys = 20_000
	}
	ours := impl.Weir[string]()
	b.Run("impl=timer", func(b *testing.B) { measure(b, ours, newKeys, true) })
	for _, im := range append([]impl.Impl[string]{ours}, impl.ExactPeers()...) {
		b.Run("impl="+im.Name, func(b *testing.B) { measure(b, im, newKeys, false) })
	}
}

func measure(b *testing.B, im impl.Impl[string], newKeys int, timerOnly bool) {
	if runtime.GOMAXPROCS(0) < 2 {
		b.Skip("the caller and the adder need a thread each")
	}
	// A unit takes 100 s to come back, so no new key falls idle during a run.
	limit := weir.TokenBucket(864, impl.Day, 1_000_000)
	keys := impl.Lookups(impl.Uniform(presentKeys), impl.Key16)
	var s samples
	for b.Loop() {
		l := im.New(limit, presentKeys+newKeys)
		require.NoError(b, impl.Fill(l, presentKeys, impl.Key16))
		allow := l.Allow
		if timerOnly {
			allow = func(string) bool { return true }
		}
		runtime.GC() // of the previous limiter

		var done atomic.Bool
		added := 0
		go func() {
			defer done.Store(true)
			for i := range newKeys {
				if l.Allow(impl.Key16(presentKeys + i)) {
					added++
				}
			}
		}()
		s.collect(allow, keys, &done)

		require.Equal(b, newKeys, added)
		if w := impl.Unwrap(l); w != nil {
			require.Equal(b, presentKeys+newKeys, w.Len())
		}
		l.Close()
	}
	require.Equal(b, s.total, s.granted, "every timed call must be a grant")

	s.report(b)
	b.ReportMetric(100*float64(s.stalled)/float64(s.elapsed), "stalled-%")
	b.ReportMetric(float64(s.elapsed)/float64(b.N)/float64(newKeys), "ns/new-key")
}

type samples struct {
	histogram
	granted          int64
	stalled, elapsed time.Duration
}

// collect times calls until done. One reading of the clock ends a sample and
// starts the next, so no pause can fall between two.
func (s *samples) collect(allow func(string) bool, keys []string, done *atomic.Bool) {
	start := time.Now()
	var last time.Duration
	for more := true; more; more = !done.Load() {
		for _, key := range keys {
			if allow(key) {
				s.granted++
			}
			now := time.Since(start)
			took := now - last
			last = now
			s.add(took)
			if took > time.Millisecond {
				s.stalled += took
			}
		}
	}
	s.elapsed += last
}
