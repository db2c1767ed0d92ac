package table

import (
	"sync/atomic"

	"github.com/weir/weir/internal/prefetch"
	"github.com/weir/weir/internal/state"
)

// This file is the path for a cost of 1 with no details. Whatever it cannot
// settle at the first attempt, it leaves to Do.

// Allow charges k one unit if it has room.
func (t *Table) Allow(k Key) state.Status {
	a := t.array(k.class(), k.shard())
	if a == nil {
		return t.brief(k, state.Take)
	}
	// In an array too large for the cache, read the clock while the slot is on its
	// way. A time older than the head leaves less room than there is, so it can
	// justify a grant, though not a denial.
	early := int64(-1)
	if a.lines > 0 {
		prefetch.Lines(&a.words[a.home(k.hash())], a.lines)
		if !a.locked {
			early = t.clock.Now()
		}
	}
	s, status := a.find(k), state.Retry
	switch g := s.a.gate; {
	case !s.Present():
	case g == nil:
		if early >= 0 && s.a == a && s.takeOne(early, state.Take) == state.Granted {
			return state.Granted
		}
		status = s.takeOne(t.clock.Now(), state.Take)
	case early >= 0 && s.a == a && s.pass(g.Floor(early)) == state.Granted:
		return state.Granted
	default:
		status = s.pass(g.Floor(t.clock.Now()))
	}
	if status == state.Retry {
		return t.brief(k, state.Take)
	}
	return status
}

func (s Slot) pass(floor uint64) state.Status {
	next, ok := s.a.gate.Pass(s.seen, floor)
	if !ok {
		return state.Limited
	}
	if atomic.CompareAndSwapUint64(&s.a.words[s.at], s.seen, next) {
		return state.Granted
	}
	return state.Retry
}

func (s Slot) takeOne(now int64, mode state.Mode) state.Status {
	out, _ := s.Take(now, state.Op{Cost: 1, Mode: mode, Brief: true})
	return out.Status
}

func (t *Table) brief(k Key, mode state.Mode) state.Status {
	out, _ := t.Do(k, state.Op{Cost: 1, Mode: mode, Brief: true})
	return out.Status
}

// ruleGate is a rule and its Gate.
type ruleGate struct {
	rule state.Rule
	gate state.Gate
}

// gateOf returns rule's Gate, or nil. The arrays share one, so that it stays in
// the cache and a batch works out its floor once.
func (t *Table) gateOf(rule state.Rule) *state.Gate {
	gated, ok := rule.(state.Gated)
	if !ok {
		return nil
	}
	last := t.gate.Load()
	if last == nil || last.rule != rule {
		last = &ruleGate{rule, gated.Gate()}
		t.gate.Store(last)
	}
	return &last.gate
}
