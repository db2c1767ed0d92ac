// Package line keeps an engine's waiters in order. A line is one tenant's waiters for one
// key of one limit, by arrival. Only the first in a line tries to take.
package line

import (
	"container/list"
	"sync"
	"sync/atomic"
)

// Key is the hash of a limit's key. Two keys with one hash only wait for each other.
type Key uint64

// Lines holds every line. The zero Lines is ready, and safe for concurrent use.
type Lines struct {
	waiters  atomic.Int64 // in lines
	arrivals atomic.Uint64
	stripes  [64]stripe
}

type stripe struct {
	mu    sync.Mutex
	lines map[Key]map[string]*list.List // by tenant, since a global key has a line for each
}

// Waiter is one call. Its methods are for that call's goroutine.
type Waiter struct {
	// Woken says that it is worth looking again.
	Woken chan struct{}

	all     *Lines
	tenant  string
	arrival uint64
	key     Key
	place   *list.Element // nil until it joins a line
	stale   atomic.Bool   // the limits have changed since it looked
}

// Any reports whether anyone is in a line. A waiter looks again after it joins, so units
// given back before Any is false are not missed.
func (l *Lines) Any() bool { return l.waiters.Load() > 0 }

func (l *Lines) lock(k Key) *stripe {
	s := &l.stripes[k%Key(len(l.stripes))]
	s.mu.Lock()
	return s
}

// Arrive returns a Waiter that comes after all earlier ones, and is in no line.
func (l *Lines) Arrive(tenant string) *Waiter {
	return &Waiter{Woken: make(chan struct{}, 1), all: l, tenant: tenant, arrival: l.arrivals.Add(1)}
}

func waiterAt(e *list.Element) *Waiter { return e.Value.(*Waiter) }

func (w *Waiter) wake() {
	select {
	case w.Woken <- struct{}{}:
	default:
	}
}

// Behind reports whether an earlier waiter is in the line for k.
func (w *Waiter) Behind(k Key) bool {
	s := w.all.lock(k)
	defer s.mu.Unlock()
	line := s.lines[k][w.tenant]
	return line != nil && waiterAt(line.Front()).arrival < w.arrival
}

// Join puts w in the line for k, and out of any other. It reports whether that is a move.
func (w *Waiter) Join(k Key) bool {
	if w.place != nil && w.key == k {
		return false
	}
	w.all.waiters.Add(1)
	// It joins before it leaves, so that those who follow it find it there.
	s := w.all.lock(k)
	if s.lines == nil {
		s.lines = map[Key]map[string]*list.List{}
	}
	if s.lines[k] == nil {
		s.lines[k] = map[string]*list.List{}
	}
	if s.lines[k][w.tenant] == nil {
		s.lines[k][w.tenant] = list.New()
	}
	line := s.lines[k][w.tenant]
	place := line.PushFront(w)
	if next := place.Next(); next != nil && waiterAt(next).arrival < w.arrival {
		before := line.Back()
		for waiterAt(before).arrival > w.arrival {
			before = before.Prev()
		}
		line.MoveAfter(place, before)
	}
	s.mu.Unlock()
	w.Leave()
	w.key, w.place = k, place
	return true
}

// Leave takes w out of its line, and wakes the next if it is now the first or has to look again.
func (w *Waiter) Leave() {
	if w.place == nil {
		return
	}
	s := w.all.lock(w.key)
	defer s.mu.Unlock()
	if next := w.place.Next(); next != nil && (w.place.Prev() == nil || waiterAt(next).stale.Load()) {
		waiterAt(next).wake()
	}
	line := s.lines[w.key][w.tenant]
	if line.Remove(w.place); line.Len() == 0 {
		delete(s.lines[w.key], w.tenant)
	}
	if len(s.lines[w.key]) == 0 {
		delete(s.lines, w.key)
	}
	if len(s.lines) == 0 {
		s.lines = nil // a map never shrinks
	}
	w.place = nil
	w.all.waiters.Add(-1)
}

// Look comes before each look at the limits.
func (w *Waiter) Look() { w.stale.Store(false) }

// Rest comes before each sleep, and reports whether w is the first in its line, or in none.
// It passes a change of limits on, so that waiters meet it in order.
func (w *Waiter) Rest() (first bool) {
	if w.place == nil {
		return true
	}
	defer w.all.lock(w.key).mu.Unlock()
	if next := w.place.Next(); next != nil && waiterAt(next).stale.Load() {
		waiterAt(next).wake()
	}
	return w.place.Prev() == nil
}

// Wake wakes the first of each line for k.
func (l *Lines) Wake(k Key) {
	s := l.lock(k)
	defer s.mu.Unlock()
	for _, line := range s.lines[k] {
		waiterAt(line.Front()).wake()
	}
}

// Changed makes every waiter of the tenants that match look again.
func (l *Lines) Changed(match func(tenant string) bool) {
	for i := 0; i < len(l.stripes) && l.Any(); i++ {
		s := l.lock(Key(i))
		for _, lines := range s.lines {
			for tenant, line := range lines {
				if match(tenant) {
					for e := line.Front(); e != nil; e = e.Next() {
						waiterAt(e).stale.Store(true)
					}
					waiterAt(line.Front()).wake()
				}
			}
		}
		s.mu.Unlock()
	}
}
