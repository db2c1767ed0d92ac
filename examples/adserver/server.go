package main

import (
	"cmp"
	_ "embed"
	"encoding/json"
	"errors"
	"net/http"
	"net/http/pprof"
	"os"
	"path/filepath"
	"strconv"
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"github.com/weir/weir"
	"github.com/weir/weir/contrib/weirprom"
	"github.com/weir/weir/engine"
	"github.com/weir/weir/freqcap"
	"github.com/weir/weir/weirhttp"
)

var (
	//go:embed bidders.yaml
	bidderPolicy []byte
	//go:embed budgets.yaml
	budgetPolicy []byte
)

type server struct {
	segments         [segmentCount]segment
	bidders, budgets *engine.Engine
	caps             *freqcap.Capper[uint64]
	bids             sync.Map // of open *bid, by id
	dir              string
	metrics          *prometheus.Registry
	observe          func(time.Duration) // is told how long each check of the caps took
}

// newServer runs the caps and budgets on clock, if any, and keeps them in dir, if any.
func newServer(clock weir.Clock, dir string) (*server, error) {
	var capsClock freqcap.Option
	var budgetClock, snapshot engine.Option
	if clock != nil {
		capsClock, budgetClock = freqcap.WithClock(clock), engine.WithClock(clock)
	}
	segments, items := newCatalog()
	caps, err := freqcap.New[uint64](items, capsClock)
	s := &server{segments: segments, caps: caps, dir: dir, metrics: prometheus.NewRegistry()}
	if err == nil && dir != "" {
		snapshot = engine.WithSnapshot(filepath.Join(dir, "budgets"), saveEvery)
		err = cmp.Or(os.MkdirAll(dir, 0o700), s.loadCaps())
	}
	if err != nil {
		return nil, err
	}
	s.bidders, err = s.newEngine("bidders", bidderPolicy)
	if err != nil {
		return nil, err
	}
	s.budgets, err = s.newEngine("budgets", budgetPolicy, budgetClock, snapshot)
	if err != nil {
		return nil, err
	}
	latency := prometheus.NewHistogram(prometheus.HistogramOpts{
		Name: "adserver_cap_check_seconds", Help: "Time to check every candidate's frequency caps.",
		Buckets: prometheus.ExponentialBuckets(2e-6, 2, 12),
	})
	s.metrics.MustRegister(latency, collectors.NewGoCollector())
	s.observe = func(d time.Duration) { latency.Observe(d.Seconds()) }
	return s, nil
}

func (s *server) newEngine(name string, policy []byte, opts ...engine.Option) (*engine.Engine, error) {
	p, err := engine.ParsePolicy(policy)
	if err != nil {
		return nil, err
	}
	e, err := engine.New(p, opts...)
	if err != nil {
		return nil, err
	}
	return e, prometheus.WrapRegistererWith(prometheus.Labels{"engine": name}, s.metrics).Register(weirprom.NewCollector(e))
}

func (s *server) handler() http.Handler {
	// A real server takes the bidder from its credentials, not from its own claim.
	perBidder := weirhttp.Quota(s.bidders, func(r *http.Request) engine.Request {
		return engine.Request{Tenant: r.FormValue("bidder")}
	})
	mux := http.NewServeMux()
	mux.Handle("POST /bid", perBidder(http.HandlerFunc(s.handleBid)))
	mux.HandleFunc("POST /win", s.handleWin)
	mux.HandleFunc("POST /loss", func(w http.ResponseWriter, r *http.Request) { answer(w, s.settle(r.FormValue("id"), false, 0)) })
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
	b, err := s.auction(r.Context(), user)
	if b == nil {
		answer(w, err)
		return
	}
	w.Header().Set("Content-Type", "application/json")
	_ = json.NewEncoder(w).Encode(b) // if the bidder has gone, the bid expires
}

func (s *server) handleWin(w http.ResponseWriter, r *http.Request) {
	paid, err := strconv.ParseUint(r.FormValue("price"), 10, 63)
	if err != nil {
		http.Error(w, "price must be a whole number of millionths, 0 or more", http.StatusBadRequest)
		return
	}
	answer(w, s.settle(r.FormValue("id"), true, int64(paid)))
}

func answer(w http.ResponseWriter, err error) {
	switch {
	case errors.Is(err, errNoBid):
		http.Error(w, err.Error(), http.StatusNotFound)
	case err != nil:
		http.Error(w, err.Error(), http.StatusBadRequest)
	default:
		w.WriteHeader(http.StatusNoContent)
	}
}
