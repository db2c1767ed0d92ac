package freqcap

import (
	"cmp"
	"slices"
	"sync/atomic"

	"github.com/weir/weir/internal/state"
	"github.com/weir/weir/internal/table"
	"github.com/weir/weir/internal/view"
)

// A user's slot has one word, which leads to a record in the array's arena:
//
//	| table.Place | length: 24 bits | spare words after it: 4 bits |
//
// Words that a head has led to are never written again: a record gains an impression in its
// spare words, or else is copied. So a reader needs only the one load of the head. Heads are
// written only under the shard's lock.
const (
	spareBits      = 4
	maxImpressions = 1 << 16
	slotBytes      = 40 // with its share of the table's spare room
)

// record is a user's impressions, oldest first.
type record []stamp

// stamp is an impression: | its time, rounded up: 32 bits | onTheSecond | its item: 31 bits |
type stamp uint64

// onTheSecond is set if the time needed no rounding. By it, Undo tells an impression at 10.0 s
// from one at 9.5 s.
const onTheSecond stamp = 1 << 31

func newStamp(at seconds, n number) stamp { return stamp(at)<<32 | stamp(n) }

func (s stamp) at() seconds  { return seconds(s >> 32) }
func (s stamp) item() number { return number(s &^ onTheSecond) }

func extentOf(s table.Slot) (e table.Extent, spare int) {
	return table.Extent(s.Seen >> spareBits), int(s.Seen & (1<<spareBits - 1))
}

// recordOf includes the spare words in its capacity.
func recordOf(s table.Slot) record {
	if !s.Live() {
		return nil
	}
	e, spare := extentOf(s)
	return view.As[stamp](s.Array.At(e.Place()))[: e.Len() : e.Len()+spare]
}

// place copies r into s's arena, and makes that s's record.
func place(s table.Slot, r record, spare int) {
	at := s.Array.Alloc(len(r) + spare)
	copy(view.As[stamp](s.Array.At(at)), r)
	atomic.StoreUint64(s.Head(), uint64(table.NewExtent(at, len(r)))<<spareBits|uint64(spare))
}

func spareFor(r record) int { return min(len(r)/8, 1<<spareBits-1) }

// rewrite makes r the record of a live slot, or of one from Add. An empty r drops the user.
func (u *users) rewrite(s table.Slot, r record) {
	old, spare := cap(recordOf(s)), spareFor(r)
	s.Array.Litter(old)
	if len(r) > 0 {
		place(s, r, spare)
		u.bound.Add(0, int64(len(r)+spare-old)*8)
		return
	}
	atomic.StoreUint64(s.Head(), state.Dropped)
	s.Remove()
	u.bound.Add(-1, -int64(old)*8-keyBytes(s))
}

func keyBytes(s table.Slot) int64 { return slotBytes + s.LongKeyLen() }

// retained returns r, unless the user is forgotten.
func (u *users) retained(r record, now seconds) record {
	if len(r) == 0 || !within(r[len(r)-1].at(), u.retention, now) {
		return nil
	}
	return r
}

// counting appends to an empty record those of r that still count. Retention runs from the
// newest impression, which after an Undo may be any that is left. So the newest of those that
// do not count stays too, with no item.
func (u *users) counting(to, r record, c *catalogue, now seconds) record {
	var newest seconds
	older := 0 // of those that count, than newest
	for _, s := range u.retained(r, now) {
		if c.counts(s, now) {
			to = append(to, s)
		} else {
			newest, older = s.at(), len(to)
		}
	}
	if u.retention != forever && older > 0 && len(to) < maxImpressions {
		to = slices.Insert(to, older, newStamp(newest, 0))
	}
	return to
}

// add gives the user of a locked shard more impressions, and reports whether there was room.
// A new user may be one of spare past the bound.
func (u *users) add(sh *table.Shard, k table.Key, c *catalogue, now seconds, spare int64, more ...stamp) bool {
	s := u.table.Find(k)
	old := recordOf(s)
	if n := len(old); len(more) == 1 && n < min(cap(old), maxImpressions) && more[0].at() >= old[n-1].at() && u.retained(old, now) != nil {
		old[:n+1][n] = more[0]
		atomic.StoreUint64(s.Head(), s.Seen+1<<spareBits-1)
		return true
	}
	var room, kept [64]stamp
	r := append(append(room[:0], u.retained(old, now)...), more...)
	byTime := func(a, b stamp) int { return cmp.Compare(a.at(), b.at()) }
	if !slices.IsSortedFunc(r, byTime) {
		slices.SortStableFunc(r, byTime)
	}
	r = u.counting(kept[:0], r, c, now)
	switch {
	case len(r) > maxImpressions:
		return false
	case s.Live():
	case len(r) == 0:
		return true
	case !u.bound.Claim(spare):
		return false
	default:
		s = sh.Add(k, s, u.Next)
		u.bound.Add(0, keyBytes(s))
	}
	u.rewrite(s, r)
	return true
}

// Next implements table.Contents.
func (u *users) Next() (table.Contents, int) { return u, 1 }

// Sweep implements table.Contents. It copies a record only if that frees much of it, or a number.
func (u *users) Sweep(p table.Piece, now int64) {
	c, second := u.catalogue.Load(), u.second(now)
	gone := func(s stamp) bool { return s.item() != 0 && c.item(s.item()).id == 0 }
	var room [64]stamp
	kept := room[:0]
	for s := range p.Slots() {
		r := recordOf(s)
		kept = u.counting(kept[:0], r, c, second)
		if len(kept)*4 <= len(r)*3 || !slices.Equal(kept, r) && slices.ContainsFunc(r, gone) {
			u.rewrite(s, kept)
		}
	}
}

// Move implements table.Contents.
func (u *users) Move(p table.Piece) {
	for s := range p.Slots() {
		r := recordOf(s)
		place(s.Successor(), r, cap(r)-len(r))
		atomic.StoreUint64(s.Head(), state.Moved)
	}
}
