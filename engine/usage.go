package engine

import (
	"context"
	"fmt"
	"time"

	"github.com/weir/weir/engine/internal/plan"
	"github.com/weir/weir/engine/internal/usage"
	"github.com/weir/weir/internal/state"
)

// Usage is where a tenant stands on one limit.
type Usage struct {
	Name             string
	Quota, Remaining int64
	// ResetAfter is the time until nothing counts any more. It is 0 for in-flight.
	ResetAfter time.Duration
}

// Usage reads each of a tenant's limits that is not per subject, in policy order,
// global first. An unknown tenant or a failed store is an error.
func (e *Engine) Usage(ctx context.Context, tenant string) ([]Usage, error) {
	who, err := e.identify(&Request{Tenant: tenant})
	if err != nil {
		return nil, err
	}
	if who.Terms.Plan == nil {
		return nil, fmt.Errorf("engine: tenant %q is not listed, and there is no default plan", tenant)
	}
	var limits []*plan.Limit
	for i, l := range who.Terms.Plan.Limits {
		if l.Ledger.Group.Scope != plan.Subject {
			limits = append(limits, &who.Terms.Plan.Limits[i])
		}
	}
	checks := make([]usage.Check, len(limits))
	e.records.Gather(checks, limits, &who)
	for i := range checks {
		checks[i].Cost = 0
	}
	var res Result
	if e.judge(ctx, &who, checks, state.Peek, &res); res.StoreErr != nil {
		return nil, fmt.Errorf("engine: %w", res.StoreErr)
	}
	all := make([]Usage, len(checks))
	for i := range checks {
		c := &checks[i]
		all[i] = Usage{c.Limit.Name, c.Judge().Spec.Quota(), c.Out.Remaining, time.Duration(c.ResetAfter(res.grant.at))}
	}
	return all, nil
}
