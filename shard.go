package weir

import (
	"fmt"
	"sync"
	"sync/atomic"

	"github.com/weir/weir/internal/clock"
	"github.com/weir/weir/internal/spec"
	"github.com/weir/weir/internal/state"
	"github.com/weir/weir/internal/table"
)

const maxKeyLen = table.MaxKeyLen

// shards keeps one word for each key, as bytes, in a sharded table, and bounds how
// many there are. It is the part of a limiter that does not depend on the key's type.
// Hashing, probing and rebuilding are in internal/table.
type shards struct {
	table         *table.Table
	clock         *clock.Source
	allowWhenFull bool

	limit    atomic.Pointer[Limit]
	vacant   atomic.Pointer[[table.Shards]vacancies] // nil until a waiter gives up
	changing sync.Mutex                              // orders the changes of limit
	inForce  [table.Shards]atomic.Pointer[ruling]    // by shard, for its next new array

	_     [64]byte // new keys write what follows, and every call reads what precedes
	bound table.Bound
}

// ruling is the contents of the arrays whose keys are under one rule.
type ruling struct {
	spec.Rule
	bound *table.Bound
}

func rulingOf(a *table.Array) *ruling { return a.Contents.(*ruling) }

func (r *ruling) Next() (table.Contents, int) { return r, int(r.Width) }

func (r *ruling) Sweep(s table.Slot, now int64) {
	if w := s.Word(&r.Rule); w.DropIfIdle(s.Account(r.bound), now) {
		s.Remove()
	}
}

func (r *ruling) Move(s table.Slot) {
	next := s.Successor()
	from, to := s.Word(&r.Rule), next.Word(&rulingOf(next.Array).Rule)
	from.MoveTo(&to, r.bound)
}

func (s *shards) init(limit Limit, cfg config) error {
	s.clock, s.allowWhenFull = clock.New(cfg.clock), cfg.allowWhenFull
	r, err := s.newRuling(limit)
	if err != nil {
		return err
	}
	count := table.Shards
	if cfg.maxKeys == 1 {
		count = 1
	}
	s.table = table.New(s.clock, count)
	for i := range count {
		s.inForce[i].Store(r)
	}
	s.bound.Init(cfg.maxKeys)
	s.limit.Store(&limit)
	return nil
}

func (s *shards) newRuling(limit Limit) (*ruling, error) {
	rule, err := (&spec.Builder{Wall: s.clock.Wall()}).Rule(limit.spec, spec.Cycle{})
	if err != nil {
		return nil, fmt.Errorf("weir: %w", err)
	}
	return &ruling{*rule, &s.bound}, nil
}

// do runs op on k, and adds k if op leaves it with usage. It also returns the rule
// that decided.
func (s *shards) do(k table.Key, op state.Op) (out state.Outcome, receipt state.Receipt, r *ruling) {
	for out.Status = state.Retry; out.Status == state.Retry; {
		if slot := s.table.Find(k); slot.Live() {
			r = rulingOf(slot.Array)
			w := slot.Word(&r.Rule)
			// The clock is read after the head, on every attempt.
			if out, receipt = w.Take(s.clock.Now(), op); out.Status == state.NeedsCells {
				out, receipt = s.insert(k, r, op)
			}
		} else if r = s.rulingFor(k, slot); r != nil {
			out, receipt = s.absent(k, r, op)
		}
		// A Peek sweeps as well, or callers that ask before they take would be shut
		// out of a table of idle keys for good.
		if out.Status == state.Full && s.table.SweepIfDue() {
			out.Status = state.Retry
		}
	}
	return out, receipt, r
}

// rulingFor returns the rule that was in force while k was absent from slot, or nil
// if it cannot tell.
func (s *shards) rulingFor(k table.Key, slot table.Slot) *ruling {
	if slot.Array != nil {
		return rulingOf(slot.Array)
	}
	inForce := &s.inForce[k.Shard()]
	if r := inForce.Load(); s.table.Array(k) == nil && inForce.Load() == r {
		return r
	}
	return nil
}

// absent runs op on a key with no usage.
func (s *shards) absent(k table.Key, r *ruling, op state.Op) (state.Outcome, state.Receipt) {
	// Whether an unused key has room does not depend on the time.
	trial, now := op, int64(0)
	trial.Mode = state.Peek
	if !op.Writes() && !op.Brief {
		now = s.clock.Now()
	}
	out, receipt := r.Take(state.State{}, state.Empty, now, trial)
	switch {
	case op.Cost == 0 || out.Status != state.Granted && op.Mode != state.Charge:
	case op.Mode != state.Peek:
		return s.insert(k, r, op)
	case s.bound.Full(0):
		// The key that filled the table may be k itself, and only the lock shows an
		// insert of k that is under way.
		defer s.table.Lock(k).Unlock(k)
		if !s.table.Find(k).Live() && s.bound.Full(0) {
			return table.Full()
		}
		out.Status = state.Retry
	}
	return out, receipt
}

// insert gives k a word with the cells for op, and runs op on it, unless its rule has
// changed meanwhile.
func (s *shards) insert(k table.Key, r *ruling, op state.Op) (state.Outcome, state.Receipt) {
	sh := s.table.Lock(k)
	defer sh.Unlock(k)
	slot := s.table.Find(k)
	present := slot.Live()
	switch {
	case r != s.inForce[k.Shard()].Load() || present && !r.Grows:
		return state.Outcome{Status: state.Retry}, state.Receipt{}
	// Claiming under the lock keeps racing inserts of one key from counting twice.
	case present && s.bound.Heavy() || !present && !s.bound.Claim(0):
		return table.Full()
	case !present:
		slot = sh.Add(k, slot, r.Next)
	}
	w := slot.Word(&r.Rule)
	// Still under the lock, so that the unused word is not swept at once.
	return w.Prepare(slot.Account(&s.bound), op)
}

func (s *shards) refund(k table.Key, r state.Refund) bool {
	return s.table.Refund(k, r, func() table.Word {
		slot := s.table.Find(k)
		if !slot.Live() {
			return table.Word{}
		}
		return slot.Word(&rulingOf(slot.Array).Rule)
	})
}

func (s *shards) reset(key string) {
	if len(key) > maxKeyLen {
		return
	}
	k := s.table.Key(key)
	defer s.table.Lock(k).Unlock(k)
	if slot := s.table.Find(k); slot.Live() {
		w := slot.Word(&rulingOf(slot.Array).Rule)
		w.Drop(slot.Account(&s.bound))
		slot.Remove()
	}
}
