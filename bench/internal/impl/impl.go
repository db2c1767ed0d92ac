// Package impl puts weir, its peers and two reference designs behind one
// interface, and generates the keys that they are measured with.
package impl

import (
	"fmt"
	"time"

	"github.com/weir/weir"
)

// BatchSize is the number of keys in each of WeirBatch's calls.
const BatchSize = 64

// Day is the period of the limits here: longer than any run.
const Day = 24 * time.Hour

// Granting has room for 1.5 billion calls on each key.
func Granting() weir.Limit { return weir.TokenBucket(864_000, Day, 1_500_000_000) }

// Denying grants a key's first call and no other.
func Denying() weir.Limit { return weir.TokenBucket(1, Day, 1) }

// Lasting grants 1,000 calls on each key, and one call keeps a key live for a day.
func Lasting() weir.Limit { return weir.TokenBucket(1, Day, 1000) }

// Limiter is a keyed limiter that is safe for concurrent use.
type Limiter[K weir.Key] interface {
	Allow(key K) bool
	Close()
}

// Impl is a named way to build a Limiter.
type Impl[K weir.Key] struct {
	Name string
	// New panics on a limit that it cannot express. Peers that count in windows
	// grant limit.Burst() in each limit.Period(). Only the floor, which cannot
	// grow, is sized by keys.
	New func(limit weir.Limit, keys int) Limiter[K]
}

// ExactPeers returns the other libraries that compare keys whole.
func ExactPeers() []Impl[string] {
	return []Impl[string]{XRateSyncMap[string](), XRateMutex[string](), Sethvargo(), Throttled(), Ulule()}
}

// All returns everything that takes string keys.
func All() []Impl[string] {
	all := []Impl[string]{Weir[string](), WeirTake[string](), WeirCoarse[string](), WeirBatch[string](), Floor(), Obvious(), HTTPRate()}
	return append(all, ExactPeers()...)
}

// Run asks l about each key in order, and returns how many were granted. Every
// limiter but WeirBatch pays one interface call a key.
func Run[K weir.Key](l Limiter[K], keys []K) (granted int) {
	if b, ok := l.(batched[K]); ok {
		return b.run(keys)
	}
	for _, key := range keys {
		if l.Allow(key) {
			granted++
		}
	}
	return granted
}

// Fill adds key(0) to key(n-1) to l, so that none can be evicted for an hour.
// It fails if a key is refused or lost.
func Fill[K weir.Key](l Limiter[K], n int, key func(int) K) error {
	add := l.Allow
	w := Unwrap(l)
	if w != nil {
		// Only weir evicts: charge what takes an hour to come back, if that fits.
		limit := w.Limit()
		cost := max(1, min(limit.Burst(), limit.N()/int64(max(1, limit.Period()/time.Hour))))
		add = func(k K) bool { return w.AllowN(k, cost) }
	}
	for i := range n {
		if !add(key(i)) {
			return fmt.Errorf("key %d of %d was refused", i, n)
		}
	}
	if w != nil && w.Len() != n {
		return fmt.Errorf("%d of %d keys are held", w.Len(), n)
	}
	return nil
}

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

// noClose is embedded by limiters that own nothing but memory.
type noClose struct{}

func (noClose) Close() {}
