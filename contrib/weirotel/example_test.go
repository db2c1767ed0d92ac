package weirotel_test

import (
	"context"
	"fmt"
	"log"

	sdkmetric "go.opentelemetry.io/otel/sdk/metric"
	"go.opentelemetry.io/otel/sdk/metric/metricdata"

	"github.com/weir/weir/contrib/weirotel"
	"github.com/weir/weir/engine"
)

func ExampleRegister() {
	e, err := engine.New(&engine.Policy{DefaultPlan: "free", Plans: map[string][]engine.Rule{"free": {{Name: "calls", Limit: "10/s"}}}})
	if err != nil {
		log.Fatal(err)
	}
	reader := sdkmetric.NewManualReader()
	provider := sdkmetric.NewMeterProvider(sdkmetric.WithReader(reader))
	if _, err := weirotel.Register(e, provider); err != nil {
		log.Fatal(err)
	}

	var collected metricdata.ResourceMetrics
	if err := reader.Collect(context.Background(), &collected); err != nil {
		log.Fatal(err)
	}
	for _, m := range collected.ScopeMetrics[0].Metrics {
		fmt.Println(m.Name)
	}
	// Unordered output:
	// weir.requests
	// weir.denials
	// weir.denials_by_reason
	// weir.unknown_tenant_denials
	// weir.store_errors
	// weir.local_decisions
}
