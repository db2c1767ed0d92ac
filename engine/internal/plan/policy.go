package plan

import (
	"errors"
	"maps"
	"slices"
	"strconv"
	"strings"
	"unicode/utf8"

	"github.com/weir/weir/internal/spec"
)

const (
	maxNameLen = 256
	// A limit that only some requests use joins a shared record up to this size.
	sharedSize = 8
)

// Entry is a limit as a policy gives it. It mirrors engine.Rule.
type Entry struct {
	Name, Limit, Per string
	Routes           []string
	Weighted, Shadow bool
}

// Source is a policy as it was given, without its tenants.
type Source struct {
	DefaultPlan string
	Global      []Entry
	Plans       map[string][]Entry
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
	tenants *Group
	terms   weakMap[termsID, Terms]
}

// Compile checks src. The Counts of previous, which may be nil, carry on.
func (c *Catalog) Compile(src Source, previous *Policy) (p *Policy, err error) {
	c.made++
	p = &Policy{catalog: c, number: c.made, Plans: map[string]*Plan{}, tenants: c.group(groupID{scope: Tenant})}
	if p.Global, err = p.newPlan("", []string{"global"}, src.Global, nil); err != nil {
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
	p.Default = p.newTerms(termsID{plan: p.Plans[src.DefaultPlan], cycle: defaultCycle(), followsDefault: true}, nil)
	return p, nil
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
	plan := &Plan{Name: name, Counts: new(Counts), byName: map[string]int{}, layouts: map[*Group]*Layout{}}
	if old != nil {
		plan.Counts = old.Counts
	}
	add := func(l Limit) {
		// Each plan counts the denials of a global limit for itself.
		l.Counts, l.Index = new(Counts), len(plan.Limits)
		if i, ok := old.named(l.Ledger.name); ok {
			l.Counts = old.Limits[i].Counts
		}
		plan.byName[l.Ledger.name], plan.Limits = len(plan.Limits), append(plan.Limits, l)
	}
	if p.Global != nil {
		for _, l := range p.Global.Limits {
			add(l)
		}
	}
	for i, entry := range entries {
		l, err := p.newLimit(plan, At(path, strconv.Itoa(i)), entry)
		if err != nil {
			return nil, err
		}
		g := l.Ledger.Group
		if plan.layouts[g] == nil {
			plan.layouts[g] = new(Layout).init(g)
		}
		add(l)
		plan.layouts[g].add(l.Column)
	}
	return plan, plan.checkCrowding(path)
}

func (p *Policy) newLimit(plan *Plan, path []string, e Entry) (Limit, error) {
	l := Limit{Name: strings.Clone(e.Name), Weighted: e.Weighted, Shadow: e.Shadow}
	if err := checkName(At(path, "name"), e.Name); err != nil {
		return l, err
	}
	scope, err := parseScope(At(path, "per"), e.Per, p.Global == nil)
	if err != nil {
		return l, err
	}
	for i, route := range e.Routes {
		if route == "" || strings.HasSuffix(route, "*") {
			return l, Mistaken(At(path, "routes", strconv.Itoa(i)), "a route is a path prefix with no wildcard, such as /search; got %q", route)
		}
		l.routes = append(l.routes, strings.Clone(strings.TrimRight(route, "/")))
	}
	name := strings.ToLower(l.Name)
	if other, ok := plan.named(name); ok {
		return l, Mistaken(At(path, "name"), "the name %q repeats %q", e.Name, plan.Limits[other].Name)
	}
	if l.Rule, err = p.catalog.Rule(e.Limit, defaultCycle()); err != nil {
		return l, &Mistake{At(path, "limit"), err}
	}
	g := p.catalog.group(groupID{scope: scope})
	if scope == Subject {
		p.Subjects = g
	}
	if len(l.routes) > 0 && plan.Layout(g).Size+int(l.Rule.Width) > sharedSize {
		g = p.catalog.group(groupID{scope, name})
	}
	l.Ledger = p.catalog.ledger(name, plan.Name, l.Rule.Spec, g)
	return l, nil
}

func parseScope(path []string, per string, global bool) (Scope, error) {
	switch lower := strings.ToLower(per); {
	case global && per == "":
		return Global, nil
	case global:
		return 0, Mistaken(path, "a global limit is shared by all tenants: move it to a plan to count per %q", per)
	case per == "" || lower == "tenant":
		return Tenant, nil
	case lower == "subject":
		return Subject, nil
	}
	return 0, Mistaken(path, "want tenant or subject, got %q", per)
}

// Rule builds the rule for a limit's text.
func (c *Catalog) Rule(text string, cycle spec.Cycle) (*spec.Rule, error) {
	if strings.TrimSpace(text) == "" {
		return nil, errors.New(`a limit is required, such as "100/s"`)
	}
	s, err := spec.Parse(text, spec.InPolicy)
	if err != nil {
		return nil, err
	}
	return c.Rules.Rule(s, cycle)
}

// checkCrowding refuses a plan that has too many limits for some request. The
// worst request's route is one of the plan's own.
func (p *Plan) checkCrowding(path []string) error {
	byRoute := map[string][]*Limit{}
	for i := range p.Limits {
		l := &p.Limits[i]
		if len(l.routes) == 0 {
			p.always = append(p.always, l)
		}
		for _, route := range l.routes {
			byRoute[route] = append(byRoute[route], l)
		}
	}
	err := checkLoad(path, p.always, "every request")
	for _, route := range slices.Sorted(maps.Keys(byRoute)) {
		if err != nil {
			break
		}
		limits := slices.Clone(p.always)
		for end := len(route); end >= 0; end = strings.LastIndexByte(route[:end], '/') {
			limits = append(limits, byRoute[route[:end]]...)
		}
		err = checkLoad(path, limits, "the route "+strconv.Quote(route))
	}
	return err
}

// checkLoad takes the limits of one request, of which some may be repeated.
func checkLoad(path []string, limits []*Limit, request string) error {
	all, weighted := map[*Limit]bool{}, map[*Limit]bool{}
	for _, l := range limits {
		if all[l] = true; l.Weighted {
			weighted[l] = true
		}
	}
	if len(all) <= MaxChecks && len(weighted) <= maxWeighted {
		return nil
	}
	return Mistaken(path, "%d limits apply to %s, %d of them weighted: the most is %d, and %d weighted",
		len(all), request, len(weighted), MaxChecks, maxWeighted)
}
