package weirhttp

import (
	"context"
	"net/http"
	"runtime"
	"sync/atomic"

	"github.com/weir/weir/engine"
	"github.com/weir/weir/internal/admit"
)

// Shed keeps a server answering under overload. It limits the requests in flight to a number, from
// 1 to 1,000, that it finds from how long they take. The others get a 503 with Retry-After at once.
// It does not tell clients apart: for that, use Quota with a fair in-flight auto limit.
//
// All handlers that one Shed wraps share its limit. A response that is hijacked, or is an event
// stream, stops counting when it starts. Shed sees that only on the server's own ResponseWriter,
// so put it outside middleware that wraps that. Of the options, only WithSkip has an effect.
func Shed(opts ...Option) func(http.Handler) http.Handler {
	o := newOptions(opts)
	e, err := engine.New(&engine.Policy{
		Global:      []engine.Rule{{Name: "shed", Limit: "in-flight auto"}},
		DefaultPlan: "all",
		Plans:       map[string][]engine.Rule{"all": nil},
	})
	if err != nil {
		panic(err) // the policy is fixed, and valid
	}
	return func(next http.Handler) http.Handler {
		return o.skipping(next, func(w http.ResponseWriter, r *http.Request) {
			var request engine.Request
			res, _ := e.Take(r.Context(), request) // an empty request is valid, and there is no store
			if !res.Allowed {
				v := admit.Verdict(&request, &res)
				o.deny(w, r, &v)
				return
			}
			s := &slot{ctx: r.Context(), engine: e, result: res}
			s.writer = writer{ResponseWriter: w, slot: s}
			defer func() { s.free(s.writer.wasStream(r)) }()

			// When the CPUs are full, requests wait in Go's scheduler, before any middleware. Each
			// would then run alone and look quick, however long the queue. Going to the back of the
			// queue lets those in it be counted or refused first, and adds its wait to this one's time.
			runtime.Gosched()
			next.ServeHTTP(s.writer.forHandler(), r)
		})
	}
}

// slot is one request's place under Shed. It is not an admit.Scope, which would hide an outer
// Quota's from ResultFrom.
type slot struct {
	ctx    context.Context
	engine *engine.Engine
	result engine.Result
	freed  atomic.Bool
	writer writer
}

// free acts once. The time that a stream has taken is not a sample.
func (s *slot) free(isStream bool) {
	if s.freed.Swap(true) {
		return
	}
	_ = s.engine.Finish(admit.FinishContext(s.ctx, isStream), &s.result) // only a store could fail
}
