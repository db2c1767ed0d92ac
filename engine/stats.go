package engine

import (
	"maps"
	"slices"

	"github.com/weir/weir/engine/internal/usage"
)

const mostDenied = 20

// Stats counts the calls of Take and Wait since New, in this process. The counts of
// a plan or limit last for as long as the policy has its name.
type Stats struct {
	// Plans are in order of name.
	Plans []PlanStats
	// Denials counts the denied requests by Reason. Every Reason but Granted has an entry.
	Denials map[Reason]int64
	// UnknownTenant counts the requests denied for having no plan.
	UnknownTenant int64
	// StoreErrors counts the requests that a store's fallback decided.
	StoreErrors int64
	// Owed is the units that have yet to be charged to the store, or taken off it, summed over the limits.
	Owed int64
	// Local counts the requests that were decided from advances, with no call to the store.
	Local int64
	// MostDenied lists up to 20 tenants, the most denied first. The counts are
	// estimates that err low, and are close for the tenants that stand out.
	MostDenied []TenantStats
}

// PlanStats counts the requests of one plan's tenants.
type PlanStats struct {
	Name            string
	Allowed, Denied int64
	// Limits are in policy order, global first.
	Limits []LimitStats
}

// LimitStats counts one limit's part in a plan's requests.
type LimitStats struct {
	Name   string
	Shadow bool
	// Denied counts the denials in which this limit was the one that binds.
	Denied int64
	// ShadowDenied counts the requests that it would have denied, as a shadow limit.
	ShadowDenied int64
}

// TenantStats counts one tenant's denials.
type TenantStats struct {
	Tenant string
	Denied int64
}

// count counts a request that has had its last answer. binds may be nil.
func (e *Engine) count(c *usage.Call, binds *usage.Check, res *Result) {
	p := c.Terms.Plan
	if res.Allowed {
		p.Counts.Allowed.Inc()
	} else {
		e.denials[res.reason].Inc()
		e.denied.Add(c.Tenant, c.Hash)
		if p != nil {
			p.Counts.Denied.Inc()
		}
		if binds != nil {
			p.ByRule[binds.Index].Denied.Inc()
		}
	}
	if c.Local {
		e.local.Inc()
	}
	if c.StoreErr != nil {
		e.storeErrors.Inc()
	}
	if res.Shadow == "" {
		return
	}
	checks := c.Checks()
	for i := range checks {
		if k := &checks[i]; k.Shadow && !k.Passed() {
			p.ByRule[k.Index].ShadowDenied.Inc()
		}
	}
}

// Stats returns the counts so far. They are not read at one instant.
func (e *Engine) Stats() Stats {
	s := Stats{Denials: map[Reason]int64{}, StoreErrors: e.storeErrors.Value(), Local: e.local.Value(), Owed: e.remote.Owed()}
	for why := range e.denials {
		s.Denials[Reason(why)] = e.denials[why].Value()
	}
	delete(s.Denials, Granted)
	s.UnknownTenant = s.Denials[UnknownTenant]
	plans := e.records.Policy().Plans
	for _, name := range slices.Sorted(maps.Keys(plans)) {
		p := plans[name]
		ps := PlanStats{Name: name, Allowed: p.Counts.Allowed.Value(), Denied: p.Counts.Denied.Value()}
		for i, step := range p.Steps {
			ps.Limits = append(ps.Limits, LimitStats{step.Name, step.Shadow, p.ByRule[i].Denied.Value(), p.ByRule[i].ShadowDenied.Value()})
		}
		s.Plans = append(s.Plans, ps)
	}
	for _, entry := range e.denied.First(mostDenied) {
		s.MostDenied = append(s.MostDenied, TenantStats{entry.Name, entry.Count})
	}
	return s
}
