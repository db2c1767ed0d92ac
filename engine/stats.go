package engine

import (
	"maps"
	"slices"

	"github.com/puzpuzpuz/xsync/v3"

	"github.com/weir/weir/engine/internal/heavy"
)

const mostDenied = 20

// Stats counts the calls of Take and Wait since New, in this process. The counts of
// a plan or limit last for as long as the policy has its name.
type Stats struct {
	// Plans are in order of name.
	Plans []PlanStats
	// UnknownTenant counts the requests denied for having no plan.
	UnknownTenant int64
	// StoreErrors counts the requests that a store's fallback decided.
	StoreErrors int64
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

// counts are those that belong to no plan.
type counts struct {
	unknownTenant, storeErrors *xsync.Counter
	denied                     *heavy.Counter
}

func newCounts() counts { return counts{xsync.NewCounter(), xsync.NewCounter(), heavy.New()} }

// tallies count for one plan or one limit.
type tallies struct {
	denied *xsync.Counter
	// passed counts a plan's grants, or the denials that a shadow limit let pass.
	passed *xsync.Counter
}

// talliesOf returns p's own tallies for the name "", and otherwise a limit's, or
// new ones if there are none. p may be nil.
func (p *plan) talliesOf(name string) *tallies {
	if p != nil && name == "" {
		return p.tallies
	}
	if p != nil {
		if i, ok := p.byName[name]; ok {
			return p.limits[i].tallies
		}
	}
	return &tallies{xsync.NewCounter(), xsync.NewCounter()}
}

func (n *counts) add(b *binding, tenant string, checks []check, res *Result) {
	switch {
	case res.Allowed:
		b.plan.tallies.passed.Inc()
	case b == nil:
		n.unknownTenant.Inc()
	default:
		b.plan.tallies.denied.Inc()
	}
	if res.StoreErr != nil {
		n.storeErrors.Inc()
	}
	if !res.Allowed {
		n.denied.Add(tenant)
	} else if res.Shadow == "" {
		return
	}
	for i := range checks {
		if c := &checks[i]; c.shadow && !c.passed() {
			c.tallies.passed.Inc()
		} else if !res.Allowed && c.name == res.Name {
			c.tallies.denied.Inc()
		}
	}
}

// Stats returns the counts so far. They are not read at one instant.
func (e *Engine) Stats() Stats {
	s := Stats{UnknownTenant: e.counts.unknownTenant.Value(), StoreErrors: e.counts.storeErrors.Value()}
	plans := e.config.Load().plans
	for _, name := range slices.Sorted(maps.Keys(plans)) {
		p := plans[name]
		ps := PlanStats{Name: name, Allowed: p.tallies.passed.Value(), Denied: p.tallies.denied.Value()}
		for _, l := range p.limits {
			ps.Limits = append(ps.Limits, LimitStats{l.name, l.shadow, l.tallies.denied.Value(), l.tallies.passed.Value()})
		}
		s.Plans = append(s.Plans, ps)
	}
	for _, entry := range e.counts.denied.Top(mostDenied) {
		s.MostDenied = append(s.MostDenied, TenantStats{entry.Name, entry.Count})
	}
	return s
}
