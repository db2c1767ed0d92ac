package weirprom_test

import (
	"context"
	"errors"
	"fmt"
	"log"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/testutil"
	"github.com/stretchr/testify/require"

	"github.com/weir/weir/contrib/weirprom"
	"github.com/weir/weir/engine"
)

func ExampleNewCollector() {
	e, err := engine.New(&engine.Policy{DefaultPlan: "free", Plans: map[string][]engine.Rule{"free": {{Name: "calls", Limit: "10/s"}}}})
	if err != nil {
		log.Fatal(err)
	}
	registry := prometheus.NewRegistry()
	registry.MustRegister(weirprom.NewCollector(e))

	families, _ := registry.Gather()
	for _, family := range families {
		fmt.Println(family.GetName())
	}
	// Output:
	// weir_denials_by_reason_total
	// weir_denials_total
	// weir_local_decisions_total
	// weir_requests_total
	// weir_store_errors_total
	// weir_unknown_tenant_denials_total
}

func TestMetrics(t *testing.T) {
	policy := &engine.Policy{
		Plans: map[string][]engine.Rule{"free": {
			{Name: "a\"\nb", Limit: "sliding-log 3/d"}, {Name: "trial", Limit: "sliding-log 1/d", Shadow: true},
		}},
		Tenants: map[string]engine.Tenant{"acme": {Plan: "free"}},
	}
	e, err := engine.New(policy)
	require.NoError(t, err)
	for _, tenant := range []string{"acme", "acme", "acme", "acme", "acme", "stranger"} {
		_, err := e.Take(context.Background(), engine.Request{Tenant: tenant})
		require.NoError(t, err)
	}
	require.NoError(t, e.Reload(policy))

	collector := weirprom.NewCollector(e)
	require.NoError(t, testutil.CollectAndCompare(collector, strings.NewReader(`
# HELP weir_denials_by_reason_total Requests denied, by reason.
# TYPE weir_denials_by_reason_total counter
weir_denials_by_reason_total{reason="full"} 0
weir_denials_by_reason_total{reason="limited"} 2
weir_denials_by_reason_total{reason="locked-out"} 0
weir_denials_by_reason_total{reason="overloaded"} 0
weir_denials_by_reason_total{reason="too-costly"} 0
weir_denials_by_reason_total{reason="unavailable"} 0
weir_denials_by_reason_total{reason="unknown-tenant"} 1
# HELP weir_denials_total Requests denied, by the limit with the longest wait.
# TYPE weir_denials_total counter
weir_denials_total{limit="a\"\nb",plan="free"} 2
# HELP weir_local_decisions_total Requests decided from advances, with no call to the store.
# TYPE weir_local_decisions_total counter
weir_local_decisions_total 0
# HELP weir_requests_total Requests decided, by plan and verdict.
# TYPE weir_requests_total counter
weir_requests_total{plan="free",verdict="allowed"} 3
weir_requests_total{plan="free",verdict="denied"} 2
# HELP weir_shadow_denials_total Requests that a shadow limit would have denied.
# TYPE weir_shadow_denials_total counter
weir_shadow_denials_total{limit="trial",plan="free"} 4
# HELP weir_store_errors_total Requests decided by the fallback because the store failed.
# TYPE weir_store_errors_total counter
weir_store_errors_total 0
# HELP weir_unknown_tenant_denials_total Requests denied because their tenant has no plan.
# TYPE weir_unknown_tenant_denials_total counter
weir_unknown_tenant_denials_total 1
`)))
	problems, err := testutil.CollectAndLint(collector)
	require.NoError(t, err)
	require.Empty(t, problems)

	registry := prometheus.NewPedanticRegistry()
	for _, name := range []string{"one", "two"} {
		require.NoError(t, prometheus.WrapRegistererWith(prometheus.Labels{"engine": name}, registry).Register(weirprom.NewCollector(e)))
	}
	series, err := testutil.GatherAndCount(registry)
	require.NoError(t, err)
	require.Equal(t, 28, series)
}

func TestStoreCounters(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		e, registry := storeTraffic(t), prometheus.NewPedanticRegistry()
		require.NoError(t, registry.Register(weirprom.NewCollector(e)))
		families, err := registry.Gather()
		require.NoError(t, err)
		values := map[string]int64{}
		for _, family := range families {
			values[family.GetName()] = int64(family.GetMetric()[0].GetCounter().GetValue())
		}
		require.Equal(t, e.Stats().Local, values["weir_local_decisions_total"])
		require.EqualValues(t, 1, values["weir_store_errors_total"])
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
