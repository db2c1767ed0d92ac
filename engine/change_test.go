package engine_test

import (
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/weir/weir/engine"
)

func TestChangesKeepUsage(t *testing.T) {
	for way, change := range map[string]func(s *scene, r engine.Rule){
		"reload":   func(s *scene, r engine.Rule) { require.NoError(s.t, s.Reload(onePlan(r))) },
		"override": func(s *scene, r engine.Rule) { s.set(engine.Tenant{Overrides: limits{r.Name: r.Limit}}) },
	} {
		for _, limit := range append(tenPerHour(), "in-flight 10") {
			for _, per := range []string{"tenant", "subject"} {
				t.Run(way+"/"+limit+"/"+per, func(t *testing.T) {
					sized := func(name, n string) engine.Rule {
						return engine.Rule{Name: name, Limit: strings.Replace(limit, "10", n, 1), Per: per}
					}
					s := newScene(t, onePlan(sized("quota", "10")))
					require.Equal(t, 6, s.granted(user("u"), 6))
					for _, n := range []string{"4", "0"} {
						change(s, sized("quota", n))
						assert.Zero(t, s.granted(user("u"), 1))
					}
					change(s, sized("QUOTA", "12"))
					assert.Equal(t, 6, s.granted(user("u"), 20))
				})
			}
		}
	}
}

func TestPlanChangeKeepsUsage(t *testing.T) {
	p := onePlan(rule("month", "calendar 10/month"))
	p.Plans["pro"] = rules{rule("Month", "calendar 100/month")}
	s := newScene(t, p)
	s.granted(acme(1), 7)
	s.set(engine.Tenant{Plan: "pro"})
	s.left(93)
	s.granted(acme(1), 2)
	require.NoError(t, s.DeleteTenant("acme"))
	s.left(1)
	p.DefaultPlan = "pro"
	require.NoError(t, s.Reload(p))
	s.left(91)
}

func TestNewRateAppliesFromTheChange(t *testing.T) {
	s := newScene(t, onePlan(weighted("n", "1/s burst=10")))
	s.allow(acme(10))
	s.pass(4 * time.Second)
	s.set(engine.Tenant{Overrides: limits{"n": "5/s burst=10"}})
	s.pass(time.Second)
	s.left(9)
}

func TestAnotherAlgorithmOrWindowStartsAfresh(t *testing.T) {
	s := newScene(t, onePlan(rule("n", "fixed-window 10/m")))
	for i, limit := range append(tenPerHour(), "calendar 10/week", "fixed-window 10/2h") {
		require.Equal(t, 10, s.granted(acme(1), 11), "change %d", i)
		s.set(engine.Tenant{Overrides: limits{"n": limit}})
		s.left(10)
	}
}

func TestOverrideTouchesOneTenant(t *testing.T) {
	s := newScene(t, onePlan(perSubject("user", "fixed-window 2/m")))
	neighbour := engine.Request{Tenant: "acme2", Subject: "u"}
	s.allow(neighbour)
	s.allow(user("u"))
	s.set(engine.Tenant{Overrides: limits{"user": "fixed-window 5/m"}})
	assert.Equal(t, 4, s.granted(user("u"), 9))
	assert.Equal(t, 5, s.granted(user("new"), 9))
	assert.Equal(t, 1, s.granted(neighbour, 9))
}

func TestSetTenantsOutliveAReload(t *testing.T) {
	p := onePlan(rule("n", "calendar 10/day"))
	p.Plans["pro"] = rules{rule("n", "calendar 100/day")}
	s := newScene(t, p)
	s.set(engine.Tenant{Plan: "pro", Zone: "Asia/Tokyo", Overrides: limits{"n": "calendar 500/day"}})
	assert.Equal(t, 15*time.Hour, s.allow(acme(1)).ResetAfter)
	require.NoError(t, s.Reload(p))
	assert.Equal(t, 15*time.Hour, s.allow(acme(1)).ResetAfter)
	s.left(498)

	without := onePlan(rule("n", "calendar 10/day"))
	require.ErrorContains(t, s.Reload(without), `no plan "pro"`)
	s.left(498)
	without.Tenants = tenants{"acme": {}}
	require.NoError(t, s.Reload(without))
	s.left(8)
}

func TestPolicyIsCopied(t *testing.T) {
	p := onePlan(engine.Rule{Name: "n", Limit: "fixed-window 1/m", Routes: []string{"/a"}})
	s := newScene(t, p)
	p.Plans["free"][0].Routes[0] = "/b"
	assert.Equal(t, 1, s.granted(engine.Request{Route: "/a"}, 3))
}

func repeated(n int, r engine.Rule) (all rules) {
	for i := range n {
		all = append(all, r)
		all[i].Name += strconv.Itoa(i)
	}
	return all
}

func TestBadPolicyChangesNothing(t *testing.T) {
	with := func(r ...engine.Rule) *engine.Policy { return onePlan(append(r, rule("n", "fixed-window 99/m"))...) }
	global := func(r engine.Rule) *engine.Policy {
		p := with()
		p.Global = rules{r}
		return p
	}
	bad := map[string]*engine.Policy{
		"nil":                     nil,
		"at least one plan":       {},
		"default_plan":            {DefaultPlan: "gold", Plans: plans{"free": nil}},
		"needs a plan":            {Plans: plans{"free": nil}, Tenants: tenants{"acme": {}}},
		`plans."": a name`:        {Plans: plans{"": nil}},
		"plans.free.0.name":       with(rule("", "1/s")),
		`"n" repeats "N"`:         with(rule("N", "1/s")),
		`"n" repeats "n"`:         global(rule("n", "1/s")),
		"global.0.per":            global(perSubject("g", "1/s")),
		"a limit is required":     with(rule("x", "")),
		"plans.free.0.limit":      with(rule("x", "fast")),
		"warm-up":                 with(rule("x", "warm-up 5/s warmup=1s")),
		"n/day, n/week":           with(rule("x", "calendar 5/year")),
		"in-flight -1":            with(rule("x", "in-flight -1")),
		"9223372036854775807/day": with(rule("x", "calendar 9223372036854775807/day")),
		"want tenant or subject":  with(engine.Rule{Name: "x", Limit: "1/s", Per: "ip"}),
		"regular expression":      with(engine.Rule{Name: "x", Limit: "1/s", Routes: []string{"/a$"}}),
	}
	start := onePlan(rule("n", "fixed-window 10/m"))
	start.Global = rules{rule("site", "fixed-window 20/m")}
	s := newScene(t, start)
	s.granted(acme(1), 3)
	for want, tenant := range map[string]engine.Tenant{
		`no plan "gold"`:           {Plan: "gold"},
		`zone "Mars/Olympus"`:      {Zone: "Mars/Olympus"},
		`zone "Local"`:             {Zone: "Local"},
		"got 32":                   {BillingDay: 32},
		"got -1":                   {BillingDay: -1},
		`no limit "x"`:             {Overrides: limits{"n": "fixed-window 99/m", "x": "1/s"}},
		"is a global limit":        {Overrides: limits{"site": "1/s"}},
		"overridden twice":         {Overrides: limits{"n": "1/s", "N": "2/s"}},
		"tenants.acme.overrides.n": {Overrides: limits{"n": "fast"}},
	} {
		assert.ErrorContains(t, s.SetTenant("acme", tenant), want)
		s.left(17, 7)
		bad[want] = global(rule("site", "fixed-window 99/m"))
		bad[want].Tenants = tenants{"acme": tenant}
	}
	for want, p := range bad {
		_, err := engine.New(p)
		assert.ErrorContains(t, err, want)
		assert.ErrorContains(t, s.Reload(p), want)
		s.left(17, 7)
	}
}
