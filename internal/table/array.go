package table

import (
	"sync/atomic"

	"github.com/weir/weir/internal/state"
)

// A slot is these words. Its cells are inline, except under a locked rule,
// whose states are large and vary in size: then one word says where they are.
//
//	| head | key's last word | key's other words | rule, in a mixed table | cells |
const (
	lastWord = 1
	bodyWord = 2
)

// An array is rebuilt when 3/4 of its slots are taken, to be 11/20 full. Below
// sparseBytes it is kept a quarter as full: the memory is slight, and a second probe
// is a mispredicted branch.
const (
	fullNum, fullDen       = 3, 4
	rebuiltNum, rebuiltDen = 11, 20
	minSlots               = 8
	sparseBytes            = 8 << 10
)

// array holds the keys of one class in one shard.
type array struct {
	// Set before the array is published. What Allow reads comes first, within one
	// cache line.
	words   []uint64
	slots   uint64
	stride  int         // words in a slot
	lines   int         // cache lines to prefetch; 0 if the table is likely to be cached
	gate    *state.Gate // nil unless the rule is Gated
	class   class
	locked  bool
	keyEnd  int // the offset of the first word after the key
	limit   int // the most slots that may be taken
	cellsAt int // the offset of the cells
	rule    state.Rule
	rules   *rules   // nil unless the table is mixed
	text    []byte   // arena of long keys
	spill   []uint64 // arena of a locked rule's cells

	next atomic.Pointer[array] // where Moved keys are

	// Guarded by the shard's lock. Dropped keys are taken but not live.
	taken, live room
}

// room is an amount of each thing that keys use up.
type room struct{ slots, text, spill int }

func (r room) plus(o room) room  { return room{r.slots + o.slots, r.text + o.text, r.spill + o.spill} }
func (r room) minus(o room) room { return room{r.slots - o.slots, r.text - o.text, r.spill - o.spill} }

// extent is a part of an arena: its start, and its length in the low bits.
type extent uint64

const lengthBits = 24

func newExtent(start, length int) extent { return extent(start)<<lengthBits | extent(length) }

func (e extent) bounds() (from, to int) {
	from = int(e >> lengthBits)
	return from, from + int(e&(1<<lengthBits-1))
}

// sizeFor returns the slots of an array for this many keys, and how many of them
// may be taken.
func sizeFor(keys, stride int) (slots, limit int) {
	slots = max(int(int64(keys)*rebuiltDen/rebuiltNum)+1, minSlots)
	limit = slots * fullNum / fullDen
	return max(slots, min(4*slots, sparseBytes/8/stride)), limit
}

// newArray returns an array that holds need, with room to grow.
func (t *Table) newArray(c class, rule state.Rule, need room) *array {
	a := &array{
		keyEnd: bodyWord + c.bodyWords(),
		rule:   rule,
		class:  c,
		locked: rule.Shape().Locked,
		text:   make([]byte, need.text+need.text/3),
		spill:  make([]uint64, need.spill+need.spill/3),
	}
	if a.cellsAt = a.keyEnd; t.assign != nil {
		a.rules = new(rules)
		a.cellsAt++
	}
	if a.stride = a.cellsAt + rule.Shape().Cells; a.locked {
		a.stride = a.cellsAt + 1
	}
	slots, limit := sizeFor(need.slots, a.stride)
	a.words, a.slots, a.limit = make([]uint64, slots*a.stride), uint64(slots), limit
	a.gate = t.gateOf(rule)
	if len(a.words)*8 > t.cachedBytes/maxShards {
		// Most lookups end within the first three slots.
		a.lines = min(3*a.stride*8/cacheLine+1, maxLines)
	}
	return a
}

// fits reports whether need can be added without a rebuild. It always leaves an
// empty slot, which is what ends a probe.
func (a *array) fits(need room) bool {
	after := a.taken.plus(need)
	return after.slots <= a.limit && after.text <= len(a.text) && after.spill <= len(a.spill)
}

// home returns the offset of the first slot to probe.
func (a *array) home(hash uint32) int { return int(uint64(hash)*a.slots>>32) * a.stride }

func (a *array) after(at int) int {
	if at += a.stride; at == len(a.words) {
		return 0
	}
	return at
}

func (a *array) head(at int) uint64 { return atomic.LoadUint64(&a.words[at]) }

// find returns k's slot, which may be Dropped, or else the Empty one that would
// take it.
func (a *array) find(k Key) Slot {
	if k.class() == long {
		return a.findLong(k)
	}
	// This loop makes no calls, and so keeps its variables in registers.
	for at := a.home(k.hash()); ; {
		seen := a.head(at)
		switch {
		case seen == state.Empty:
			return Slot{a, at, seen}
		case a.words[at+lastWord] != k.last || !a.hasBody(at, k.data):
			at = a.after(at)
		case seen == state.Moved:
			a = a.next.Load()
			at = a.home(k.hash())
		default:
			return Slot{a, at, seen}
		}
	}
}

func (a *array) findLong(k Key) Slot {
	for at := a.home(k.hash()); ; at = a.after(at) {
		seen := a.head(at)
		if seen != state.Empty && (a.words[at+lastWord] != k.last || string(a.longKey(at)) != k.data) {
			continue
		}
		if seen == state.Moved {
			return a.next.Load().findLong(k)
		}
		return Slot{a, at, seen}
	}
}

// vacancy returns the empty slot for a key that is known to be absent.
func (a *array) vacancy(hash uint32) int {
	at := a.home(hash)
	for a.head(at) != state.Empty {
		at = a.after(at)
	}
	return at
}

// take counts a slot, whose key has been written, and gives it its spill.
func (a *array) take(at int, size room) {
	if a.locked {
		a.words[at+a.stride-1] = uint64(newExtent(a.taken.spill, size.spill))
	}
	a.taken = a.taken.plus(size)
}

func (a *array) state(at int) state.State {
	if a.locked {
		from, to := extent(a.words[at+a.stride-1]).bounds()
		return state.State{Head: &a.words[at], Cells: a.spill[from:to]}
	}
	return state.State{Head: &a.words[at], Cells: a.words[at+a.cellsAt : at+a.stride]}
}

// size returns what a slot's key uses up.
func (a *array) size(at int) room {
	size := room{slots: 1, text: len(a.longKey(at))}
	if a.locked {
		size.spill = len(a.state(at).Cells)
	}
	return size
}

// each calls f with the offset of every live slot. The shard must be locked.
func (a *array) each(f func(at int)) {
	for at := 0; at < len(a.words); at += a.stride {
		if a.head(at) >= state.First {
			f(at)
		}
	}
}
