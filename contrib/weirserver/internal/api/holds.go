package api

import (
	"context"
	"crypto/rand"
	"encoding/hex"
	"errors"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/weir/weir"
	"github.com/weir/weir/engine"
)

// fewHeld is how many grants a tenant may have out of the last quarter of a pool.
const fewHeld = 4

var (
	errTenantHolds = errors.New("the tenant holds too many grants")
	errServerHolds = errors.New("the server holds too many grants")
	errClosed      = errors.New("the server is shutting down")
)

// holds keeps grants until they are settled, cancelled or lapse. Each ends exactly once.
//
// Half of the room is for the tenants that are listed or set, and half for the rest, so made-up
// tenants cannot shut out a listed one. The last quarter of each half is for tenants that hold
// few, so it takes thousands of tenants to fill it.
type holds struct {
	engine             *engine.Engine
	perPool, perTenant int
	ending             sync.WaitGroup // counts the grants that are kept and have not ended

	mu               sync.Mutex
	grants           map[string]*held
	byTenant         map[string]int
	listed, unlisted int
	closed           bool
}

// place is room for one grant.
type place struct {
	tenant string
	pool   *int
}

type held struct {
	place
	lapse *time.Timer

	mu     sync.Mutex
	result engine.Result
	ended  bool
}

func newHolds(e *engine.Engine, most, perTenant int) *holds {
	return &holds{engine: e, perPool: most / 2, perTenant: perTenant, grants: map[string]*held{}, byTenant: map[string]int{}}
}

// reserve returns a place, which must go to keep or release.
func (h *holds) reserve(tenant string) (place, error) {
	p := place{strings.Clone(tenant), &h.unlisted}
	if _, ok := h.engine.Tenant(tenant); ok {
		p.pool = &h.listed
	}
	h.mu.Lock()
	defer h.mu.Unlock()
	switch own, free := h.byTenant[tenant], h.perPool-*p.pool; {
	case h.closed:
		return p, errClosed
	case own >= h.perTenant:
		return p, errTenantHolds
	case free <= 0, free <= h.perPool/4 && own >= fewHeld:
		return p, errServerHolds
	}
	h.byTenant[p.tenant]++
	*p.pool++
	return p, nil
}

func (h *holds) release(p place) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.vacate(p)
}

func (h *holds) vacate(p place) {
	*p.pool--
	h.byTenant[p.tenant]--
	if h.byTenant[p.tenant] == 0 {
		delete(h.byTenant, p.tenant)
	}
}

// keep takes over *res for d, and returns its id. After close it returns "", and *res stays the caller's.
func (h *holds) keep(p place, res *engine.Result, d time.Duration) string {
	var random [16]byte
	_, _ = rand.Read(random[:]) // it never fails
	id := hex.EncodeToString(random[:])
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.closed {
		h.vacate(p)
		return ""
	}
	h.ending.Add(1)
	h.grants[id] = &held{place: p, result: *res, lapse: time.AfterFunc(d, func() { h.lapse(id) })}
	return id
}

// end hands a grant to f, which must finish it. If f finds its own input invalid and returns
// weir.ErrInvalid, the grant stays held. Callers that race for a grant take turns until it has ended.
func (h *holds) end(id string, f func(*engine.Result) error) (found bool, err error) {
	h.mu.Lock()
	g := h.grants[id]
	h.mu.Unlock()
	if g == nil {
		return false, nil
	}
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.ended {
		return false, nil
	}
	defer func() {
		if !errors.Is(err, weir.ErrInvalid) {
			h.forget(id, g)
		}
	}()
	return true, f(&g.result)
}

func (h *holds) forget(id string, g *held) {
	g.ended = true
	g.lapse.Stop()
	h.mu.Lock()
	defer h.mu.Unlock()
	delete(h.grants, id)
	h.vacate(g.place)
	h.ending.Done()
}

// lapse frees a grant's slots. Its charge stands, or never settling would be a way round a limit.
func (h *holds) lapse(id string) {
	_, _ = h.end(id, func(res *engine.Result) error {
		finish(context.Background(), h.engine, res)
		return nil
	})
}

func (h *holds) close() {
	h.mu.Lock()
	h.closed = true
	ids := slices.Collect(maps.Keys(h.grants))
	h.mu.Unlock()
	// With a store each is a round trip, so some go at once.
	for some := range slices.Chunk(ids, len(ids)/16+1) {
		go func() {
			for _, id := range some {
				h.lapse(id)
			}
		}()
	}
	h.ending.Wait()
}
