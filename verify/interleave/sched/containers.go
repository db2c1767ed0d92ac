package sched

import (
	"slices"
	"unsafe"
)

// MapOf is xsync.MapOf. A read is one step and waits for nobody. Writers hold a lock, and a
// write takes effect in one step, after Compute's function has run.
type MapOf[K comparable, V any] struct {
	pairs []pair[K, V] // not a map, whose order would differ from run to run
	mu    Mutex
}

type pair[K comparable, V any] struct {
	key   K
	value V
}

// Map is sync.Map.
type Map = MapOf[any, any]

// NewMapOf is xsync.NewMapOf.
func NewMapOf[K comparable, V any](...Presize) *MapOf[K, V] { return new(MapOf[K, V]) }

// Presize is a size to expect, which this map has no use for.
type Presize int

// WithPresize is xsync.WithPresize.
func WithPresize(n int) Presize { return Presize(n) }

// NewMapOfWithHasher is xsync.NewMapOfWithHasher.
func NewMapOfWithHasher[K comparable, V any](func(K, uint64) uint64) *MapOf[K, V] {
	return new(MapOf[K, V])
}

func find[K comparable, V any](pairs []pair[K, V], key K) (value V, found bool) {
	for _, p := range pairs {
		if p.key == key {
			return p.value, true
		}
	}
	return value, false
}

// Load returns key's value.
func (m *MapOf[K, V]) Load(key K) (V, bool) { return find(Load(&m.pairs), key) }

// Size returns the number of keys.
func (m *MapOf[K, V]) Size() int { return len(Load(&m.pairs)) }

// Range calls f with the pairs that m has now.
func (m *MapOf[K, V]) Range(f func(K, V) bool) {
	for _, p := range Load(&m.pairs) {
		if !f(p.key, p.value) {
			return
		}
	}
}

// Compute sets or removes key as f says, and reports whether m has it afterwards.
func (m *MapOf[K, V]) Compute(key K, f func(old V, found bool) (value V, remove bool)) (V, bool) {
	m.mu.Lock()
	defer m.mu.Unlock()
	value, remove := f(find(m.pairs, key))
	pairs := slices.DeleteFunc(slices.Clone(m.pairs), func(p pair[K, V]) bool { return p.key == key })
	if !remove {
		pairs = append(pairs, pair[K, V]{key, value})
	}
	Store(&m.pairs, pairs)
	return value, !remove
}

// LoadOrCompute returns key's value, which it first sets to f's if there is none.
func (m *MapOf[K, V]) LoadOrCompute(key K, f func() V) (value V, loaded bool) {
	value, _ = m.Compute(key, func(old V, found bool) (V, bool) {
		loaded = found
		if found {
			return old, false
		}
		return f(), false
	})
	return value, loaded
}

// Store sets key's value.
func (m *MapOf[K, V]) Store(key K, value V) {
	m.Compute(key, func(V, bool) (V, bool) { return value, false })
}

// Delete removes key.
func (m *MapOf[K, V]) Delete(key K) {
	m.Compute(key, func(old V, _ bool) (V, bool) { return old, true })
}

// Clear removes every key.
func (m *MapOf[K, V]) Clear() {
	m.mu.Lock()
	defer m.mu.Unlock()
	Store(&m.pairs, nil)
}

// Pool is sync.Pool. It keeps all that it is given, so that what can be used again always is.
type Pool struct {
	New   func() any
	items []any
}

// Get returns the item that was put last, or a new one.
func (p *Pool) Get() any {
	step(write, unsafe.Pointer(&p.items)).done("get", true)
	last := len(p.items) - 1
	switch {
	case last >= 0:
		item := p.items[last]
		p.items = p.items[:last]
		return item
	case p.New != nil:
		return p.New()
	}
	return nil
}

// Put adds an item.
func (p *Pool) Put(item any) {
	update("put", &p.items, func(items []any) []any { return append(items, item) })
}

// AddCleanup is runtime.AddCleanup. The cleanup never runs, or a run would depend on the collector.
func AddCleanup[T, S any](*T, func(S), S) {}
