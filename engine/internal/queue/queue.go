// Package queue keeps an engine's waiters in order. Each key of each limit has one queue, across
// tenants. A waiter that an earlier one blocks sleeps without a timer, so the tries for each
// grant do not grow with the queue. The price is one lock, for the keys that have waiters.
package queue

import (
	"cmp"
	"math"
	"slices"
	"sync"
	"sync/atomic"
)

// Key is the hash of a limit's key. Two keys with one hash only wait for each other.
type Key uint64

// Place is a waiter's part in the queue of one key.
type Place struct {
	Key  Key
	Cost int64
	// Blocks is the least cost of the later waiters that must stay behind this one.
	Blocks int64
}

// Everyone is the Blocks of a waiter that nobody may pass.
const Everyone = 1

// Queues holds every queue. It is safe for concurrent use.
type Queues struct {
	count atomic.Int64 // of waiters
	byKey sync.Map     // of *queue; it is written under mu

	mu       sync.Mutex
	arrivals uint64
	waiters  map[*Waiter]bool // true until it has seen a change of its limits
	changed  []*Waiter        // those, in order
}

type queue struct {
	entries   []entry // in order
	leastCost int64   // no entry has a lower one
}

type entry struct {
	*Waiter
	Place
}

// Waiter is one call. Its methods are for that call's goroutine.
type Waiter struct {
	// Woken says that it is worth trying again.
	Woken chan struct{}

	all     *Queues
	tenant  string
	arrival uint64
	places  []Place
	needs   []Place // all its keys, while it sleeps behind another waiter
}

func inOrder(a, b *Waiter) int { return cmp.Compare(a.arrival, b.arrival) }

// Any reports whether anyone waits. It takes no lock.
func (qs *Queues) Any() bool { return qs.count.Load() > 0 }

// Has reports whether anyone waits for k. It takes no lock.
func (qs *Queues) Has(k Key) bool { return qs.find(k) != nil }

func (qs *Queues) find(k Key) *queue {
	found, _ := qs.byKey.Load(k)
	q, _ := found.(*queue)
	return q
}

// Arrive returns a Waiter that comes after all earlier ones. It must Leave.
func (qs *Queues) Arrive(tenant string) *Waiter {
	qs.mu.Lock()
	defer qs.mu.Unlock()
	qs.arrivals++
	w := &Waiter{Woken: make(chan struct{}, 1), all: qs, tenant: tenant, arrival: qs.arrivals}
	if qs.count.Add(1) == 1 {
		qs.waiters = map[*Waiter]bool{} // a new one, since a map never shrinks
	}
	qs.waiters[w] = false
	return w
}

// Wake wakes the waiters for k that nobody blocks.
func (qs *Queues) Wake(k Key) {
	if qs.Has(k) {
		qs.mu.Lock()
		defer qs.mu.Unlock()
		qs.wakeAfter(k, 0)
	}
}

// Changed makes the waiters of the tenants that match try again, one after another.
func (qs *Queues) Changed(match func(tenant string) bool) {
	qs.mu.Lock()
	defer qs.mu.Unlock()
	for w, listed := range qs.waiters {
		if !listed && match(w.tenant) {
			qs.waiters[w] = true
			qs.changed = append(qs.changed, w)
		}
	}
	slices.SortFunc(qs.changed, inOrder)
	qs.passChangeOn()
}

func (qs *Queues) passChangeOn() {
	for len(qs.changed) > 0 && !qs.waiters[qs.changed[0]] {
		qs.changed[0] = nil
		qs.changed = qs.changed[1:]
	}
	if len(qs.changed) > 0 {
		qs.changed[0].wake()
	}
}

// wakeAfter wakes the waiters for k that came after an arrival, and that nobody blocks. One that
// is blocked on another key moves to that queue in its sleep.
func (qs *Queues) wakeAfter(k Key, arrival uint64) {
	q, blocks := qs.find(k), int64(math.MaxInt64)
	for i := 0; q != nil && i < len(q.entries) && blocks > q.leastCost; {
		e := q.entries[i]
		if e.arrival > arrival && e.Cost < blocks {
			if other, ok := e.blockedOn(e.needs); ok && other.Key != k {
				e.remove(k)
				e.insert(other)
				e.places = append(e.places[:0], other)
				continue
			}
			if e.needs != nil { // nobody may pass it before it has tried
				e.places[0].Blocks = Everyone
				q.entries[i].Blocks = Everyone
			}
			e.wake()
		}
		blocks = min(blocks, q.entries[i].Blocks)
		i++
	}
}

func (w *Waiter) wake() {
	select {
	case w.Woken <- struct{}{}:
	default:
	}
}

// Behind reports the first of needs on which an earlier waiter blocks w, if any. That is then
// w's only place, and w is woken when its turn comes. It keeps needs.
func (w *Waiter) Behind(needs []Place) (Key, bool) {
	w.all.mu.Lock()
	defer w.all.mu.Unlock()
	w.needs = nil
	place, blocked := w.blockedOn(needs)
	if blocked {
		w.move([]Place{place})
		w.needs = needs
	}
	return place.Key, blocked
}

func (w *Waiter) blockedOn(needs []Place) (Place, bool) {
	for _, need := range needs {
		q := w.all.find(need.Key)
		if q == nil {
			continue
		}
		earlier, _ := q.search(w)
		if slices.ContainsFunc(q.entries[:earlier], func(e entry) bool { return e.Blocks <= need.Cost }) {
			return need, true
		}
	}
	return Place{}, false
}

// Stand gives w these places and no others. It reports whether one is new: w must then try
// again, since units that came back just before have not woken it. It keeps places.
func (w *Waiter) Stand(places []Place) (joined bool) {
	w.all.mu.Lock()
	defer w.all.mu.Unlock()
	return w.move(places)
}

// Tried comes before each sleep.
func (w *Waiter) Tried() {
	w.all.mu.Lock()
	defer w.all.mu.Unlock()
	if w.all.waiters[w] {
		w.all.waiters[w] = false
		w.all.passChangeOn()
	}
}

// Leave ends w's wait.
func (w *Waiter) Leave() {
	w.all.mu.Lock()
	defer w.all.mu.Unlock()
	w.move(nil)
	delete(w.all.waiters, w)
	w.all.count.Add(-1)
	w.all.passChangeOn()
}

func (w *Waiter) move(places []Place) (joined bool) {
	old := w.places
	w.places = places
	for _, p := range places {
		joined = w.insert(p) || joined
	}
	for _, p := range old {
		if !slices.ContainsFunc(places, func(kept Place) bool { return kept.Key == p.Key }) {
			w.remove(p.Key)
		}
	}
	for _, p := range old {
		if !slices.Contains(places, p) {
			w.all.wakeAfter(p.Key, w.arrival)
		}
	}
	return joined
}

// search returns where w is in q, or would be.
func (q *queue) search(w *Waiter) (i int, found bool) {
	return slices.BinarySearchFunc(q.entries, w, func(e entry, w *Waiter) int { return inOrder(e.Waiter, w) })
}

func (w *Waiter) insert(p Place) (joined bool) {
	q := w.all.find(p.Key)
	if q == nil {
		q = &queue{leastCost: p.Cost}
		w.all.byKey.Store(p.Key, q)
	}
	q.leastCost = min(q.leastCost, p.Cost)
	i, found := q.search(w)
	if !found {
		q.entries = slices.Insert(q.entries, i, entry{Waiter: w})
	}
	q.entries[i].Place = p
	return !found
}

func (w *Waiter) remove(k Key) {
	q := w.all.find(k)
	switch i, _ := q.search(w); {
	case len(q.entries) == 1:
		q.entries = nil
		w.all.byKey.Delete(k)
	case i == 0: // the usual case, which must not copy the queue
		q.entries[0] = entry{}
		q.entries = q.entries[1:]
	default:
		q.entries = slices.Delete(q.entries, i, i+1)
	}
}
