package engine_test

import (
	"context"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/weir/weir/engine"
	"github.com/weir/weir/internal/testing/fairsim"
)

// timedShare is an Engine on the real clock, whose bucket stays on one path.
type timedShare struct {
	*engine.Engine
	requests       [256]engine.Request
	calls, granted int
}

func newTimedShare(tb testing.TB, fair bool, path string) *timedShare {
	tb.Helper()
	s := fairsim.Scenario{PerSecond: 1000, Burst: 1e11, Tenants: slices.Repeat([]fairsim.Tenant{{Weight: 4}, {}}, 32)}
	e, err := engine.New(s.Policy(fair))
	require.NoError(tb, err)
	share := &timedShare{Engine: e}
	for i := range share.requests {
		share.requests[i] = engine.Request{Tenant: fairsim.ID(i % len(s.Tenants))}
	}
	charge := func(tenant int, units int64) {
		_, err := e.Charge(tb.Context(), engine.Request{Tenant: fairsim.ID(tenant), Cost: units})
		require.NoError(tb, err)
	}
	switch {
	case path == "contended":
		charge(0, s.Burst*3/10)
		for i := range share.requests {
			share.requests[i].Tenant = fairsim.ID(1 + i%(len(s.Tenants)-1))
		}
	case path == "denied" && fair:
		for i := range s.Tenants {
			charge(i, s.Burst*3/10)
			require.NoError(tb, e.Reset(tb.Context(), share.requests[0], "shared"))
		}
		charge(0, s.Burst*9/10)
	case path == "denied":
		charge(0, 2*s.Burst)
	}
	return share
}

// round returns the nanoseconds for one Take.
func (s *timedShare) round(ctx context.Context) float64 {
	start := time.Now()
	for i := range s.requests {
		if res, _ := s.Take(ctx, s.requests[i]); res.Allowed {
			s.granted++
		}
	}
	s.calls += len(s.requests)
	return float64(time.Since(start)) / float64(len(s.requests))
}

var sharePaths = []string{"calm", "contended", "denied"}

func TestAFairTakeAllocatesNothing(t *testing.T) {
	for _, path := range sharePaths {
		s, ctx := newTimedShare(t, true, path), t.Context()
		assert.Zero(t, testing.AllocsPerRun(3, func() { s.round(ctx) }), path)
		assert.Equal(t, path == "denied", s.granted == 0, path)
	}
}

// BenchmarkFairBucket times a plain and a fair bucket in alternate rounds, so that both meet the same noise.
func BenchmarkFairBucket(b *testing.B) {
	for _, path := range sharePaths {
		b.Run("path="+path, func(b *testing.B) {
			plain, fair := newTimedShare(b, false, path), newTimedShare(b, true, path)
			var plainTimes, fairTimes []float64
			for b.Loop() {
				plainTimes = append(plainTimes, plain.round(b.Context()))
				fairTimes = append(fairTimes, fair.round(b.Context()))
			}
			for name, times := range map[string][]float64{"plain": plainTimes, "fair": fairTimes} {
				slices.Sort(times)
				b.ReportMetric(times[0], name+"-least-ns")
				b.ReportMetric(times[len(times)/2], name+"-median-ns")
			}
			b.ReportMetric(float64(fair.granted)/float64(fair.calls), "granted")
			b.ReportMetric(0, "ns/op")
		})
	}
}
