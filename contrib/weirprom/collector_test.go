package weirprom_test

import (
	"context"
	"fmt"
	"log"
	"strings"
	"testing"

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
	// weir_denials_total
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
# HELP weir_denials_total Requests denied, by the limit with the longest wait.
# TYPE weir_denials_total counter
weir_denials_total{limit="a\"\nb",plan="free"} 2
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
	require.Equal(t, 12, series)
}
