package bench

import (
	"context"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/weir/weir/contrib/weirredis"
	"github.com/weir/weir/engine"
	"github.com/weir/weir/internal/testing/redistest"
)

// advancePlans never run out, even at the speed of one process.
func advancePlans() []enginePlan {
	const bucket = "1000000000/s burst=1000000000"
	return []enginePlan{
		{name: "global", global: []engine.Rule{{Name: "site", Limit: bucket}}},
		{name: "tenant", own: []engine.Rule{
			{Name: "burst", Limit: bucket},
			{Name: "day", Limit: "fixed-window 1000000000000/d"},
			{Name: "month", Limit: "calendar 1000000000000/month"},
		}},
	}
}

// advanceSide is an Engine, and the time that its requests have taken.
type advanceSide struct {
	*engine.Engine
	took time.Duration
}

func newAdvanceSide(b *testing.B, p enginePlan, opts ...engine.Option) *advanceSide {
	e, err := engine.New(&engine.Policy{DefaultPlan: "p", Global: p.global, Plans: map[string][]engine.Rule{"p": p.own}}, opts...)
	require.NoError(b, err)
	b.Cleanup(func() { require.NoError(b, e.Close()) })
	return &advanceSide{Engine: e}
}

// take makes n requests, all of which must be granted, and returns their time.
func (s *advanceSide) take(b *testing.B, n int) time.Duration {
	start := time.Now()
	for range n {
		if res, err := s.Take(context.Background(), engine.Request{Tenant: "acme"}); err != nil || !res.Allowed {
			b.Fatalf("denied by %q: %v, %v", res.Name, err, res.StoreErr)
		}
	}
	took := time.Since(start)
	s.took += took
	return took
}

// warm gives the blocks time to grow to the demand, and returns how many requests were local.
func (s *advanceSide) warm(b *testing.B) int64 {
	for !testing.Short() && s.took < time.Second/2 {
		s.take(b, 100)
	}
	s.took = 0
	return s.Stats().Local
}

func emptyRedis(b *testing.B) engine.Option {
	store, err := weirredis.NewStore(redisClient(b, redistest.Start(b).Addr, true), weirredis.WithTimeout(time.Minute), weirredis.WithFailClosed())
	require.NoError(b, err)
	return engine.WithStore(store)
}

// BenchmarkAdvance is one caller's Take with advances, in short turns with an Engine that has no
// store. Its time and allocations include the draws, and the requests that found no block.
func BenchmarkAdvance(b *testing.B) {
	const turn = 1000
	for _, p := range advancePlans() {
		b.Run("plan="+p.name, func(b *testing.B) {
			ahead, alone := newAdvanceSide(b, p, emptyRedis(b), engine.WithAdvance(0)), newAdvanceSide(b, p)
			local, start := ahead.warm(b), mallocs()
			for b.Loop() {
				ahead.take(b, turn)
				alone.take(b, turn)
			}
			calls := float64(b.N * turn)
			b.ReportMetric(float64(mallocs()-start)/calls, "allocs/take")
			b.ReportMetric(float64(ahead.took)/calls, "ns/op")
			b.ReportMetric(float64(alone.took)/calls, "no-store-ns/op")
			b.ReportMetric(float64(ahead.took)/float64(alone.took), "x-no-store")
			b.ReportMetric(100*float64(ahead.Stats().Local-local)/calls, "%local")
		})
	}
}

// BenchmarkAdvanceLatency times each Take of one caller, which adds a reading of the clock.
func BenchmarkAdvanceLatency(b *testing.B) {
	for _, p := range advancePlans() {
		run := func(path string, opts ...engine.Option) {
			b.Run("plan="+p.name+"/path="+path, func(b *testing.B) {
				s := newAdvanceSide(b, p, append(opts, emptyRedis(b))...)
				local, times := s.warm(b), []time.Duration(nil)
				for b.Loop() {
					times = append(times, s.take(b, 1))
				}
				slices.Sort(times)
				b.ReportMetric(0, "ns/op")
				b.ReportMetric(float64(times[b.N/2]), "p50-ns")
				b.ReportMetric(float64(times[b.N*99/100]), "p99-ns")
				b.ReportMetric(100*float64(s.Stats().Local-local)/float64(b.N), "%local")
			})
		}
		run("advance", engine.WithAdvance(0))
		run("direct")
	}
}
