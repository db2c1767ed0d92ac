package usage

import (
	"github.com/weir/weir/internal/state"
)

// Apply carries out c in this process.
func (u *Records) Apply(c *Call) {
	if c.Op > Charge {
		u.adjust(c)
		return
	}
	checks := c.Checks()
	u.load(c, checks)
	simple := u.judge(c, checks)
	if c.Op == Take && c.Allowed || c.Op == Charge && c.Full() == nil {
		u.commit(c, checks, simple)
	}
	u.tenants.Tend(c.Now)
	u.others.Tend(c.Now)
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

// load finds each record once, and loads the checks' words.
func (u *Records) load(c *Call, checks []Check) {
	c.Stamp = u.resets.Now()
	var other record
	for i := range checks {
		k, r := &checks[i], &c.own
		if !k.Own {
			r = &other
			if g := k.Ledger.Group; r.layout == nil || r.layout.Group != g {
				u.find(r, g, &c.Caller)
			}
		}
		r.checkFound()
		if r.alive() && r.layout.Has(k.Step) {
			k.word = r.word(k.Column)
		} else {
			k.findIn(r)
		}
		if k.Lock != nil {
			k.mayLock = k.Lock.Ledger.Group != k.Ledger.Group || r.mayHave(k.Lock)
		}
	}
}

// findIn loads k's word from a record that is absent, or has another layout than the step's.
func (k *Check) findIn(r *record) {
	k.word.Rule = k.Meter
	switch column := r.column(k.Ledger); {
	case column == nil:
	case column.Meter.Same(k.Meter):
		k.word = r.word(column)
	default:
		k.word.Seen = state.Moved // so that it is looked up again, and converted if need be
	}
}

// judge answers every check, and works out the next heads. It writes no word. It reports
// whether every step was Simple.
func (u *Records) judge(c *Call, checks []Check) (simple bool) {
	// A time from before the words were loaded can justify a grant, but not every denial.
	early := c.Now != 0
	if !early {
		c.Now = u.clock.Now()
	}
	c.Allowed, simple = true, true
	for i := range checks {
		k := &checks[i]
		if k.Simple && k.Purpose == Spend && k.pass(c.Now) {
			continue
		}
		if early && !k.inWindowOf(c.Now) {
			c.Now = 0
			return u.judge(c, checks)
		}
		u.answer(c, k)
		c.Allowed = c.Allowed && !k.Denies()
		simple = simple && !k.Shadow && !k.Watched && k.word.Rule == k.Meter
	}
	return simple
}

// pass reports whether the Gate of k's word has room, and if so works out the next head.
func (k *Check) pass(now int64) bool {
	if !k.word.Live() {
		k.gated = false
		return false
	}
	g := k.word.Rule.Gate
	floor := k.word.Rule.Floor(now)
	head := k.word.Seen
	if k.Cost > 1 {
		head = g.Raise(head, floor, uint64(k.Cost-1))
	}
	k.Mark, k.gated = g.Pass(head, floor)
	k.Out.Status = state.Granted
	k.Out.Remaining = int64(g.Remaining(k.Mark, floor))
	return k.gated
}

// inWindowOf reports whether k's word is a count in the window of now. All that it counts was
// then granted in that window, so a denial is true even if now is early.
func (k *Check) inWindowOf(now int64) bool {
	g := k.Meter.Gate
	return g != nil && g.Scale > 1 && k.word.Live() && k.word.Seen-k.Meter.Floor(now) < g.Scale
}

// answer is the general way to judge a check.
func (u *Records) answer(c *Call, k *Check) {
	if k.Simple || k.Purpose > Observe || k.Meter.Gate == nil || !k.pass(c.Now) {
		u.run(c, k, state.Op{Cost: k.Cost, Mode: state.Peek})
	}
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
func (u *Records) commit(c *Call, checks []Check, simple bool) {
	for _, watched := range [...]bool{false, true} {
		for i := len(checks) - 1; i >= 0; i-- {
			k := &checks[i]
			switch {
			case k.Purpose != Spend || k.Watched != watched:
			case k.gated && k.word.Swap(k.Mark): // the charge takes effect here
				k.Charged = true
			case u.charge(c, k, c.Op == Charge):
				simple = simple && k.word.Rule == k.Meter
			default:
				u.undo(c, checks)
				return
			}
		}
		if simple {
			return
		}
	}
	for i := range checks {
		k := &checks[i]
		if k.Purpose == Observe {
			u.charge(c, k, c.Op == Charge || k.Meter.Spec.Tallies())
		}
		k.noteCharge(c.Now)
	}
}

// charge charges a check that still has room, or any check if forced, and reports whether it did.
func (u *Records) charge(c *Call, k *Check, forced bool) bool {
	if k.Passed() && !k.swap(c.Now) {
		u.run(c, k, state.Op{Cost: k.Cost})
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

// swap charges a check for as long as its Gate passes it, and reports whether it has.
func (k *Check) swap(now int64) bool {
	if !k.gated {
		return false
	}
	for !k.word.Swap(k.Mark) {
		// The time may now be older than the head. It can still justify a grant, but
		// anything else needs a fresh look.
		k.word.Reload()
		if !k.pass(now) {
			k.word.Seen = state.Empty
			return false
		}
	}
	return true
}

// undo denies a request that has lost a race, and gives back what it was charged.
func (u *Records) undo(c *Call, checks []Check) {
	c.Allowed, c.Unsure = false, true
	for i := range checks {
		k := &checks[i]
		if !k.Charged {
			continue
		}
		u.refund(c, k, state.Refund{Units: k.Cost, Under: k.word.Rule.Rule, Reason: state.Undone})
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
	from, to := k.word.Rule, k.Meter
	if k.Charged && len(k.AlertAt) > 0 {
		k.Used = int64(from.Rule.(state.Counting).Count(k.Mark))
	}
	if from.Same(to) {
		return
	}
	k.Out.ResetAfter = k.ResetAfter(now)
	k.gated = false
	switch {
	case from.Calendar != to.Calendar, to.Spec.Books() && (from.Gate == nil || to.Gate == nil):
		k.Mark = 0 // nothing can be shown to be this charge's own
	case to.Spec.Books():
		units := (k.Mark - from.Floor(now)) / from.Gate.Step
		k.Mark = to.Floor(now) + min(units, uint64(to.Spec.Burst))*to.Gate.Step
	}
}
