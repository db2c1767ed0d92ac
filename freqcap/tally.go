package freqcap

import (
	"math/bits"
	"sync"
)

// tally counts one user's impressions by item, in an open hash table.
type tally struct {
	counts   []count
	suspects *[tags]uint8 // 1 for the tags of the capped items
	capped   int
}

type count struct {
	item   number
	n      uint16
	capped bool
}

// tallyRoom is enough for most users, and small enough to clear on each call.
type tallyRoom struct {
	counts   [256]count
	suspects [tags]uint8
}

var largeTallies = sync.Pool{New: func() any { return new([]count) }}

// tally finds the items that a record has capped. The caller must pass large to freeTally.
func (c *catalogue) tally(r record, now seconds, room *tallyRoom) (t tally, large *[]count) {
	t.suspects = &room.suspects
	// At most half of it is used, so that probes are short and end.
	if size := 2 * min(len(r)*c.levels, len(c.links)); size <= len(room.counts) {
		t.counts = room.counts[:]
	} else {
		size = 1 << bits.Len(uint(size))
		large = largeTallies.Get().(*[]count)
		if cap(*large) < size {
			*large = make([]count, size)
		}
		t.counts = (*large)[:size]
		clear(t.counts)
	}
	links := c.links
	// Newest first: a cap is reached if its Nth newest impression still counts.
	for i := len(r) - 1; i >= 0; i-- {
		for next := r[i].item(); next != 0; {
			n := next
			// This is c.link, which the compiler does not inline.
			l := link(links[n].Load())
			if versionOf(uint64(l)) > c.version {
				l = c.item(n).link()
			}
			next = l.parent()
			if l.least() == 0 {
				continue
			}
			own := t.find(n)
			own.item = n
			own.n = min(own.n+1, maxN+1)
			if own.n >= l.least() && !own.capped && c.item(n).reached(own.n, r[i].at(), now) {
				own.capped = true
				c.item(n).markTags(t.suspects)
				t.capped++
			}
		}
	}
	return t, large
}

func (it *item) reached(n uint16, at, now seconds) bool {
	for i, limit := range it.n {
		if limit == n && within(at, it.per[i], now) {
			return true
		}
	}
	return false
}

func (t *tally) find(n number) *count {
	for i := uint32(n) * 0x9e3779b1 >> 7; ; i++ {
		if c := &t.counts[i&uint32(len(t.counts)-1)]; c.item == n || c.item == 0 {
			return c
		}
	}
}

// suspect reports whether an item may be capped, or below one that is.
func (t *tally) suspect(l label) bool {
	s := t.suspects
	return s[l.tag(0)]|s[l.tag(1)]|s[l.tag(2)]|s[l.tag(3)] != 0
}

// blocks reports whether an item or one above it is capped.
func (t *tally) blocks(c *catalogue, n number) bool {
	for ; n != 0; n = c.link(n).parent() {
		if t.find(n).capped {
			return true
		}
	}
	return false
}

func freeTally(large *[]count) {
	if large != nil {
		largeTallies.Put(large)
	}
}
