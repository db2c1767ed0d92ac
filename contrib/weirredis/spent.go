package weirredis

import (
	"cmp"
	"hash/maphash"
	"slices"
	"sync"
	"time"

	"github.com/puzpuzpuz/xsync/v3"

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
	seed     maphash.Seed
	keys     *xsync.MapOf[uint64, shortage] // by hash, since a key can have 8 KiB
	evicting sync.Mutex
}

func newSpent() spent {
	return spent{seed: maphash.MakeSeed(), keys: xsync.NewMapOf[uint64, shortage]()}
}

// terms is what must stay the same of a limit for a shortage to hold.
type terms struct {
	n, burst int64
	paced    bool
}

func termsOf(c *engine.Check) terms { return terms{c.N, c.Burst, c.Algorithm == "paced"} }

// shortage is what one answer told of a key. The waits count from at.
type shortage struct {
	at     time.Time // on the engine's clock
	learnt time.Time
	taker  uint64 // the errand that got the last unit, or 0
	limit  terms
	paused bool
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
	k := shortage{
		at: now, learnt: time.Now(), limit: termsOf(c), paused: c.Paused,
		remaining: c.Remaining, cost: c.Cost, retry: c.RetryAfter, reset: c.ResetAfter,
	}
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
		default:
			s.disprove(s.hash(call, c), e.start)
		}
	}
}

// disprove drops what was known of a key before a call that has found room in it. Replies can
// be read out of order, so what was learnt since then stays.
func (s *spent) disprove(h uint64, asked time.Time) {
	if _, known := s.keys.Load(h); !known {
		return
	}
	s.keys.Compute(h, func(k shortage, _ bool) (_ shortage, drop bool) { return k, k.learnt.Before(asked) })
}

func (s *spent) keep(h uint64, k shortage) {
	var isNew bool
	s.keys.Compute(h, func(old shortage, known bool) (_ shortage, drop bool) {
		isNew = !known
		if known && old.limit == k.limit && old.remaining == k.remaining && k.cost > k.remaining+1 {
			// A large cost must not blur what a small one has shown.
			k.next = max(k.next, old.wait(k.remaining+1, k.at))
		}
		return k, false
	})
	if isNew && s.keys.Size() > maxSpent {
		s.evict(k.at)
	}
}

// evict drops the eighth of the keys that have a unit back first. It drops many at once, since
// it must look at all: the map's first few would be the same ones every time.
func (s *spent) evict(now time.Time) {
	if !s.evicting.TryLock() {
		return
	}
	defer s.evicting.Unlock()
	type candidate struct {
		hash uint64
		wait time.Duration
	}
	all := make([]candidate, 0, s.keys.Size())
	s.keys.Range(func(h uint64, k shortage) bool {
		all = append(all, candidate{h, k.wait(1, now)})
		return true
	})
	slices.SortFunc(all, func(a, b candidate) int { return cmp.Compare(a.wait, b.wait) })
	for _, c := range all[:max(len(all)-maxSpent*7/8, 0)] {
		s.keys.Delete(c.hash)
	}
}

// forget is for checks that are getting units back.
func (s *spent) forget(call *engine.Call, checks []engine.Check) {
	for i := range checks {
		s.keys.Delete(s.hash(call, &checks[i]))
	}
}

// denies reports whether memory denies call, and only then answers its checks. failed is
// the errand that got no verdict. With none, it only repeats a denial that the server has just made.
func (s *spent) denies(call *engine.Call, failed *errand) (denial bool) {
	now := timeOf(call)
	for i := range call.Checks {
		c := &call.Checks[i]
		k, known := s.keys.Load(s.hash(call, c))
		if failed == nil {
			known = known && time.Since(k.learnt) < freshDenial
			k.next = 0
		} else if k.taker == failed.id {
			continue // it had room, and another of its scripts failed
		}
		wait := k.wait(c.Cost, now)
		if !known || c.Shadow || k.limit != termsOf(c) || wait <= 0 {
			continue
		}
		if !denial {
			allow(call.Checks)
		}
		if c.Cost > c.Burst {
			wait = weir.Never
		}
		denial = true
		c.Allowed = false
		c.Remaining = k.remaining
		c.Paused = k.paused
		c.RetryAfter = wait
		c.ResetAfter = max(k.reset-max(now.Sub(k.at), 0), 0)
	}
	return denial
}
