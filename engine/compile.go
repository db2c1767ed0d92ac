package engine

import (
	"errors"
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"
	"unicode/utf8"

	plans "github.com/weir/weir/engine/internal/plan"
	"github.com/weir/weir/internal/calendar"
	"github.com/weir/weir/internal/spec"
)

const (
	maxNameLen        = 256
	maxOverrideMeters = 4096
)

// compiler checks a Policy and builds its config. It takes over the ledgers,
// meters and tallies of the previous config, which is how usage is kept.
type compiler struct {
	*config
	engine   *Engine
	previous *config
	// added holds the meters that the store has yet to see.
	added []limit
}

// validate reports p's first mistake, as a *plans.Mistake.
func validate(p *Policy) error {
	_, err := newEngine(options{}).compile(p)
	return err
}

func (e *Engine) compile(p *Policy) (*compiler, error) {
	if p == nil {
		return nil, errors.New("the policy is nil")
	}
	c := &compiler{engine: e, previous: e.config.Load(), config: &config{
		tenants:     newTenants(len(p.Tenants)),
		defaultPlan: p.DefaultPlan,
		plans:       map[string]*plan{},
		ledgers:     map[ledgerID]*ledger{},
		meters:      map[allowance]*meter{},
		calendars:   map[allowance]*calendar.Calendar{},
		bindings:    map[settings]*binding{},
		displaced:   map[string]*binding{},
	}}
	if err := c.addPlans(p); err != nil {
		return nil, err
	}
	// Reporting the least id makes the error the same every time, without a sort.
	var firstErr error
	var firstID string
	for id, t := range p.Tenants {
		if b, err := c.bind(id, t, false); err == nil {
			c.tenants.Store(id, b)
		} else if firstErr == nil || id < firstID {
			firstErr, firstID = err, id
		}
	}
	return c, firstErr
}

func (c *compiler) addPlans(p *Policy) (err error) {
	if c.global, err = c.newPlan("", nil, []string{"global"}, p.Global); err != nil {
		return err
	}
	if len(p.Plans) == 0 {
		return plans.Mistaken([]string{"plans"}, "a policy needs at least one plan, which may have no limits")
	}
	for _, name := range slices.Sorted(maps.Keys(p.Plans)) {
		path := []string{"plans", name}
		if err := checkName(path, name); err != nil {
			return err
		}
		if c.plans[name], err = c.newPlan(name, c.global, path, p.Plans[name]); err != nil {
			return err
		}
	}
	c.guessLedgers()
	if p.DefaultPlan == "" {
		return nil
	}
	if c.plans[p.DefaultPlan] == nil {
		return c.missingPlan([]string{"default_plan"}, p.DefaultPlan)
	}
	c.fallback = &binding{settings: settings{plan: c.plans[p.DefaultPlan], cycle: defaultCycle(), followsPlan: true}}
	return nil
}

func (c *compiler) guessLedgers() {
	const most = 4
	for _, name := range slices.Sorted(maps.Keys(c.plans)) {
		for _, l := range c.plans[name].limits {
			if l.scope == ScopeTenant && len(l.routes) == 0 && len(c.likely) < most && !slices.Contains(c.likely, l.ledger) {
				c.likely = append(c.likely, l.ledger)
			}
		}
	}
}

func (c *compiler) missingPlan(path []string, name string) error {
	names := slices.Sorted(maps.Keys(c.plans))
	return plans.Mistaken(path, "there is no plan %q; the plans include %q", name, names[:min(len(names), 10)])
}

func checkName(path []string, name string) error {
	if name == "" || len(name) > maxNameLen || !utf8.ValidString(name) {
		return plans.Mistaken(path, "a name is required, of at most %d bytes of UTF-8", maxNameLen)
	}
	return nil
}

// newPlan builds a plan on top of global, or the global limits if that is nil.
func (c *compiler) newPlan(name string, global *plan, path []string, rules []Rule) (*plan, error) {
	old := c.previous.plans[name]
	p := &plan{name: name, byName: map[string]int{}, tallies: old.talliesOf("")}
	add := func(l limit) {
		// Each plan counts the denials of a global limit for itself.
		d, key := *l.definition, strings.ToLower(l.name)
		d.tallies, l.definition = old.talliesOf(key), &d
		p.byName[key], p.limits = len(p.limits), append(p.limits, l)
	}
	if global != nil {
		for _, l := range global.limits {
			add(l)
		}
	}
	for i, r := range rules {
		path := plans.At(path, strconv.Itoa(i))
		d, err := newDefinition(path, r, global == nil)
		if err != nil {
			return nil, err
		}
		if other, ok := p.byName[strings.ToLower(r.Name)]; ok {
			return nil, plans.Mistaken(plans.At(path, "name"), "the name %q repeats %q", r.Name, p.limits[other].name)
		}
		s, err := parseAllowance(r.Limit)
		var l limit
		if err == nil {
			l, err = c.newLimit(p, d, s, defaultCycle(), true)
		}
		if err != nil {
			return nil, &plans.Mistake{Path: plans.At(path, "limit"), Cause: err}
		}
		add(l)
	}
	return p, checkCrowding(path, p)
}

func newDefinition(path []string, r Rule, global bool) (*definition, error) {
	if err := checkName(plans.At(path, "name"), r.Name); err != nil {
		return nil, err
	}
	d := &definition{name: r.Name, weighted: r.Weighted, shadow: r.Shadow}
	switch per := strings.ToLower(r.Per); {
	case global && per == "":
		d.scope = ScopeGlobal
	case global:
		return nil, plans.Mistaken(plans.At(path, "per"), "a global limit is shared by all tenants: move it to a plan to count per %q", r.Per)
	case per == "" || per == "tenant":
		d.scope = ScopeTenant
	case per == "subject":
		d.scope = ScopeSubject
	default:
		return nil, plans.Mistaken(plans.At(path, "per"), "want tenant or subject, got %q", r.Per)
	}
	for i, route := range r.Routes {
		if route == "" || strings.HasSuffix(route, "*") {
			return nil, plans.Mistaken(plans.At(path, "routes", strconv.Itoa(i)), "a route is a path prefix with no wildcard, such as /search; got %q", route)
		}
		d.routes = append(d.routes, strings.TrimRight(route, "/"))
	}
	return d, nil
}

// checkCrowding refuses a plan that has too many limits for some request. The
// worst request's route is one of the plan's own.
func checkCrowding(path []string, p *plan) error {
	type load struct{ limits, weighted int }
	var always load
	byRoute := map[string][]*definition{}
	count := func(to *load, d *definition) {
		if to.limits++; d.weighted {
			to.weighted++
		}
	}
	for _, l := range p.limits {
		if len(l.routes) == 0 {
			count(&always, l.definition)
		}
		for _, route := range l.routes {
			byRoute[route] = append(byRoute[route], l.definition)
		}
	}
	check := func(l load, request string) error {
		if l.limits <= maxChecks && l.weighted <= maxWeighted {
			return nil
		}
		return plans.Mistaken(path, "%d limits apply to %s, %d of them weighted: the most is %d, and %d weighted",
			l.limits, request, l.weighted, maxChecks, maxWeighted)
	}
	if err := check(always, "every request"); err != nil {
		return err
	}
	for _, route := range slices.Sorted(maps.Keys(byRoute)) {
		total, counted := always, map[*definition]bool{}
		for end := len(route); end >= 0; end = strings.LastIndexByte(route[:end], '/') {
			for _, d := range byRoute[route[:end]] {
				if !counted[d] {
					counted[d] = true
					count(&total, d)
				}
			}
		}
		if err := check(total, "the route "+strconv.Quote(route)); err != nil {
			return err
		}
	}
	return nil
}

// newLimit gives d a meter for s, and the ledger that goes with it.
func (c *compiler) newLimit(p *plan, d *definition, s spec.Spec, cy cycle, shared bool) (limit, error) {
	m, err := c.meter(newAllowance(s, cy), shared)
	if err != nil {
		return limit{}, err
	}
	l := limit{d, c.ledger(newLedgerID(p.name, d, s), m), m}
	if c.engine.store != nil {
		c.added = append(c.added, l)
	}
	return l, nil
}

func (c *compiler) meter(a allowance, shared bool) (m *meter, err error) {
	if m = c.meters[a]; m == nil {
		m = c.previous.meters[a]
	}
	if m == nil {
		var cal *calendar.Calendar
		if a.Algorithm == calendarLimit {
			if cal, err = c.calendar(calendar.Unit(a.Option), a.cycle); err != nil {
				return nil, err
			}
		}
		if m, err = newMeter(a, cal, c.engine.replicas, c.engine.clock.Origin()); err != nil {
			return nil, err
		}
	}
	// Overrides are often alike too, but remembering every one would double their cost.
	if shared || len(c.meters) < maxOverrideMeters {
		c.meters[a] = m
	}
	return m, nil
}

func (c *compiler) calendar(unit calendar.Unit, cy cycle) (*calendar.Calendar, error) {
	id := allowance{spec.Spec{Option: int64(unit)}, cy}
	if c.calendars[id] == nil {
		// "Local" would move a tenant's periods with the machine.
		zone, err := time.LoadLocation(cy.zone)
		if err != nil || zone == time.Local {
			return nil, errors.New("unknown time zone " + strconv.Quote(cy.zone) +
				": want an IANA name such as Asia/Tokyo; on a machine with no zone files, import time/tzdata")
		}
		c.calendars[id] = calendar.New(unit, zone, cy.billingDay, c.engine.clock.Origin())
	}
	return c.calendars[id], nil
}

func (c *compiler) ledger(id ledgerID, first *meter) *ledger {
	if c.ledgers[id] == nil {
		if c.ledgers[id] = c.previous.ledgers[id]; c.ledgers[id] == nil {
			c.ledgers[id] = c.engine.newLedger(id, first)
		}
	}
	return c.ledgers[id]
}
