package usage

import (
	"github.com/weir/weir/internal/spec"
	"github.com/weir/weir/internal/state"
)

// Apply carries out c in this process.
//
// Its three loops load the words, judge them, and commit. Each has an inner loop for the usual
// check, which makes no calls and so keeps its variables in registers. That stops at a check which
// needs the general code, and goes on after it.
func (u *Records) Apply(c *Call) {
	if c.Op > Charge {
		u.adjust(c)
		return
	}
	checks := c.Checks()
	c.Stamp = u.resets.Now()
	if i := c.own.load(checks); i < len(checks) {
		u.load(c, checks[i:])
	}
	// A time from before the words were loaded can justify a grant, but not every denial.
	early := c.Now != 0
	if !early {
		c.Now = u.clock.Now()
	}
	c.Allowed, c.Quiet = true, true
	if i := pass(checks, c.Now, u.clock.Reach()); i < len(checks) {
		if u.clock.Rough() && doubt(checks[i:], c.Now) {
			early = false
			c.Now = u.clock.Exact()
		}
		u.judge(c, checks, i, early)
	}
	var ahead *Check
	var guarded bool
	if c.Terms.Plan.Guarded {
		ahead, guarded = u.guard(c, checks)
	}
	if c.Op == Take && c.Allowed || c.Op == Charge && c.Full() == nil {
		u.commit(c, checks)
		if guarded {
			u.noteGuarded(c, checks, ahead)
		}
		if u.tracker != nil {
			u.markCharged(c, checks)
		}
	}
	if ahead != nil && !ahead.Charged {
		ahead.Guard.Bucket.Charge(u.who(c, ahead), -ahead.Cost)
	}
	u.tenants.Tend(c.Now)
	u.others.Tend(c.Now)
}

// doubt reports whether any of checks needs the system's clock in place of now.
func doubt(checks []Check, now int64) bool {
	for i := range checks {
		k := &checks[i]
		if k.word.Meter.Doubts(k.word.Seen, now, state.Op{Cost: k.Cost}) {
			return true
		}
	}
	return false
}

// Full returns the first check to be charged whose key the bound has refused, or nil.
func (c *Call) Full() *Check {
	checks := c.Checks()
	for i := range checks {
		if k := &checks[i]; k.Purpose == Spend && k.Out.Status == state.Full {
			return k
		}
	}
	return nil
}

// load loads the words of checks, up to one that is not Simple or not in r as its step expects.
func (r *record) load(checks []Check) (loaded int) {
	r.checkFound()
	if !r.alive() {
		return 0
	}
	array, words, columns := r.slot.Array, r.words, r.layout.Columns
	for i := range checks {
		s := checks[i].Step
		if !s.Simple || !s.IsIn(columns) {
			return i
		}
		checks[i].word = array.Load(&words[s.At], s.Meter)
	}
	return len(checks)
}

// load loads any words. It finds each record once.
func (u *Records) load(c *Call, checks []Check) {
	var other record
	for len(checks) > 0 {
		k, r := &checks[0], &c.own
		if !k.Own {
			r = &other
			if g := k.Ledger.Group; r.layout == nil || r.layout.Group != g {
				u.find(r, g, &c.Caller)
			}
		}
		loaded := r.load(checks)
		if loaded == 0 {
			k.findIn(r)
			k.mayLock = k.Lock != nil && (k.Lock.Ledger.Group != k.Ledger.Group || r.mayHave(k.Lock))
		}
		checks = checks[max(loaded, 1):]
	}
}

// findIn loads k's word from a record that may be absent, or have another layout than the step's.
func (k *Check) findIn(r *record) {
	k.word.Meter = k.Meter
	switch column := r.column(k.Ledger); {
	case column == nil:
	case column.Meter.Same(k.Meter):
		k.word = r.word(column)
	default:
		k.word.Seen = state.Moved // so that it is looked up again, and converted if need be
	}
}

// pass works out the next heads of checks, up to one that is not Simple, or has no word or no room.
// If now may be behind by reach, it also stops where spec.Meter.Doubts would.
func pass(checks []Check, now, reach int64) (passed int) {
	for i := range checks {
		k := &checks[i]
		if !k.Simple || k.Purpose != Spend || !k.word.Live() {
			return i
		}
		meter := k.word.Meter
		g := meter.Gate
		var floor uint64
		if meter.Calendar != nil {
			floor = meter.Calendar.Cached(now, reach) * g.Scale
		} else {
			floor = g.GridFloor(now)
			if g.Scale > 1 && floor != g.GridFloor(now+reach) {
				return i
			}
		}
		head := k.word.Seen
		if k.Cost > 1 {
			head = g.Raise(head, floor, uint64(k.Cost-1))
		}
		next, ok := g.Pass(head, floor)
		if !ok || floor == 0 {
			return i
		}
		remaining, part := g.Left(next, floor)
		if part != 0 && reach != 0 && spec.NearlyDue(g, part) {
			return i
		}
		k.Mark = next
		k.gated = true
		k.Out.Status = state.Granted
		k.Out.Remaining = int64(remaining)
	}
	return len(checks)
}

// judge answers the checks from i on, which pass has stopped at. It writes no word.
func (u *Records) judge(c *Call, checks []Check, i int, early bool) {
	for i < len(checks) {
		k := &checks[i]
		if early && !k.inWindowOf(c.Now) {
			early = false
			c.Now = u.clock.Exact()
		}
		if c.Op != Charge && k.deny(c.Now) {
			c.Allowed = false
		} else {
			u.answer(c, k)
			c.Allowed = c.Allowed && !k.Denies()
			c.Quiet = c.Quiet && !k.Shadow && !k.Watched && k.word.Meter == k.Meter && k.Out.Status != state.Full
		}
		i++
		i += pass(checks[i:], c.Now, 0)
	}
}

// deny answers a Simple check that has no room, if its Gate can tell the wait, and reports
// whether it has. In a flood, this is the usual answer.
func (k *Check) deny(now int64) bool {
	if !k.Simple || k.Purpose != Spend || !k.word.Live() {
		return false
	}
	meter := k.word.Meter
	out, ok := meter.Gate.Deny(k.word.Seen, meter.Floor(now), uint64(k.Cost), now)
	k.Out = out
	return ok
}

// inWindowOf reports whether k's word is a count in the window of now. All that it counts was
// then granted in that window, so a denial is true even if now is early.
func (k *Check) inWindowOf(now int64) bool {
	g := k.Meter.Gate
	return g != nil && g.Scale > 1 && k.word.Live() && k.word.Seen-k.Meter.Floor(now) < g.Scale
}

// answer is the general way to judge a check.
func (u *Records) answer(c *Call, k *Check) {
	u.run(c, k, state.Op{Cost: k.Cost, Mode: state.Peek})
	switch {
	case k.Purpose == Require && k.Passed():
		u.look(&c.Caller, k, state.Op{Mode: state.Peek}) // for the balance
	case k.Purpose == Read:
		k.Used = u.used(&c.Caller, k)
	case c.Op == Charge && !k.Passed() && k.Ledger.Keys.Full(0):
		// A cost that is too large is denied before the bound is asked.
		key := Check{Step: k.Step}
		u.look(&c.Caller, &key, state.Op{Cost: 1, Mode: state.Peek})
		if key.Out.Status == state.Full {
			k.Out = key.Out
		}
	}
	if k.mayLock {
		lock := Check{Step: k.Lock}
		u.look(&c.Caller, &lock, state.Op{Mode: state.Peek})
		k.LockedFor = lock.Out.ResetAfter
	}
}

// commit is the only place that charges a request. If another caller has taken the room since
// judge, it undoes what it has charged, and denies.
//
// The global limits come last, since an undone charge there troubles the most callers. Later
// still come the Watched ones, where it could start a lockout, and then the shadows.
func (u *Records) commit(c *Call, checks []Check) {
	for left := swap(checks); left > 0; left = swap(checks[:left-1]) {
		k := &checks[left-1]
		if k.Purpose == Spend && !k.Watched && !u.charge(c, k, c.Op == Charge) {
			u.undo(c, checks)
			return
		}
	}
	if c.Quiet {
		return
	}
	for i := len(checks) - 1; i >= 0; i-- {
		if k := &checks[i]; k.Purpose == Spend && k.Watched && !u.charge(c, k, c.Op == Charge) {
			u.undo(c, checks)
			return
		}
	}
	for i := range checks {
		k := &checks[i]
		if k.Purpose == Observe {
			u.charge(c, k, c.Op == Charge || k.Meter.Limit.Tallies())
		}
		k.noteCharge(c.Now)
	}
}

// swap swaps in the heads that pass has worked out, from the last check back to one that has
// none or has changed. It returns how many checks are left.
func swap(checks []Check) (left int) {
	for left = len(checks); left > 0; left-- {
		k := &checks[left-1]
		if !k.gated || !k.word.Swap(k.Mark) { // the charge takes effect here
			break
		}
		k.Charged = true
	}
	return left
}

// charge charges a check that still has room, or any check if forced, and reports whether it did.
func (u *Records) charge(c *Call, k *Check, forced bool) bool {
	if k.Passed() && !k.retry(c.Now) {
		u.run(c, k, state.Op{Cost: k.Cost})
		c.Quiet = c.Quiet && k.word.Meter == k.Meter && k.Out.Status != state.Full
	}
	k.Charged = k.Passed()
	if k.Charged || !forced {
		return k.Charged
	}
	verdict := k.Out
	u.look(&c.Caller, k, state.Op{Cost: k.Cost, Mode: state.Charge})
	k.Charged = k.Passed()
	verdict.ResetAfter = max(verdict.ResetAfter, k.Out.ResetAfter)
	k.Out = verdict
	if c.Op == Charge {
		// It is answered as a Peek would be from now on.
		c.Allowed = c.Allowed && k.Shadow
		after := Check{Step: k.Step}
		u.look(&c.Caller, &after, state.Op{Cost: k.Cost, Mode: state.Peek})
		if !after.Passed() {
			k.Out = after.Out
		}
	}
	return true
}

// retry charges a check that has lost a race, for as long as its Gate passes it, and reports
// whether it has. The time may now be older than the head. It can still justify a grant, but
// anything else needs a fresh look.
func (k *Check) retry(now int64) bool {
	if !k.gated {
		return false
	}
	for again := [1]Check{*k}; ; {
		again[0].word.Reload()
		if pass(again[:], now, 0) == 0 {
			k.word.Seen = state.Empty
			return false
		}
		if swap(again[:]) == 0 {
			*k = again[0]
			return true
		}
	}
}

// undo denies a request that has lost a race, and gives back what it was charged.
func (u *Records) undo(c *Call, checks []Check) {
	c.Allowed, c.Unsure = false, true
	for i := range checks {
		k := &checks[i]
		if !k.Charged {
			continue
		}
		u.refund(c, k, state.Refund{Units: k.Cost, Under: k.word.Meter.Algorithm, Reason: state.Undone})
		k.Charged = false
		if k.Watched {
			// Others may have been denied, or have missed a mark, on account of the charge.
			after := Check{Step: k.Step}
			u.look(&c.Caller, &after, state.Op{Mode: state.Peek})
			k.Returned = true
			k.Used = u.used(&c.Caller, &after)
		}
	}
}

// noteCharge sets Used, and converts the Mark of a word that had another meter than the step's.
func (k *Check) noteCharge(now int64) {
	from, to := k.word.Meter, k.Meter
	if k.Charged && len(k.AlertAt) > 0 {
		k.Used = int64(from.Algorithm.(state.Counting).Count(k.Mark))
	}
	if from.Same(to) {
		return
	}
	k.Out.ResetAfter = k.ResetAfter(now)
	k.gated = false
	switch {
	case from.Calendar != to.Calendar, to.Limit.Books() && (from.Gate == nil || to.Gate == nil):
		k.Mark = 0 // nothing can be shown to be this charge's own
	case to.Limit.Books():
		units := (k.Mark - from.Floor(now)) / from.Gate.Step
		k.Mark = to.Floor(now) + min(units, uint64(to.Limit.Burst))*to.Gate.Step
	}
}
