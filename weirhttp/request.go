package weirhttp

import (
	"context"
	"errors"
	"log/slog"
	"net/http"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/weir/weir/engine"
)

// scope is the context of a request that a Quota has granted. It holds the handler's copy
// of the request too, so that both take one allocation.
type scope struct {
	context.Context
	outer   *scope                   // of a Quota further out
	cost    atomic.Int64             // as reported, or -1
	named   atomic.Pointer[sync.Map] // of int64 by name, from the first report on
	request http.Request
	result  engine.Result
}

type scopeKey struct{}

func (s *scope) Value(key any) any {
	if key == (scopeKey{}) {
		return s
	}
	return s.Context.Value(key)
}

func scopeOf(ctx context.Context) *scope {
	s, _ := ctx.Value(scopeKey{}).(*scope)
	return s
}

// withScope returns a copy of r, and the scope that is its context.
func withScope(r *http.Request, res *engine.Result) (*http.Request, *scope) {
	s := new(scope)
	s.Context, s.result = r.Context(), *res
	s.outer = scopeOf(s.Context)
	s.cost.Store(-1)
	s.request = *r.WithContext(s)
	return &s.request, s
}

// ResultFrom returns the Result of the innermost Quota that granted the request whose
// context is ctx.
//
// It is the very Result that Quota settles and finishes, so what a handler does to it with
// Engine.Cancel or Settle is not done again. Do not copy it, nor use it from two goroutines
// or once Quota has returned: put http.TimeoutHandler outside Quota.
func ResultFrom(ctx context.Context) (*engine.Result, bool) {
	if s := scopeOf(ctx); s != nil {
		return &s.result, true
	}
	return nil, false
}

// ReportCost gives the true cost of the request whose context is ctx, to every Quota
// in front of its handler. The last report before the handler ends counts. It
// returns false, and does nothing, if cost is negative or there is no Quota.
func ReportCost(ctx context.Context, cost int64) (heard bool) {
	for s := scopeOf(ctx); s != nil && cost >= 0; s = s.outer {
		s.cost.Store(cost)
		heard = true
	}
	return heard
}

// ReportNamedCost is ReportCost for one of a policy's named costs, also one that the
// request did not give. A Quota whose policy does not use the name ignores it.
func ReportNamedCost(ctx context.Context, name string, cost int64) (heard bool) {
	for s := scopeOf(ctx); s != nil && cost >= 0; s = s.outer {
		if s.named.Load() == nil {
			s.named.CompareAndSwap(nil, new(sync.Map))
		}
		s.named.Load().Store(name, cost)
		heard = true
	}
	return heard
}

// finish settles what was reported, and frees the slots. The engine does each only once.
func (s *scope) finish(e *engine.Engine) {
	var err error
	if cost := s.cost.Load(); cost >= 0 {
		err = e.Settle(s, &s.result, cost)
	}
	if named := s.named.Load(); named != nil {
		for name, cost := range named.Range {
			err = errors.Join(err, e.SettleCost(s, &s.result, name.(string), cost.(int64)))
		}
	}
	// Only a store can fail here, and the response may be gone already.
	if err = errors.Join(err, e.Finish(s, &s.result)); err != nil {
		slog.WarnContext(s, "weirhttp: could not settle or finish a request", "error", err)
	}
}

// handBack gives r what net/http has recorded on its copy: outer middleware reads
// the pattern, and the server removes the files of the multipart form. It writes only
// what has changed, since other goroutines may be reading r.
func handBack(r, used *http.Request) {
	if r.MultipartForm != used.MultipartForm {
		r.MultipartForm = used.MultipartForm
	}
	if r.Form == nil && used.Form != nil {
		r.Form = used.Form
	}
	if r.PostForm == nil && used.PostForm != nil {
		r.PostForm = used.PostForm
	}
	if r.Pattern == used.Pattern {
		return
	}
	r.Pattern = used.Pattern
	for segment := range strings.SplitSeq(used.Pattern, "/") {
		if name, ok := strings.CutPrefix(segment, "{"); ok && name != "$}" {
			name = strings.TrimRight(name, ".}")
			r.SetPathValue(name, used.PathValue(name))
		}
	}
}
