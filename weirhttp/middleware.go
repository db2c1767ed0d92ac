// Package weirhttp puts a limiter or a quota engine in front of net/http handlers.
//
// A denial is a 429 with Retry-After and an RFC 9457 problem body, or a 503 if the server is
// overloaded, there is no room for a new key or a store has failed closed. A response carries the RateLimit and
// RateLimit-Policy fields of the limit that binds, if any. A ResponseWriter of the
// program's own type is never wrapped. The server's is, and streaming,
// Flush and Hijack work as before.
package weirhttp

import (
	"net/http"

	"github.com/weir/weir"
	"github.com/weir/weir/engine"
	"github.com/weir/weir/internal/admit"
	"github.com/weir/weir/internal/verdict"
)

// Limit charges each request one unit under its key. It never delays a request. A
// key over 4,096 bytes gets a 400.
func Limit(l *weir.Limiter[string], key func(*http.Request) string, opts ...Option) func(http.Handler) http.Handler {
	o := newOptions(opts)
	return func(next http.Handler) http.Handler {
		return o.skipping(next, func(w http.ResponseWriter, r *http.Request) {
			v, err := admit.Limit(l, key(r), o.name)
			switch {
			case err != nil:
				badRequest(w, err)
			case !v.Allowed():
				o.deny(w, r, &v)
			default:
				o.serve(next, &writer{ResponseWriter: w}, r, &v)
			}
		})
	}
}

// Quota decides each request with e. When the handler returns or panics, Quota
// settles the costs that it gave to ReportCost and ReportNamedCost, and frees its
// in-flight slots. If req leaves Method empty, it is the request's. A request that e
// finds invalid gets a 400.
//
// The handler gets a copy of the request. When it ends, the original is given the
// copy's Pattern, path values and parsed forms.
func Quota(e *engine.Engine, req func(*http.Request) engine.Request, opts ...Option) func(http.Handler) http.Handler {
	o := newOptions(opts)
	return func(next http.Handler) http.Handler {
		return o.skipping(next, func(w http.ResponseWriter, r *http.Request) {
			request := req(r)
			if request.Method == "" {
				request.Method = r.Method
			}
			res, err := e.Take(r.Context(), request)
			if err != nil {
				badRequest(w, err)
				return
			}
			if !res.Allowed {
				v := admit.Verdict(&request, &res)
				o.deny(w, r, &v)
				return
			}
			g := new(granted)
			g.scope.Open(r.Context(), admit.HTTP, e)
			g.scope.Keep(&request, &res)
			g.writer.ResponseWriter = w
			defer g.finish()
			g.request = *r.WithContext(&g.scope)
			defer handBack(r, &g.request)
			v := admit.VerdictAfterCharge(&g.scope, e, &request, &res)
			o.serve(next, &g.writer, &g.request, &v)
		})
	}
}

// skipping returns decide, or a handler that passes it by as WithSkip says.
func (o *options) skipping(next http.Handler, decide http.HandlerFunc) http.Handler {
	if o.skip == nil {
		return decide
	}
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if o.skip(r) {
			next.ServeHTTP(w, r)
		} else {
			decide(w, r)
		}
	})
}

// serve runs the handler of a request that was granted. out is new.
func (o *options) serve(next http.Handler, out *writer, r *http.Request, v *verdict.Verdict) {
	if v.HasQuota() {
		o.describe(&out.own, v)
		out.sent = out.own
		out.sent.merge(out.ResponseWriter.Header(), tighter)
	}
	next.ServeHTTP(out.forHandler(), r)
	out.beforeHeader(http.StatusOK)
}
