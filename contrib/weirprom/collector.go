// Package weirprom exports an engine's Stats to Prometheus.
//
// Its labels are the names in the policy, and the reasons for a denial. None is chosen by a
// client, so traffic cannot add series.
package weirprom

import (
	"github.com/prometheus/client_golang/prometheus"

	"github.com/weir/weir/engine"
)

type collector struct {
	engine *engine.Engine

	requests, denials, byReason, shadowDenials, unknown, storeFailures, local *prometheus.Desc
}

// NewCollector returns a Collector that reads e's Stats at each scrape. To register
// several engines, tell them apart with prometheus.WrapRegistererWith.
func NewCollector(e *engine.Engine) prometheus.Collector {
	desc := func(name, help string, labels ...string) *prometheus.Desc {
		return prometheus.NewDesc("weir_"+name+"_total", help, labels, nil)
	}
	return &collector{
		engine:        e,
		requests:      desc("requests", "Requests decided, by plan and verdict.", "plan", "verdict"),
		denials:       desc("denials", "Requests denied, by the limit with the longest wait.", "plan", "limit"),
		byReason:      desc("denials_by_reason", "Requests denied, by reason.", "reason"),
		shadowDenials: desc("shadow_denials", "Requests that a shadow limit would have denied.", "plan", "limit"),
		unknown:       desc("unknown_tenant_denials", "Requests denied because their tenant has no plan."),
		storeFailures: desc("store_errors", "Requests decided by the fallback because the store failed."),
		local:         desc("local_decisions", "Requests decided from advances, with no call to the store."),
	}
}

func (c *collector) Describe(out chan<- *prometheus.Desc) {
	for _, d := range []*prometheus.Desc{c.requests, c.denials, c.byReason, c.shadowDenials, c.unknown, c.storeFailures, c.local} {
		out <- d
	}
}

func (c *collector) Collect(out chan<- prometheus.Metric) {
	// This cannot panic: the engine accepts only names of valid UTF-8.
	count := func(d *prometheus.Desc, n int64, labels ...string) {
		out <- prometheus.MustNewConstMetric(d, prometheus.CounterValue, float64(n), labels...)
	}
	stats := c.engine.Stats()
	count(c.unknown, stats.UnknownTenant)
	count(c.storeFailures, stats.StoreErrors)
	count(c.local, stats.Local)
	for reason, n := range stats.Denials {
		count(c.byReason, n, reason.String())
	}
	for _, plan := range stats.Plans {
		count(c.requests, plan.Allowed, plan.Name, "allowed")
		count(c.requests, plan.Denied, plan.Name, "denied")
		for _, limit := range plan.Limits {
			if limit.Shadow {
				count(c.shadowDenials, limit.ShadowDenied, plan.Name, limit.Name)
			} else {
				count(c.denials, limit.Denied, plan.Name, limit.Name)
			}
		}
	}
}
