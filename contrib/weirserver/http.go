package main

import (
	"io"
	"log/slog"
	"net/http"
	"net/http/pprof"
	"time"

	"github.com/weir/weir/contrib/weirserver/internal/api"
	"github.com/weir/weir/contrib/weirserver/internal/envoy"
)

const (
	// /v1/auth is sent a client's own headers, with its cookies.
	maxHeaderBytes = 64 << 10
	// Longer than proxies keep an idle connection, so that none is closed under a request.
	idleTimeout  = 3 * time.Minute
	writeTimeout = 30 * time.Second
)

// newHTTPServer bounds all but the size of a body, which each route does for itself.
func (s *server) newHTTPServer(h http.Handler) *http.Server {
	return &http.Server{
		Handler:        h,
		TLSConfig:      s.tls.Clone(),
		MaxHeaderBytes: maxHeaderBytes,
		ReadTimeout:    s.readTimeout,
		WriteTimeout:   s.readTimeout + writeTimeout,
		IdleTimeout:    idleTimeout,
		ErrorLog:       slog.NewLogLogger(slog.Default().Handler(), slog.LevelWarn),
	}
}

func (s *server) decisionRoutes() http.Handler {
	mux := http.NewServeMux()
	mux.HandleFunc("GET /healthcheck", s.healthcheck)
	b := s.backend
	if b.api == nil {
		mux.Handle("/json", proxiesOnly(s.http, s.api.Trusted, envoy.JSON(b.envoy)))
		return mux
	}
	mux.Handle("/v1/auth", b.timed(b.api.Auth()))
	decisions := private(s.http, s.token, b.timed(b.api.Decisions()))
	// Exact patterns are matched without allocating.
	for _, route := range []string{"take", "peek", "charge", "settle", "cancel"} {
		mux.Handle("/v1/"+route, decisions)
	}
	return mux
}

// healthcheck answers as envoyproxy/ratelimit's does.
func (s *server) healthcheck(w http.ResponseWriter, _ *http.Request) {
	if s.stopping.Load() {
		w.WriteHeader(http.StatusInternalServerError)
		return
	}
	_, _ = io.WriteString(w, "OK")
}

func (s *server) adminRoutes() http.Handler {
	b := s.backend
	mux := http.NewServeMux()
	mux.Handle("GET /metrics", b.metrics())
	// There is no cmdline: it would show the password in -redis.
	mux.HandleFunc("GET /debug/pprof/", pprof.Index)
	mux.HandleFunc("GET /debug/pprof/profile", pprof.Profile)
	mux.HandleFunc("GET /debug/pprof/trace", pprof.Trace)
	if b.api != nil {
		mux.Handle("/v1/", b.api.Admin())
		mux.HandleFunc("GET /openapi.yaml", func(w http.ResponseWriter, _ *http.Request) {
			w.Header().Set("Content-Type", "application/yaml")
			_, _ = w.Write(api.OpenAPI)
		})
	}
	return private(s.admin, s.token, mux)
}
