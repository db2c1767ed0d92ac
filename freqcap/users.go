package freqcap

import (
	"errors"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/weir/weir"
	"github.com/weir/weir/internal/clock"
	"github.com/weir/weir/internal/table"
)

const (
	originSecond = 1 << 30
	// maxAhead is how far another machine's clock may be ahead.
	maxAhead = 24 * 60 * 60
)

// users is the part of a Capper that does not depend on the key's type.
type users struct {
	table     *table.Table
	clock     *clock.Source
	catalogue atomic.Pointer[catalogue] // a writer loads it under its shard's lock
	retention seconds

	updating   sync.Mutex // guards the next two, and is taken before any shard's lock
	editor     editor
	absentKept int // by the last collect

	_     [64]byte // new users write what follows, and every call reads what precedes
	bound table.Bound
}

func (u *users) init(o options) {
	u.clock = clock.New(o.clock)
	u.retention = o.retention
	u.editor.init()
	u.table = table.New(u.clock, table.Shards)
	u.bound.Init(o.maxUsers)
}

// second returns the one that holds a time of the clock's.
func (u *users) second(now int64) seconds {
	wall := u.clock.Wall()
	return originSecond + seconds((wall.Furthest(now)+int64(wall.Origin().Nanosecond()))/1e9)
}

// timeAt returns the time that second goes by. It never moves back.
func (u *users) timeAt(now int64) time.Time {
	wall := u.clock.Wall()
	return wall.Origin().Round(0).Add(time.Duration(wall.Furthest(now)))
}

// unixZero is the Unix time of second 0.
func (u *users) unixZero() int64 { return u.clock.Wall().Origin().Unix() - originSecond }

// roundUp returns the time of an impression's stamp.
func (u *users) roundUp(t time.Time) seconds {
	return seconds(min(max(t.Add(time.Second-1).Unix()-u.unixZero(), 1), forever))
}

// stampAt returns the stamp of an impression at t.
func (u *users) stampAt(t time.Time, n number) stamp {
	s := newStamp(u.roundUp(t), n)
	if t.Nanosecond() == 0 {
		s |= onTheSecond
	}
	return s
}

// read returns a user's record, with the catalogue that its numbers are of. Without the second
// load, the record could have a number that the catalogue lacks, or has for another item.
func (u *users) read(k table.Key) (r record, held bool, c *catalogue) {
	for {
		c = u.catalogue.Load()
		if s := u.table.Find(k); u.catalogue.Load() == c {
			return recordOf(s), s.Live(), c
		}
	}
}

func (u *users) capped(user string, dst []uint64) []uint64 {
	if len(user) > table.MaxKeyLen {
		return dst
	}
	r, _, c := u.read(u.table.Key(user))
	now := u.second(u.clock.Exact())
	var room tallyRoom
	t, large := c.tally(u.retained(r, now), now, &room)
	defer freeTally(large)
	for _, count := range t.counts {
		if count.capped {
			dst = append(dst, c.item(count.item).id)
		}
	}
	return dst
}

func (u *users) count(user string, id uint64, per time.Duration) (count int) {
	if len(user) > table.MaxKeyLen || per < 0 {
		return 0
	}
	span := seconds(forever)
	if per > 0 {
		span = wholeSeconds(per)
	}
	r, _, c := u.read(u.table.Key(user))
	now := u.second(u.clock.Exact())
	top, _ := c.find(id)
	for _, s := range u.retained(r, now) {
		// One that no longer counts is left out, or the answer would depend on when it is swept.
		if within(s.at(), span, now) && c.isUnder(s.item(), top) && c.counts(s, now) {
			count++
		}
	}
	return count
}

// write runs f under the user's shard's lock. If f reports that there was no room, it looks for
// some and runs f once more.
func (u *users) write(k table.Key, f func(sh *table.Shard, c *catalogue, now int64) (room bool)) {
	var now int64
	try := func() bool {
		sh := u.table.Lock(k)
		defer sh.Unlock(k)
		now = u.clock.Exact()
		return f(sh, u.catalogue.Load(), now)
	}
	if !try() && u.table.FindRoom() {
		try()
	}
	u.table.Tend(now)
}

func (u *users) take(user string, id uint64) (i Impression, ok bool) {
	if len(user) > table.MaxKeyLen {
		return i, false
	}
	k := u.table.Key(user)
	u.write(k, func(sh *table.Shard, c *catalogue, now int64) bool {
		n, it := c.find(id)
		second := u.second(now)
		var room tallyRoom
		t, large := c.tally(u.retained(recordOf(u.table.Find(k)), second), second, &room)
		defer freeTally(large)
		if !it.listed() || t.blocks(c, n) {
			return true
		}
		at := u.timeAt(now)
		ok = u.add(sh, k, c, second, 0, u.stampAt(at, n))
		if ok {
			i = Impression{id, at}
		}
		return ok
	})
	return i, ok
}

func (u *users) record(user string, i Impression) (err error) {
	if len(user) > table.MaxKeyLen {
		return fmt.Errorf("%w: the user has %d bytes, over %d", weir.ErrInvalid, len(user), table.MaxKeyLen)
	}
	k := u.table.Key(user)
	err = u.recordOn(k, i, false)
	if !errors.Is(err, errAbsent) {
		return err
	}
	// The lock keeps collect from dropping the item, having missed this impression.
	u.updating.Lock()
	defer u.updating.Unlock()
	return u.recordOn(k, i, true)
}

var errAbsent = errors.New("the item is not listed")

func (u *users) recordOn(k table.Key, i Impression, evenAbsent bool) (err error) {
	u.write(k, func(sh *table.Shard, c *catalogue, now int64) bool {
		n, it := c.find(i.ID)
		second := u.second(now)
		at := u.roundUp(i.At)
		switch {
		case n == 0:
			err = fmt.Errorf("%w: there is no item %d", weir.ErrInvalid, i.ID)
		case it.absent() && !evenAbsent:
			err = errAbsent
		case i.At.IsZero() && at == 1 || at > second+maxAhead:
			err = fmt.Errorf("%w: the impression's time is %v, and the clock's %v", weir.ErrInvalid, i.At, u.timeAt(now))
		case !u.add(sh, k, c, second, 0, u.stampAt(i.At, n)):
			err = fmt.Errorf("there is no room for another user, or for more of this one's impressions: %w", weir.ErrTableFull)
			return false
		default:
			err = nil
		}
		return true
	})
	return err
}

func (u *users) undo(user string, i Impression) {
	u.edit(user, func(r record, c *catalogue) record {
		n, _ := c.find(i.ID)
		at := slices.Index(r, u.stampAt(i.At, n))
		if at < 0 && i.At.Nanosecond() == 0 {
			// The time may have lost its fraction, as Unix seconds in a URL do.
			at = slices.Index(r, u.stampAt(i.At.Add(1), n))
		}
		if n == 0 || at < 0 {
			return r
		}
		return slices.Concat(r[:at], r[at+1:])
	})
}

func (u *users) forget(user string) { u.edit(user, func(record, *catalogue) record { return nil }) }

// edit gives a user who is held the record that f returns, if that is shorter.
func (u *users) edit(user string, f func(record, *catalogue) record) {
	if len(user) > table.MaxKeyLen {
		return
	}
	k := u.table.Key(user)
	defer u.table.Lock(k).Unlock(k)
	s := u.table.Find(k)
	if r := f(recordOf(s), u.catalogue.Load()); len(r) < len(recordOf(s)) {
		u.rewrite(s, r)
	}
}
