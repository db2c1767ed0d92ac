package engine

import (
	"context"
	"fmt"
	"time"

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
	r := Request{Tenant: tenant}
	if err := checkRequest(r); err != nil {
		return nil, err
	}
	b := e.config.Load().binding(tenant)
	if b == nil {
		return nil, fmt.Errorf("engine: tenant %q is not listed, and there is no default plan", tenant)
	}
	var checks []check
	for i := range b.plan.limits {
		if l := b.limit(i); l.scope != ScopeSubject {
			checks = append(checks, check{limit: l})
		}
	}
	var res Result
	if e.store == nil || !e.decideInStore(ctx, r, checks, state.Peek, &res) && res.StoreErr == nil {
		e.decideHere(&r, e.hasher.Key(tenant), true, checks, state.Peek, &res)
	}
	if res.StoreErr != nil {
		return nil, fmt.Errorf("engine: %w", res.StoreErr)
	}
	usage := make([]Usage, len(checks))
	for i, c := range checks {
		usage[i] = Usage{c.name, c.meter.quota(), c.remaining(), time.Duration(c.out.ResetAfter)}
	}
	return usage, nil
}
