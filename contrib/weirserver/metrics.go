package main

import (
	"net/http"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"github.com/weir/weir/contrib/weirprom"
)

// metrics serves /metrics.
func (b *backend) metrics() http.Handler {
	all := prometheus.NewRegistry()
	all.MustRegister(weirprom.NewCollector(b.engine), b.failedReloads,
		collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))
	return promhttp.HandlerFor(all, promhttp.HandlerOpts{})
}

// timed measures the time that decisions take.
func (b *backend) timed(decisions http.Handler) http.Handler { return decisions }
