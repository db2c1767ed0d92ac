package weirredis

import (
	"hash/maphash"
	"sync"
	"time"

	"github.com/weir/weir"
	"github.com/weir/weir/engine"
)

const (
	maxSpent = 1 << 16
	// slotMemory is how long a full in-flight limit is taken to stay so.
	slotMemory = time.Second
	// freshDenial is how long a crowd is given a denial again without asking the server.
	freshDenial = time.Second
)

// spent remembers the keys that the server has shown to be out of units. It is asked only
// in a crowd or when the server gives no verdict, since another replica may have refunded some.
type spent struct {
	seed maphash.Seed
	mu   sync.Mutex
	keys map[uint64]shortage // by hash, since a key can have 8 KiB
}

// shortage is what one answer told of a key. The waits count from at.
type shortage struct {
	at       time.Time // on the engine's clock
	learnt   time.Time
	taker    uint64 // the errand that got the last unit, or 0
	n, burst int64  // of the limit that it holds for
	// No more than remaining is there until next, and less than cost until retry.
	remaining, cost    int64
	next, retry, reset time.Duration
}

// wait returns how long cost is still known not to fit. It fits if that is not positive.
func (k shortage) wait(cost int64, now time.Time) time.Duration {
	var wait time.Duration
	if cost > k.remaining {
		wait = k.next
	}
	if cost >= k.cost {
		wait = max(wait, k.retry)
	}
	if wait == weir.Never {
		return wait
	}
	return wait - max(now.Sub(k.at), 0)
}

func (s *spent) hash(call *engine.Call, c *engine.Check) uint64 {
	name := struct {
		id, tenant, subject string
		labels              uint64
	}{id: c.ID}
	if c.Scope != engine.ScopeGlobal {
		name.tenant = call.Tenant
	}
	if c.Scope == engine.ScopeSubject {
		name.subject = call.Subject
	}
	for _, value := range c.Labels {
		name.labels = maphash.Comparable(s.seed, [2]uint64{name.labels, maphash.String(s.seed, value)})
	}
	return maphash.Comparable(s.seed, name)
}

func timeOf(call *engine.Call) time.Time {
	if call.Now.IsZero() {
		return time.Now()
	}
	return call.Now
}

func shortageOf(c *engine.Check, now time.Time) shortage {
	k := shortage{at: now, learnt: time.Now(), n: c.N, burst: c.Burst, remaining: c.Remaining, cost: c.Cost, retry: c.RetryAfter, reset: c.ResetAfter}
	switch {
	case holdsSlots(*c):
		k.next, k.retry = slotMemory, 0
	case c.Algorithm == "paced" && !c.Allowed && c.Cost <= c.Remaining:
		// It is too early for any cost.
		k.next, k.cost = c.ResetAfter, 1
	case c.Algorithm == "calendar" || c.Algorithm == "paced" || c.Algorithm == "fixed-window" || c.N == 0:
		k.next = c.ResetAfter
	case c.Algorithm == "leaky-bucket" && c.Cost <= c.Burst:
		// Nothing fits until it is empty. This is what keeps a lockout known.
		k.next, k.cost = c.ResetAfter, 1
	case !c.Allowed && c.Cost == c.Remaining+1:
		k.next = c.RetryAfter
	default:
		k.next = min(c.ResetAfter, c.Period/time.Duration(c.N))
	}
	return k
}

// learn takes in the server's answers. An allowed check tells what is left only if charged.
func (s *spent) learn(call *engine.Call, checks []engine.Check, charged bool, e *errand) {
	now := timeOf(call)
	s.mu.Lock()
	defer s.mu.Unlock()
	for i := range checks {
		c := &checks[i]
		switch {
		case c.Shadow || c.Cost == 0:
		case !c.Allowed || charged && c.Remaining == 0:
			k := shortageOf(c, now)
			if c.Allowed {
				k.taker = e.id
			}
			s.keep(s.hash(call, c), k)
		case len(s.keys) > 0:
			// Replies can be read out of order, so room disproves only what was known before.
			if h := s.hash(call, c); s.keys[h].learnt.Before(e.start) {
				delete(s.keys, h)
			}
		}
	}
}

func (s *spent) keep(h uint64, k shortage) {
	if s.keys == nil {
		s.keys = map[uint64]shortage{}
	}
	old, known := s.keys[h]
	if known && old.n == k.n && old.burst == k.burst && old.remaining == k.remaining && k.cost > k.remaining+1 {
		// A large cost must not blur what a small one has shown.
		k.next = max(k.next, old.wait(k.remaining+1, k.at))
	}
	if !known && len(s.keys) >= maxSpent {
		s.evict(k.at)
	}
	s.keys[h] = k
}

// evict drops, of a few keys, the one that has a unit back first.
func (s *spent) evict(now time.Time) {
	victim, soonest, seen := uint64(0), weir.Never, 0
	for h, k := range s.keys {
		if wait := k.wait(1, now); wait <= soonest {
			victim, soonest = h, wait
		}
		if seen++; seen == 8 {
			break
		}
	}
	delete(s.keys, victim)
}

// forget is for checks that are getting units back.
func (s *spent) forget(call *engine.Call, checks []engine.Check) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for i := range checks {
		delete(s.keys, s.hash(call, &checks[i]))
	}
}

// lockOf returns the lock of checks[i], or nil. It follows its limit, under the same name.
func lockOf(checks []engine.Check, i int) *engine.Check {
	if i+1 < len(checks) && checks[i+1].Probe && checks[i+1].Name == checks[i].Name {
		return &checks[i+1]
	}
	return nil
}

// denies reports whether memory denies call, and only then answers its checks. failed is
// the errand that got no verdict. With none, it only repeats a denial that the server has just made.
func (s *spent) denies(call *engine.Call, failed *errand) (denial bool) {
	now, strict := timeOf(call), failed == nil
	s.mu.Lock()
	defer s.mu.Unlock()
	for i := range call.Checks {
		c := &call.Checks[i]
		k, known := s.keys[s.hash(call, c)]
		if strict {
			known, k.next = known && time.Since(k.learnt) < freshDenial, 0
		} else if k.taker == failed.id {
			continue // it had room, and another of its scripts failed
		}
		wait := k.wait(c.Cost, now)
		if !known || c.Shadow || k.n != c.N || k.burst != c.Burst || wait <= 0 {
			continue
		}
		if !denial {
			allow(call.Checks)
		}
		if c.Cost > c.Burst {
			wait = weir.Never
		}
		denial, c.Allowed, c.Remaining = true, false, k.remaining
		c.RetryAfter, c.ResetAfter = wait, max(k.reset-max(now.Sub(k.at), 0), 0)
		if lock := lockOf(call.Checks, i); lock != nil && !strict {
			// What is remembered may be long out of date, and must not start a lockout.
			// The engine starts none while the lock denies.
			lock.Allowed, lock.RetryAfter = false, wait
		}
	}
	return denial
}
