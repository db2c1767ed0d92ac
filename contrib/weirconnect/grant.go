package weirconnect

import (
	"context"
	"errors"
	"log/slog"
	"sync"

	"github.com/weir/weir/engine"
)

// grant is a call that one Quota has let through.
type grant struct {
	outer  *grant // of a Quota further out
	result engine.Result

	mu    sync.Mutex // a goroutine that reports may outlive its handler
	cost  int64      // as reported, or -1
	named map[string]int64
}

type grantKey struct{}

func grantOf(ctx context.Context) *grant {
	g, _ := ctx.Value(grantKey{}).(*grant)
	return g
}

// ResultFrom returns the Result of the innermost Quota that granted the call whose context is ctx.
//
// It is the very Result that Quota settles and finishes, so what a handler does to it with
// Engine.Cancel or Settle is not done again. Do not copy it, nor use it from two goroutines
// or after the handler returns.
func ResultFrom(ctx context.Context) (*engine.Result, bool) {
	if g := grantOf(ctx); g != nil {
		return &g.result, true
	}
	return nil, false
}

// ReportCost gives the true cost of the call whose context is ctx, to every Quota in front
// of its handler. The last report before the handler ends counts. It returns false, and
// does nothing, if cost is negative or there is no Quota.
func ReportCost(ctx context.Context, cost int64) (heard bool) {
	return cost >= 0 && report(ctx, func(g *grant) { g.cost = cost })
}

// ReportNamedCost is ReportCost for one of a policy's named costs, also one that the
// request did not give. A Quota whose policy does not use the name ignores it.
func ReportNamedCost(ctx context.Context, name string, cost int64) (heard bool) {
	return cost >= 0 && report(ctx, func(g *grant) {
		if g.named == nil {
			g.named = map[string]int64{}
		}
		g.named[name] = cost
	})
}

func report(ctx context.Context, record func(*grant)) (heard bool) {
	for g := grantOf(ctx); g != nil; g = g.outer {
		g.mu.Lock()
		record(g)
		g.mu.Unlock()
		heard = true
	}
	return heard
}

// finish settles what was reported, and frees the slots. The engine does each only once.
func (g *grant) finish(ctx context.Context, e *engine.Engine) {
	g.mu.Lock()
	defer g.mu.Unlock()
	var err error
	if g.cost >= 0 {
		err = e.Settle(ctx, &g.result, g.cost)
	}
	for name, cost := range g.named {
		err = errors.Join(err, e.SettleCost(ctx, &g.result, name, cost))
	}
	if err = errors.Join(err, e.Finish(ctx, &g.result)); err != nil {
		slog.WarnContext(ctx, "weirconnect: could not settle or finish a call", "error", err)
	}
}
