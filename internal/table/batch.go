package table

import (
	"github.com/weir/weir/internal/state"
	"github.com/weir/weir/internal/view"
)

// MaxBatch is the most keys that FindAll takes.
const MaxBatch = 64

// FindAll sets slots[i] to what Find returns for keys[i]. It leaves the slot of a key over
// MaxKeyLen alone. The slots must be zero. The keys' cache misses overlap.
func (t *Table) FindAll(keys []string, slots []Slot) {
	found := t.findCached16(keys, slots)
	found += t.findCached(keys[found:], slots[found:])
	if found == len(keys) {
		return
	}
	keys, slots = keys[found:], slots[found:]
	var hashed [MaxBatch]Key
	for i, data := range keys {
		if len(data) > MaxKeyLen {
			continue
		}
		k := t.Key(data)
		a := t.Array(k)
		hashed[i] = k
		slots[i].Array = a
		if a != nil && a.Large() {
			a.Prefetch(k)
		}
	}
	for i := range keys {
		if a := slots[i].Array; a != nil {
			slots[i] = a.Find(hashed[i])
		}
	}
}

// findCached is the usual case of Key and Find, in a loop that makes no calls. It stops at a key
// of under 8 or over 64 bytes, or one whose array is Large or being moved. It returns how many
// slots it has set.
func (t *Table) findCached(keys []string, slots []Slot) (found int) {
	slots = slots[:len(keys)]
	for i, data := range keys {
		n := len(data)
		if n < 8 || n > maxInline {
			return i
		}
		last := withLength(tail(data), n)
		h := t.secret.absorb(t.secret.start, last)
		for end := 8; end < n; end += 8 {
			h = t.secret.absorb(h, view.Word(data, end))
		}
		k := Key{data, last, t.route(h, n)}
		a := t.Array(k)
		if a == nil {
			continue
		}
		if a.Large() {
			return i
		}
		at := a.home(k.Hash())
		seen := a.head(at)
		for seen != state.Empty && (a.words[at-1] != last || !a.hasBody(at, data)) {
			at = a.after(at)
			seen = a.head(at)
		}
		if seen < state.First && a.Next() != nil {
			return i
		}
		slots[i] = Slot{a, at, seen}
	}
	return len(keys)
}

// findCached16 is findCached for keys of 16 bytes, such as UUIDs and IPv6 addresses. With no loops
// over a key's words, a batch takes a fifth less time.
func (t *Table) findCached16(keys []string, slots []Slot) (found int) {
	const twoWords class = 4
	slots = slots[:len(keys)]
	arrays := t.rows[twoWords].Load()
	if arrays == nil {
		return 0
	}
	for i, data := range keys {
		if len(data) != 16 {
			return i
		}
		first, last := view.Word(data, 8), view.Word(data, 16)
		h := finish(t.secret.absorb(t.secret.absorb(t.secret.start, last), first))
		a := arrays[h&t.shardMask%Shards].Load()
		if a == nil {
			continue
		}
		if a.Large() {
			return i
		}
		at := a.home(uint32(h >> 32))
		seen := a.head(at)
		for seen != state.Empty && (a.words[at-1] != last || a.words[at-2] != first) {
			at = a.after(at)
			seen = a.head(at)
		}
		if seen < state.First && a.Next() != nil {
			return i
		}
		slots[i] = Slot{a, at, seen}
	}
	return len(keys)
}
