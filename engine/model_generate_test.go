package engine_test

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"time"

	"github.com/weir/weir"
	"github.com/weir/weir/engine"
	"github.com/weir/weir/internal/testing/model"
)

// modelGenerator draws policies in which a name mostly keeps its kind of limit, so
// that most changes have usage to carry over.
type modelGenerator struct {
	*rand.Rand
	zones []*time.Location
	usual map[string]modelRule
	// plain leaves out labels, named costs, lockouts and alerts, so that more requests pass.
	plain bool
	// wide gives every plan more limits than a call has room for on its stack.
	wide bool
}

func modelPick[T any](g *modelGenerator, from ...T) T { return from[g.IntN(len(from))] }

func (g *modelGenerator) oneIn(n int) bool { return g.IntN(n) == 0 }

// modelTenantIDs has the first twice, so that it is drawn most.
func modelTenantIDs() []string { return []string{"a", "a", "ab", "", strings.Repeat("t", 200)} }

func (g *modelGenerator) tenantID() string { return modelPick(g, modelTenantIDs()...) }

func (g *modelGenerator) request() modelRequest {
	r := modelRequest{labels: map[string]string{}, costs: map[string]int64{}, Request: engine.Request{
		Tenant: g.tenantID(), Subject: modelPick(g, "", "c", "bc"),
		Route: modelPick(g, "", "/", "/x", "/x/y", "/x/y/z", "/xy", "/z", "x//w/", "/%78/w/z", "/x/y/../w", "/z/../x/y"),
		Cost:  modelPick[int64](g, 0, 1, 1, 2, 3, 5, 14),
	}}
	if r.Method = modelPick(g, "", "GET", "HEAD", "POST"); r.Method != "HEAD" && g.oneIn(4) {
		r.Route = modelPick(g, "GET ", "POST ") + r.Route
	}
	// No policy uses "other". A name may come twice, and the values could run together.
	for range g.IntN(4) {
		label, value := modelPick(g, "ip", "model", "model", "other"), modelPick(g, "", "c", "c", "C")
		r.Request, r.labels[label] = r.With(label, value), value
	}
	for range g.IntN(4) {
		name, n := g.costName(), modelPick[int64](g, 0, 1, 2, 5, 14)
		r.Request, r.costs[name] = r.WithCost(name, n), n
	}
	return r
}

func (g *modelGenerator) costName() string { return modelPick(g, "in", "in", "out", "out", "other") }

func (g *modelGenerator) kind() (l modelLimit) {
	l.Algorithm = modelPick(g, model.TokenBucket, model.LeakyBucket, model.FixedWindow, model.SlidingWindow,
		model.SlidingLog, modelCalendar, modelCalendar, modelCalendar, modelInFlight, modelTotal)
	switch l.Algorithm {
	case modelCalendar:
		l.unit = modelPick(g, "day", "week", "month", "month")
		l.paced = l.unit != "month" && g.oneIn(2)
	case modelInFlight, modelTotal:
	case model.SlidingWindow:
		l.Slots = modelPick(g, 1, 4, 10)
		fallthrough
	default:
		l.Period = modelPick(g, time.Second, 10*time.Second)
	}
	return l
}

// sized draws the numbers. A bucket's rate divides a millisecond, and is never 0,
// so that its ticks are exact.
func (g *modelGenerator) sized(l modelLimit) modelLimit {
	switch {
	case l.IsBucket():
		l.N, l.Burst, l.Period = modelPick[int64](g, 1, 2, 5, 20), 1+g.Int64N(20), modelPick(g, time.Second, 10*time.Second)
	case g.oneIn(30), l.Algorithm == modelTotal && g.oneIn(6):
		l.N = 0
	default:
		l.N = 2 + g.Int64N(30)
	}
	return l
}

func (g *modelGenerator) rule(name string, global bool) modelRule {
	r, ok := g.usual[name]
	if !ok || g.oneIn(8) {
		r = modelRule{Rule: engine.Rule{Per: g.per(global)}, limit: g.kind()}
		if !g.plain && r.limit.mayLock() && g.oneIn(2) {
			r.lockout = time.Second
		}
		r.Keep = r.limit.Algorithm == modelCalendar && !g.oneIn(3)
	}
	if !ok {
		g.usual[name] = r
	}
	r.global = global
	r.Keep = r.Keep && !g.oneIn(4)
	r.Name, r.limit = modelPick(g, name, name, strings.ToUpper(name)), g.sized(r.limit)
	r.Limit = r.limit.String()
	r.Weighted, r.Shadow = g.oneIn(2), g.oneIn(6)
	if g.oneIn(4) {
		r.Routes = modelPick(g, []string{"/x"}, []string{"/x/y/", "/z"}, []string{"/x", "/x/y"})
	}
	if !g.plain {
		g.embellish(&r)
	}
	return r
}

func (g *modelGenerator) per(global bool) string {
	switch {
	case global && (g.plain || g.oneIn(2)):
		return ""
	case global:
		return modelPick(g, "ip", "model,ip")
	case g.plain || g.oneIn(2):
		return modelPick(g, "", "tenant", "subject")
	}
	return modelPick(g, "ip", "tenant,model", "subject,ip", "ip,model", "model, ip", "model,subject,ip")
}

func (g *modelGenerator) embellish(r *modelRule) {
	if g.oneIn(4) {
		r.Routes = []string{g.route(), g.route()}
	}
	if g.oneIn(5) {
		r.ExceptRoutes = []string{g.route()}
	}
	if g.oneIn(5) {
		r.When = modelPick(g, map[string][]string{"model": {"c"}}, map[string][]string{"model": {"", "C"}, "ip": {"", "c"}})
	}
	if g.oneIn(3) {
		r.Weighted, r.Cost = false, modelPick(g, "in", "out")
	}
	if r.lockout > 0 {
		if r.lockout = modelPick(g, 0, 250*time.Millisecond, 3*time.Second, 20*time.Second, time.Hour); r.lockout > 0 {
			r.Lockout = r.lockout.String()
		}
	}
	if r.limit.mayAlert() && !g.oneIn(3) {
		r.AlertAt = modelPick(g, []int{100}, []int{80, 10, 50}, []int{1, 33, 34, 100})
		if r.limit.tallies() && g.oneIn(4) {
			r.Shadow, r.AlertAt = true, []int{100, 110, 200}
		}
	}
}

func (g *modelGenerator) route() string {
	return modelPick(g, "", "", "GET ", "POST ", "HEAD ") +
		modelPick(g, "/", "/{$}", "x", "/x/{$}", "/x/{id}", "/x/:id/z", "/*/y", "/x/y", "//%7A")
}

func (g *modelGenerator) rules(global bool, outOfFour int, names ...string) (rules []modelRule) {
	for _, i := range g.Perm(len(names)) {
		if g.IntN(4) < outOfFour {
			rules = append(rules, g.rule(names[i], global))
		}
	}
	return rules
}

func modelRoomyRules() (rules []modelRule) {
	for i := range 16 {
		l := modelLimit{Limit: model.Limit{Algorithm: model.FixedWindow, N: 500, Period: 10 * time.Second}}
		r := engine.Rule{Name: fmt.Sprint("roomy", i), Limit: l.String(), Per: []string{"", "subject"}[i%2], Weighted: true}
		rules = append(rules, modelRule{Rule: r, limit: l})
	}
	return rules
}

func (g *modelGenerator) policy() modelPolicy {
	p := modelPolicy{
		defaultPlan: modelPick(g, "free", "free", "free", "pro", ""),
		costs:       modelPick(g, []string{"in", "out"}, []string{"out", "spare", "in"}),
		global:      g.rules(true, 1, "g", "h"),
		plans:       map[string][]modelRule{},
		tenants:     map[string]modelTenant{},
		kept:        map[string]bool{},
	}
	for _, name := range []string{"free", "pro", "max"} {
		if name != "max" || !g.oneIn(4) {
			p.plans[name] = g.rules(false, 3, "p", "q", "r", "s")
			if g.wide {
				p.plans[name] = append(modelRoomyRules(), p.plans[name]...)
			}
		}
	}
	for _, r := range slices.Concat(p.global, p.plans["free"], p.plans["pro"], p.plans["max"]) {
		if r.Keep {
			p.kept[strings.ToLower(r.Name)] = true
		}
	}
	for range g.IntN(4) {
		p.tenants[g.tenantID()] = g.tenant(&p)
	}
	return p
}

// tenant now and then draws one that p does not suit.
func (g *modelGenerator) tenant(p *modelPolicy) modelTenant {
	t := modelTenant{
		plan: modelPick(g, "", "free", "free", "pro", "pro", "max"), zone: modelPick(g, g.zones...),
		billingDay: modelPick(g, 0, 1, 15, 29, 30, 31), overrides: map[string]modelLimit{},
	}
	_, rules, _ := p.rules(t)
	for _, r := range rules {
		if strings.HasPrefix(r.Name, "roomy") {
			continue
		}
		if !r.global && g.oneIn(5) || g.oneIn(50) {
			if g.oneIn(5) {
				r.limit = g.kind()
			}
			t.overrides[strings.ToLower(r.Name)] = g.sized(r.limit)
		}
	}
	return t
}

// later returns a time in whole milliseconds, often at the edge of a period.
func (g *modelGenerator) later(now time.Time) time.Time {
	edge := modelPick(g, 0, -time.Millisecond)
	switch g.IntN(12) {
	case 0:
		_, end := modelLimit{Limit: model.Limit{Algorithm: modelCalendar}, unit: modelPick(g, "day", "day", "week", "month"), zone: modelPick(g, g.zones...), billingDay: modelPick(g, 1, 31)}.period(now)
		return end.Add(edge)
	case 1:
		return now.Add(time.Duration(g.IntN(30)) * time.Hour)
	case 2, 3:
		return now.Truncate(time.Second).Add(time.Second + edge)
	}
	return now.Add(time.Duration(g.IntN(modelPick(g, 3, 300, 3000))) * time.Millisecond)
}

func (t modelTenant) build() engine.Tenant {
	built := engine.Tenant{Plan: t.plan, Zone: t.zone.String(), BillingDay: t.billingDay, Overrides: map[string]string{}}
	for name, l := range t.overrides {
		built.Overrides[name] = l.String()
	}
	return built
}

// canonical is t as Engine.Tenant gives it, but for the letter case of its overrides.
func (t modelTenant) canonical() engine.Tenant {
	c := t.build()
	if c.Zone == "UTC" {
		c.Zone = ""
	}
	if c.BillingDay == 1 {
		c.BillingDay = 0
	}
	for name, text := range c.Overrides {
		if l, err := weir.ParseLimit(text); err == nil {
			c.Overrides[name] = l.String()
		}
	}
	return c
}

func (p *modelPolicy) build() *engine.Policy {
	plain := func(rules []modelRule) (built []engine.Rule) {
		for _, r := range rules {
			built = append(built, r.Rule)
		}
		return built
	}
	built := &engine.Policy{
		DefaultPlan: p.defaultPlan, Global: plain(p.global), Labels: []string{"model", "ip"}, Costs: p.costs,
		Plans: map[string][]engine.Rule{}, Tenants: map[string]engine.Tenant{},
	}
	for name, rules := range p.plans {
		built.Plans[name] = plain(rules)
	}
	for id, t := range p.tenants {
		built.Tenants[id] = t.build()
	}
	return built
}

// spoilTenant puts a mistake in t.
func (g *modelGenerator) spoilTenant(t engine.Tenant) engine.Tenant {
	switch g.IntN(5) {
	case 0:
		t.Plan = "missing"
	case 1:
		t.Zone = "Asia/Nowhere"
	case 2:
		t.BillingDay = 32
	case 3:
		t.Overrides["z"] = "1/s"
	default:
		t.Overrides["s"] = "calendar 1/year"
	}
	return t
}

// spoilPolicy puts a mistake in p, after parts that are sound.
func (g *modelGenerator) spoilPolicy(p *engine.Policy, t engine.Tenant) *engine.Policy {
	last := slices.Max(slices.Collect(maps.Keys(p.Plans)))
	switch g.IntN(6) {
	case 0:
		p.DefaultPlan = "missing"
	case 3, 4:
		bad := modelPick(g, engine.Rule{Per: "other"}, engine.Rule{Cost: "other"}, engine.Rule{When: map[string][]string{"other": {"c"}}},
			engine.Rule{AlertAt: []int{50}}, engine.Rule{Keep: true}, engine.Rule{Lockout: "-1s"}, engine.Rule{ExceptRoutes: []string{"/.*"}})
		bad.Name, bad.Limit = "z", "1/s"
		p.Plans[last] = append(p.Plans[last], bad)
	case 1:
		p.Plans[last] = append(p.Plans[last], engine.Rule{Name: "z", Limit: "1/s"}, engine.Rule{Name: "Z", Limit: "1/s"})
	case 2:
		p.Plans[last] = append(p.Plans[last], engine.Rule{Name: "z", Limit: "in-flight -1"})
	default:
		p.Tenants["z"] = g.spoilTenant(t)
	}
	return p
}
