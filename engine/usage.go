package engine

import (
	"context"
	"fmt"
	"time"

	"github.com/weir/weir"
	"github.com/weir/weir/engine/internal/plan"
	"github.com/weir/weir/engine/internal/usage"
	"github.com/weir/weir/internal/state"
)

// Usage is where one key stands on one limit.
type Usage struct {
	Name             string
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
	return e.read(ctx, &Request{Tenant: tenant}, func(g *plan.Group) bool { return g.Scope != plan.Subject && len(g.Labels) == 0 })
}

// Inspect is Usage for every limit of the tenant's plan, whatever its routes and when, at the
// keys that r's tenant, subject and labels pick.
func (e *Engine) Inspect(ctx context.Context, r Request) ([]Usage, error) {
	if err := e.needs(FeatureUsed, "Inspect"); err != nil {
		return nil, fmt.Errorf("engine: %w", err)
	}
	return e.read(ctx, &r, func(*plan.Group) bool { return true })
}

// known checks r, and looks up its tenant, who must have a plan.
func (e *Engine) known(r *Request, who *usage.Caller) error {
	if err := checkRequest(r); err != nil {
		return err
	}
	if e.identify(r, who); who.Terms.Plan == nil {
		return fmt.Errorf("engine: tenant %q is not listed, and there is no default plan", r.Tenant)
	}
	return nil
}

func (e *Engine) read(ctx context.Context, r *Request, wanted func(*plan.Group) bool) ([]Usage, error) {
	var who usage.Caller
	if err := e.known(r, &who); err != nil {
		return nil, err
	}
	var limits []*plan.Limit
	for i := range who.Terms.Plan.Limits {
		if l := &who.Terms.Plan.Limits[i]; wanted(l.Ledger.Group) {
			limits = append(limits, l)
		}
	}
	checks := gather(&who, limits)
	for i := range checks {
		checks[i].Cost, checks[i].Probe = 0, false
	}
	var res Result
	if e.judge(ctx, &who, checks, state.Peek, &res); res.StoreErr != nil {
		return nil, fmt.Errorf("engine: %w", res.StoreErr)
	}
	all := make([]Usage, 0, len(checks))
	for i := range checks {
		c := &checks[i]
		u := Usage{Name: c.Limit.Name, Quota: c.Judge().Spec.Quota(), Remaining: c.Out.Remaining, ResetAfter: time.Duration(c.ResetAfter(res.grant.at))}
		if c.Limit.IsLock {
			if last := &all[len(all)-1]; u.ResetAfter > 0 {
				last.Remaining, last.Lockout, last.ResetAfter = 0, u.ResetAfter, max(last.ResetAfter, u.ResetAfter)
			}
			continue
		}
		// Only a key with nothing left can be in debt.
		if u.Used = u.Quota - u.Remaining; u.Remaining == 0 && e.store == nil {
			u.Used = e.records.Used(&who, c.Ledger)
		} else if u.Remaining == 0 && e.features&FeatureUsed != 0 {
			u.Used = c.Used
		}
		all = append(all, u)
	}
	return all, nil
}

// Reset forgets the usage of one limit, and lifts its lockout, at the key that r's tenant,
// subject and labels pick. Grants from before it stay open: a refund or Finish afterwards can
// come out of what the key has used since. An unknown limit matches weir.ErrInvalid.
func (e *Engine) Reset(ctx context.Context, r Request, limit string) error {
	return e.adjust(ctx, OpReset, &r, limit, 0)
}

// Credit takes units off what one limit has used, the newest first, down to 0. It picks the
// key, and leaves earlier grants open, as Reset does, but lifts no lockout. A negative amount or an in-flight limit matches weir.ErrInvalid.
func (e *Engine) Credit(ctx context.Context, r Request, limit string, units int64) error {
	if units < 0 {
		return fmt.Errorf("engine: the credit is %d: %w", units, weir.ErrInvalid)
	}
	return e.adjust(ctx, OpCredit, &r, limit, units)
}

func (e *Engine) adjust(ctx context.Context, op Op, r *Request, name string, units int64) error {
	var who usage.Caller
	if err := e.known(r, &who); err != nil {
		return err
	}
	if err := e.needs(FeatureAdmin, "Reset and Credit"); err != nil {
		return fmt.Errorf("engine: %w", err)
	}
	p := who.Terms.Plan
	l, hint := p.Find(name)
	if l == nil {
		return fmt.Errorf("engine: %w: the plan %q has no limit %.60q%s", weir.ErrInvalid, p.Name, name, hint)
	}
	checks := []usage.Check{{Limit: l, Column: who.Terms.Column(l.Index), Cost: units}}
	switch {
	case op == OpCredit && checks[0].Rule.Spec.Holds():
		return fmt.Errorf("engine: limit %q holds slots, which only Finish and Reset free: %w", l.Name, weir.ErrInvalid)
	case op == OpCredit && units == 0:
		return nil
	case op == OpReset && l.HasLock:
		checks = append(checks, usage.Check{Limit: &p.Limits[l.Index+1], Column: who.Terms.Column(l.Index + 1)})
	}
	if e.store != nil {
		if err := e.do(ctx, e.callFor(op, &who, checks)); err != nil {
			return fmt.Errorf("engine: %w", err)
		}
	}
	// With a store, this is what a local fallback has counted.
	for _, c := range checks {
		if op == OpReset {
			e.records.Reset(&who, c.Ledger)
		} else {
			e.records.Credit(&who, c.Ledger, units)
		}
	}
	e.wake(checks[0].Column, &who)
	return nil
}
