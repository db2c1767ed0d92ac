package plan

import (
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"
	"unicode/utf8"
)

const maxNameLen = 256

// IDLife is for how long a call's id is remembered.
const IDLife = 24 * time.Hour

// Source is a policy as it was given, without its tenants.
type Source struct {
	DefaultPlan   string
	Labels, Costs []string
	Global        []Entry
	Plans         map[string][]Entry
}

// Policy is a checked Source.
type Policy struct {
	Global  *Plan
	Plans   map[string]*Plan
	Default *Terms // of the tenants that are not listed
	// Subjects is the group of most per-subject rules, or nil if there are none.
	Subjects *Group
	// Alerted has a timer for each alert that has been sent, which runs until its period ends.
	Alerted *Step
	// IDs has a timer for each tenant's id that a call has had, which runs for IDLife.
	IDs *Step
	// LeftOut has a Mistake for each route that never matches, in a rule that can apply all the same.
	LeftOut []error
	// UsesRoutes is set if some rule depends on the route.
	UsesRoutes bool

	catalog *Catalog
	number  uint64
	names   *Names
	plansOf map[string][]string // some of the plans that have a rule, by its lower-case name
	kept    map[string]bool     // the lower-case names that have keep in some plan
	tenants *Group
	terms   weakMap[termsID, Terms]

	// Set while the global rules are compiled.
	source  Source
	earlier *Plan // the previous policy's, or nil
}

// Compile checks src. The Counts of previous, which may be nil, carry on.
func (c *Catalog) Compile(src Source, previous *Policy) (p *Policy, err error) {
	c.made++
	p = &Policy{catalog: c, number: c.made, Plans: map[string]*Plan{}, plansOf: map[string][]string{}}
	p.tenants = c.group(groupID{scope: Tenant})
	p.Alerted = c.timer("alerts", alertsName, maxLockout, c.group(groupID{scope: Subject, name: alertsName}))
	p.IDs = c.timer("ids", idsName, IDLife, c.group(groupID{scope: Subject, name: idsName}))
	p.kept = keptNames(src)
	p.UsesRoutes = usesRoutes(src)
	p.names, err = declare(src)
	if err != nil {
		return nil, err
	}
	p.source = src
	if previous != nil {
		p.earlier = previous.Global
	}
	p.Global, err = p.newPlan("", []string{"global"}, src.Global, nil)
	p.source, p.earlier = Source{}, nil
	if err != nil {
		return nil, err
	}
	if len(src.Plans) == 0 {
		return nil, Mistaken([]string{"plans"}, "a policy needs at least one plan, which may have no limits")
	}
	for _, name := range slices.Sorted(maps.Keys(src.Plans)) {
		path := []string{"plans", name}
		if err := checkName(path, name); err != nil {
			return nil, err
		}
		var old *Plan
		if previous != nil {
			old = previous.Plans[name]
		}
		plan, err := p.newPlan(strings.Clone(name), path, src.Plans[name], old)
		if err != nil {
			return nil, err
		}
		p.Plans[plan.Name] = plan
	}
	if src.DefaultPlan != "" && p.Plans[src.DefaultPlan] == nil {
		return nil, p.missingPlan([]string{"default_plan"}, src.DefaultPlan)
	}
	if plan := p.Plans[src.DefaultPlan]; plan != nil {
		if s := flightStep(plan.Steps); s != nil {
			return nil, Mistaken([]string{"default_plan"}, "the limit %q of the plan %q is per flight, and tenants that are not listed have no start and end", s.Name, plan.Name)
		}
	}
	p.Default = p.newTerms(termsID{plan: p.Plans[src.DefaultPlan], cycle: defaultCycle(), followsDefault: true}, nil)
	return p, nil
}

func keptNames(src Source) map[string]bool {
	kept := map[string]bool{}
	for _, entries := range append(slices.Collect(maps.Values(src.Plans)), src.Global) {
		for i := range entries {
			if entries[i].Keep {
				kept[strings.ToLower(entries[i].Name)] = true
			}
		}
	}
	return kept
}

func (p *Policy) missingPlan(path []string, name string) error {
	names := slices.Sorted(maps.Keys(p.Plans))
	return Mistaken(path, "there is no plan %q; the plans include %q", name, names[:min(len(names), 10)])
}

func checkName(path []string, name string) error {
	if name == "" || len(name) > maxNameLen || !utf8.ValidString(name) {
		return Mistaken(path, "a name is required, of at most %d bytes of UTF-8", maxNameLen)
	}
	return nil
}

// newPlan builds a plan on top of the global rules, or first those themselves.
func (p *Policy) newPlan(name string, path []string, entries []Entry, old *Plan) (*Plan, error) {
	plan := &Plan{Name: name, Counts: new(Counts), Names: p.names, byName: map[string]int{}, layouts: map[*Group]*Layout{}, plansOf: p.plansOf}
	if old != nil {
		plan.Counts = old.Counts
	}
	add := func(s Step) {
		// Each plan counts the denials of a global rule for itself.
		counts := new(Counts)
		if before := old.Named(s.Ledger.name); before != nil {
			counts = old.ByRule[before.Index]
		}
		plan.Steps = append(plan.Steps, s)
		plan.ByRule = append(plan.ByRule, counts)
		plan.byName[s.Ledger.name] = s.Index
		plan.Unusual = plan.Unusual || s.Shadow || s.cost != ""
		plan.addGuard(s.Guard)
		plan.Watched = plan.Watched || s.Watched
	}
	if p.Global != nil {
		for _, s := range p.Global.Steps {
			add(s)
		}
		plan.indexes = slices.Clip(p.Global.indexes)
	}
	var own *index
	for i := range entries {
		e, path := &entries[i], At(path, strconv.Itoa(i))
		r, column, err := p.newRule(plan, path, e)
		if err != nil {
			return nil, err
		}
		step := newStep(r, &column)
		step.place = plan.place(column)
		add(step)
		if r.Lock != nil {
			plan.place(*r.Lock.Column)
		}
		if others := p.plansOf[column.Ledger.name]; column.Ledger.Group.Many && len(others) < maxFormer {
			p.plansOf[column.Ledger.name] = append(others, name)
		}
		if r.always {
			continue
		}
		if own == nil {
			own = new(index)
			plan.indexes = append(plan.indexes, own)
		}
		leftOut, err := own.add(r, e, path)
		if err != nil {
			return nil, err
		}
		p.LeftOut = append(p.LeftOut, leftOut...)
	}
	for i := range plan.Steps {
		s := &plan.Steps[i]
		if i >= len(plan.Steps)-len(entries) {
			s.pointInto(plan.layouts[s.Ledger.Group])
		}
		if s.always {
			plan.always = append(plan.always, *s)
		}
	}
	return plan, nil
}

func usesRoutes(src Source) bool {
	hasRoutes := func(e Entry) bool { return len(e.Routes)+len(e.ExceptRoutes) > 0 }
	for _, entries := range src.Plans {
		if slices.ContainsFunc(entries, hasRoutes) {
			return true
		}
	}
	return slices.ContainsFunc(src.Global, hasRoutes)
}
