package plan

import (
	"maps"
	"slices"
	"strconv"
	"strings"
	"unicode/utf8"

	"github.com/weir/weir/engine/internal/route"
)

const (
	maxNameLen       = 256
	maxDeclaredCosts = 32 // each is a bit of a Part
)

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
	// Subjects is the group of most per-subject limits, or nil if there are none.
	Subjects *Group

	catalog *Catalog
	number  uint64
	labels  map[string]bool
	costs   map[string]Part
	tenants *Group
	terms   weakMap[termsID, Terms]
}

// Compile checks src. The Counts of previous, which may be nil, carry on.
func (c *Catalog) Compile(src Source, previous *Policy) (p *Policy, err error) {
	c.made++
	p = &Policy{catalog: c, number: c.made, Plans: map[string]*Plan{}, tenants: c.group(groupID{scope: Tenant})}
	if err = p.declare(src); err != nil {
		return nil, err
	}
	if p.Global, err = p.newPlan("", []string{"global"}, src.Global, nil); err != nil {
		return nil, err
	}
	if err = checkCrowding([]string{"global"}, src.Global); err != nil {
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
		if err == nil {
			err = checkCrowding(path, slices.Concat(src.Global, src.Plans[name]))
		}
		if err != nil {
			return nil, err
		}
		p.Plans[plan.Name] = plan
	}
	if src.DefaultPlan != "" && p.Plans[src.DefaultPlan] == nil {
		return nil, p.missingPlan([]string{"default_plan"}, src.DefaultPlan)
	}
	p.Default = p.newTerms(termsID{plan: p.Plans[src.DefaultPlan], cycle: defaultCycle(), followsDefault: true}, nil)
	return p, nil
}

func (p *Policy) declare(src Source) error {
	p.labels, p.costs = map[string]bool{}, map[string]Part{}
	for i, name := range src.Labels {
		path := []string{"labels", strconv.Itoa(i)}
		switch err := checkName(path, name); {
		case err != nil:
			return err
		case builtIn(strings.ToLower(name)):
			return Mistaken(path, "every request has a %s: leave it out", strings.ToLower(name))
		case strings.Contains(name, ",") || strings.TrimSpace(name) != name:
			return Mistaken(path, "a label's name has no comma, and no space at either end; got %q", name)
		case p.labels[name]:
			return Mistaken(path, "the label %q is repeated", name)
		}
		p.labels[strings.Clone(name)] = true
	}
	for i, name := range src.Costs {
		path := []string{"costs", strconv.Itoa(i)}
		switch err := checkName(path, name); {
		case err != nil:
			return err
		case p.costs[name] != 0:
			return Mistaken(path, "the cost %q is repeated", name)
		case i == maxDeclaredCosts:
			return Mistaken(path, "a policy has at most %d costs", maxDeclaredCosts)
		}
		p.costs[strings.Clone(name)] = firstCost << i
	}
	return nil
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

// newPlan builds a plan on top of the global limits, or first those themselves.
func (p *Policy) newPlan(name string, path []string, entries []Entry, old *Plan) (*Plan, error) {
	plan := &Plan{Name: name, Counts: new(Counts), Costs: p.costs, byName: map[string]int{}, layouts: map[*Group]*Layout{}}
	if old != nil {
		plan.Counts = old.Counts
	}
	add := func(l Limit) {
		// Each plan counts the denials of a global limit for itself.
		l.Counts, l.Index = new(Counts), len(plan.Limits)
		if i, ok := old.named(l.Ledger.name); ok {
			l.Counts = old.Limits[i].Counts
		}
		plan.Watched = plan.Watched || l.Watched
		plan.byName[l.Ledger.name], plan.Limits = len(plan.Limits), append(plan.Limits, l)
	}
	var always []int
	if p.Global != nil {
		for _, l := range p.Global.Limits {
			add(l)
		}
		for _, l := range p.Global.always {
			always = append(always, l.Index)
		}
		plan.trees = slices.Clip(p.Global.trees)
	}
	var tree *route.Tree
	for i := range entries {
		e, path := &entries[i], At(path, strconv.Itoa(i))
		limits, err := p.newLimits(plan, path, e)
		if err == nil && !e.always() {
			if tree == nil {
				tree = new(route.Tree)
				plan.trees = append(plan.trees, tree)
			}
			err = e.addRoutes(tree, path, len(plan.Limits))
		}
		if err != nil {
			return nil, err
		}
		for _, l := range limits {
			g := l.Ledger.Group
			if plan.layouts[g] == nil {
				plan.layouts[g] = new(Layout).init(g)
			}
			if e.always() {
				always = append(always, len(plan.Limits))
			}
			add(l)
			plan.layouts[g].add(l.Column)
		}
	}
	for _, i := range always {
		plan.always = append(plan.always, &plan.Limits[i])
	}
	return plan, nil
}
