package engine

import (
	"container/heap"
	"context"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"
	"weak"

	"github.com/weir/weir/engine/internal/plan"
	"github.com/weir/weir/engine/internal/usage"
	"github.com/weir/weir/internal/clock"
	"github.com/weir/weir/internal/table"
)

const (
	// What a detached grant takes besides its text, and each of its charges. Both allow for the saved copy.
	detachedBytes, chargeBytes = 500, 150
	// customClockPoll is how often a clock of WithClock is read, since it can move at any time.
	customClockPoll = 20 * time.Millisecond
)

// grants has the detached grants that are in this process: all of them, or with a store those that
// it has yet to take. It has no goroutine but while some grant is expiring.
type grants struct {
	ids usage.IDs

	clock   *clock.Source
	maxNap  time.Duration
	bound   table.Bound
	reports throttle

	// Each is held while expired grants are being ended, here and in the store.
	expiring, polling sync.Mutex
	stopped           atomic.Bool
	poll              *time.Timer // nil unless a store keeps grants

	mu       sync.Mutex // comes after a grant's
	byID     map[string]*detached
	byTenant map[string]*tenantGrants
	byDue    dueHeap
	wake     func()
	timer    *time.Timer
}

type tenantGrants struct {
	all   map[*detached]struct{}
	bytes int64
}

// startGrants comes after the restore, before anybody else has e.
func (e *Engine) startGrants() {
	g := &e.grants
	g.clock = e.clock
	g.maxNap = maxDetached
	if e.customClock != nil {
		g.maxNap = customClockPoll
	}
	g.bound.Init(e.maxKeys)
	if e.catalog.Memory != nil {
		g.bound.Memory = e.catalog.Memory
	}
	g.byID = map[string]*detached{}
	g.byTenant = map[string]*tenantGrants{}
	g.wake = e.whileOpen((*Engine).expireDue)
	if e.remote == nil {
		e.restoreGrants()
	} else if e.checkGrantsFeature() == nil {
		e.startPolling()
	}
}

// whileOpen returns f for a timer, which must not keep an Engine that was dropped without Close.
func (e *Engine) whileOpen(f func(*Engine)) func() {
	pointer := weak.Make(e)
	return func() {
		if e := pointer.Value(); e != nil && !e.grants.stopped.Load() {
			f(e)
		}
	}
}

// stopGrants ends the timers, and waits for what they have begun.
func (e *Engine) stopGrants() {
	g := &e.grants
	g.stopped.Store(true)
	g.polling.Lock()
	if g.poll != nil {
		g.poll.Stop()
	}
	g.polling.Unlock()
	g.expiring.Lock()
	defer g.expiring.Unlock()
	g.mu.Lock()
	defer g.mu.Unlock()
	g.setTimer()
}

// expireDue ends the grants in this process whose time is up.
func (e *Engine) expireDue() {
	g := &e.grants
	if g.bound.Len() == 0 {
		return
	}
	g.expiring.Lock()
	defer g.expiring.Unlock()
	now := e.clock.Exact()
	for d := g.firstDue(now); d != nil; d = g.firstDue(now) {
		e.changeGrant(d, func() {
			if now < d.due {
				return // it has just been extended
			}
			if d.shared == nil {
				// An error means that too much is owed to a store. The charges then stand, and the slots lapse.
				_ = e.correctHere(context.Background(), d, correction{kind: freeing})
				_ = e.correctHere(context.Background(), d, correction{kind: expiring, attached: true})
			}
			g.remove(d)
		})
	}
}

// firstDue returns a grant whose time is up. If there is none, it sets the timer for the next.
func (g *grants) firstDue(now int64) *detached {
	g.mu.Lock()
	defer g.mu.Unlock()
	if len(g.byDue) > 0 && g.byDue[0].due <= now {
		return g.byDue[0]
	}
	g.setTimer()
	return nil
}

// setTimer needs g.mu.
func (g *grants) setTimer() {
	if len(g.byDue) == 0 || g.stopped.Load() {
		if g.timer != nil {
			g.timer.Stop()
		}
		return
	}
	nap := min(time.Duration(g.byDue[0].due-g.clock.Exact()), g.maxNap)
	if g.timer == nil {
		g.timer = time.AfterFunc(nap, g.wake)
	} else {
		g.timer.Reset(nap)
	}
}

func (g *grants) find(id string) *detached {
	g.mu.Lock()
	defer g.mu.Unlock()
	return g.byID[id]
}

// of returns a tenant's grants, or all tenants'.
func (g *grants) of(tenant string, everyTenant bool) []*detached {
	g.mu.Lock()
	defer g.mu.Unlock()
	if everyTenant {
		return slices.Clone(g.byDue)
	}
	if own := g.byTenant[tenant]; own != nil {
		return slices.Collect(maps.Keys(own.all))
	}
	return nil
}

// add reports whether there was room for d. It needs d's lock.
//
// Once half of the bound is used, a tenant that holds a sixteenth of it gets no more. Listed tenants
// share a reserve past the bound, as for their keys.
func (g *grants) add(d *detached, forced bool) bool {
	g.mu.Lock()
	defer g.mu.Unlock()
	own := g.byTenant[d.who.Tenant]
	if own == nil {
		own = &tenantGrants{all: map[*detached]struct{}{}}
	}
	spare := g.bound.Reserve(int64(len(own.all)), own.bytes)
	switch {
	case forced:
		spare = table.Unbounded
	case spare == 0 && len(own.all) > 0 && g.bound.Crowded():
		return false
	case d.who.Terms.Origin == plan.ByDefault:
		spare = 0
	}
	if !g.bound.Claim(spare) {
		return false
	}
	d.size = int64(detachedBytes + chargeBytes*len(d.charges) + 2*(len(d.who.Tenant)+len(d.who.Subject)+d.who.Extras.Size()))
	g.bound.Add(0, d.size)
	own.bytes += d.size
	own.all[d] = struct{}{}
	g.byTenant[d.who.Tenant] = own
	g.byID[d.id] = d
	heap.Push(&g.byDue, d)
	if d.place == 1 {
		g.setTimer()
	}
	return true
}

// remove gives d's room back, if it has any. It needs d's lock.
func (g *grants) remove(d *detached) {
	g.mu.Lock()
	defer g.mu.Unlock()
	if d.place == 0 {
		return
	}
	heap.Remove(&g.byDue, d.place-1)
	delete(g.byID, d.id)
	own := g.byTenant[d.who.Tenant]
	own.bytes -= d.size
	delete(own.all, d)
	if len(own.all) == 0 {
		delete(g.byTenant, d.who.Tenant)
	}
	g.bound.Add(-1, -d.size)
	if len(g.byDue) == 0 {
		g.setTimer()
	}
}

// move changes when the time of d, which has been added, is up. It needs d's lock.
func (g *grants) move(d *detached, due int64) {
	g.mu.Lock()
	defer g.mu.Unlock()
	d.due = due
	heap.Fix(&g.byDue, d.place-1)
	g.setTimer()
}

// dueHeap implements heap.Interface.
type dueHeap []*detached

func (h *dueHeap) Len() int           { return len(*h) }
func (h *dueHeap) Less(i, j int) bool { return (*h)[i].due < (*h)[j].due }

func (h *dueHeap) Swap(i, j int) {
	all := *h
	all[i], all[j] = all[j], all[i]
	all[i].place, all[j].place = i+1, j+1
}

func (h *dueHeap) Push(x any) {
	d := x.(*detached)
	*h = append(*h, d)
	d.place = len(*h)
}

func (h *dueHeap) Pop() any {
	last := len(*h) - 1
	d := (*h)[last]
	d.place = 0
	*h = slices.Delete(*h, last, last+1)
	return d
}
