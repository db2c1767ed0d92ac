package engine

import (
	"context"
	"errors"
	"fmt"
	"math"
	"runtime"
	"slices"
	"sync/atomic"

	"github.com/weir/weir/engine/internal/plan"
	"github.com/weir/weir/engine/internal/usage"
	"github.com/weir/weir/internal/resets"
)

// grant is what Settle, Finish and Cancel need to know. Its terms and request give the same
// checks again, and it has a receipt for each.
type grant struct {
	engine  *Engine // set for an allowed Peek too
	terms   *plan.Terms
	request Request
	at      int64
	stamp   resets.Stamp
	open    plan.Part // what has not been settled or finished

	ticket     *ticket // if it holds slots
	generation uint64  // of the ticket

	detached *detached // set by Attach, which sets nothing else but the engine

	// The receipts are kept in two parts, since most have only a mark.
	marks  [plan.UsualSteps]uint64
	stored [4]*usage.Stored
	spill  *[]usage.Receipt // all of them, if they do not fit
}

// A grant's open parts have two more bits, which are set once any correction, or Finish, has been asked for.
const (
	corrected plan.Part = 1 << 63
	finished  plan.Part = 1 << 62
)

// uncharged is the mark of a shadow limit that had no room.
const uncharged = math.MaxUint64

// keep makes g the grant of a call that has been charged.
func (g *grant) keep(c *usage.Call, r *Request) {
	g.terms = c.Terms
	g.request = *r
	g.at = c.Now
	g.stamp = c.Stamp
	checks := c.Checks()
	if c.Quiet && len(checks) <= len(g.marks) && !c.Terms.Plan.Unusual {
		// Every check has been charged in this process.
		var open plan.Part
		marks := g.marks[:len(checks)]
		for i := range marks {
			marks[i] = checks[i].Mark
			open |= checks[i].Part()
		}
		g.open = open
	} else {
		g.keepUnusual(checks)
	}
	if g.open&plan.Slots != 0 {
		g.takeTicket()
	}
}

// keepUnusual keeps receipts of which some may be a store's, be of no charge, or not fit.
func (g *grant) keepUnusual(checks []usage.Check) {
	if len(checks) > len(g.marks) || len(checks) > len(g.stored) && slices.ContainsFunc(checks, isStored) {
		spill := make([]usage.Receipt, len(checks))
		g.spill = &spill
	}
	for i := range checks {
		k := &checks[i]
		// A named cost of 0 is not charged, but may be settled to more.
		if k.Charged || k.Purpose == usage.Require && !k.Holds && (k.Passed() || k.Meter.Limit.Tallies()) {
			g.open |= k.Part()
		} else {
			k.Mark = uncharged
		}
		switch {
		case g.spill != nil:
			(*g.spill)[i] = k.Receipt
		case i < len(g.stored):
			g.marks[i], g.stored[i] = k.Mark, k.Stored
		default:
			g.marks[i] = k.Mark
		}
	}
}

func isStored(k usage.Check) bool { return k.Stored != nil }

// receipt returns that of the grant's check i.
func (g *grant) receipt(i int) usage.Receipt {
	switch {
	case g.spill != nil:
		return (*g.spill)[i]
	case i < len(g.stored):
		return usage.Receipt{Mark: g.marks[i], Stored: g.stored[i]}
	}
	return usage.Receipt{Mark: g.marks[i]}
}

// ticket is shared by all copies of a Result that holds slots, so that only one of them frees
// those. If the garbage collector finds that none is left, the slots are freed then.
type ticket struct{ *stub }

// stub outlives its ticket.
type stub struct {
	generation atomic.Uint64 // odd while a grant has the ticket
	grant      grant         // a copy, without the ticket
}

func (g *grant) takeTicket() {
	t, _ := g.engine.tickets.Get().(*ticket)
	if t == nil {
		t = &ticket{new(stub)}
		runtime.AddCleanup(t, (*stub).collect, t.stub)
	}
	t.grant = *g
	g.ticket = t
	g.generation = t.generation.Add(1)
}

// returnTicket reports whether g's slots are still its own to free.
func (g *grant) returnTicket() bool {
	t := g.ticket
	g.ticket = nil
	if !t.generation.CompareAndSwap(g.generation, g.generation+1) {
		return false
	}
	t.recycle()
	return true
}

// recycle follows the change of generation that ends a grant's use of t.
func (t *ticket) recycle() {
	e := t.grant.engine
	t.grant = grant{}
	e.tickets.Put(t)
}

// collect frees the slots of a grant that was never finished.
func (s *stub) collect() {
	if s.generation.Load()%2 == 0 {
		return
	}
	// The process's other cleanups must not wait for a store or a handler.
	go func() {
		g := &s.grant
		e := g.engine
		err := e.correct(context.Background(), g, plan.Slots, 0)
		if e.dropReports.pass(e.clock.Now()) {
			lost := fmt.Errorf("engine: a grant to tenant %q was dropped without Finish, and its in-flight slots have been freed", g.request.Tenant)
			e.onError(errors.Join(lost, err))
		}
	}()
}
