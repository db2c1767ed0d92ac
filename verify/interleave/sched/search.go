package sched

import (
	"errors"
	"math/bits"
)

// search is a depth-first search that reaches each state by replay. It is the source-set
// reduction of Abdulla, Aronis, Jonsson and Sagonas: a state gets a second move only when
// a run shows a race that the move could reverse.
type search struct {
	Stats
	build  func() Program
	shared func(name) bool
	reduce bool
	path   []state
}

// threadSet has a bit for each thread.
type threadSet = uint8

// state is a point on the path, and the step being explored from it.
type state struct {
	enabled, wanted threadSet
	// A thread sleeps once its step has been explored, here or earlier on the path, and
	// until a step conflicts with it.
	asleep threadSet
	steps  [maxThreads]effect // of the mover, and of those asleep
	mover  int
	at     *location // of the mover's step
	// after has, for each thread, the depth up to which its steps must precede the mover's.
	after [maxThreads]int
}

// effect is what a step did.
type effect struct {
	kind          kind
	wrote         bool
	starts, ended bool // its call
}

// conflicts reports whether the order of two steps matters. That of one call's end and
// another's start does, since it restricts the legal serial orders.
func (e effect) conflicts(o effect, sameWord bool) bool {
	return sameWord && (e.wrote || o.wrote) || e.starts && o.ended || e.ended && o.starts
}

func (st *state) step() effect { return st.steps[st.mover] }

// choose picks a mover that is wanted and awake, if there is one.
func (st *state) choose() bool {
	st.mover = bits.TrailingZeros8(st.wanted &^ st.asleep)
	return st.mover < maxThreads
}

// until searches to the end, to a failure, or to a run that is stale, which it returns.
func (s *search) until(stale func(*run) bool) (*run, error) {
	for {
		if s.Runs++; s.Runs > maxRuns {
			return nil, errors.New("too many schedules: make the scenario smaller")
		}
		r := start(s.build, s.shared, nil)
		s.descend(r)
		r.close()
		s.LostCAS |= r.lostCAS
		switch {
		case stale(r):
			return r, nil
		case r.err != nil:
			return nil, r.explain(s.build)
		case !s.backtrack():
			return nil, nil
		}
	}
}

func (s *search) descend(r *run) {
	for depth, replayed := 0, len(s.path)-1; r.err == nil; depth++ {
		if depth == len(s.path) && !s.extend(r) {
			return
		}
		st := &s.path[depth]
		if st.enabled != r.enabled() {
			r.err = errors.New("a replay took another path: something random is not under the scheduler")
			return
		}
		t := r.threads[st.mover]
		st.at = t.at
		if st.steps[t.id] = r.advance(t); depth >= replayed && s.reduce {
			s.findRaces(depth)
		}
	}
}

// extend adds r's state to the path, unless the run is over or has nothing new to show.
func (s *search) extend(r *run) bool {
	next := state{enabled: r.enabled()}
	if next.enabled == 0 {
		s.Schedules++
		r.finish()
		return false
	}
	if n := len(s.path); n > 0 && s.reduce {
		last := &s.path[n-1]
		next.steps = last.steps
		for id, t := range r.threads {
			if last.asleep>>id&1 != 0 && !last.steps[id].conflicts(last.step(), t.at == last.at) {
				next.asleep |= 1 << id
			}
		}
	}
	if next.wanted = next.enabled; !next.choose() {
		for _, t := range r.threads {
			if !t.finished && t.kind == lock {
				s.raceForLock(len(s.path), t.id, t.at)
			}
		}
		return false
	}
	if s.reduce {
		next.wanted = 1 << next.mover
	}
	s.path = append(s.path, next)
	return true
}

// reached returns what must precede a thread's last step before depth, with that step.
func (s *search) reached(depth, thread int) (after [maxThreads]int) {
	for i := depth - 1; i >= 0; i-- {
		if s.path[i].mover == thread {
			return s.path[i].after
		}
	}
	return after
}

// findRaces looks for the earlier steps that conflict with the one at depth, and that
// nothing else puts before it.
func (s *search) findRaces(depth int) {
	st := &s.path[depth]
	locks := st.step().kind == lock
	if locks {
		s.raceForLock(depth, st.mover, st.at)
	}
	st.after = s.reached(depth, st.mover)
	for i := depth - 1; i >= 0; i-- {
		old := &s.path[i]
		if st.after[old.mover] > i || !old.step().conflicts(st.step(), old.at == st.at) {
			continue
		}
		if !locks || old.at != st.at {
			s.reverse(i, depth, st.mover)
		}
		for id, n := range old.after {
			st.after[id] = max(st.after[id], n)
		}
	}
	st.after[st.mover] = depth + 1
}

// raceForLock reverses a lock with the one before it, since it cannot pass an unlock.
func (s *search) raceForLock(depth, thread int, at *location) {
	for i := depth - 1; i >= 0; i-- {
		if old := &s.path[i]; old.at == at && old.step().kind == lock {
			if s.reached(depth, thread)[old.mover] <= i {
				s.reverse(i, depth, thread)
			}
			return
		}
	}
}

// reverse asks for a run in which thread's step at depth comes before the one at i. It
// starts with the first step between them that need not follow that one.
func (s *search) reverse(i, depth, thread int) {
	old := &s.path[i]
	for j := depth - 1; j > i; j-- {
		if s.path[j].after[old.mover] <= i {
			thread = s.path[j].mover
		}
	}
	if old.enabled>>thread&1 != 0 {
		old.wanted |= 1 << thread
	} else {
		old.wanted = old.enabled // It is waiting there, so any other may have to go first.
	}
}

func (s *search) backtrack() bool {
	for ; len(s.path) > 0; s.path = s.path[:len(s.path)-1] {
		last := &s.path[len(s.path)-1]
		if last.asleep |= 1 << last.mover; last.choose() {
			return true
		}
	}
	return false
}
