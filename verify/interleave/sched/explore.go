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
	Runs      int   // executions, with those that could only have repeated another
	LostCAS   uint8 // the threads that lost a CAS in some schedule, as bits
}

// Explore checks every interleaving of the program that build returns, with no
// bound on preemptions. Two reductions skip only equivalent schedules:
//
//   - Two steps are tried in both orders only if they conflict: see search.
//   - A step on a word that no other thread conflicts on commutes with all others,
//     and is no scheduling point. The search starts again whenever it finds a new
//     conflict, so the last search has found none.
func Explore(build func() Program) (Stats, error) {
	var shared conflicts
	for runs := 0; ; {
		s := search{build: build, shared: shared.has, reduce: true}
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
	for _, at := range world.locations.used {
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
