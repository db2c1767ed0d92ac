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

// newHTTPServer bounds all but the size of a body, which each route does for itself. It needs a
// gate with HTTP meters. It speaks only HTTP/1: HTTP/2 compresses headers, so that the bytes that
// were read would say nothing about the memory that they take.
func (s *server) newHTTPServer(h http.Handler) *http.Server {
	var protocols http.Protocols
	protocols.SetHTTP1(true)
	return &http.Server{
		Handler:        metered(h),
		ConnState:      endRequest,
		Protocols:      &protocols,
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
	mux.HandleFunc("OPTIONS /healthcheck", s.healthcheck) // HAProxy's default check
	b := s.backend
	if b.api == nil {
		mux.Handle("/json", proxiesOnly(s.http, s.api.Trusted, envoy.JSON(b.envoy)))
		return mux
	}
	mux.Handle("/v1/auth", s.guardIdentity(b.timed(b.api.Auth())))
	decisions := private(s.http, s.token, b.timed(b.api.Decisions()))
	// Exact patterns are matched without allocating.
	for _, route := range []string{"take", "peek", "charge", "settle", "cancel", "extend"} {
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
	admin := http.NewServeMux()
	// There is no cmdline: it would show the password in -redis.
	admin.HandleFunc("GET /debug/pprof/", pprof.Index)
	admin.HandleFunc("GET /debug/pprof/profile", pprof.Profile)
	admin.HandleFunc("GET /debug/pprof/trace", pprof.Trace)
	mux := http.NewServeMux()
	mux.Handle("/", s.adminOnly(admin))
	mux.Handle("GET /metrics", s.eitherToken(b.metrics()))
	if b.api != nil {
		admin.Handle("/v1/", b.api.Admin())
		mux.Handle("GET /openapi.yaml", s.eitherToken(http.HandlerFunc(serveOpenAPI)))
	}
	return noWebPages(s.admin, mux)
}

func serveOpenAPI(w http.ResponseWriter, _ *http.Request) {
	w.Header().Set("Content-Type", "application/yaml")
	_, _ = w.Write(api.OpenAPI)
}
