package engine

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/weir/weir"
	"github.com/weir/weir/engine/internal/plan"
	"github.com/weir/weir/engine/internal/usage"
)

// Usage is where one key stands on one limit.
type Usage struct {
	Name string
	// The Quota of an auto limit is its present cap.
	Quota, Remaining int64
	// ResetAfter is the time until nothing counts any more. It is 0 for in-flight, but for a lockout.
	ResetAfter time.Duration
	// Used is what counts now, rounded up. It is above Quota for a debt, which a sliding log does not keep.
	Used int64
	// Lockout is what is left of one. Remaining is 0 meanwhile.
	Lockout time.Duration
}

// Usage reads each of a tenant's limits that is not per subject or label, in policy order,
// global first. An unknown tenant or a failed store is an error.
func (e *Engine) Usage(ctx context.Context, tenant string) ([]Usage, error) {
	return e.read(ctx, &Request{Tenant: tenant}, func(s *plan.Step) bool {
		return s.Ledger.Group.Scope != plan.Subject && len(s.Ledger.Group.Labels) == 0
	})
}

// Inspect is Usage for every limit of the tenant's plan, whatever its routes and when, at the
// keys that r's tenant, subject and labels pick.
func (e *Engine) Inspect(ctx context.Context, r Request) ([]Usage, error) {
	return e.read(ctx, &r, func(*plan.Step) bool { return true })
}

func (e *Engine) read(ctx context.Context, r *Request, wanted func(*plan.Step) bool) ([]Usage, error) {
	if e.remote == nil {
		e.expireDue()
	}
	var c usage.Call
	if err := e.prepare(&c, usage.Peek, r); err != nil {
		return nil, err
	}
	defer c.End()
	c.Replace(slices.DeleteFunc(c.Terms.Steps(), func(s *plan.Step) bool { return !wanted(s) }), usage.Read, 0)
	if err := e.run(ctx, &c); err != nil {
		return nil, err
	}
	all := make([]Usage, 0, len(c.Checks()))
	for _, k := range c.Checks() {
		u := Usage{Name: k.Name, Quota: k.Quota(), Used: k.Used, Lockout: time.Duration(k.LockedFor)}
		u.ResetAfter = max(time.Duration(k.ResetAfter(c.Now)), u.Lockout)
		if u.Lockout == 0 {
			u.Remaining = k.Out.Remaining
		}
		all = append(all, u)
	}
	return all, nil
}

// Reset forgets the usage of one limit, and lifts its lockout, at the key that r's tenant,
// subject and labels pick. Refunding or finishing an earlier grant then does nothing to that key.
// A closed period stays. If r names a subject, and lacks a label that the limit is also per, the
// subject's keys for all values of that label are reset: Reset then visits every key.
// An unknown limit matches weir.ErrInvalid.
func (e *Engine) Reset(ctx context.Context, r Request, limit string) error {
	return e.adjust(ctx, usage.Reset, &r, limit, 0)
}

// Credit takes units off what one limit has used, the newest first. It picks the key as Reset
// does. Down to 0 it is a Reset that lifts no lockout. For a total, it adds the units to the
// quota instead. A negative amount or an in-flight limit matches weir.ErrInvalid.
//
// If a store fails, the credit may or may not have been made. With Request.WithID it is safe to repeat.
func (e *Engine) Credit(ctx context.Context, r Request, limit string, units int64) error {
	if units < 0 {
		return fmt.Errorf("engine: the credit is %d: %w", units, weir.ErrInvalid)
	}
	return e.adjust(ctx, usage.Credit, &r, limit, units)
}

func (e *Engine) adjust(ctx context.Context, op usage.Op, r *Request, name string, units int64) error {
	var c usage.Call
	if err := e.prepare(&c, op, r); err != nil {
		return err
	}
	defer c.End()
	p := c.Terms.Plan
	if p == nil {
		return errUnknownTenant(r.Tenant)
	}
	step, hint := p.Find(name)
	if step == nil {
		return fmt.Errorf("engine: %w: the plan %q has no limit %.60q%s", weir.ErrInvalid, p.Name, name, hint)
	}
	step = c.Terms.Step(step.Index)
	switch {
	case step.Unlimited():
		return fmt.Errorf("engine: limit %q is unlimited, so it counts nothing: %w", step.Name, weir.ErrInvalid)
	case op == usage.Credit && step.Holds:
		return fmt.Errorf("engine: limit %q holds slots, which only Finish and Reset free: %w", step.Name, weir.ErrInvalid)
	case op == usage.Credit && units == 0:
		return nil
	}
	if g := step.Ledger.Group; op == usage.Reset && g.Scope == plan.Subject && r.Subject != "" {
		c.AnyValue = slices.ContainsFunc(g.Labels, func(label string) bool { return !r.extras.HasLabel(label) })
	}
	c.Replace([]*plan.Step{step}, usage.Spend, units)
	if c.AnyValue && e.store != nil && len(step.AlertAt) > 0 {
		return e.resetAndRearm(ctx, &c)
	}
	return e.runAdjustment(ctx, &c)
}
