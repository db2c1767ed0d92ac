package main

import (
	_ "embed"
	"encoding/json"
	"errors"
	"net/http"
	"net/http/pprof"
	"strconv"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"github.com/weir/weir"
	"github.com/weir/weir/contrib/weirprom"
	"github.com/weir/weir/engine"
	"github.com/weir/weir/weirhttp"
)

var (
	//go:embed bidders.yaml
	bidderPolicy []byte
	//go:embed budgets.yaml
	budgetPolicy []byte
)

type server struct {
	catalog *catalog
	bidders *engine.Engine
	caps    *caps
	budgets budgets
	metrics *prometheus.Registry
	observe func(time.Duration) // is told how long each check of the caps took
}

// newServer runs the caps and budgets on clock, or on the real time if it is nil.
func newServer(clock weir.Clock) (*server, error) {
	var capsClock weir.Option
	var budgetClock engine.Option
	if clock != nil {
		capsClock, budgetClock = weir.WithClock(clock), engine.WithClock(clock)
	}
	caps, capsErr := newCaps(capsClock)
	bidders, bidderErr := newEngine(bidderPolicy)
	spend, spendErr := newEngine(budgetPolicy, budgetClock)
	if err := errors.Join(capsErr, bidderErr, spendErr); err != nil {
		return nil, err
	}

	latency := prometheus.NewHistogram(prometheus.HistogramOpts{
		Name: "adserver_cap_check_seconds", Help: "Time to check every candidate's frequency caps.",
		Buckets: prometheus.ExponentialBuckets(2e-6, 2, 12),
	})
	metrics := prometheus.NewRegistry()
	metrics.MustRegister(latency, collectors.NewGoCollector())
	for name, e := range map[string]*engine.Engine{"bidders": bidders, "budgets": spend} {
		prometheus.WrapRegistererWith(prometheus.Labels{"engine": name}, metrics).MustRegister(weirprom.NewCollector(e))
	}
	return &server{
		catalog: newCatalog(), bidders: bidders, caps: caps, budgets: budgets{engine: spend}, metrics: metrics,
		observe: func(d time.Duration) { latency.Observe(d.Seconds()) },
	}, nil
}

func newEngine(policy []byte, opts ...engine.Option) (*engine.Engine, error) {
	p, err := engine.ParsePolicy(policy)
	if err != nil {
		return nil, err
	}
	return engine.New(p, opts...)
}

func (s *server) handler() http.Handler {
	// A real server takes the bidder from its credentials, not from its own claim.
	perBidder := weirhttp.Quota(s.bidders, func(r *http.Request) engine.Request {
		return engine.Request{Tenant: r.FormValue("bidder")}
	})
	mux := http.NewServeMux()
	mux.Handle("POST /bid", perBidder(http.HandlerFunc(s.handleBid)))
	mux.HandleFunc("POST /win", s.handleWin)
	mux.Handle("GET /metrics", promhttp.HandlerFor(s.metrics, promhttp.HandlerOpts{}))
	mux.HandleFunc("/debug/pprof/", pprof.Index)
	mux.HandleFunc("/debug/pprof/profile", pprof.Profile)
	mux.HandleFunc("/debug/pprof/trace", pprof.Trace)
	return mux
}

func (s *server) handleBid(w http.ResponseWriter, r *http.Request) {
	user, err := strconv.ParseUint(r.FormValue("user"), 10, 64)
	if err != nil {
		http.Error(w, "user must be a whole number, 0 or more", http.StatusBadRequest)
		return
	}
	b, ok := s.auction(r.Context(), user)
	if !ok {
		w.WriteHeader(http.StatusNoContent)
		return
	}
	w.Header().Set("Content-Type", "application/json")
	_ = json.NewEncoder(w).Encode(b) // if the bidder has gone, the hold expires
}

func (s *server) handleWin(w http.ResponseWriter, r *http.Request) {
	paid, err := strconv.ParseUint(r.FormValue("price"), 10, 63)
	if err != nil {
		http.Error(w, "price must be a whole number of millionths, 0 or more", http.StatusBadRequest)
		return
	}
	switch err := s.budgets.settle(r.Context(), r.FormValue("id"), int64(paid)); {
	case errors.Is(err, errNoBid):
		http.Error(w, err.Error(), http.StatusNotFound)
	case err != nil:
		http.Error(w, err.Error(), http.StatusBadRequest)
	default:
		w.WriteHeader(http.StatusNoContent)
	}
}
