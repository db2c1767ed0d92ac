// Package weirotel exports an engine's Stats as OpenTelemetry metrics.
//
// Its attributes are the names in the policy, and the reasons for a denial. None is chosen by a
// client, so traffic cannot add series.
package weirotel

import (
	"context"
	"errors"
	"fmt"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/metric"

	"github.com/weir/weir/engine"
)

const scope = "github.com/weir/weir/contrib/weirotel"

// Register adds counters to provider that read e's Stats at each collection, until they are
// unregistered. Every point has attrs, which tell several engines apart.
func Register(e *engine.Engine, provider metric.MeterProvider, attrs ...attribute.KeyValue) (metric.Registration, error) {
	meter := provider.Meter(scope)
	var all []metric.Observable
	var failed error
	counter := func(name, description string) metric.Int64Observable {
		c, err := meter.Int64ObservableCounter("weir."+name, metric.WithDescription(description), metric.WithUnit("{request}"))
		all = append(all, c)
		failed = errors.Join(failed, err)
		return c
	}
	var (
		requests      = counter("requests", "Requests decided, by plan and verdict.")
		denials       = counter("denials", "Requests denied, by the limit with the longest wait.")
		byReason      = counter("denials_by_reason", "Requests denied, by reason.")
		shadowDenials = counter("shadow_denials", "Requests that a shadow limit would have denied.")
		unknown       = counter("unknown_tenant_denials", "Requests denied because their tenant has no plan.")
		storeErrors   = counter("store_errors", "Requests decided by the fallback because the store failed.")
		local         = counter("local_decisions", "Requests decided from advances, with no call to the store.")
	)
	if failed != nil {
		return nil, fmt.Errorf("weirotel: %w", failed)
	}

	common := metric.WithAttributes(attrs...)
	return meter.RegisterCallback(func(_ context.Context, o metric.Observer) error {
		count := func(c metric.Int64Observable, n int64, own ...attribute.KeyValue) {
			o.ObserveInt64(c, n, common, metric.WithAttributes(own...))
		}
		stats := e.Stats()
		count(unknown, stats.UnknownTenant)
		count(storeErrors, stats.StoreErrors)
		count(local, stats.Local)
		for reason, n := range stats.Denials {
			count(byReason, n, attribute.String("reason", reason.String()))
		}
		for _, p := range stats.Plans {
			plan := attribute.String("plan", p.Name)
			count(requests, p.Allowed, plan, attribute.String("verdict", "allowed"))
			count(requests, p.Denied, plan, attribute.String("verdict", "denied"))
			for _, l := range p.Limits {
				limit := attribute.String("limit", l.Name)
				if l.Shadow {
					count(shadowDenials, l.ShadowDenied, plan, limit)
				} else {
					count(denials, l.Denied, plan, limit)
				}
			}
		}
		return nil
	}, all...)
}
