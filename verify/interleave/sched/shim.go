package sched

import (
	"time"
	"unsafe"
)

// What follows stands in for sync/atomic, sync, runtime, time, weak and math/rand in
// the code under test. Only one thread runs at a time, so plain accesses suffice.

type integer interface {
	~int32 | ~int64 | ~uint32 | ~uint64 | ~uintptr
}

// Load is atomic.LoadT.
func Load[T any](p *T) T {
	step(read, unsafe.Pointer(p)).done("load", false)
	return *p
}

func update[T any](verb string, p *T, f func(T) T) (old T) {
	a := step(write, unsafe.Pointer(p))
	old, *p = *p, f(*p)
	a.done(verb, true)
	return old
}

// Store is atomic.StoreT.
func Store[T any](p *T, v T) { update("store", p, func(T) T { return v }) }

// Swap is atomic.SwapT.
func Swap[T any](p *T, v T) T { return update("swap", p, func(T) T { return v }) }

// Add is atomic.AddT.
func Add[T integer](p *T, v T) T { return update("add", p, func(old T) T { return old + v }) + v }

// And is atomic.AndT.
func And[T integer](p *T, v T) T { return update("and", p, func(old T) T { return old & v }) }

// Or is atomic.OrT.
func Or[T integer](p *T, v T) T { return update("or", p, func(old T) T { return old | v }) }

// CompareAndSwap is atomic.CompareAndSwapT.
func CompareAndSwap[T comparable](p *T, old, v T) bool {
	a := step(write, unsafe.Pointer(p))
	if *p != old {
		a.lost()
		return false
	}
	*p = v
	a.done("CAS", true)
	return true
}

type cell[T comparable] struct{ v T }

func (c *cell[T]) Load() T                      { return Load(&c.v) }
func (c *cell[T]) Store(v T)                    { Store(&c.v, v) }
func (c *cell[T]) Swap(v T) T                   { return Swap(&c.v, v) }
func (c *cell[T]) CompareAndSwap(old, v T) bool { return CompareAndSwap(&c.v, old, v) }

type number[T integer] struct{ cell[T] }

func (n *number[T]) Add(v T) T { return Add(&n.v, v) }
func (n *number[T]) And(v T) T { return And(&n.v, v) }
func (n *number[T]) Or(v T) T  { return Or(&n.v, v) }

// Bool is atomic.Bool.
type Bool = cell[bool]

// Value is atomic.Value.
type Value = cell[any]

// Int32 is atomic.Int32.
type Int32 = number[int32]

// Int64 is atomic.Int64.
type Int64 = number[int64]

// Uint32 is atomic.Uint32.
type Uint32 = number[uint32]

// Uint64 is atomic.Uint64.
type Uint64 = number[uint64]

// Uintptr is atomic.Uintptr.
type Uintptr = number[uintptr]

// Pointer is atomic.Pointer.
type Pointer[T any] struct{ cell[*T] }

// Mutex is sync.Mutex.
type Mutex struct{ held bool }

// Lock keeps the thread from being scheduled until m is free.
func (m *Mutex) Lock() {
	a := step(lock, unsafe.Pointer(&m.held))
	if m.held {
		panic("a mutex was left locked")
	}
	m.held = true
	a.done("lock", true)
}

// TryLock locks m if it is free.
func (m *Mutex) TryLock() bool { return CompareAndSwap(&m.held, false, true) }

// Unlock frees m.
func (m *Mutex) Unlock() {
	if !update("unlock", &m.held, func(bool) bool { return false }) {
		panic("unlock of an unlocked mutex")
	}
}

// RWMutex is sync.RWMutex.
type RWMutex struct{ readers int32 } // -1 for a writer

// RLock spins until m has no writer.
func (m *RWMutex) RLock() {
	for n := Load(&m.readers); n < 0 || !CompareAndSwap(&m.readers, n, n+1); n = Load(&m.readers) {
		if n < 0 {
			Gosched()
		}
	}
}

// RUnlock ends a reader's hold.
func (m *RWMutex) RUnlock() { Add(&m.readers, -1) }

// Lock spins until m is free.
func (m *RWMutex) Lock() {
	for Load(&m.readers) != 0 || !CompareAndSwap(&m.readers, 0, -1) {
		Gosched()
	}
}

// Unlock ends a writer's hold.
func (m *RWMutex) Unlock() { Store(&m.readers, 0) }

// Gosched marks a turn of a spin loop. The thread rests until another has
// written something that the turn read, since until then it would only repeat.
func Gosched() { step(spin, nil).done("spin", false) }

// epoch starts a window of any period that divides a day.
const epoch = 20_000 * 24 * 60 * 60

// Now is time.Now.
func Now() time.Time {
	step(read, unsafe.Pointer(&world.elapsed)).done("read the clock", false)
	return time.Unix(epoch, 0).Add(world.elapsed)
}

// Since is time.Since.
func Since(t time.Time) time.Duration { return Now().Sub(t) }

// Advance moves the clock on, as one step.
func Advance(d time.Duration) {
	update("advance the clock", &world.elapsed, func(old time.Duration) time.Duration { return old + d })
}

// Elapsed returns how far the clock has moved in this run. It is not a step.
func Elapsed() time.Duration { return world.elapsed }

// Random is rand.Uint64, with the same sequence in every run.
func Random() uint64 { return world.random.Uint64() }

// Weak is weak.Pointer. It never lets go, or a run would depend on the collector.
type Weak[T any] struct{ p *T }

// MakeWeak is weak.Make.
func MakeWeak[T any](p *T) Weak[T] { return Weak[T]{p} }

// Value returns the pointer.
func (w Weak[T]) Value() *T { return w.p }
