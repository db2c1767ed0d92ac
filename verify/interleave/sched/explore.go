package sched

import (
	"errors"
	"fmt"
)

// maxRuns turns a scenario that has grown too large into a failure, not a hang.
const maxRuns = 3_000_000

// Stats describes an exploration.
type Stats struct {
	Schedules int   // run to the end and checked; no two are equivalent
	States    int   // distinct states
	Runs      int   // executions, with those that stopped at a known state
	LostCAS   uint8 // the threads that lost a CAS in some schedule, as bits
}

// Explore checks every interleaving of the program that build returns, with no
// bound on preemptions. Two reductions skip only equivalent schedules:
//
//   - A state is the writes that each thread has read or overwritten, in order.
//     Each is expanded once, as told by a 64-bit hash.
//   - A step on a word that no other thread conflicts on commutes with all others,
//     and is no scheduling point. The search starts again whenever it finds a new
//     conflict, so the last search has found none.
func Explore(build func() Program) (Stats, error) {
	var shared conflicts
	for runs := 0; ; {
		s := search{build: build, shared: shared.has, visited: map[uint64]struct{}{}, reduce: true}
		s.Runs = runs
		r, err := s.until(shared.lacks)
		if r == nil {
			return s.Stats, err
		}
		shared.learn(r)
		runs = s.Runs
	}
}

// ExploreUnreduced is Explore with neither reduction, as a check on them.
func ExploreUnreduced(build func() Program) (Stats, error) {
	s := search{build: build, shared: everyStep}
	_, err := s.until(func(*run) bool { return false })
	return s.Stats, err
}

func everyStep(name) bool { return true }

// conflicts holds the locations that are scheduling points.
type conflicts [maxThreads][]bool

func (c *conflicts) has(n name) bool { return n.ordinal < len(c[n.thread]) && c[n.thread][n.ordinal] }

// unknown returns the conflicts of r that c does not hold.
func (c *conflicts) unknown(r *run) (names []name) {
	for _, at := range r.locations {
		if at.writers == 0 || at.users&(at.users-1) == 0 {
			continue
		}
		for id := range r.threads {
			if n := (name{id, at.ordinal[id]}); at.users>>id&1 != 0 && !c.has(n) {
				names = append(names, n)
			}
		}
	}
	return names
}

func (c *conflicts) lacks(r *run) bool { return len(c.unknown(r)) > 0 }

func (c *conflicts) learn(r *run) {
	for _, n := range c.unknown(r) {
		for len(c[n.thread]) <= n.ordinal {
			c[n.thread] = append(c[n.thread], false)
		}
		c[n.thread][n.ordinal] = true
	}
}

// search is a depth-first search that reaches each state by replay.
type search struct {
	Stats
	build   func() Program
	shared  func(name) bool
	reduce  bool
	visited map[uint64]struct{}
	path    [][]move // at each depth, the move being explored and those left
}

// move is a thread's step, and the state that it leads to.
type move struct {
	thread int
	state  uint64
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
	for depth := 0; r.err == nil; depth++ {
		if depth == len(s.path) {
			moves := r.moves()
			if len(moves) == 0 {
				s.Schedules++
				r.finish()
				return
			}
			if moves = s.firstNew(moves); len(moves) == 0 {
				return
			}
			s.path = append(s.path, moves)
		}
		m := s.path[depth][0]
		t := r.threads[m.thread]
		if t.finished || r.stateAfter(t) != m.state {
			r.err = errors.New("a replay took another path: something random is not under the scheduler")
			return
		}
		r.advance(t)
	}
}

func (r *run) stateAfter(mover *thread) uint64 {
	state := mover.nextHistory() - mover.history
	for _, t := range r.threads {
		state += t.history
	}
	return state
}

func (r *run) moves() (moves []move) {
	for _, t := range r.threads {
		if t.enabled() {
			moves = append(moves, move{t.id, r.stateAfter(t)})
		}
	}
	return moves
}

// firstNew skips to the first move that leads to a new state, and marks it.
func (s *search) firstNew(moves []move) []move {
	for ; s.reduce && len(moves) > 0; moves = moves[1:] {
		if _, seen := s.visited[moves[0].state]; !seen {
			s.visited[moves[0].state] = struct{}{}
			s.States++
			break
		}
	}
	return moves
}

func (s *search) backtrack() bool {
	for last := len(s.path) - 1; last >= 0; last-- {
		if s.path[last] = s.firstNew(s.path[last][1:]); len(s.path[last]) > 0 {
			s.path = s.path[:last+1]
			return true
		}
	}
	return false
}

// ErrBlocked means that a call waited for a parked thread.
var ErrBlocked = errors.New("blocked by the parked thread")

// Park stops the program's first thread before each of its steps in turn, and
// runs the second alone, which must finish. Then it lets the first go on, and
// checks the result. It returns the number of places where it parked, and the
// most steps that one of the second's calls took.
func Park(build func() Program) (places, most int, err error) {
	for ; ; places++ {
		r := start(build, everyStep, nil)
		parked, other := r.threads[0], r.threads[1]
		for i := 0; i < places && r.err == nil && parked.enabled(); i++ {
			r.advance(parked)
		}
		last := parked.finished
		steps := map[*Call]int{}
		for r.err == nil && other.enabled() {
			steps[other.call]++
			most = max(most, steps[other.call])
			r.advance(other)
		}
		if r.err == nil && !other.finished {
			r.err = fmt.Errorf("%s is %w", other.call.Name, ErrBlocked)
		}
		for r.err == nil && parked.enabled() {
			r.advance(parked)
		}
		r.finish()
		r.close()
		if r.err != nil {
			return places, most, r.explain(build)
		}
		if last {
			return places, most, nil
		}
	}
}
