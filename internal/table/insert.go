package table

import "github.com/weir/weir/internal/state"

// Add counts k as live, and returns its slot, whose head the caller must then set. s is
// the lookup, made under this lock, that found k absent or removed. A key that was
// removed gets its old slot back, so that removing one key over and over does not
// lengthen the probes. first stands in for Contents.Next if k has no array. Unlock makes
// room for the next.
func (sh *Shard) Add(k Key, s Slot, first func() (Contents, int)) Slot {
	if s.Array == nil {
		contents, width := first()
		s.Array = sh.newArray(k.class(), contents, width, 1)
		sh.publish(k.class(), s.Array)
		s.at = s.Array.emptySlot(k.Hash())
	}
	if s.Seen == state.Empty {
		s.Array.putKey(s.at, k)
		s.Array.taken++
	}
	s.Array.live++
	return s
}

// Remove stops counting s as live. The next rebuild must not move it, unless it has
// been added again.
func (s Slot) Remove() { s.Array.live-- }

// SweptAt returns the latest time at which a locked shard's keys were found idle. An absent
// key may have had usage until then.
func (sh *Shard) SweptAt() int64 { return sh.sweptAt }

// Census counts keys that are about to be added, and the arena's words that they will need.
type Census [classes][Shards]struct{ keys, words int }

// Count adds one.
func (c *Census) Count(k Key, words int) {
	c[k.class()][k.Shard()].keys++
	c[k.class()][k.Shard()].words += words
}

// Reserve makes the missing arrays for c's keys, large enough that adding them moves nothing.
func (t *Table) Reserve(c *Census, first func() (Contents, int)) {
	for sh := range t.EachShard {
		for class := range class(classes) {
			if n := c[class][sh.number]; n.keys > 0 && t.array(class, sh.number) == nil {
				contents, width := first()
				a := sh.newArray(class, contents, width, n.keys)
				a.expected = n.words
				sh.publish(class, a)
			}
		}
	}
}

// Len returns the number of live keys.
func (t *Table) Len() (keys int) {
	for sh := range t.EachShard {
		for a := range sh.Arrays() {
			keys += a.live
		}
	}
	return keys
}

// Expect makes room for about so many more keys, which are spread over the arrays as the
// present ones are. One move now saves the many that growing step by step would take.
func (t *Table) Expect(more int) {
	present := int64(t.Len())
	for sh := range t.EachShard {
		for a := range sh.Arrays() {
			if extra := int(int64(a.live) * int64(more) / max(present, 1)); a.live+extra > a.limit {
				contents, width := a.Contents.Next()
				a.begin(contents, width, extra, false)
				a.move(wholePass)
			}
		}
	}
}

// Tidy gives back the room of keys that were expected and did not come.
func (t *Table) Tidy() {
	for sh := range t.EachShard {
		for a := range sh.Arrays() {
			a.Tidy()
		}
	}
}

// PrefetchKey starts loading a key's slot, if that is unlikely to be in the cache.
func (t *Table) PrefetchKey(data string) {
	k := t.Key(data)
	if a := t.Array(k); a != nil && a.Large() {
		a.Prefetch(k)
	}
}
