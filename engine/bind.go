package engine

import (
	"maps"
	"slices"
	"strings"

	plans "github.com/weir/weir/engine/internal/plan"
	"github.com/weir/weir/internal/calendar"
	"github.com/weir/weir/internal/table"
)

// bind checks a tenant's settings, and returns its binding.
func (c *compiler) bind(id string, t Tenant, set bool) (*binding, error) {
	if len(id) > table.MaxKeyLen {
		return nil, plans.Mistaken([]string{"tenants"}, "a tenant's id is %d bytes long: the most is %d", len(id), table.MaxKeyLen)
	}
	s := settings{plan: c.plans[t.Plan], cycle: defaultCycle(), followsPlan: t.Plan == "", set: set}
	if s.followsPlan {
		s.plan = c.plans[c.defaultPlan]
	}
	if t.Zone != "" {
		s.cycle.zone = t.Zone
	}
	if t.BillingDay != 0 {
		s.cycle.billingDay = t.BillingDay
	}
	if b := c.bindings[s]; b != nil && len(t.Overrides) == 0 {
		return b, nil
	}

	path := []string{"tenants", id}
	switch {
	case s.plan == nil && s.followsPlan:
		return nil, plans.Mistaken(path, "a tenant needs a plan when there is no default_plan")
	case s.plan == nil:
		return nil, c.missingPlan(plans.At(path, "plan"), t.Plan)
	case t.BillingDay < 0 || t.BillingDay > 31:
		return nil, plans.Mistaken(plans.At(path, "billing_day"), "want a day from 1 to 31, got %d", t.BillingDay)
	}
	if _, err := c.calendar(calendar.Day, cycle{s.cycle.zone, 1}); err != nil {
		return nil, &plans.Mistake{Path: plans.At(path, "zone"), Cause: err}
	}
	changes, err := c.changes(path, s, t.Overrides)
	if err != nil {
		return nil, err
	}
	b := &binding{s, changes}
	if len(t.Overrides) == 0 {
		c.bindings[s] = b
	}
	return b, nil
}

func (c *compiler) changes(path []string, s settings, overrides map[string]string) ([]change, error) {
	var changes []change
	changed := func(i int) bool {
		return slices.ContainsFunc(changes, func(c change) bool { return int(c.index) == i })
	}
	for _, name := range slices.Sorted(maps.Keys(overrides)) {
		path := plans.At(path, "overrides", name)
		i, ok := s.plan.byName[strings.ToLower(name)]
		switch {
		case !ok:
			return nil, plans.Mistaken(path, "the plan %q has no limit %q", s.plan.name, name)
		case s.plan.limits[i].scope == ScopeGlobal:
			return nil, plans.Mistaken(path, "%q is a global limit, which a tenant cannot override", name)
		case changed(i):
			return nil, plans.Mistaken(path, "%q is overridden twice", name)
		}
		parsed, err := parseAllowance(overrides[name])
		var l limit
		if err == nil {
			l, err = c.newLimit(s.plan, s.plan.limits[i].definition, parsed, s.cycle, false)
		}
		if err != nil {
			return nil, &plans.Mistake{Path: path, Cause: err}
		}
		changes = append(changes, change{l.ledger, l.meter, int32(i), true})
	}
	for i, l := range s.plan.limits {
		if a := l.meter.allowance; l.scope != ScopeGlobal && newAllowance(a.Spec, s.cycle) != a && !changed(i) {
			m, err := c.meter(newAllowance(a.Spec, s.cycle), true)
			if err != nil {
				return nil, &plans.Mistake{Path: path, Cause: err}
			}
			changes = append(changes, change{l.ledger, m, int32(i), false})
		}
	}
	return slices.Clip(changes), nil
}
