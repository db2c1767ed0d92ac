// Package line keeps an engine's waiters in order. A line is one tenant's waiters for one
// key of one limit, by arrival. Only the first in a line tries to take.
package line

import (
	"cmp"
	"hash/maphash"
	"slices"
	"sync"
	"sync/atomic"
)

// Key is the hash of a limit's key. Two keys with one hash only wait for each other.
type Key uint64

// Lines holds every line. It is safe for concurrent use.
type Lines struct {
	waiters  atomic.Int64 // in lines
	arrivals atomic.Uint64
	stripes  [64]stripe
}

var seed = maphash.MakeSeed()

// A stripe has all the lines of its tenants, so that nobody sees a waiter between two of them.
type stripe struct {
	mu    sync.Mutex
	lines map[Key]map[string][]*Waiter // by tenant, since a global key has a line for each
}

// Waiter is one call. Its methods are for that call's goroutine.
type Waiter struct {
	// Woken says that it is worth looking again.
	Woken chan struct{}

	all     *Lines
	stripe  *stripe
	tenant  string
	arrival uint64
	stale   atomic.Bool // the limits have changed since it looked

	// Under the stripe's lock.
	needs  []Key
	key    Key
	joined bool
}

// Any reports whether anyone is in a line. A waiter looks again after it joins, so units
// given back while Any is false are not missed.
func (l *Lines) Any() bool { return l.waiters.Load() > 0 }

func (l *Lines) stripe(tenant string) *stripe {
	return &l.stripes[maphash.String(seed, tenant)%uint64(len(l.stripes))]
}

// Arrive returns a Waiter that comes after all earlier ones, and is in no line.
func (l *Lines) Arrive(tenant string) *Waiter {
	return &Waiter{Woken: make(chan struct{}, 1), all: l, stripe: l.stripe(tenant), tenant: tenant, arrival: l.arrivals.Add(1)}
}

func (w *Waiter) wake() {
	select {
	case w.Woken <- struct{}{}:
	default:
	}
}

func (w *Waiter) line(k Key) []*Waiter { return w.stripe.lines[k][w.tenant] }

func (w *Waiter) setLine(k Key, line []*Waiter) {
	s := w.stripe
	if len(line) > 0 {
		if s.lines == nil {
			s.lines = map[Key]map[string][]*Waiter{}
		}
		if s.lines[k] == nil {
			s.lines[k] = map[string][]*Waiter{}
		}
		s.lines[k][w.tenant] = line
		return
	}
	if delete(s.lines[k], w.tenant); len(s.lines[k]) == 0 {
		delete(s.lines, k)
	}
	if len(s.lines) == 0 {
		s.lines = nil // a map never shrinks
	}
}

func byArrival(a, b *Waiter) int { return cmp.Compare(a.arrival, b.arrival) }

// place returns the line for k, and where w is in it or would be.
func (w *Waiter) place(k Key) (line []*Waiter, i int) {
	line = w.line(k)
	i, _ = slices.BinarySearchFunc(line, w, byArrival)
	return line, i
}

// Look comes before each look at the limits.
func (w *Waiter) Look() { w.stale.Store(false) }

// Behind notes the keys that w needs. It returns the index of the first for which an earlier
// waiter is in line, or -1.
func (w *Waiter) Behind(needs []Key) int {
	w.stripe.mu.Lock()
	defer w.stripe.mu.Unlock()
	w.needs = append(w.needs[:0], needs...)
	return slices.IndexFunc(needs, func(k Key) bool {
		line := w.line(k)
		return len(line) > 0 && line[0].arrival < w.arrival
	})
}

// Join puts w in the line for k, and out of any other. It reports whether that is a move,
// and whether w is then the first.
func (w *Waiter) Join(k Key) (moved, first bool) {
	w.stripe.mu.Lock()
	defer w.stripe.mu.Unlock()
	line, i := w.place(k)
	if w.joined && w.key == k {
		return false, i == 0
	}
	var followers []*Waiter
	if w.joined {
		followers = w.takeFollowers(k)
		w.remove()
	} else {
		w.all.waiters.Add(1)
	}
	w.key, w.joined = k, true
	w.setLine(k, merge(slices.Insert(line, i, w), followers))
	return true, i == 0
}

// takeFollowers takes out of w's line the later waiters that need k, and so will be behind w
// there. If each had to wake to find that out, two limits that hold the first in turn would
// cost a look for every waiter at every grant. While a change of limits is being passed
// on, needs are out of date, and a sleeper put into the chain would end it.
func (w *Waiter) takeFollowers(k Key) (followers []*Waiter) {
	stale := func(o *Waiter) bool { return o.stale.Load() }
	line, i := w.place(w.key)
	if later := line[i+1:]; len(later) == 0 || slices.ContainsFunc(later, stale) || slices.ContainsFunc(w.line(k), stale) {
		return nil
	}
	staying := slices.DeleteFunc(line[i+1:], func(o *Waiter) bool {
		follows := slices.Contains(o.needs, k)
		if follows {
			o.key, followers = k, append(followers, o)
		}
		return follows
	})
	w.setLine(w.key, line[:i+1+len(staying)])
	return followers
}

// merge adds more to line. Both are in order.
func merge(line, more []*Waiter) []*Waiter {
	i := len(line) - 1
	line = append(line, more...)
	for j := len(more) - 1; j >= 0; {
		if i >= 0 && line[i].arrival > more[j].arrival {
			line[i+j+1] = line[i]
			i--
		} else {
			line[i+j+1] = more[j]
			j--
		}
	}
	return line
}

// remove takes w out of its line, and wakes the next if it is now the first or has to look again.
func (w *Waiter) remove() {
	line, i := w.place(w.key)
	if i+1 < len(line) && (i == 0 || line[i+1].stale.Load()) {
		line[i+1].wake()
	}
	if i == 0 {
		line[0] = nil
		w.setLine(w.key, line[1:])
	} else {
		w.setLine(w.key, slices.Delete(line, i, i+1))
	}
}

// Leave ends w's wait.
func (w *Waiter) Leave() {
	w.stripe.mu.Lock()
	defer w.stripe.mu.Unlock()
	if w.joined {
		w.remove()
		w.joined = false
		w.all.waiters.Add(-1)
	}
}

// Rest comes before each sleep, and reports whether w is the first in its line, or in none.
// It passes a change of limits on, so that waiters meet it in order.
func (w *Waiter) Rest() (first bool) {
	w.stripe.mu.Lock()
	defer w.stripe.mu.Unlock()
	if !w.joined {
		return true
	}
	line, i := w.place(w.key)
	if i+1 < len(line) && line[i+1].stale.Load() {
		line[i+1].wake()
	}
	return i == 0
}

// Wake wakes the first of a tenant's line for k.
func (l *Lines) Wake(tenant string, k Key) {
	s := l.stripe(tenant)
	s.mu.Lock()
	defer s.mu.Unlock()
	if line := s.lines[k][tenant]; len(line) > 0 {
		line[0].wake()
	}
}

// WakeAll wakes the first of every tenant's line for k.
func (l *Lines) WakeAll(k Key) {
	l.each(func(s *stripe) {
		for _, line := range s.lines[k] {
			line[0].wake()
		}
	})
}

// Changed makes every waiter of the tenants that match look again.
func (l *Lines) Changed(match func(tenant string) bool) {
	l.each(func(s *stripe) {
		for _, lines := range s.lines {
			for tenant, line := range lines {
				if match(tenant) {
					for _, w := range line {
						w.stale.Store(true)
					}
					line[0].wake()
				}
			}
		}
	})
}

func (l *Lines) each(f func(*stripe)) {
	for i := 0; i < len(l.stripes) && l.Any(); i++ {
		s := &l.stripes[i]
		s.mu.Lock()
		f(s)
		s.mu.Unlock()
	}
}
