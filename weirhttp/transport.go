package weirhttp

import (
	"context"
	"errors"
	"net/http"
	"strings"
	"sync"
	"time"

	"github.com/weir/weir"
	"github.com/weir/weir/internal/admit"
	"github.com/weir/weir/internal/pace"
)

// Transport is an [http.RoundTripper] that sends each key's requests no faster than
// its Limiter allows, nor than the server asks with Retry-After, RateLimit or
// X-RateLimit fields. After a 429 that gives no wait, it backs off by itself. It never
// retries: a 429 is returned like any other response.
//
// The price is a round trip: a key's first request, and the first after a hold, goes
// alone, and the next waits up to a second for its answer.
//
// The zero Transport obeys servers only. Do not change or copy one that has been used.
type Transport struct {
	// Base sends the requests. The default is http.DefaultTransport.
	Base http.RoundTripper
	// Limiter, if not nil, is charged one unit for each request.
	Limiter *weir.Limiter[string]
	// Key groups the requests that share a limit. The default is the URL's host in
	// lower case, with its port unless that is the scheme's own.
	Key func(*http.Request) string
	// MaxWait bounds what a server can ask for. A longer hold is cut to it, and a request
	// that several would delay for longer fails. If it is not positive, it is 10 minutes.
	MaxWait time.Duration

	once sync.Once
	gate *pace.Gate
}

// RoundTrip waits for the request's turn, and sends it. It fails as soon as it knows that
// the wait would outlast the request's deadline, with an error that matches both
// [weir.ErrLimited] and [context.DeadlineExceeded], and whose Timeout method is true.
func (t *Transport) RoundTrip(r *http.Request) (*http.Response, error) {
	t.once.Do(func() { t.gate = admit.NewGate(t.Limiter, t.MaxWait, true) })
	key := t.Key
	if key == nil {
		key = hostKey
	}
	call, err := t.gate.Wait(r.Context(), key(r))
	if err != nil {
		if r.Body != nil {
			_ = r.Body.Close() // err is the one that matters
		}
		if errors.Is(err, context.DeadlineExceeded) {
			err = timeoutError{err}
		}
		return nil, err
	}
	var advice pace.Advice
	defer func() { call.Done(advice) }()
	resp, err := t.base().RoundTrip(r)
	if err == nil && resp != nil {
		advice = readAdvice(resp, time.Now())
	}
	return resp, err
}

// timeoutError makes the Timeout method of a url.Error true, which does not look into wrapped errors.
type timeoutError struct{ error }

func (timeoutError) Timeout() bool   { return true }
func (e timeoutError) Unwrap() error { return e.error }

// CloseIdleConnections closes those of Base, if it has such a method.
func (t *Transport) CloseIdleConnections() {
	(&http.Client{Transport: t.base()}).CloseIdleConnections()
}

func (t *Transport) base() http.RoundTripper {
	if t.Base == nil {
		return http.DefaultTransport
	}
	return t.Base
}

func hostKey(r *http.Request) string {
	if r.URL == nil {
		return "" // Base reports it
	}
	port := ":80"
	if r.URL.Scheme == "https" {
		port = ":443"
	}
	return strings.TrimSuffix(strings.ToLower(r.URL.Host), port)
}
