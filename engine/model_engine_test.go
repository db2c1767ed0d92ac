package engine_test

import (
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/weir/weir/engine"
	"github.com/weir/weir/internal/testing/model"
)

type modelRule struct {
	engine.Rule
	limit  modelLimit
	global bool
}

func (r modelRule) applies(route string) bool {
	return len(r.Routes) == 0 || slices.ContainsFunc(r.Routes, func(prefix string) bool {
		return strings.HasPrefix(route+"/", strings.TrimSuffix(prefix, "/")+"/")
	})
}

type modelTenant struct {
	plan       string
	zone       *time.Location
	billingDay int
	overrides  map[string]modelLimit // by lower-case name
	set        bool                  // by SetTenant
}

type modelPolicy struct {
	defaultPlan string
	global      []modelRule
	plans       map[string][]modelRule
	tenants     map[string]modelTenant
}

// rules returns a tenant's plan and the limits that it has.
func (p *modelPolicy) rules(t modelTenant) (plan string, rules []modelRule, ok bool) {
	if plan = t.plan; plan == "" {
		plan = p.defaultPlan
	}
	own, ok := p.plans[plan]
	rules = slices.Concat(p.global, own)
	for i := range rules {
		r := &rules[i]
		if l, overridden := t.overrides[strings.ToLower(r.Name)]; overridden {
			r.limit = l
		}
		r.limit.zone, r.limit.billingDay = time.UTC, 1
		if !r.global && t.zone != nil {
			r.limit.zone, r.limit.billingDay = t.zone, max(t.billingDay, 1)
		}
	}
	return plan, rules, ok
}

func (p *modelPolicy) suits(t modelTenant) bool {
	_, rules, ok := p.rules(t)
	for name := range t.overrides {
		ok = ok && slices.ContainsFunc(rules, func(r modelRule) bool { return !r.global && strings.EqualFold(r.Name, name) })
	}
	return ok
}

// modelLedger names a limit whose usage is kept, and modelID one key of it.
type modelLedger struct{ name, family, scope, plan string }

type modelID struct {
	modelLedger
	tenant, subject string
}

func (r modelRule) id(plan, tenant, subject string) modelID {
	l := modelLedger{name: strings.ToLower(r.Name), family: r.limit.family()}
	switch {
	case r.global:
		l.scope, tenant, subject = "global", "", ""
	case r.Per == "subject":
		l.scope, l.plan = "subject", plan
	default:
		l.scope, subject = "tenant", ""
	}
	return modelID{l, tenant, subject}
}

// modelEngine is what an Engine must answer, one call at a time.
type modelEngine struct {
	modelPolicy
	now      time.Time
	counters map[modelID]*modelCounter

	planStats  map[string]engine.PlanStats
	limitStats map[[2]string]engine.LimitStats // by plan and lower-case name
	denied     map[string]int64
	unknown    int64
}

// modelGrant is what an allowed Take leaves to settle and to finish.
type modelGrant struct{ weighted, inFlight []modelCharge }

func (m *modelEngine) counter(id modelID, l modelLimit) *modelCounter {
	if m.counters[id] == nil {
		m.counters[id] = modelNewCounter(l, m.now)
	}
	return m.counters[id]
}

func (m *modelEngine) decide(r engine.Request, take bool) (res engine.Result, g modelGrant) {
	plan, rules, ok := m.rules(m.tenants[r.Tenant])
	if !ok {
		if take {
			m.unknown++
			m.denied[r.Tenant]++
		}
		return engine.Result{RetryAfter: model.Never}, g
	}
	rules = slices.DeleteFunc(rules, func(rule modelRule) bool { return !rule.applies(r.Route) })
	cost := func(rule modelRule) int64 {
		if rule.Weighted {
			return max(r.Cost, 1)
		}
		return 1
	}
	answers := make([]model.Decision, len(rules))
	for i, rule := range rules {
		answers[i] = m.counter(rule.id(plan, r.Tenant, r.Subject), rule.limit).peek(m.now, cost(rule))
	}
	res = m.verdict(rules, answers)
	if !take {
		return res, g
	}
	m.count(plan, r.Tenant, rules, answers, res)
	for i, rule := range rules {
		// For a shadow calendar, what passed is what counts.
		if !res.Allowed || answers[i].Verdict != model.Allowed && rule.limit.Algorithm != modelCalendar {
			continue
		}
		id := rule.id(plan, r.Tenant, r.Subject)
		if charge := m.counters[id].take(id, m.now, cost(rule)); rule.limit.Algorithm == modelInFlight {
			g.inFlight = append(g.inFlight, charge)
		} else if rule.Weighted {
			g.weighted = append(g.weighted, charge)
		}
	}
	return res, g
}

func (m *modelEngine) verdict(rules []modelRule, answers []model.Decision) engine.Result {
	res, shadow := engine.Result{Allowed: true}, ""
	for i, rule := range rules {
		d, quota := answers[i], rule.limit.Largest()
		passed, binds := d.Verdict == model.Allowed, false
		switch {
		case rule.Shadow:
			if !passed && shadow == "" {
				shadow = rule.Name
			}
		case passed:
			binds = res.Allowed && (res.Name == "" || d.Remaining*res.Quota < res.Remaining*quota)
		default:
			binds = res.Allowed || d.RetryAfter > res.RetryAfter
		}
		if binds {
			res = engine.Result{
				Allowed: passed, Name: rule.Name, Quota: quota, Remaining: d.Remaining,
				Window: rule.limit.window(m.now), RetryAfter: d.RetryAfter, ResetAfter: d.ResetAfter,
			}
		}
	}
	res.Shadow = shadow
	return res
}

func (m *modelEngine) count(plan, tenant string, rules []modelRule, answers []model.Decision, res engine.Result) {
	p := m.planStats[plan]
	if res.Allowed {
		p.Allowed++
	} else {
		p.Denied++
		m.denied[tenant]++
	}
	m.planStats[plan] = p
	for i, rule := range rules {
		key := [2]string{plan, strings.ToLower(rule.Name)}
		l := m.limitStats[key]
		if rule.Shadow && answers[i].Verdict != model.Allowed {
			l.ShadowDenied++
		} else if !res.Allowed && rule.Name == res.Name {
			l.Denied++
		}
		m.limitStats[key] = l
	}
}

func (m *modelEngine) stats() (plans []engine.PlanStats) {
	for _, name := range slices.Sorted(maps.Keys(m.plans)) {
		p := m.planStats[name]
		p.Name = name
		for _, rule := range slices.Concat(m.global, m.plans[name]) {
			l := m.limitStats[[2]string{name, strings.ToLower(rule.Name)}]
			l.Name, l.Shadow = rule.Name, rule.Shadow
			p.Limits = append(p.Limits, l)
		}
		plans = append(plans, p)
	}
	return plans
}

func (m *modelEngine) usage(tenant string) (usage []engine.Usage, ok bool) {
	plan, rules, ok := m.rules(m.tenants[tenant])
	if !ok {
		return nil, false
	}
	for _, rule := range rules {
		if rule.Per != "subject" {
			d := m.counter(rule.id(plan, tenant, ""), rule.limit).peek(m.now, 0)
			usage = append(usage, engine.Usage{Name: rule.Name, Quota: rule.limit.Largest(), Remaining: d.Remaining, ResetAfter: d.ResetAfter})
		}
	}
	return usage, true
}

// successor returns the limit that now reads id's usage, if there is one.
func (m *modelEngine) successor(id modelID) (l modelLimit, ok bool) {
	plan, rules, ok := m.rules(m.tenants[id.tenant])
	switch {
	case id.scope == "global":
		_, rules, _ = m.rules(modelTenant{})
		rules, ok = rules[:len(m.global)], true
	case id.scope == "subject" && plan != id.plan:
		plan, rules, ok = m.rules(modelTenant{plan: id.plan})
	}
	i := slices.IndexFunc(rules, func(r modelRule) bool { return strings.EqualFold(r.Name, id.name) })
	if !ok || i < 0 {
		return l, false
	}
	return rules[i].limit, rules[i].id(plan, id.tenant, id.subject) == id
}

// convert carries the usage over a change. What no limit reads goes on as it was.
func (m *modelEngine) convert() {
	for id, c := range m.counters {
		if l, ok := m.successor(id); ok {
			c.setLimit(m.now, l)
		}
	}
}

func (m *modelEngine) setTenant(id string, t modelTenant) bool {
	if !m.suits(t) {
		return false
	}
	t.set = true
	m.tenants[id] = t
	m.convert()
	return true
}

func (m *modelEngine) reload(p modelPolicy) bool {
	p.tenants = maps.Clone(p.tenants)
	for id, t := range m.tenants {
		if _, listed := p.tenants[id]; t.set && !listed {
			p.tenants[id] = t
		}
	}
	holders := slices.Collect(maps.Values(p.tenants))
	for name := range p.plans {
		holders = append(holders, modelTenant{plan: name})
	}
	names := map[[2]string]bool{}
	for _, t := range holders {
		if !p.suits(t) {
			return false
		}
		plan, rules, _ := p.rules(t)
		for _, rule := range rules {
			names[[2]string{plan, strings.ToLower(rule.Name)}] = true
		}
	}
	m.modelPolicy = p
	maps.DeleteFunc(m.limitStats, func(key [2]string, _ engine.LimitStats) bool { return !names[key] })
	maps.DeleteFunc(m.planStats, func(name string, _ engine.PlanStats) bool { _, ok := p.plans[name]; return !ok })
	m.convert()
	return true
}
