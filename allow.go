package weir

import (
	"sync/atomic"

	"github.com/weir/weir/internal/clock"
	"github.com/weir/weir/internal/state"
	"github.com/weir/weir/internal/table"
)

// This file has the paths that give no details. Whatever they cannot settle at the
// first attempt, they leave to do.

func (s *shards) passes(status state.Status) bool {
	return status == state.Granted || status == state.Full && s.allowWhenFull
}

func (s *shards) allowN(key string, n int64) bool {
	if n < 0 || len(key) > maxKeyLen {
		return false
	}
	out, _, _ := s.do(s.table.Key(key), state.Op{Cost: n, Brief: true})
	return s.passes(out.Status)
}

// allow charges k one unit if it has room.
func (s *shards) allow(k table.Key) state.Status {
	a := s.table.Array(k)
	if a == nil {
		return s.brief(k, state.Take)
	}
	// In an array too large for the cache, read the clock while the slot is on its
	// way. A time older than the head leaves less room than there is, so it can
	// justify a grant, though not a denial.
	r := a.Words()
	one := state.Op{Cost: 1, Brief: true}
	early := int64(-1)
	if a.Large() {
		a.Prefetch(k)
		switch {
		case r.IsBucket() || r.Quick != nil:
			early = s.clock.Now()
		case !r.Locked:
			early = r.Now(s.clock, state.Empty, one)
		}
	}
	slot := a.Find(k)
	status := state.Retry
	now := early
	switch g := r.Gate; {
	case slot.Array != a:
	case !slot.Live():
		if g == nil || s.bound.Full(0) {
			break
		}
		if now < 0 {
			now = r.Now(s.clock, state.Empty, one)
		}
		if s.add(k, r, now) {
			status = state.Granted
		}
	case r.Quick != nil:
		if now < 0 {
			now = s.clock.Now()
		}
		if passQuickly(r, slot, now+clock.Reach) {
			status = state.Granted
			break
		}
		now = r.Now(s.clock, slot.Seen, one)
		status = takeOne(r, slot, now, state.Take)
	case g == nil:
		if early >= 0 && takeOne(r, slot, early, state.Take) == state.Granted {
			status = state.Granted
			break
		}
		now = r.Now(s.clock, slot.Seen, one)
		status = takeOne(r, slot, now, state.Take)
	case early >= 0 && pass(slot, g, g.GridFloor(early)) == state.Granted:
		status = state.Granted
	case r.IsBucket():
		now = s.clock.Now()
		floor := g.GridFloor(now)
		status = pass(slot, g, floor)
		if status == state.Limited && s.clock.Rough() && r.DoubtsBucket(slot.Seen, floor, one) {
			status = pass(slot, g, g.GridFloor(s.clock.Exact()))
		}
	default:
		now = r.Now(s.clock, slot.Seen, one)
		status = pass(slot, g, g.GridFloor(now))
	}
	s.table.Tend(now)
	if status >= state.Retry {
		return s.brief(k, state.Take)
	}
	return status
}

func pass(slot table.Slot, g *state.Gate, floor uint64) state.Status {
	next, ok := g.Pass(slot.Seen, floor)
	if !ok {
		return state.Limited
	}
	if atomic.CompareAndSwapUint64(slot.Head(), slot.Seen, next) {
		return state.Granted
	}
	return state.Retry
}

func takeOne(r *table.Words, slot table.Slot, now int64, mode state.Mode) state.Status {
	w := slot.Word(&r.Meter)
	out, _ := w.Take(now, state.Op{Cost: 1, Mode: mode, Brief: true})
	return out.Status
}

func (s *shards) brief(k table.Key, mode state.Mode) state.Status {
	out, _, _ := s.do(k, state.Op{Cost: 1, Mode: mode, Brief: true})
	return out.Status
}
