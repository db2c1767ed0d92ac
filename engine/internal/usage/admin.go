package usage

import (
	"github.com/weir/weir/engine/internal/plan"
	"github.com/weir/weir/internal/state"
	"github.com/weir/weir/internal/table"
)

// Charge charges every check whether or not it has room. One without is left with the answer
// that a Peek gets afterwards. If a ledger has no room for a new key, it charges nothing and
// returns that check.
func (u *Records) Charge(who *Caller, checks []Check) (full *Check, now int64) {
	u.load(who, checks)
	for i := range checks {
		c := &checks[i]
		if c.Probe || c.Limit.Shadow || !c.crowded() {
			continue
		}
		if u.lookAndRun(who, c, state.Op{Cost: 1, Mode: state.Peek}); c.Out.Status == state.Full {
			return c, u.clock.Now()
		}
	}
	now = u.clock.Now()
	for i := range checks {
		c := &checks[i]
		if c.Probe {
			u.peek(who, c, now)
			continue
		}
		if u.take(who, c, now) {
			c.tally()
			continue
		}
		verdict := c.Out
		u.Correct(who, c, state.Receipt{})
		if u.lookAndRun(who, c, state.Op{Cost: c.Cost, Mode: state.Peek}); c.Passed() {
			c.Out = verdict
		}
	}
	return nil, now
}

// Used returns the units that count in who's word of a ledger, debt included.
func (u *Records) Used(who *Caller, l *plan.Ledger) (used int64) {
	u.withWord(who, l, func(_ *record, w table.Word, _ *plan.Column) { used = w.Rule.Units(w.Export(nil)) })
	return used
}

// Reset forgets who's word of a ledger.
func (u *Records) Reset(who *Caller, l *plan.Ledger) {
	u.withWord(who, l, func(r *record, w table.Word, c *plan.Column) { w.Drop(r.account(c)) })
}

// Credit takes the newest units off who's word of a ledger. It moves the record, which is
// the one way to change any state at one instant.
func (u *Records) Credit(who *Caller, l *plan.Ledger, units int64) {
	u.withWord(who, l, func(r *record, _ table.Word, _ *plan.Column) {
		r.become(r.layout.Base, r.layout.Parked(), credit{l: uint64(units)})
	})
}

// withWord calls f under the shard's lock, if the word is live.
func (u *Records) withWord(who *Caller, l *plan.Ledger, f func(*record, table.Word, *plan.Column)) {
	var room KeyRoom
	defer u.Free(&room)
	t, k := u.key(&room, l.Group, who)
	defer t.Lock(k).Unlock(k)
	r := new(record)
	r.find(t, k)
	if c := r.column(l); c != nil {
		if w := r.word(c); w.Live() {
			f(r, w, c)
		}
	}
}
