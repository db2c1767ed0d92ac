package engine

import (
	"context"
	"fmt"

	"github.com/weir/weir"
	"github.com/weir/weir/engine/internal/plan"
	"github.com/weir/weir/engine/internal/usage"
	"github.com/weir/weir/internal/spec"
)

// These calls are for a gateway that keeps no grant: it probes before a request, and reports the cost afterwards.

// Probe is a Peek that asks each limit for one unit, whatever r costs. Its Remaining is what is
// there now, where a Peek's is what a Take would leave.
func (e *Engine) Probe(ctx context.Context, r Request) (res Result, err error) {
	var c usage.Call
	if err := e.prepare(&c, usage.Peek, &r); err != nil {
		return res, err
	}
	defer c.End()
	checks := c.Checks()
	for i := range checks {
		checks[i].Purpose = usage.Require
		checks[i].Cost = 1
	}
	e.apply(ctx, &c)
	e.fill(&res, &c, &r)
	return res, nil
}

// ChargeOwn is Charge for only those of r's limits that are weighted by its Cost and are not
// global. So a tenant's debt takes nothing from other tenants.
func (e *Engine) ChargeOwn(ctx context.Context, r Request) error {
	var c usage.Call
	if err := e.prepare(&c, usage.Charge, &r); err != nil {
		return err
	}
	defer c.End()
	keepOwn(&c)
	if err := e.runOnce(ctx, &c); err != nil {
		return err
	}
	if refused(&c) && !c.Owed {
		return fmt.Errorf("engine: limit %q: %w", c.Full().Name, weir.ErrTableFull)
	}
	return nil
}

// RefundOwn takes r's Cost off the usage of the limits that ChargeOwn would charge, down to 0. It
// leaves totals alone. Unlike Credit it arms no alert again, and with an id it matches weir.ErrInvalid.
//
// If a store fails, some of the limits may have been refunded. The others never will be.
func (e *Engine) RefundOwn(ctx context.Context, r Request) error {
	if r.extras.HasID() {
		return fmt.Errorf("engine: RefundOwn cannot act once for an id: leave WithID out: %w", weir.ErrInvalid)
	}
	var all usage.Call
	if err := e.prepare(&all, usage.Credit, &r); err != nil {
		return err
	}
	defer all.End()
	if all.Terms.Plan == nil {
		return errUnknownTenant(r.Tenant)
	}
	keepOwn(&all)
	for _, k := range all.Checks() {
		if k.Meter.Limit.Algorithm == spec.Total {
			continue
		}
		c := all.Aside(usage.Credit, k.Step, usage.Spend, k.Cost)
		e.records.Find(&c)
		c.Quiet = true // observing a credit would arm its alerts
		if err := e.runAdjustment(ctx, &c); err != nil {
			return err
		}
		e.wake(&c)
	}
	return nil
}

// keepOwn drops the checks that are global, or are not weighted by the request's Cost.
func keepOwn(c *usage.Call) {
	checks := c.Checks()
	for i := range checks {
		if k := &checks[i]; k.Holds || k.Part() != plan.Weighted || k.Ledger.Group.Scope == plan.Global {
			k.Cost = 0
		}
	}
	c.DropFree()
}
