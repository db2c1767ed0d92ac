package table

import (
	"sync/atomic"

	"github.com/weir/weir/internal/state"
)

// absent runs op on a key that the lookup s did not find.
func (t *Table) absent(k Key, s Slot, op state.Op) (state.Outcome, state.Receipt) {
	var rule state.Rule
	if s.a != nil {
		rule = s.a.rule
	} else {
		// The key must have been absent while this rule was in force.
		sh := &t.shards[k.shard()]
		current := sh.rule.Load()
		if t.array(k.class(), k.shard()) != nil || sh.rule.Load() != current {
			return state.Outcome{Status: state.Retry}, state.Receipt{}
		}
		rule = *current
	}
	return t.unused(k, Placement{Rule: rule}, op)
}

// unused runs op on a key with no usage.
func (t *Table) unused(k Key, p Placement, op state.Op) (state.Outcome, state.Receipt) {
	// Whether an unused key has room does not depend on the time.
	trial, now := op, int64(0)
	trial.Mode = state.Peek
	if !op.Writes() && !op.Brief {
		now = t.clock.Now()
	}
	out, receipt := p.Rule.Take(state.State{}, state.Empty, now, trial)
	switch {
	case op.Cost == 0 || out.Status != state.Granted && op.Mode != state.Charge:
		return out, receipt
	case op.Mode != state.Peek:
		out, receipt = t.insert(k, p, op)
	case !p.Pinned && t.full():
		out.Status = t.confirmFull(k)
	}
	if out.Status != state.Full {
		return out, receipt
	}
	// A Peek sweeps as well, or callers that ask before they take would be shut
	// out of a table of idle keys for good.
	if t.sweepIfDue() {
		return state.Outcome{Status: state.Retry}, state.Receipt{}
	}
	return state.Outcome{Status: state.Full, RetryAfter: sweepInterval}, state.Receipt{}
}

// confirmFull returns Full or Retry. The key that filled the table may be k
// itself, and only the lock shows an insert of k that is under way.
func (t *Table) confirmFull(k Key) state.Status {
	sh := &t.shards[k.shard()]
	sh.mu.Lock()
	defer sh.mu.Unlock()
	if t.Find(k).Present() || !t.full() {
		return state.Retry
	}
	return state.Full
}

// insert adds k and runs op on it, unless k or its rule has changed meanwhile.
func (t *Table) insert(k Key, p Placement, op state.Op) (state.Outcome, state.Receipt) {
	sh := &t.shards[k.shard()]
	sh.mu.Lock()
	defer sh.mu.Unlock()

	s := t.Find(k)
	if s.Present() || t.assign == nil && p.Rule != sh.ruleOf(s.a) {
		return state.Outcome{Status: state.Retry}, state.Receipt{}
	}
	if t.assign != nil {
		if p.Rule = t.placement(k).Rule; p.Rule == nil {
			return state.Outcome{Status: state.Gone}, state.Receipt{}
		}
	}
	// Claiming under the lock keeps racing inserts of one key from counting twice.
	if p.Pinned {
		t.keys.Add(1)
	} else if !t.claim() {
		return state.Outcome{Status: state.Full}, state.Receipt{}
	}
	s = t.makeRoom(k, s, p.Rule, needs(k, p.Rule))
	now := t.clock.Now()
	s = t.start(sh, s, now, nil)

	// Still under the lock, so that the unused state is not swept at once.
	out, receipt := s.Take(now, op)
	if sh.sweepIn--; sh.sweepIn < 0 {
		t.sweepOthers(k.shard(), k.class())
	}
	return out, receipt
}

func (sh *shard) ruleOf(a *array) state.Rule {
	if a == nil {
		return *sh.rule.Load()
	}
	return a.rule
}

// makeRoom returns the slot for the absent key k, with k written in it. A key
// that was dropped gets its old slot back, so that resetting one key over and
// over does not lengthen the probes.
func (t *Table) makeRoom(k Key, s Slot, rule state.Rule, need room) Slot {
	if s.seen == state.Dropped && s.a.ruleAt(s.at) == rule {
		return s
	}
	if s.a == nil || s.seen == state.Dropped || !s.a.fits(need) {
		if s.a != nil {
			t.dropIdle(s.a)
		}
		s.a = t.rebuild(k.class(), k.shard(), rule, need, s.a.ruleAt)
		s.at = s.a.vacancy(k.hash())
	}
	s.a.putKey(s.at, k)
	if s.a.rules != nil {
		s.a.words[s.at+s.a.keyEnd] = s.a.rules.tag(rule)
	}
	s.a.take(s.at, need)
	return s
}

// needs returns what a new key uses up.
func needs(k Key, rule state.Rule) room {
	need := room{slots: 1, text: k.textSize()}
	if shape := rule.Shape(); shape.Locked {
		need.spill = shape.Cells
	}
	return need
}

// start gives a slot from makeRoom its state, and publishes it.
func (t *Table) start(sh *shard, s Slot, now int64, usage []state.Entry) Slot {
	st := s.a.state(s.at)
	s.seen = s.a.ruleAt(s.at).Import(st.Cells, now, usage)
	if sh.lives++; s.a.locked {
		s.seen = firstVersion(sh.lives)
	}
	size := s.a.size(s.at)
	s.a.live = s.a.live.plus(size)
	t.bytes.Add(s.a.weigh(size))
	atomic.StoreUint64(st.Head, s.seen)
	return s
}
