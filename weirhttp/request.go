package weirhttp

import (
	"context"
	"net/http"
	"strings"

	"github.com/weir/weir/engine"
	"github.com/weir/weir/internal/admit"
)

// granted holds the handler's copy of a request, its context and its writer, so that all take one allocation.
type granted struct {
	scope   admit.Scope
	request http.Request
	writer  writer
}

func (g *granted) finish() {
	if g.writer.wasStream(&g.request) {
		g.scope.MarkStream()
	}
	g.scope.Finish()
}

// ResultFrom returns the Result of the innermost Quota that granted the request whose
// context is ctx.
//
// It is the very Result that Quota settles and finishes, so what a handler does to it with
// Engine.Cancel or Settle is not done again. Do not copy it, nor use it from two goroutines
// or once Quota has returned, as a handler under an inner http.TimeoutHandler might.
func ResultFrom(ctx context.Context) (*engine.Result, bool) {
	return admit.HTTP.ResultFrom(ctx)
}

// ReportCost gives the true cost of the request whose context is ctx, to every Quota
// in front of its handler. The last report counts. One that comes after Quota has returned,
// as under http.TimeoutHandler, is charged at once, but cannot lower an earlier report.
//
// It returns false if no Quota took the report, as when cost is negative.
func ReportCost(ctx context.Context, cost int64) (heard bool) {
	return admit.HTTP.ReportCost(ctx, cost)
}

// ReportNamedCost is ReportCost for one of a policy's named costs, also one that the
// request did not give. A Quota whose policy does not use the name ignores it.
func ReportNamedCost(ctx context.Context, name string, cost int64) (heard bool) {
	return admit.HTTP.ReportNamedCost(ctx, name, cost)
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
