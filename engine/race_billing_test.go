package engine_test

import (
	"runtime"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/weir/weir/engine"
)

func TestRacingTakesCreditsAndRefundsOnATotal(t *testing.T) {
	const callers, rounds, topUp = 8, 600, 3
	// The clock is read between loading a word and swapping it, so others get to run there.
	e := raceEngine(t, onePlan(weighted("n", "total 10")), &raceClock{meanwhile: runtime.Gosched})
	s := &scene{Engine: e, t: t}
	var spent, denied, promised atomic.Int64
	promised.Store(10)
	var all sync.WaitGroup
	for range callers {
		all.Go(func() {
			for i := range int64(rounds) {
				if i%6 == 0 {
					promised.Add(topUp)
					assert.NoError(t, e.Credit(t.Context(), acme(0), "n", topUp))
				}
				res := raceTake(t, e, acme(2))
				if !res.Allowed {
					denied.Add(1)
					continue
				}
				assert.NoError(t, e.Settle(t.Context(), &res, i%3))
				assert.LessOrEqual(t, spent.Add(i%3), promised.Load())
			}
		})
	}
	all.Wait()
	assert.Positive(t, denied.Load())
	assert.Equal(t, []engine.Entry{{Name: "n", Tenant: "acme", Used: spent.Load(), Quota: promised.Load()}}, s.entries(engine.Filter{}))
}

// yieldingClock lets other goroutines run after each reading, so that the reading goes out of date.
type yieldingClock struct{ *scene }

func (c yieldingClock) Now() time.Time {
	defer runtime.Gosched()
	return c.scene.Now()
}

func TestRacingTakesAcrossAPeriodsEnd(t *testing.T) {
	const callers, rounds = 8, 40
	for _, limit := range []string{"calendar 100000/day", "paced 100000/day ahead=1d"} {
		for range 10 {
			s := &scene{t: t}
			s.now.Store(utc(t, "2025-01-01 12:00").UnixNano())
			var err error
			s.Engine, err = engine.New(onePlan(keptRule(limit)), engine.WithClock(yieldingClock{s}))
			require.NoError(t, err)

			// A grant's ResetAfter tells its day: 12 hours on the first, and 24 on the second.
			var first, second, calls atomic.Int64
			var all sync.WaitGroup
			for range callers {
				all.Go(func() {
					for i := range int64(rounds) {
						res := raceTake(t, s.Engine, acme(2))
						if calls.Add(1) == callers*rounds/2 {
							s.pass(day / 2)
							s.Sweep()
						}
						assert.True(t, res.Allowed)
						assert.NoError(t, s.Settle(t.Context(), &res, i%5))
						if res.ResetAfter == day {
							second.Add(i % 5)
						} else {
							first.Add(i % 5)
						}
					}
				})
			}
			all.Wait()
			s.billed("Jan 1 to Jan 2: " + strconv.FormatInt(first.Load(), 10) + " of 100000")
			s.left(100000 - second.Load())
		}
	}
}

// BenchmarkUsages lists a million tenants while another goroutine takes. It reports the most that
// the live heap grew, as seen by a collection after each 100,000 entries. Those are not timed.
func BenchmarkUsages(b *testing.B) {
	const count = 1_000_000
	e, err := engine.New(onePlan(keptRule("calendar 1000000000/month")), engine.WithClock(&raceClock{}))
	require.NoError(b, err)
	ids := make([]string, count)
	for i := range ids {
		ids[i] = "tenant-" + strconv.Itoa(i)
		_, err := e.Take(b.Context(), engine.Request{Tenant: ids[i]})
		require.NoError(b, err)
	}
	liveHeap := func() int64 {
		runtime.GC()
		var m runtime.MemStats
		runtime.ReadMemStats(&m)
		return int64(m.HeapAlloc)
	}

	var done atomic.Bool
	var grants atomic.Int64
	var traffic sync.WaitGroup
	traffic.Go(func() {
		for i := 0; !done.Load(); i++ {
			if res, _ := e.Take(b.Context(), engine.Request{Tenant: ids[i%count]}); res.Allowed {
				grants.Add(1)
			}
		}
	})
	defer traffic.Wait()
	defer done.Store(true)

	before := liveHeap()
	peak := before
	grants.Store(0)
	for b.Loop() {
		listed := 0
		for _, err := range e.Usages(b.Context(), engine.Filter{Limit: "n"}) {
			if err != nil {
				b.Fatal(err)
			}
			listed++
			if listed%100_000 == 0 {
				b.StopTimer()
				peak = max(peak, liveHeap())
				b.StartTimer()
			}
		}
		require.Equal(b, count, listed)
	}
	b.ReportMetric(float64(peak-before)/1e6, "peak-extra-MB")
	b.ReportMetric(float64(grants.Load())/float64(b.N), "grants/op")
}
