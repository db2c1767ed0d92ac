package weirhttp

import (
	"context"
	"net/http"
	"strings"
	"sync/atomic"
)

// costContext holds the cost that a handler reports, or -1.
type costContext struct {
	context.Context
	cost  atomic.Int64
	outer *costContext // of a Quota further out
}

type costKey struct{}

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

// withCost returns a copy of r that ReportCost can reach, in one allocation.
func withCost(r *http.Request) (*http.Request, *costContext) {
	both := new(struct {
		request http.Request
		ctx     costContext
	})
	c := &both.ctx
	c.Context = r.Context()
	c.outer, _ = c.Context.Value(costKey{}).(*costContext)
	c.cost.Store(-1)
	both.request = *r.WithContext(c)
	return &both.request, c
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
