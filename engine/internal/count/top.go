package count

import (
	"cmp"
	"math/rand/v2"
	"slices"
	"sync"
	"sync/atomic"
)

const (
	sets     = 64
	ways     = 4
	nameRoom = 64 // bytes set aside for each name, so that Add rarely allocates
)

// Top finds the most frequent names in a stream. It counts at most
// 256. A name that is not among them wears down the
// weakest in its set, and takes its place at 0. So counts are low for rare names,
// and close to exact for frequent ones. Add never waits.
type Top struct {
	sets [sets]set
}

type set struct {
	hashes [ways]atomic.Uint32
	counts [ways]atomic.Int64
	mu     sync.Mutex // guards names, and the writes to hashes
	names  [ways][]byte
}

// NewTop returns an empty Top.
func NewTop() *Top {
	c := new(Top)
	room := make([]byte, sets*ways*nameRoom)
	for i := range sets * ways {
		c.sets[i/ways].names[i%ways] = room[i*nameRoom : i*nameRoom : (i+1)*nameRoom]
	}
	return c
}

// Add counts name once. hash is a secret hash of it.
func (c *Top) Add(name string, hash uint32) {
	s := &c.sets[hash%sets]
	if !s.increment(hash) {
		s.challenge(name, hash)
	}
}

// challenge wears down the weakest name of s. Most challenges do nothing, and a few count for
// them, so that a flood of rare names seldom writes.
func (s *set) challenge(name string, hash uint32) {
	const oneIn = 32
	// Losing a rare name's count is better than waiting for the lock.
	if s.counts[ways-1].Load() > 0 && rand.Uint32()%oneIn != 0 || !s.mu.TryLock() {
		return
	}
	defer s.mu.Unlock()
	if s.increment(hash) {
		return
	}
	weakest := 0
	for i := range ways {
		if s.counts[i].Load() < s.counts[weakest].Load() {
			weakest = i
		}
	}
	if s.counts[weakest].Load() > oneIn {
		s.counts[weakest].Add(-oneIn)
		return
	}
	s.names[weakest] = append(s.names[weakest][:0], name...)
	s.hashes[weakest].Store(hash)
	s.counts[weakest].Store(1)
}

func (s *set) increment(hash uint32) bool {
	for i := range ways {
		if s.hashes[i].Load() == hash {
			s.counts[i].Add(1)
			return true
		}
	}
	return false
}

// Entry is a name and its count.
type Entry struct {
	Name  string
	Count int64
}

// First returns up to n names, the most frequent first.
func (c *Top) First(n int) []Entry {
	var all []Entry
	for i := range c.sets {
		s := &c.sets[i]
		s.mu.Lock()
		for way, name := range s.names {
			if count := s.counts[way].Load(); count > 0 {
				all = append(all, Entry{string(name), count})
			}
		}
		s.mu.Unlock()
	}
	slices.SortFunc(all, func(a, b Entry) int { return cmp.Or(cmp.Compare(b.Count, a.Count), cmp.Compare(a.Name, b.Name)) })
	return all[:min(n, len(all))]
}
