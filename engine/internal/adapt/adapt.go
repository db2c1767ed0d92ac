// Package adapt finds an in-flight limit from the time that requests take.
//
// It holds their mean time near 1.25 times a baseline, which is the time that they take with no
// queue. A longer time may mean a queue, or a service that has become slower. To tell which, it
// dips: it lowers the limit for a moment, and sees whether the time falls with it. It dips only
// while it is refusing requests anyway.
//
// Cap adds up the samples, window.go says when there are enough, and search.go moves the limit.
package adapt

import (
	"sync/atomic"
	"time"
)

// Start is the limit of a Cap that knows nothing yet.
const Start = 100

// reviewEvery is how often some caller looks at the totals.
const reviewEvery = int64(2 * time.Millisecond)

// Cap is a limit that moves. It takes no lock, allocates nothing, and has no goroutine: callers add
// to its totals, and now and then one of them reviews those. The price is that a sample which races
// with a review may be split between two windows.
type Cap struct {
	limit     atomic.Int64
	reviewAt  atomic.Int64
	reviewing atomic.Bool
	control   controller // belongs to the caller that has set reviewing

	// The totals only grow, and may wrap around. Every Take reads limit, so the controller's
	// bytes keep these off its cache line.
	finished, nanos, squares, timedOut, refused atomic.Uint64
}

// New returns a Cap that stays from least to most, and starts as near to start as that allows.
func New(start, least, most int64) *Cap {
	c := new(Cap)
	c.control.search = newSearch(float64(start), float64(least), float64(most))
	c.limit.Store(int64(c.control.search.limit))
	return c
}

// Limit returns the present limit.
func (c *Cap) Limit() int64 { return c.limit.Load() }

// Refused notes a request for cost slots that was turned away at now, with so many in use.
func (c *Cap) Refused(now, used, cost int64) {
	c.refused.Add(1)
	c.reviewIfDue(now, used, used+cost)
}

// Done notes a request that has finished at now, took so long, and leaves so many slots in use.
func (c *Cap) Done(now, took, used int64, timedOut bool) {
	nanos := uint64(max(took, 1))
	c.nanos.Add(nanos)
	c.squares.Add(square(nanos))
	if timedOut {
		c.timedOut.Add(1)
	}
	c.finished.Add(1)
	c.reviewIfDue(now, used, 0)
}

func (c *Cap) reviewIfDue(now, used, needed int64) {
	// A caller that finds another reviewing goes on. Its sample is in the totals for the next review.
	if now < c.reviewAt.Load() || !c.reviewing.CompareAndSwap(false, true) {
		return
	}
	defer c.reviewing.Store(false)
	c.reviewAt.Store(now + reviewEvery)
	r := reading{now: now, used: used, needed: needed, totals: c.totals()}
	control, full := c.control.review(r)
	if full {
		control = control.closeWindow(r)
	}
	c.control = control
	c.limit.Store(int64(control.search.limit))
}

func (c *Cap) totals() totals {
	return totals{
		finished: c.finished.Load(), // first, so that each sample that it counts is in the others
		nanos:    c.nanos.Load(),
		squares:  c.squares.Load(),
		timedOut: c.timedOut.Load(),
		refused:  c.refused.Load(),
	}
}
