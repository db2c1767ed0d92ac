package remote

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/weir/weir"
	"github.com/weir/weir/engine/internal/usage"
)

// This file serves detached grants, whose calls depend on each other's answers, and so are owed
// as tasks.

// taskLife is how long a task is tried.
const taskLife = int64(7 * 24 * time.Hour)

// Later makes a debt of task, which is tried until it reports that it is done. It counts as so
// many units owed, and at least one. who must not refer to a caller's text.
func (r *Remote) Later(who *usage.Caller, units int64, task func() (done bool)) {
	d := &debt{all: r.owed, who: *who, task: task, callUnits: max(units, 1), ends: after(r.clock.Exact(), taskLife)}
	d.mu.Lock()
	defer d.mu.Unlock()
	r.owed.note(d)
}

// doTask is pay for a task.
func (r *Remote) doTask(d *debt) bool {
	if r.clock.Exact() < d.ends && !d.task() {
		return false
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	d.task = nil
	return true
}

// Refused reports whether err is the store's answer that it cannot take a call.
func Refused(err error) bool {
	return errors.Is(err, errors.ErrUnsupported) || errors.Is(err, weir.ErrTableFull)
}

// Refusal returns why a call that has failed with err cannot be owed, or nil if it can.
func (r *Remote) Refusal(err error, pending bool) error {
	switch {
	case pending:
		return nil
	case Refused(err):
		return err
	case r.owed.full():
		return fmt.Errorf("%w: %w", errOwesTooMuch, err)
	}
	return nil
}

// Correct makes one try at a Settle or a Finish that has a Grant.
func (r *Remote) Correct(ctx context.Context, c *Call) {
	c.Now = r.clock.Exact()
	r.send(ctx, c)
	if c.StoreErr != nil || c.Repeated {
		return
	}
	checks := c.Checks()
	for i := range checks {
		if k := &checks[i]; k.Cost < 0 {
			r.refilled(c.Call, k)
		}
	}
	r.Observe(ctx, c.Call)
}

// CountOwed adds what the checks of a failed call have spent to the fallback's count.
func (r *Remote) CountOwed(c *Call, checks []usage.Check) {
	if c.Fallback != Local && c.Fallback != Share {
		return
	}
	for i := range checks {
		if k := &checks[i]; k.Cost > 0 && k.Purpose != usage.Require {
			r.count(c.Call, k, scaled(k.Cost, r.portionOf(c, k).scale))
		}
	}
}

// Receipt returns the store's own receipt for a charge, which any replica can use. It is not ready
// while the charge is owed, and it is empty if the store has nothing to refund.
func Receipt(s *usage.Stored) (text string, ready bool) {
	d, owed := s.Block.(*debt)
	if both, fair := s.Block.(fairDebt); fair {
		d, owed = both.limit, true
	}
	if !owed {
		return s.Text, true
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.receipt, d.call == nil && d.units <= 0
}
