package usage

import (
	"github.com/weir/weir/engine/internal/plan"
	"github.com/weir/weir/internal/spec"
	"github.com/weir/weir/internal/state"
	"github.com/weir/weir/internal/table"
)

// Check is one limit's part in one request.
type Check struct {
	Limit        *plan.Limit
	*plan.Column // as the caller's terms have it
	Cost         int64

	// word is as it was before the decision read the clock. Its Rule is the one that judged,
	// which during a change may not be the caller's.
	word    table.Word
	Out     state.Outcome
	Mark    uint64 // of the charge's receipt, under the caller's rule
	Used    int64  // after the charge, for a limit with alerts
	Probe   bool   // it needs room for its Cost, which is 1, but is not charged
	Charged bool
	Local   bool // it was answered from an advance
	Spared  bool // an advance had room, but it went to the store
	Raced   bool // the request had room, until another caller took it
	gated   bool // the Gate passed it, and Out lacks its ResetAfter
}

// Passed reports whether the limit had room.
func (c *Check) Passed() bool { return c.Out.Status == state.Granted }

// OutOfUnits reports whether the limit denied a cost that it will have room for again.
func (c *Check) OutOfUnits() bool {
	s := &c.word.Rule.Spec
	return (c.Out.Status == state.Limited || c.Out.Status == state.Overflow) && s.N > 0 && c.Cost <= s.Quota()
}

// Judge returns the rule that Out is of.
func (c *Check) Judge() *spec.Rule { return c.word.Rule }

// Answer gives c an outcome from elsewhere than its word.
func (c *Check) Answer(out state.Outcome) { c.Out, c.word.Rule, c.gated = out, c.Rule, false }

// ResetAfter completes Out, for the time that Decide returned.
func (c *Check) ResetAfter(now int64) int64 {
	switch {
	case c.Rule.Spec.Holds():
		return 0 // nobody knows when a request will finish
	case c.gated:
		return state.Until(c.word.Rule.Gate.Drained(c.Mark), now)
	}
	return c.Out.ResetAfter
}

// Lock makes c a denial, if the check of its lock is one.
func (c *Check) Lock(lock *Check, now int64) {
	if lock.Passed() {
		return
	}
	wait := lock.Out.RetryAfter
	if c.Out.ResetAfter, c.gated = max(c.ResetAfter(now), wait), false; c.Passed() {
		// Its answer was for after a charge that is not made.
		c.Out = state.Outcome{Status: state.Limited, ResetAfter: wait}
	}
	c.Out.Remaining, c.Out.RetryAfter = 0, max(c.Out.RetryAfter, wait)
}

// Gather fills in a check for each limit.
func (who *Caller) Gather(checks []Check, limits []*plan.Limit) {
	for i, l := range limits {
		c := &checks[i]
		if c.Limit, c.Column, c.Cost = l, who.Terms.Column(l.Index), l.CostOf(who.Cost, who.Extras); c.Cost == 0 {
			c.Cost, c.Probe = 1, true
		}
	}
}

// load finds each record once, and loads the checks' words.
func (u *Records) load(who *Caller, checks []Check) {
	var other record
	for i := range checks {
		c, r := &checks[i], &who.own
		if g := c.Ledger.Group; g.Prefix != "" {
			if r = &other; r.layout == nil || r.layout.Group != g {
				u.find(r, g, who)
			}
		}
		if held := r.column(c.Ledger); held != nil {
			c.word = r.word(held)
		} else {
			c.word.Rule = c.Rule
		}
	}
}

func (u *Records) find(r *record, g *plan.Group, who *Caller) {
	if g.Single != nil {
		r.find(u.others, *g.Single)
		return
	}
	var room KeyRoom
	r.find(u.key(&room, g, who))
	u.Free(&room)
}

// Decide checks every limit before it charges any, and under Take charges all or none.
func (u *Records) Decide(who *Caller, checks []Check, mode state.Mode) (allowed bool, now int64) {
	u.load(who, checks)
	now, allowed = u.clock.Now(), true
	usual := true
	for i := range checks {
		c := &checks[i]
		if c.Probe || !c.pass(now) {
			u.peek(who, c, now)
			allowed = allowed && (c.Passed() || c.Limit.Shadow)
		}
		usual = usual && !c.Limit.Shadow && !c.Limit.Watched && c.word.Rule == c.Rule
	}
	if !allowed || mode == state.Peek {
		return allowed, now
	}
	// The global limits come last, since an undone charge there troubles the most callers.
	for i := len(checks) - 1; i >= 0; i-- {
		switch c := &checks[i]; {
		case c.Limit.Shadow || c.Limit.Watched || c.Probe:
		case c.gated && c.word.Swap(c.Mark):
			c.Charged = true
		case u.take(who, c, now):
			usual = usual && c.word.Rule == c.Rule
		default:
			return u.undoAll(who, checks, now), now
		}
	}
	if usual {
		return true, now
	}
	// Later still come those for which an undone charge could start a lockout, or hide an alert.
	for i := len(checks) - 1; i >= 0; i-- {
		if c := &checks[i]; c.Limit.Watched && !c.Limit.Shadow && !c.Probe && !u.take(who, c, now) {
			return u.undoAll(who, checks, now), now
		}
	}
	for i := range checks {
		if c := &checks[i]; !c.Probe {
			u.finishUnusual(who, c, now)
		}
	}
	return true, now
}

// undoAll returns the verdict on a request that has lost a race.
func (u *Records) undoAll(who *Caller, checks []Check, now int64) bool {
	for i := range checks {
		c := &checks[i]
		if c.Raced = true; c.Charged {
			u.undo(who, c.Ledger, c.word.Rule, c.Cost, state.Receipt{At: now, Mark: c.Mark})
		}
	}
	return false
}

// peek answers a check that no Gate has passed. A probe with room is left with its balance.
func (u *Records) peek(who *Caller, c *Check, now int64) {
	if u.run(who, c, now, state.Peek); !c.Probe || !c.Passed() || c.Limit.IsLock {
		return
	}
	if c.Cost = 0; c.word.Live() {
		u.run(who, c, now, state.Peek)
	} else {
		u.lookAndRun(who, c, state.Op{Mode: state.Peek})
	}
	c.Cost = 1
}

// tally sets Used after a charge, while Mark is still under the rule that judged.
func (c *Check) tally() {
	if len(c.Limit.AlertAt) > 0 && c.Charged {
		c.Used = int64(c.word.Rule.Rule.(state.Counting).Count(c.Mark))
	}
}

// pass reports whether the Gate of c's word has room, and if so works out the next head.
func (c *Check) pass(now int64) bool {
	g := c.word.Rule.Gate
	if g == nil || c.Cost == 0 || !c.word.Live() {
		c.gated = false
		return false
	}
	floor := g.Floor(now)
	c.Mark, c.gated = g.Pass(g.Raise(c.word.Seen, floor, uint64(c.Cost-1)), floor)
	c.Out.Status, c.Out.Remaining = state.Granted, int64(g.Remaining(c.Mark, floor))
	return c.gated
}

// swap charges a check that its Gate has passed, for as long as it does.
func (c *Check) swap(now int64) bool {
	for !c.word.Swap(c.Mark) {
		// The time may now be older than the head. It can still justify a grant, but
		// anything else needs a fresh look.
		if c.word.Reload(); !c.pass(now) {
			c.word.Seen = state.Empty
			return false
		}
	}
	return true
}

// take charges a check that had room.
func (u *Records) take(who *Caller, c *Check, now int64) bool {
	if !c.gated || !c.swap(now) {
		u.run(who, c, now, state.Take)
	}
	c.Charged = c.Passed()
	return c.Charged
}

// finishUnusual charges a shadow limit of a granted request, and converts the Mark of a
// word that had another rule than the caller's.
func (u *Records) finishUnusual(who *Caller, c *Check, now int64) {
	if c.Limit.Shadow && (!c.Passed() || !u.take(who, c, now)) && c.Rule.Spec.Tallies() {
		verdict := c.Out
		u.run(who, c, now, state.Charge)
		c.Charged, c.Out = c.Passed(), verdict
	}
	c.tally()
	from, to := c.word.Rule, c.Rule
	if from.Gate == nil || from.Same(to) {
		return
	}
	switch c.Out.ResetAfter, c.gated = c.ResetAfter(now), false; {
	case to.Gate == nil || from.Calendar != to.Calendar:
		c.Mark = 0 // nothing can be shown to be this charge's own
	case to.Spec.Books():
		c.Mark = to.Gate.Floor(now) + min((c.Mark-from.Gate.Floor(now))/from.Gate.Step, uint64(to.Spec.Burst))*to.Gate.Step
	}
}

func (u *Records) undo(who *Caller, ledger *plan.Ledger, under *spec.Rule, units int64, receipt state.Receipt) {
	u.refund(who, ledger, state.Refund{Units: units, Receipt: receipt, Under: under.Rule, Reason: state.Undone})
}

// Correct adds c.Cost whether or not there is room, or gives a negative one back to the
// charge with this receipt.
func (u *Records) Correct(who *Caller, c *Check, receipt state.Receipt) {
	if c.Cost > 0 {
		u.lookAndRun(who, c, state.Op{Cost: c.Cost, Mode: state.Charge, Brief: true})
		c.Charged = c.Passed()
		c.tally()
	} else if receipt.At >= c.Ledger.Forgot.Load() {
		u.refund(who, c.Ledger, state.Refund{Units: -c.Cost, Receipt: receipt, Under: c.Rule.Rule})
	}
}

func (u *Records) refund(who *Caller, ledger *plan.Ledger, r state.Refund) {
	var room KeyRoom
	t, k := u.key(&room, ledger.Group, who)
	t.Refund(k, r, func() table.Word { return findWord(t, k, ledger) })
	u.Free(&room)
}

// run runs c's op on the word that was loaded, or else looks for it again.
func (u *Records) run(who *Caller, c *Check, now int64, mode state.Mode) {
	op := state.Op{Cost: c.Cost, Mode: mode}
	switch {
	case c.word.Live():
		out, receipt := c.word.Take(now, op)
		if c.Out, c.Mark = out, receipt.Mark; out.Status < state.Retry {
			return
		}
	case c.word.Seen != state.Moved && mode == state.Peek && !c.crowded():
		c.unused(now, op)
		return
	}
	u.lookAndRun(who, c, op)
}

func (u *Records) lookAndRun(who *Caller, c *Check, op state.Op) {
	var room KeyRoom
	var receipt state.Receipt
	t, k := u.key(&room, c.Ledger.Group, who)
	c.Out.Status = state.Retry
	for swept := false; c.Out.Status >= state.Retry; {
		if c.word = findWord(t, k, c.Ledger); c.word.Live() {
			c.Out, receipt = c.word.Take(u.clock.Now(), op)
		} else {
			c.unused(u.clock.Now(), op)
		}
		needsRoom := c.Out.Status == state.NeedsCells || !c.word.Live() && op.Cost > 0 && (c.Passed() || op.Mode == state.Charge)
		if needsRoom && (op.Mode != state.Peek || c.crowded()) {
			c.Out, receipt = u.start(t, k, who, c, op)
		}
		if c.Out.Status == state.Full && !swept && t.FindRoom() {
			c.Out.Status, swept = state.Retry, true
		}
	}
	// This head is newer than the decision's time, and so must not be judged by it.
	c.word.Seen, c.Mark = state.Empty, receipt.Mark
	u.Free(&room)
}

// crowded reports whether a Peek must ask the bound. A lock needs no word until a lockout starts.
func (c *Check) crowded() bool { return c.Ledger.Keys.Full(0) && !c.Limit.IsLock }

// unused answers op as a word with no usage would.
func (c *Check) unused(now int64, op state.Op) {
	c.word.Rule, op.Mode = c.Rule, state.Peek
	c.Out, _ = c.Rule.Take(state.State{}, state.Empty, now, op)
}
