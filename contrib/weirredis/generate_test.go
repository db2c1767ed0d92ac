package weirredis_test

import (
	"cmp"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"time"

	"github.com/weir/weir/engine"
)

func pick[T any](r *rand.Rand, from ...T) T { return from[r.IntN(len(from))] }

// family is what stays the same about a limit from plan to plan, and across changes.
type family struct {
	rule      engine.Rule
	algorithm string
	period    time.Duration
	slots     int
	scale     int64 // multiplies its counts
	rate      int64 // a bucket's n, or 0 if that changes
}

// follows reports whether it follows a calendar.
func (f family) follows() bool { return f.algorithm == "calendar" || f.algorithm == "paced" }

// generator makes policies whose limits keep each other's usage.
type generator struct {
	*rand.Rand
	pace           time.Duration // how long most periods are
	scale          int64         // how large most costs are
	global, tenant []family
	algorithms     []string
	billing        bool // every limit is a total or has keep, and periods end often
	flights        bool // tenants have flights and hours
	perFlight      bool // and each of them always has its first limit per flight
	now            func() time.Time
}

// newGenerator picks from algorithms, or from all if there are none. "flight" is paced, with flights and hours.
func newGenerator(seed uint64, algorithms ...string) *generator {
	g := &generator{Rand: rand.New(rand.NewPCG(seed, 7)), algorithms: algorithms}
	if algorithms == nil {
		g.algorithms = []string{"token-bucket", "token-bucket", "leaky-bucket", "fixed-window", "sliding-window", "sliding-log", "calendar", "paced", "in-flight", "total"}
	}
	g.pace = pick(g.Rand, 100*time.Microsecond, time.Second, time.Second, 24*time.Hour)
	g.billing = slices.Contains(algorithms, "total")
	if g.billing {
		g.pace = 24 * time.Hour
	}
	g.flights = slices.Contains(algorithms, "flight")
	if g.flights {
		g.algorithms = []string{"paced"}
		g.pace = 7 * time.Hour
	}
	g.scale = pick[int64](g.Rand, 1, 1, 101, 100_000_000_003)
	if g.pace < time.Hour {
		g.scale = min(g.scale, 101)
	}
	for i := range g.IntN(3) {
		g.global = append(g.global, g.family(fmt.Sprint("global", i), pick(g.Rand, "", "", "ip"), i == 0))
	}
	for i := range 1 + g.IntN(3) {
		g.tenant = append(g.tenant, g.family(fmt.Sprint("Limit {", i, "}"), pick(g.Rand, "tenant", "tenant", "tenant", "subject", "ip", "subject,ip", "model,ip"), true))
	}
	g.perFlight = g.flights && seed%2 == 0
	if g.perFlight {
		g.tenant[0].rule.Keep = false
	}
	return g
}

func (g *generator) family(name, per string, mayWeigh bool) family {
	f := family{
		rule:      engine.Rule{Name: name, Per: per, Weighted: mayWeigh && g.IntN(3) > 0, Shadow: g.IntN(7) == 0},
		algorithm: pick(g.Rand, g.algorithms...),
		period:    g.pace * time.Duration(1+g.IntN(7)),
		slots:     pick(g.Rand, 1, 3, 7, 10, 64),
		scale:     1,
	}
	if f.rule.Weighted {
		f.scale = g.scale
	}
	if f.rule.Weighted && g.IntN(3) == 0 {
		f.rule.Weighted, f.rule.Cost = false, pick(g.Rand, costNames...)
	}
	if f.algorithm == "sliding-log" && f.scale > 1000 {
		f.algorithm = "sliding-window"
	}
	switch g.IntN(12) {
	case 0, 1:
		f.rule.Routes = []string{"/a"}
	case 2:
		f.rule.Routes = []string{"POST /a", "/b/{id}/c"}
	case 3:
		f.rule.ExceptRoutes = []string{"/b/me", "GET /a/x"}
	case 4:
		f.rule.When = map[string][]string{"model": {"large"}}
	}
	if g.IntN(4) == 0 && f.algorithm != "paced" && f.algorithm != "total" {
		f.rule.Lockout = max(g.pace*time.Duration(1+g.IntN(4)), time.Millisecond).String()
	}
	if (f.follows() || f.algorithm == "fixed-window" || f.algorithm == "total") && g.IntN(3) > 0 {
		f.rule.AlertAt = []int{1 + g.IntN(99), 100}
	}
	f.rule.Keep = f.follows() && (g.billing || g.IntN(2) == 0)
	if f.scale > 1000 || g.IntN(2) == 0 {
		f.rate = (1 + g.Int64N(13)) * f.scale
		if f.algorithm == "token-bucket" && g.pace == time.Second && g.IntN(3) == 0 {
			f.period += 333
		}
	}
	return f
}

func (g *generator) limit(f family) string {
	n, size := (1+g.Int64N(13))*f.scale, (1+g.Int64N(13))*f.scale
	if g.IntN(30) == 0 {
		n = 0
	}
	if strings.HasSuffix(f.algorithm, "bucket") {
		// Between these rates a debt converts exactly. Between others the engine rounds it
		// up by a fraction of a nanosecond, which TestOddRateChanges covers.
		n = cmp.Or(f.rate, pick[int64](g.Rand, 0, 1, 2, 4, 5, 8, 10, 20, 25))
	}
	algorithm := f.algorithm
	if f.follows() && f.rule.Lockout == "" && g.IntN(4) == 0 {
		algorithm = pick(g.Rand, "calendar", "paced")
	}
	switch algorithm {
	case "token-bucket":
		return fmt.Sprintf("token-bucket %d/%v burst=%d", n, f.period, size)
	case "leaky-bucket":
		return fmt.Sprintf("leaky-bucket %d/%v capacity=%d", n, f.period, size)
	case "sliding-window":
		return fmt.Sprintf("sliding-window %d/%v slots=%d", n, f.period, f.slots)
	case "calendar":
		return fmt.Sprintf("calendar %d/%s", n, []string{"day", "week", "month"}[f.slots%3])
	case "paced":
		if g.IntN(2) == 0 {
			n *= 20
		}
		return fmt.Sprintf("paced %d/%s %s", n, []string{"day", "week", "month"}[f.slots%3], pick(g.Rand, "", "", "ahead=0", "ahead=7h", "ahead=31d"))
	case "in-flight", "total":
		return fmt.Sprintf("%s %d", algorithm, n)
	}
	return fmt.Sprintf("%s %d/%v", f.algorithm, n, f.period)
}

// The routes that are always denied, by the tenant's script and by the global one.
const closedToTenant, closedToAll = "/a/closed", "/a/shut"

func (g *generator) rules(families []family, closed string) []engine.Rule {
	rules := []engine.Rule{{Name: closed, Limit: "fixed-window 0/s", Routes: []string{closed}}}
	for _, f := range families {
		f.rule.Limit = g.limit(f)
		rules = append(rules, f.rule)
	}
	return rules
}

func (g *generator) policy() *engine.Policy {
	return &engine.Policy{
		DefaultPlan: "small",
		Labels:      []string{"ip", "model"},
		Costs:       costNames,
		Global:      g.rules(g.global, closedToAll),
		Plans:       map[string][]engine.Rule{"small": g.rules(g.tenant, closedToTenant), "large": g.rules(g.tenant, closedToTenant), "none": {}},
		Tenants:     map[string]engine.Tenant{"unlimited": {Plan: "none"}},
	}
}

func (g *generator) settings() engine.Tenant {
	t := engine.Tenant{Plan: pick(g.Rand, "small", "large")}
	f := pick(g.Rand, g.tenant...)
	if g.IntN(2) == 0 {
		t.Overrides = map[string]string{f.rule.Name: g.limit(f)}
	}
	t.Zone, t.BillingDay = pick(g.Rand, "", "Asia/Tokyo", "America/Santiago"), pick(g.Rand, 0, 15, 31)
	if g.flights {
		g.schedule(&t)
	}
	return t
}

// schedule gives t a flight near the present and hours, or only some of them.
func (g *generator) schedule(t *engine.Tenant) {
	t.Hours = pick(g.Rand, nil, []string{"03:00-23:00"}, []string{"mon-sat 05:00-12:00 weight=0.07", "12:00-00:30 weight=3", "sun 01:00-09:00 weight=1000"})
	if !g.perFlight && g.IntN(3) == 0 {
		return
	}
	start := g.now().Add(time.Duration(g.IntN(240)-200) * time.Hour)
	t.Start, t.End = start.Format("2006-01-02 15:04"), start.AddDate(0, 0, pick(g.Rand, 9, 30, 400)).Format(time.DateOnly)
	if f := g.tenant[0]; g.perFlight {
		t.Overrides = map[string]string{f.rule.Name: fmt.Sprintf("paced %d/flight %s", (1+g.Int64N(300))*f.scale, pick(g.Rand, "", "ahead=0", "ahead=7d"))}
	}
}

var (
	tenantIDs  = []string{"acme", "", "}x"}
	subjectIDs = []string{"", "u:1"}
	// Unescaped, some pairs of these would make the same key.
	ips, models = []string{"", ":"}, []string{"", ":", "large"}
	costNames   = []string{"input", "output"}
)

func (g *generator) cost() int64 {
	return pick[int64](g.Rand, 0, 1, 1, 2, 3, 5, 14) * (1 + g.Int64N(g.scale))
}

func (g *generator) request() engine.Request {
	r := engine.Request{
		Tenant: tenantIDs[min(g.IntN(3), g.IntN(3))], Subject: pick(g.Rand, subjectIDs...), Cost: g.cost(),
		Route:  pick(g.Rand, "/a", "/a", "/a", "/a/x", "/b/7/c", "/b/me", closedToAll),
		Method: pick(g.Rand, "", "GET", "POST"),
	}
	if g.IntN(5) > 0 {
		r = r.With("ip", pick(g.Rand, ips...)).With("model", pick(g.Rand, models...))
	}
	for _, name := range costNames {
		if g.IntN(3) > 0 {
			r = r.WithCost(name, g.cost())
		}
	}
	return r
}

// traits names what is special about the limit with this name.
func (g *generator) traits(name string) (all []string) {
	for i, f := range slices.Concat(g.global, g.tenant) {
		r := f.rule
		for trait, has := range map[string]bool{
			"per label": r.Per == "ip" && i >= len(g.global), "global per label": r.Per == "ip" && i < len(g.global),
			"per list": strings.Contains(r.Per, ","), "when": r.When != nil, "named cost": r.Cost != "", "paced": f.algorithm == "paced",
			"total": f.algorithm == "total", "keep": r.Keep,
			"method and pattern": len(r.Routes) > 1, "except_routes": r.ExceptRoutes != nil,
			"watched beside a global": (r.Lockout != "" || r.AlertAt != nil) && i >= len(g.global) && len(g.global) > 0,
		} {
			if has && r.Name == name {
				all = append(all, trait)
			}
		}
	}
	return all
}
