package table

import (
	"math/bits"
	"sync/atomic"

	"github.com/weir/weir/internal/view"
)

// A table can keep marks, which say what slots have changed. Each array then has a bit for each of
// its words, and a slot is marked if any of its bits is set. Each shard has a flag, so that looking
// for marks costs nothing where there are none.
//
// A caller changes a word, then sets the bit, then the flag. The reader clears the flag, then the
// bit, and then reads the word. So a change is either read, or leaves its mark for the next time.
// A caller that finds the bit set must still look at the flag: whoever set the bit may have stalled.

// marks is a Table's part of that.
type marks struct {
	flags [Shards]atomic.Bool
	wake  func()
}

// KeepMarks makes an empty table keep marks. wake is called when a shard gets its first, perhaps
// under the shard's lock.
func (t *Table) KeepMarks(wake func()) { t.marks = &marks{wake: wake} }

// initMarks comes before a is published.
func (a *Array) initMarks() {
	if m := a.shard.table.marks; m != nil {
		a.marks = make([]atomic.Uint64, len(a.words)/64+1)
		a.flag = &m.flags[a.shard.number]
	}
}

// mark only reads while the mark stands, so callers of a busy key share its cache lines.
func (a *Array) mark(at int) {
	word, bit := &a.marks[uint(at)/64], uint64(1)<<(uint(at)%64)
	if word.Load()&bit == 0 {
		word.Or(bit)
	}
	if !a.flag.Load() {
		a.flag.Store(true)
		a.shard.table.marks.wake()
	}
}

// Mark marks the slot that holds w, and reports whether that is sure to be noticed. It is not if w is
// in the arena, or if a move has begun, which may have passed the slot. Then mark the key's present Slot.
func (w *Word) Mark() bool {
	at, ok := view.Index(w.a.words, w.head)
	if !ok {
		return false
	}
	w.a.mark(at)
	return w.a.Next() == nil
}

// Mark marks s. Without the shard's lock, look the key up again afterwards: it may have left s.
func (s Slot) Mark() { s.Array.mark(s.at) }

// Marked reports whether s is marked.
func (s Slot) Marked() bool {
	a := s.Array
	for at := s.at; at < s.at+int(a.stride-a.keyWords); at++ {
		if a.marks[at/64].Load()&(1<<(at%64)) != 0 {
			return true
		}
	}
	return false
}

// Same reports whether s and other are one slot.
func (s Slot) Same(other Slot) bool { return s.Array == other.Array && s.at == other.at }

// TakeMarks clears the marks of one shard, and calls f with each live slot that had one, under the
// shard's lock. Calls must not overlap.
func (t *Table) TakeMarks(shard int, f func(Slot)) {
	flag := &t.marks.flags[shard]
	if !flag.Load() {
		return
	}
	flag.Store(false)
	t.InShard(shard, func(sh *Shard) {
		for a := range sh.Arrays() {
			a.takeMarks(f)
		}
	})
}

func (a *Array) takeMarks(f func(Slot)) {
	// A slot's bits may be in several words, so it is read only once the last of them is clear.
	pending := -1
	read := func() {
		if pending < 0 {
			return
		}
		if s := (Slot{a, pending, a.head(pending)}); s.Live() {
			f(s)
		}
	}
	for i := range a.marks {
		if a.marks[i].Load() == 0 {
			continue
		}
		for set := a.marks[i].Swap(0); set != 0; set &= set - 1 {
			at := i*64 + bits.TrailingZeros64(set)
			head := at - at%int(a.stride) + int(a.keyWords)
			if head != pending {
				read()
				pending = head
			}
		}
	}
	read()
}
