package engine

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/weir/weir/engine/internal/advance"
	"github.com/weir/weir/engine/internal/remote"
	"github.com/weir/weir/engine/internal/usage"
)

// loadMargin is how long after the load a call may still have terms from before it.
const loadMargin = time.Second

// loadGate stands before the store of an Engine that could not load its tenants in New. Until
// they are loaded, every call fails as the load did. So no tenant is charged under a plan that is not its own.
type loadGate struct {
	remote.Store
	records  *usage.Records
	replicas int64                       // for FallbackLocal
	failure  atomic.Pointer[loadFailure] // nil once they are loaded
	loadedAt atomic.Int64
}

func newLoadGate(e *Engine, failed *loadFailure) *loadGate {
	g := &loadGate{Store: e.remote.Store, records: e.records, replicas: e.translator.replicas}
	g.failure.Store(failed)
	return g
}

// note takes the outcome of a load. After one has succeeded, the gate stays open. g may be nil.
func (g *loadGate) note(failed *loadFailure) {
	for g != nil {
		old := g.failure.Load()
		if old == nil {
			return
		}
		g.loadedAt.Store(g.records.Clock().Exact())
		if g.failure.CompareAndSwap(old, failed) {
			return
		}
	}
}

// Do implements remote.Store.
func (g *loadGate) Do(ctx context.Context, calls ...*remote.Call) {
	switch c := calls[0]; {
	case g.refuses(calls...):
	case c.Op == usage.Charge && !c.SpentAt.IsZero() && c.SpentAt.Before(g.records.Clock().Wall().Time(g.marginEnds())):
		g.payEarly(ctx, c)
	default:
		g.Store.Do(ctx, calls...)
	}
}

// Draw implements remote.Store.
func (g *loadGate) Draw(c *remote.Call, lot int64, hold time.Duration) advance.Drawn {
	if g.refuses(c) {
		return advance.Drawn{}
	}
	return g.Store.Draw(c, lot, hold)
}

func (g *loadGate) marginEnds() int64 { return g.loadedAt.Load() + int64(loadMargin) }

// refuses fails the calls, if they must not go to the store.
func (g *loadGate) refuses(calls ...*remote.Call) bool {
	failed := g.failure.Load()
	if failed == nil && g.outdated(calls) {
		failed = &loadFailure{err: errOutdated}
	}
	if failed == nil {
		return false
	}
	for _, c := range calls {
		c.StoreErr = fmt.Errorf("the stored tenants are not loaded yet: %w", failed.err)
		c.Fallback = remote.Fallback(failed.fallback)
		c.Replicas = 0 // a share of a limit that it does not know is nothing
		if failed.fallback == FallbackLocal {
			c.Replicas = g.replicas
		}
	}
	return true
}

var errOutdated = errors.New("the request began before they were")

// outdated reports whether a request found its tenant's terms just before the load ended.
func (g *loadGate) outdated(calls []*remote.Call) bool {
	if g.records.Clock().Exact() >= g.marginEnds() {
		return false
	}
	for _, c := range calls {
		if c.Op <= usage.Charge && c.SpentAt.IsZero() && c.Pending == nil && c.Terms != g.records.Terms(c.Tenant) {
			return true
		}
	}
	return false
}

// payEarly pays for what was spent before the load, but only to limits that the tenant really has.
func (g *loadGate) payEarly(ctx context.Context, c *remote.Call) {
	checks := c.Checks()
	costs := make([]int64, len(checks))
	for i := range checks {
		k := &checks[i]
		costs[i] = k.Cost
		if !g.records.InForce(c.Tenant, k.Column) {
			k.Cost = 0
		}
	}
	g.Store.Do(ctx, c)
	for i := range checks {
		checks[i].Cost = costs[i]
	}
}
