package main

import (
	"context"
	_ "embed"
	"encoding/json"
	"errors"
	"net/http"
	_ "net/http/pprof" // it adds its pages to http.DefaultServeMux
	"path/filepath"
	"strconv"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promhttp"
	"github.com/redis/go-redis/v9"

	"github.com/weir/weir"
	"github.com/weir/weir/contrib/weirprom"
	"github.com/weir/weir/contrib/weirredis"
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

type config struct {
	dir, redis string        // either may be empty
	key        string        // signs the ids of bids
	noticeWait time.Duration // after so long, a bid with no notice is refunded
	clock      weir.Clock    // of the caps and budgets, or nil for real time
}

type server struct {
	config
	segments         [segmentCount]segment
	bidders, budgets *engine.Engine
	caps             *freqcap.Capper[uint64]
	losses           *weir.Limiter[string] // lets each bid's loss through once
	metrics          *prometheus.Registry
	capCheck         prometheus.Histogram
}

func newServer(ctx context.Context, c config) (*server, error) {
	segments, items := newCatalog()
	s := &server{config: c, segments: segments, metrics: prometheus.NewRegistry()}
	s.capCheck = prometheus.NewHistogram(prometheus.HistogramOpts{
		Name: "adserver_cap_check_seconds", Help: "Time to check every candidate's frequency caps.",
		Buckets: prometheus.ExponentialBuckets(2e-6, 2, 12),
	})
	s.metrics.MustRegister(s.capCheck, collectors.NewGoCollector())
	today := time.Now()
	var capsClock freqcap.Option
	budgetOptions, err := c.storage(ctx)
	if c.clock != nil {
		today = c.clock.Now()
		capsClock = freqcap.WithClock(c.clock)
		budgetOptions = append(budgetOptions, engine.WithClock(c.clock))
	}
	var capsErr, lossesErr, biddersErr error
	s.caps, capsErr = freqcap.New[uint64](items, capsClock)
	s.losses, lossesErr = weir.New[string](weir.TokenBucket(1, c.noticeWait, 1))
	s.bidders, biddersErr = s.newEngine("bidders", bidderPolicy)
	if err := errors.Join(err, capsErr, lossesErr, biddersErr); err != nil {
		return nil, err
	}
	if err := s.loadCaps(); err != nil {
		return nil, err
	}
	s.budgets, err = s.newEngine("budgets", budgetPolicy, budgetOptions...)
	if err != nil {
		return nil, err
	}
	return s, s.bookFlights(today.UTC())
}

// storage says where the budgets and open bids are kept.
func (c config) storage(ctx context.Context) ([]engine.Option, error) {
	switch {
	case c.redis != "":
		client := redis.NewClient(&redis.Options{Addr: c.redis, ContextTimeoutEnabled: true})
		store, err := weirredis.NewStore(client, weirredis.WithFailClosed())
		if err != nil {
			return nil, err
		}
		return []engine.Option{engine.WithStore(store), engine.WithAdvance(0)}, store.Check(ctx)
	case c.dir != "":
		return []engine.Option{engine.WithSnapshot(filepath.Join(c.dir, "budgets"), saveEvery)}, nil
	}
	return nil, nil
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
	mux.HandleFunc("POST /loss", func(w http.ResponseWriter, r *http.Request) {
		answer(w, s.settle(r.Context(), r.FormValue("id"), false, 0))
	})
	mux.Handle("GET /metrics", promhttp.HandlerFor(s.metrics, promhttp.HandlerOpts{}))
	mux.Handle("/debug/pprof/", http.DefaultServeMux)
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
	answer(w, s.settle(r.Context(), r.FormValue("id"), true, int64(paid)))
}

func answer(w http.ResponseWriter, err error) {
	switch {
	case err == nil:
		w.WriteHeader(http.StatusNoContent)
	case errors.Is(err, engine.ErrUnknownGrant):
		http.Error(w, err.Error(), http.StatusNotFound)
	case errors.Is(err, errOverBid):
		http.Error(w, err.Error(), http.StatusBadRequest)
	default: // Redis or the disk has failed, so the caller should try again
		http.Error(w, err.Error(), http.StatusServiceUnavailable)
	}
}
