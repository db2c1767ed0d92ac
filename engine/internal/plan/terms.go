package plan

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/weir/weir/internal/calendar"
	"github.com/weir/weir/internal/spec"
	"github.com/weir/weir/internal/table"
)

// Overrides are often alike, but remembering every one would add much to their cost.
const maxSharedTerms = 4096

// Settings are a tenant's, as they were given. They mirror engine.Tenant.
type Settings struct {
	Plan, Zone string
	BillingDay int
	Overrides  map[string]string
}

// Origin says where a tenant's terms come from.
type Origin uint8

// The origins.
const (
	ByDefault Origin = iota
	ByPolicy
	BySetTenant
)

// Terms are what applies to a tenant. Tenants with the same settings mostly share them.
type Terms struct {
	Plan *Plan // nil if the tenant is denied for having none
	// Listing is how the policy lists a tenant that has since been set or deleted.
	Listing *Terms
	Own     Layout // of the tenant's own record

	changes    []Column  // those that are not the plan's, whose At is their limit's index
	layouts    []*Layout // of the other groups that have changes
	zone       string
	policy     uint32 // its number
	overridden int32  // how many of the changes are by overrides, which come first

	Origin Origin
	// Plain terms have only limits that always apply, are enforced, are not Watched, have no named
	// cost, have a Gate and are in the tenant's own record. Weighted then has a bit for each
	// limit that is, and Parts are a grant's.
	Plain           bool
	Weighted, Parts uint8
	billingDay      uint8
	followsDefault  bool // its Settings named no plan
}

type termsID struct {
	plan           *Plan
	listing        *Terms
	cycle          spec.Cycle
	overrides      string
	origin         Origin
	followsDefault bool
}

func defaultCycle() spec.Cycle { return spec.Cycle{Zone: "UTC", BillingDay: 1} }

// Terms checks a tenant's settings. It is not safe for concurrent use.
func (p *Policy) Terms(tenant string, s Settings, origin Origin, listing *Terms) (*Terms, error) {
	if len(tenant) > table.MaxKeyLen {
		return nil, Mistaken([]string{"tenants"}, "a tenant's id is %d bytes long: the most is %d", len(tenant), table.MaxKeyLen)
	}
	id := termsID{
		plan: p.Plans[s.Plan], listing: listing, origin: origin, followsDefault: s.Plan == "",
		cycle: spec.Cycle{Zone: cmp.Or(s.Zone, "UTC"), BillingDay: cmp.Or(s.BillingDay, 1)},
	}
	if id.followsDefault {
		id.plan = p.Default.Plan
	}
	if len(s.Overrides) > 0 {
		id.overrides = fmt.Sprintf("%q", s.Overrides)
	}
	if t := p.terms.get(id); t != nil {
		return t, nil
	}

	path := []string{"tenants", tenant}
	switch {
	case origin == ByDefault && listing == nil:
		return p.Default, nil
	case origin == ByDefault:
		return p.share(id, nil), nil
	case id.plan == nil && id.followsDefault:
		return nil, Mistaken(path, "a tenant needs a plan when there is no default_plan")
	case id.plan == nil:
		return nil, p.missingPlan(At(path, "plan"), s.Plan)
	case s.BillingDay < 0 || s.BillingDay > 31:
		return nil, Mistaken(At(path, "billing_day"), "want a day from 1 to 31, got %d", s.BillingDay)
	}
	days, err := p.catalog.Rules.Calendar(calendar.Day, id.cycle)
	if err != nil {
		return nil, &Mistake{At(path, "zone"), err}
	}
	id.cycle.Zone = days.Zone() // the caller's string is not kept
	changes, err := p.changes(path, id, s.Overrides)
	if err != nil {
		return nil, err
	}
	t := p.share(id, changes)
	t.overridden = int32(len(s.Overrides))
	return t, nil
}

func (p *Policy) share(id termsID, changes []Column) *Terms {
	t := p.newTerms(id, changes)
	if id.overrides == "" || len(p.terms.m) < maxSharedTerms {
		p.terms.put(id, t)
	}
	return t
}

func (p *Policy) changes(path []string, id termsID, overrides map[string]string) (changes []Column, _ error) {
	changed := map[int]bool{}
	for _, name := range slices.Sorted(maps.Keys(overrides)) {
		path := At(path, "overrides", name)
		i, ok := id.plan.named(strings.ToLower(name))
		switch {
		case !ok:
			_, hint := id.plan.Find(name)
			return nil, Mistaken(path, "the plan %q has no limit %q%s", id.plan.Name, name, hint)
		case id.plan.Limits[i].Ledger.Group.Scope == Global:
			return nil, Mistaken(path, "%q is a global limit, which a tenant cannot override", name)
		case changed[i]:
			return nil, Mistaken(path, "%q is overridden twice", name)
		}
		rule, err := p.catalog.Rule(overrides[name], id.cycle)
		if err == nil {
			err = cmp.Or(id.plan.Limits[i].checkAlerts(rule), id.plan.Limits[i].checkLockout(rule))
		}
		if err != nil {
			return nil, &Mistake{path, err}
		}
		usual := id.plan.Limits[i].Ledger
		changed[i], changes = true, append(changes, Column{p.catalog.ledger(usual.name, id.plan.Name, rule.Spec, usual.Group), rule, i})
	}
	for i := len(p.Global.Limits); i < len(id.plan.Limits) && id.cycle != defaultCycle(); i++ {
		if l := &id.plan.Limits[i]; l.Rule.Calendar != nil && !changed[i] {
			rule, err := p.catalog.Rules.Rule(l.Rule.Spec, id.cycle)
			if err != nil {
				return nil, &Mistake{path, err}
			}
			changes = append(changes, Column{l.Ledger, rule, i})
		}
	}
	return slices.Clone(changes), nil
}

func (p *Policy) newTerms(id termsID, changes []Column) *Terms {
	t := &Terms{
		Plan: id.plan, Listing: id.listing, Origin: id.origin, changes: changes, policy: uint32(p.number),
		zone: id.cycle.Zone, billingDay: uint8(id.cycle.BillingDay), followsDefault: id.followsDefault,
	}
	t.Own = *t.Plan.Layout(p.tenants)
	for _, c := range changes {
		for _, g := range [...]*Group{c.Ledger.Group, t.Plan.Limits[c.At].Ledger.Group} {
			if g == p.tenants {
				t.fill(&t.Own, g)
			} else if t.Layout(g) == t.Plan.Layout(g) {
				t.layouts = append(t.layouts, t.fill(new(Layout), g))
			}
		}
	}
	t.Own.Terms, t.Own.Base = t, &t.Own
	n := len(t.Own.Columns)
	t.Plain = n > 0 && n <= MaxPlain && n == len(t.Plan.Limits) && n == len(t.Plan.always)
	for i := 0; t.Plain && i < n; i++ {
		l, rule := &t.Plan.Limits[i], t.Own.Columns[i].Rule
		if t.Plain = !l.Shadow && !l.Watched && l.cost == "" && rule.Gate != nil; l.Part == Weighted {
			t.Weighted |= 1 << i
		}
		t.Parts |= uint8(l.PartUnder(&t.Own.Columns[i]))
	}
	return t
}

func (t *Terms) fill(l *Layout, g *Group) *Layout {
	l.init(g)
	for i := range t.Plan.Limits {
		if c := t.Column(i); c.Ledger.Group == g {
			l.add(*c)
		}
	}
	l.Columns = slices.Clone(l.Columns)
	return l
}

// Column returns the column of the plan's limit i, as it is for this tenant.
func (t *Terms) Column(i int) *Column {
	for j := range t.changes {
		if t.changes[j].At == i {
			return &t.changes[j]
		}
	}
	return &t.Plan.Limits[i].Column
}

// Layout returns the layout for the tenant's records of a group that is not global.
func (t *Terms) Layout(g *Group) *Layout {
	if g == t.Own.Group {
		return &t.Own
	}
	for _, l := range t.layouts {
		if l.Group == g {
			return l
		}
	}
	return t.Plan.Layout(g)
}

// Groups yields the groups in which the tenant has limits, some more than once.
func (t *Terms) Groups(yield func(*Group) bool) {
	for i := 0; t.Plan != nil && i < len(t.Plan.Limits); i++ {
		if !yield(t.Column(i).Ledger.Group) {
			return
		}
	}
}

// Overridden yields the limits that the tenant overrides, and their columns.
func (t *Terms) Overridden(yield func(*Limit, *Column) bool) {
	for i, c := range t.changes[:t.overridden] {
		if !yield(&t.Plan.Limits[c.At], &t.changes[i]) {
			return
		}
	}
}

// SameSubjects reports whether t and o change the same limits with Many keys, in the same way.
func (t *Terms) SameSubjects(o *Terms) bool {
	other := func(c Column) bool { return !c.Ledger.Group.Many }
	return Same(slices.DeleteFunc(slices.Clone(t.changes), other), slices.DeleteFunc(slices.Clone(o.changes), other))
}

// Settings returns what t was made from, in canonical form.
func (t *Terms) Settings() Settings {
	s := Settings{Zone: t.zone, BillingDay: int(t.billingDay)}
	if !t.followsDefault {
		s.Plan = t.Plan.Name
	}
	for l, c := range t.Overridden {
		if s.Overrides == nil {
			s.Overrides = map[string]string{}
		}
		s.Overrides[l.Name] = c.Rule.Spec.String()
	}
	return s
}

// Listed returns how the policy lists the tenant, or nil.
func (t *Terms) Listed() *Terms {
	if t.Origin == ByPolicy {
		return t
	}
	return t.Listing
}

// Made reports whether t are terms of p.
func (p *Policy) Made(t *Terms) bool { return t.policy == uint32(p.number) }

// Current returns t's column for c's ledger, or else c.
func (t *Terms) Current(c *Column) (*Column, bool) {
	if i, ok := t.Plan.named(c.Ledger.name); ok && t.Column(i).Ledger == c.Ledger {
		return t.Column(i), true
	}
	return c, false
}

// RuleOf returns the rule that a tenant with these terms has for c's ledger.
func (p *Policy) RuleOf(t *Terms, c *Column) *spec.Rule {
	if c, ok := t.Current(c); ok {
		return c.Rule
	}
	// The subjects of a tenant that has left a plan keep that plan's own rules, so that
	// coming back needs no walk over them. Other usage keeps the rule that it had.
	if left := p.Plans[c.Ledger.plan]; left != nil && (t.Plan == nil || t.Plan.Name != left.Name) {
		if i, ok := left.named(c.Ledger.name); ok && left.Limits[i].Ledger == c.Ledger {
			return left.Limits[i].Rule
		}
	}
	return c.Rule
}

// Equal compares two results of Terms.Settings.
func (s Settings) Equal(o Settings) bool {
	lower := func(overrides map[string]string) map[string]string {
		m := make(map[string]string, len(overrides))
		for name, limit := range overrides {
			m[strings.ToLower(name)] = limit
		}
		return m
	}
	return s.Plan == o.Plan && s.Zone == o.Zone && s.BillingDay == o.BillingDay && maps.Equal(lower(s.Overrides), lower(o.Overrides))
}
