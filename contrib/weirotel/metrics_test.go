package weirotel_test

import (
	"context"
	"errors"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.opentelemetry.io/otel/attribute"
	sdkmetric "go.opentelemetry.io/otel/sdk/metric"
	"go.opentelemetry.io/otel/sdk/metric/metricdata"

	"github.com/weir/weir/contrib/weirotel"
	"github.com/weir/weir/engine"
)

func newProvider() (*sdkmetric.MeterProvider, *sdkmetric.ManualReader) {
	reader := sdkmetric.NewManualReader()
	return sdkmetric.NewMeterProvider(sdkmetric.WithReader(reader)), reader
}

// collect returns every point, by its name and attributes.
func collect(t *testing.T, reader sdkmetric.Reader) map[string]int64 {
	var collected metricdata.ResourceMetrics
	require.NoError(t, reader.Collect(t.Context(), &collected))
	points := map[string]int64{}
	for _, scope := range collected.ScopeMetrics {
		for _, m := range scope.Metrics {
			sum := m.Data.(metricdata.Sum[int64])
			assert.True(t, sum.IsMonotonic, m.Name)
			for _, p := range sum.DataPoints {
				points[m.Name+"{"+p.Attributes.Encoded(attribute.DefaultEncoder())+"}"] = p.Value
			}
		}
	}
	return points
}

func TestMetrics(t *testing.T) {
	policy := &engine.Policy{
		Plans: map[string][]engine.Rule{"free": {
			{Name: "calls", Limit: "sliding-log 3/d"}, {Name: "trial", Limit: "sliding-log 1/d", Shadow: true},
		}},
		Tenants: map[string]engine.Tenant{"acme": {Plan: "free"}},
	}
	e, err := engine.New(policy)
	require.NoError(t, err)
	provider, reader := newProvider()
	registration, err := weirotel.Register(e, provider)
	require.NoError(t, err)
	for _, tenant := range []string{"acme", "acme", "acme", "acme", "acme", "stranger"} {
		_, err := e.Take(t.Context(), engine.Request{Tenant: tenant})
		require.NoError(t, err)
	}
	want := map[string]int64{
		"weir.requests{plan=free,verdict=allowed}":   3,
		"weir.requests{plan=free,verdict=denied}":    2,
		"weir.denials{limit=calls,plan=free}":        2,
		"weir.shadow_denials{limit=trial,plan=free}": 4,
		"weir.unknown_tenant_denials{}":              1,
		"weir.store_errors{}":                        0,
		"weir.local_decisions{}":                     0,

		"weir.denials_by_reason{reason=full}":           0,
		"weir.denials_by_reason{reason=limited}":        2,
		"weir.denials_by_reason{reason=locked-out}":     0,
		"weir.denials_by_reason{reason=overloaded}":     0,
		"weir.denials_by_reason{reason=too-costly}":     0,
		"weir.denials_by_reason{reason=unavailable}":    0,
		"weir.denials_by_reason{reason=unknown-tenant}": 1,
	}
	assert.Equal(t, want, collect(t, reader))
	require.NoError(t, e.Reload(policy))
	assert.Equal(t, want, collect(t, reader))

	require.NoError(t, registration.Unregister())
	assert.Empty(t, collect(t, reader))
}

func TestStoreCountersOfTwoEngines(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		provider, reader := newProvider()
		engines := map[string]*engine.Engine{"one": storeTraffic(t), "two": storeTraffic(t)}
		for name, e := range engines {
			_, err := weirotel.Register(e, provider, attribute.String("engine", name))
			require.NoError(t, err)
		}
		points := collect(t, reader)
		for name, e := range engines {
			assert.Equal(t, e.Stats().Local, points["weir.local_decisions{engine="+name+"}"])
			assert.EqualValues(t, 1, points["weir.store_errors{engine="+name+"}"])
			assert.EqualValues(t, 500, points["weir.requests{engine="+name+",plan=p,verdict=allowed}"])
		}
	})
}

// lender grants every request and every advance, until it is down.
type lender struct{ down atomic.Bool }

func (s *lender) Do(_ context.Context, call *engine.Call) error {
	if s.down.Load() {
		return errors.New("down")
	}
	call.Replicas, call.Features = 1, engine.FeatureDraw
	for i := range call.Checks {
		c := &call.Checks[i]
		if c.Allowed, c.Remaining = true, c.Burst; call.Op == engine.OpDraw {
			call.Drawn, call.Lasts = c.Cost, call.Hold
		}
	}
	return nil
}

// storeTraffic returns an engine that has decided many requests from advances, and one by its fallback.
func storeTraffic(t *testing.T) *engine.Engine {
	store := new(lender)
	e, err := engine.New(&engine.Policy{DefaultPlan: "p", Plans: map[string][]engine.Rule{"p": {{Name: "calls", Limit: "100000/s"}}}},
		engine.WithStore(store), engine.WithAdvance(0), engine.WithErrorHandler(func(error) {}))
	require.NoError(t, err)
	t.Cleanup(func() { _ = e.Close() }) // the store is down by then
	for range 500 {
		_, err = e.Take(t.Context(), engine.Request{Tenant: "busy"})
		require.NoError(t, err)
		time.Sleep(time.Millisecond)
	}
	store.down.Store(true)
	_, err = e.Take(t.Context(), engine.Request{Tenant: "quiet"})
	require.NoError(t, err)
	require.Greater(t, e.Stats().Local, int64(1))
	return e
}
