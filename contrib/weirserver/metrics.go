package main

import (
	"context"
	"net/http"
	"time"

	rlsv3 "github.com/envoyproxy/go-control-plane/envoy/service/ratelimit/v3"
	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"github.com/weir/weir/contrib/weirprom"
	"github.com/weir/weir/engine"
)

// scrapePatience is the longest that a scrape waits for the store.
const scrapePatience = time.Second

// metrics serves /metrics.
func (b *backend) metrics() http.Handler {
	all := prometheus.NewRegistry()
	all.MustRegister(weirprom.NewCollector(b.engine), b.failedReloads, b.latency,
		collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))
	// These are apart, since a registry runs its collectors at the same time.
	all.MustRegister(collector(b.collectCounts), collector(b.collectGlobal), collector(b.collectStore))
	return promhttp.HandlerFor(all, promhttp.HandlerOpts{})
}

// A collector describes nothing. prometheus.CollectorFunc would ask the store in order to describe itself.
type collector func(samples)

func (collector) Describe(chan<- *prometheus.Desc) {}

func (c collector) Collect(out chan<- prometheus.Metric) { c(out) }

type samples chan<- prometheus.Metric

func (out samples) gauge(name, help string, value int64, labels prometheus.Labels) {
	out <- prometheus.MustNewConstMetric(prometheus.NewDesc(name, help, nil, labels), prometheus.GaugeValue, float64(value))
}

func (out samples) counter(name, help string, value int64) {
	out <- prometheus.MustNewConstMetric(prometheus.NewDesc(name, help, nil, nil), prometheus.CounterValue, float64(value))
}

func (b *backend) collectCounts(out samples) {
	out.gauge("weirserver_policy_info", "The SHA-256 of the policy or the Envoy configuration in force.", 1,
		prometheus.Labels{"hash": b.source.hashInForce()})
	out.gauge("weirserver_policy_stale", "1 while the latest version of the policy or the Envoy configuration is refused.",
		oneIf(b.source.failed.Load()), nil)
	if b.api != nil {
		out.counter("weirserver_unheld_grants_total", "Grants to a proxy whose in-flight slots were freed at once.", b.api.Unheld())
	}
	if b.webhook != nil {
		stats := b.webhook.Stats()
		out.counter("weirserver_webhook_delivered_total", "Alerts that the webhook has accepted.", stats.Delivered)
		out.counter("weirserver_webhook_failures_total", "Attempts to deliver an alert that have failed.", stats.Failures)
		out.counter("weirserver_webhook_dropped_total", "Alerts that will never be delivered.", stats.Dropped)
		out.gauge("weirserver_webhook_pending", "Alerts that wait to be delivered.", stats.Pending, nil)
	}
}

func (b *backend) collectStore(out samples) {
	if b.store == nil {
		return
	}
	ctx, cancel := context.WithTimeout(context.Background(), scrapePatience)
	defer cancel()
	found := stateOf(b.store.Check(ctx))
	for _, state := range []storeState{storeUp, storeDown, storeMisconfigured, storeEvicting} {
		out.gauge("weirserver_store_state", "1 for the state that Redis is in.", oneIf(state == found), prometheus.Labels{"state": string(state)})
	}
	out.gauge("weirserver_store_owed_units", "Units that Redis has yet to be told of.", b.engine.Stats().Owed, nil)
}

// collectGlobal gives nothing if the store does not answer in time.
func (b *backend) collectGlobal(out samples) {
	names := b.globalLimits.Load()
	if names == nil || len(*names) == 0 {
		return
	}
	ctx, cancel := context.WithTimeout(context.Background(), scrapePatience)
	defer cancel()
	// The read goes on a goroutine, since a store may wait out its own timeout.
	answer := make(chan []engine.Usage, 1)
	go func() { answer <- b.usageOfAnyTenant(ctx) }()
	select {
	case <-ctx.Done():
	case all := <-answer:
		for _, u := range all {
			if (*names)[u.Name] {
				limit := prometheus.Labels{"limit": u.Name}
				out.gauge("weirserver_global_limit_used", "Units of a global limit that count now.", u.Used, limit)
				out.gauge("weirserver_global_limit_quota", "Units that a global limit allows.", u.Quota, limit)
			}
		}
	}
}

// usageOfAnyTenant returns nil on an error. Every tenant that has a plan sees the global limits.
func (b *backend) usageOfAnyTenant(ctx context.Context) []engine.Usage {
	tenant := ""
	for tenant = range b.engine.Tenants() {
		break
	}
	all, _ := b.engine.Usage(ctx, tenant)
	return all
}

func oneIf(condition bool) int64 {
	if condition {
		return 1
	}
	return 0
}

func newLatency() *prometheus.HistogramVec {
	return prometheus.NewHistogramVec(prometheus.HistogramOpts{
		Name:    "weirserver_decision_seconds",
		Help:    "Time taken to answer a call for a decision.",
		Buckets: []float64{10e-6, 25e-6, 100e-6, 250e-6, 1e-3, 2.5e-3, 10e-3, 25e-3, 0.1, 0.25, 1, 2.5},
	}, []string{"protocol"})
}

// timed measures the time that decisions take.
func (b *backend) timed(decisions http.Handler) http.Handler {
	latency := b.latency.WithLabelValues("http")
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		start := time.Now()
		decisions.ServeHTTP(w, r)
		latency.Observe(time.Since(start).Seconds())
	})
}

type timedEnvoy struct {
	rlsv3.RateLimitServiceServer
	latency prometheus.Observer
}

func (s timedEnvoy) ShouldRateLimit(ctx context.Context, req *rlsv3.RateLimitRequest) (*rlsv3.RateLimitResponse, error) {
	start := time.Now()
	resp, err := s.RateLimitServiceServer.ShouldRateLimit(ctx, req)
	s.latency.Observe(time.Since(start).Seconds())
	return resp, err
}
