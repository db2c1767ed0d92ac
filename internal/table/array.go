package table

import (
	"iter"
	"sync/atomic"

	"github.com/weir/weir/internal/prefetch"
	"github.com/weir/weir/internal/state"
)

// An array is rebuilt when 3/4 of its slots are taken, to be 11/20 full. Below
// sparseBytes it is kept a quarter as full: the memory is slight, and a second probe
// is a mispredicted branch.
const (
	fullNum, fullDen       = 3, 4
	rebuiltNum, rebuiltDen = 11, 20
	minSlots               = 8
	sparseBytes            = 8 << 10

	cacheLine = 64
	maxLines  = 8 // prefetched for one key
)

// Array holds the keys of one class in one shard. A slot is these words, and is known by
// the offset of its head:
//
//	| key's other words | key's last word | head | the owner's other words |
type Array struct {
	// Set before the array is published. What a lookup reads comes first, within one
	// cache line.
	words    []uint64
	slots    uint64
	Contents Contents
	stride   int32 // words in a slot
	keyWords int32
	lines    int32 // cache lines to prefetch; 0 if the table is likely to be cached
	class    class
	takesNew bool // of the array before it, while that is being moved

	shard *Shard
	limit int                   // the slots that may be taken before it is renewed
	next  atomic.Pointer[Array] // where Moved keys are
	marks []atomic.Uint64       // nil unless the table keeps marks
	flag  *atomic.Bool          // the shard's, for marks
	arena

	// Guarded by the shard's lock. Removed keys are taken but not live.
	taken, live int
	cursor      int // the next slot to sweep or move
}

// sizeFor returns the slots of an array for this many keys, and how many of them
// may be taken. That, and the few taken during a sweep, always leaves an empty slot,
// which is what ends a probe.
func sizeFor(keys, stride int) (slots, limit int) {
	slots = max(int(int64(keys)*rebuiltDen/rebuiltNum)+1, minSlots)
	limit = slots * fullNum / fullDen
	return max(slots, min(4*slots, sparseBytes/8/stride)), limit
}

// newArray returns an array that holds so many keys, with room to grow.
func (sh *Shard) newArray(c class, contents Contents, width, keys int) *Array {
	stride := c.keyWords() + width
	slots, limit := sizeFor(keys, stride)
	a := &Array{
		words: make([]uint64, slots*stride), slots: uint64(slots), limit: limit, Contents: contents,
		stride: int32(stride), keyWords: int32(c.keyWords()), class: c, shard: sh,
	}
	a.initMarks()
	if len(a.words)*8 > sh.table.cachedBytes/Shards {
		// Most lookups end within the first three slots.
		a.lines = int32(min(3*stride*8/cacheLine+1, maxLines))
	}
	return a
}

// home returns the first slot to probe.
func (a *Array) home(hash uint32) int {
	return int(uint64(hash)*a.slots>>32)*int(a.stride) + int(a.keyWords)
}

func (a *Array) after(at int) int {
	at += int(a.stride)
	if at >= len(a.words) {
		return int(a.keyWords)
	}
	return at
}

func (a *Array) head(at int) uint64 { return atomic.LoadUint64(&a.words[at]) }

// Large reports whether a's slots are unlikely to be in the cache.
func (a *Array) Large() bool { return a.lines > 0 }

// Prefetch starts loading k's slot in a Large array, so that other work can overlap the miss.
func (a *Array) Prefetch(k Key) {
	prefetch.Lines(&a.words[int(uint64(k.Hash())*a.slots>>32)*int(a.stride)], int(a.lines))
}

// Find returns k's slot, which may be Dropped, or else the Empty one that would
// take it. It follows a key that has Moved, or that may have been added to the next array.
func (a *Array) Find(k Key) Slot {
	if k.class() == long {
		return a.findLong(k)
	}
	// This loop makes no calls, and so keeps its variables in registers.
	for at := a.home(k.Hash()); ; {
		seen := a.head(at)
		if seen != state.Empty && (a.words[at-1] != k.last || !a.hasBody(at, k.data)) {
			at = a.after(at)
			continue
		}
		if seen >= state.First {
			return Slot{a, at, seen}
		}
		next := a.lookNext(seen)
		if next == nil {
			return Slot{a, at, seen}
		}
		if a.unchanged(at, seen) {
			a = next
			at = next.home(k.Hash())
		}
	}
}

func (a *Array) findLong(k Key) Slot {
	for at := a.home(k.Hash()); ; {
		seen := a.head(at)
		if seen != state.Empty && (a.words[at-1] != k.last || string(a.longKey(at)) != k.data) {
			at = a.after(at)
			continue
		}
		next := a.lookNext(seen)
		if seen >= state.First || next == nil {
			return Slot{a, at, seen}
		}
		if a.unchanged(at, seen) {
			return next.findLong(k)
		}
	}
}

// unchanged reports whether a head is still as it was seen before the next array was. If not, the
// key may have come here since, and its copy there is not in force until this one has Moved.
func (a *Array) unchanged(at int, seen uint64) bool { return a.head(at) == seen }

// lookNext returns the array in which to look for a key whose head is not live in a, or nil.
// One with other contents is no place to find a key absent: it may have come to a since.
func (a *Array) lookNext(seen uint64) *Array {
	if next := a.next.Load(); next != nil && (next.takesNew || seen == state.Moved) {
		return next
	}
	return nil
}

// Next returns the array that a's keys are being moved to, or nil.
func (a *Array) Next() *Array { return a.next.Load() }

// emptySlot returns the empty slot for a key that is known to be absent.
func (a *Array) emptySlot(hash uint32) int {
	at := a.home(hash)
	for a.head(at) != state.Empty {
		at = a.after(at)
	}
	return at
}

// Piece is some of an array's slots.
type Piece struct {
	a        *Array
	from, to int
	grace    int64 // of a sweep: see IdleSince
}

// Slots yields those of p's slots whose head is live. The shard must be locked.
func (p Piece) Slots() iter.Seq[Slot] {
	return func(yield func(Slot) bool) {
		for at := p.from + int(p.a.keyWords); at < p.to; at += int(p.a.stride) {
			if seen := p.a.head(at); seen >= state.First && !yield(Slot{p.a, at, seen}) {
				return
			}
		}
	}
}

// Slots is Piece.Slots for the whole of a.
func (a *Array) Slots() iter.Seq[Slot] { return Piece{a: a, to: len(a.words)}.Slots() }

// Slot is where a lookup ended, and the head that it saw there.
type Slot struct {
	Array *Array // nil if the shard has no array for the key
	at    int
	Seen  uint64
}

// Live reports whether the head was.
func (s Slot) Live() bool { return s.Seen >= state.First }

// Head returns the address of the head.
func (s Slot) Head() *uint64 { return &s.Array.words[s.at] }

// Words returns the head and the words after it.
func (s Slot) Words() []uint64 {
	return s.Array.words[s.at : s.at+int(s.Array.stride-s.Array.keyWords)]
}
