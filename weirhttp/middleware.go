// Package weirhttp puts a limiter or a quota engine in front of net/http handlers.
//
// A denial is a 429 with Retry-After and an RFC 9457 problem body. A response
// carries the RateLimit and RateLimit-Policy fields of the limit that binds, if any. The
// ResponseWriter is never wrapped, so streaming, Flush and Hijack work as before.
package weirhttp

import (
	"context"
	"errors"
	"log/slog"
	"net/http"
	"path"
	"sync/atomic"
	"time"

	"github.com/weir/weir"
	"github.com/weir/weir/engine"
	"github.com/weir/weir/internal/ratio"
)

// Limit charges each request one unit under its key. It never delays a request. A
// key over 4,096 bytes gets a 400.
func Limit(l *weir.Limiter[string], key func(*http.Request) string, opts ...Option) func(http.Handler) http.Handler {
	o := newOptions(opts)
	return func(next http.Handler) http.Handler {
		return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			d := l.Take(key(r), 1)
			if errors.Is(d.Err(), weir.ErrInvalid) {
				badRequest(w)
				return
			}
			limit := l.Limit()
			res := engine.Result{
				Allowed: d.Allowed, Name: o.name, Quota: limit.Burst(), Window: window(limit),
				Remaining: d.Remaining, RetryAfter: d.RetryAfter, ResetAfter: d.ResetAfter,
			}
			if o.answer(w, r, &res) {
				next.ServeHTTP(w, r)
			}
		})
	}
}

// window returns the time that a limit's Burst is for.
func window(l weir.Limit) time.Duration {
	if l.N() == 0 {
		return l.Period()
	}
	return time.Duration(min(ratio.Ceil(uint64(l.Burst()), uint64(l.Period()), uint64(l.N())), uint64(weir.Never)))
}

// Quota decides each request with e. When the handler returns or panics, Quota
// settles the cost that it gave to ReportCost, and frees its in-flight slots. A
// request that e finds invalid gets a 400.
//
// A Route that starts with a slash is cleaned first, so that //search and
// /a/../search cannot slip past a limit on /search.
func Quota(e *engine.Engine, req func(*http.Request) engine.Request, opts ...Option) func(http.Handler) http.Handler {
	o := newOptions(opts)
	return func(next http.Handler) http.Handler {
		return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			request := req(r)
			if path.IsAbs(request.Route) {
				request.Route = path.Clean(request.Route)
			}
			res, err := e.Take(r.Context(), request)
			if err != nil {
				badRequest(w)
				return
			}
			if !o.answer(w, r, &res) {
				return
			}
			ctx := withCost(r.Context())
			defer finish(ctx, e, &res)
			next.ServeHTTP(w, r.WithContext(ctx))
		})
	}
}

// costContext holds the cost that a handler reports, or -1.
type costContext struct {
	context.Context
	cost  atomic.Int64
	outer *costContext // of a Quota further out
}

type costKey struct{}

func withCost(parent context.Context) *costContext {
	c := &costContext{Context: parent}
	c.outer, _ = parent.Value(costKey{}).(*costContext)
	c.cost.Store(-1)
	return c
}

func (c *costContext) Value(key any) any {
	if key == (costKey{}) {
		return c
	}
	return c.Context.Value(key)
}

// ReportCost gives the true cost of the request whose context is ctx, to every Quota
// in front of its handler. The last report before the handler ends counts. It
// returns false, and does nothing, if cost is negative or there is no Quota.
func ReportCost(ctx context.Context, cost int64) bool {
	c, ok := ctx.Value(costKey{}).(*costContext)
	for ; c != nil && cost >= 0; c = c.outer {
		c.cost.Store(cost)
	}
	return ok && cost >= 0
}

func finish(ctx *costContext, e *engine.Engine, res *engine.Result) {
	var err error
	if cost := ctx.cost.Load(); cost >= 0 {
		err = e.Settle(ctx, res, cost)
	}
	// Only a store can fail here, and the response may be gone already.
	if err = errors.Join(err, e.Finish(ctx, res)); err != nil {
		slog.WarnContext(ctx, "weirhttp: could not settle or finish a request", "error", err)
	}
}
