package freqcap

import (
	"math"
	"sync/atomic"
	"time"
)

// How the catalogue changes under readers that take no lock
//
// Items live in a store, which one writer at a time changes in place. Each Put or Retire has the
// next version, and writes it into all that it changes. It takes effect at one step: when it
// publishes a catalogue, which is the store and that version. A reader loads a catalogue once. If
// it meets something with a later version, it goes back through the item's earlier states to its
// own. So it never sees a part of a change, and never waits for a writer that has stalled.
//
// Earlier states pile up. After a number of changes in proportion to the store's size, the writer
// builds a new store, and never writes the old one again. Update always builds a new one.

// number stands for an item's id in records, at half the size. It lasts from store to store.
// 0 is no item.
type number uint32

// version counts the changes to one store.
type version uint32

const (
	versionBits = 22
	leastBits   = 10
	// lifetimeGrace is how long a lifetime cap holds impressions for an item that is not listed.
	// Without an end, they would stay for good.
	lifetimeGrace = 30 * 24 * 60 * 60
)

// store has the items by number. Counting reads only links, which are small so that they stay in
// the cache.
type store struct {
	index
	links []atomic.Uint64
	items []atomic.Pointer[item]
	begun atomic.Uint32 // the latest version that the writer has begun to write
}

// catalogue is a store as it was at one version. What its methods return never changes.
type catalogue struct {
	*store
	version version
	levels  int // no listed item is deeper
}

// item is one state of an item. It never changes once it is in a store.
//
// An item is listed or absent. An absent one was retired, or is known only from a file. It has no
// caps, and never passes. All that is above a listed item is listed.
type item struct {
	id      uint64 // 0 if the number is of no item
	n       [maxCaps]uint16
	per     [maxCaps]seconds
	longest seconds // the longest per, which an absent item keeps
	left    seconds // when it became absent, or 0 while it is listed
	parent  number
	version version
	tags    tagSet
	movedIn *tagBits // the tags of items that were moved below it
	before  *item    // its state before this version
}

func (it *item) listed() bool { return it.id != 0 && it.left == 0 }
func (it *item) absent() bool { return it.left != 0 }

// newItem takes a checked Item.
func newItem(from Item, parent number) item {
	it := item{id: from.ID, parent: parent}
	for i, limit := range from.Caps {
		it.n[i] = uint16(limit.N)
		it.per[i] = seconds(limit.Per / time.Second)
		if limit.Per == 0 {
			it.per[i] = forever
		}
		it.longest = max(it.longest, it.per[i])
	}
	return it
}

func (it *item) retired(now seconds) item {
	return item{id: it.id, parent: it.parent, longest: it.longest, left: now}
}

// link is what counting needs of an item:
//
//	| version: 22 bits | the lowest N of its caps, or 0: 10 bits | parent: 32 bits |
type link uint64

func (l link) parent() number { return number(l) }
func (l link) least() uint16  { return uint16(l>>32) & (1<<leastBits - 1) }

func (it *item) link() link {
	least := it.n[0]
	for _, n := range it.n {
		if n != 0 {
			least = min(least, n)
		}
	}
	return link(it.version)<<(64-versionBits) | link(least)<<32 | link(it.parent)
}

// versionOf returns that of a link or a label.
func versionOf(word uint64) version { return version(word >> (64 - versionBits)) }

// item returns the state of n at c's version. Every number's first state has version 0.
func (c *catalogue) item(n number) *item {
	it := c.items[n].Load()
	for it.version > c.version {
		it = it.before
	}
	return it
}

// link returns the link of n at c's version. The version is in the same word as the parent: read
// apart, an old version could vouch for a new parent, and old and new parents could form a cycle.
func (c *catalogue) link(n number) link {
	word := c.links[n].Load()
	if versionOf(word) > c.version {
		return c.item(n).link()
	}
	return link(word)
}

// find returns the number and the state of id, or 0 and a state with no id.
func (c *catalogue) find(id uint64) (number, *item) {
	n := c.number(id)
	it := c.item(n)
	if it.id == 0 {
		return 0, it // it may be in the index for a later version
	}
	return n, it
}

// counts reports whether an impression still does, for any cap.
func (c *catalogue) counts(s stamp, now seconds) bool {
	for n := s.item(); n != 0; {
		it := c.item(n)
		ended := it.absent() && it.longest == forever && !within(it.left, lifetimeGrace, now)
		if it.longest > 0 && !ended && within(s.at(), it.longest, now) {
			return true
		}
		n = it.parent
	}
	return false
}

// hasCaps reports whether n or an item above it has any.
func (c *catalogue) hasCaps(n number) bool {
	for ; n != 0; n = c.link(n).parent() {
		if c.link(n).least() > 0 {
			return true
		}
	}
	return false
}

// isUnder reports whether n is top or below it.
func (c *catalogue) isUnder(n, top number) bool {
	for ; n != 0; n = c.link(n).parent() {
		if n == top {
			return true
		}
	}
	return false
}

// seconds is a time or a span. Times count from 34 years before the Capper's origin.
type seconds uint32

const forever = math.MaxUint32

// within reports whether now is less than span after at, or before it.
func within(at, span, now seconds) bool { return uint64(at)+uint64(span) > uint64(now) }

// wholeSeconds rounds a positive span up.
func wholeSeconds(d time.Duration) seconds { return seconds(min((d-1)/time.Second+1, forever)) }
