package replay

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/weir/weir/cmd/weir/internal/safe"
	"github.com/weir/weir/engine"
	"github.com/weir/weir/internal/calendar"
	"github.com/weir/weir/internal/schedule"
	"github.com/weir/weir/internal/spec"
)

const (
	spendingSteps  = 96  // in a period: a quarter of an hour each, in a day
	scheduledSteps = 384 // so that the nights of a flight of some weeks can be seen
	maxPlotted     = 3
)

// budgets follows what is spent under the paced limits that a tenant has one key of.
type budgets struct {
	policy    *engine.Policy
	calendars spec.Builder
	schedules schedules
	global    []*account
	tenants   map[string][]*account
}

// account is one key of a paced limit. Its size does not grow with its requests.
type account struct {
	planLimit
	tenant   string
	calendar *calendar.Calendar // nil for a limit per flight
	requests int64
	// Of the periods before the present one that had a request. Sums of budgets can pass an int64.
	budget, spent    float64
	present, busiest Spending
}

// newBudgets returns nil if p paces nothing.
func newBudgets(p *engine.Policy) *budgets {
	paces := false
	for r := range Rules(p) {
		paces = paces || paced(r.Limit) != nil
	}
	for _, t := range p.Tenants {
		for _, limit := range t.Overrides {
			paces = paces || paced(limit) != nil
		}
	}
	if !paces {
		return nil
	}
	b := &budgets{policy: p, tenants: map[string][]*account{}}
	b.schedules = schedules{map[string]*schedule.Zone{}, map[string]*schedule.Hours{}}
	b.global = b.open("", "", p.Global, engine.Tenant{})
	return b
}

func paced(limit string) *spec.Limit {
	if s, err := spec.Parse(limit, spec.InPolicy); err == nil && s.Algorithm == spec.Paced {
		return &s
	}
	return nil
}

func (b *budgets) open(plan, tenant string, rules []engine.Rule, t engine.Tenant) (accounts []*account) {
	for _, r := range rules {
		for name, limit := range t.Overrides {
			if strings.EqualFold(name, r.Name) {
				r.Limit = limit
			}
		}
		per := strings.TrimSpace(r.Per)
		if s := paced(r.Limit); s != nil && (per == "" || strings.EqualFold(per, "tenant")) {
			// The engine has accepted the same zone.
			cal, _ := b.calendars.Calendar(s.Unit, spec.Cycle{Zone: cmp.Or(t.Zone, "UTC"), BillingDay: max(t.BillingDay, 1)})
			a := &account{planLimit: planLimit{plan, r.Name}, tenant: tenant}
			a.present = Spending{Budget: s.N, schedule: b.schedules.of(t, cal.Location())}
			if !s.PerFlight() {
				a.calendar = cal
			} else if !a.present.Scheduled() {
				continue // a tenant that is not listed has no flight, and so no budget
			}
			accounts = append(accounts, a)
		}
	}
	return accounts
}

// note reads what e has charged, after a request of a tenant that has a plan.
func (b *budgets) note(e *engine.Engine, plan, tenant string, now time.Time, allowed bool) {
	own, known := b.tenants[tenant]
	if !known {
		own = b.open(plan, tenant, b.policy.Plans[plan], b.policy.Tenants[tenant])
		b.tenants[tenant] = own
	}
	var usage []engine.Usage
	if allowed && len(own)+len(b.global) > 0 {
		usage, _ = e.Usage(context.Background(), tenant)
	}
	for _, accounts := range [...][]*account{b.global, own} {
		for _, a := range accounts {
			if !a.enterPeriod(now) {
				continue
			}
			a.requests++
			if i := slices.IndexFunc(usage, func(u engine.Usage) bool { return u.Name == a.limit }); i >= 0 {
				a.present.noteUsage(now, usage[i].Used)
			}
		}
	}
}

// enterPeriod moves on to the period that holds now. It reports false if there is no budget to
// count: now is outside the flight, or its period has no open hours.
func (a *account) enterPeriod(now time.Time) bool {
	next := Spending{Budget: a.present.Budget, schedule: a.present.schedule}
	if next.Scheduled() {
		start, end := next.schedule.Flight()
		next.Start, next.End = time.UnixMicro(start), time.UnixMicro(end)
		if now.Before(next.Start) || !now.Before(next.End) {
			return false
		}
	}
	if now.Before(a.present.End) {
		return true
	}
	if a.calendar != nil {
		next.Start, next.End = a.calendar.Bounds(now)
	}
	if next.position(next.Start) == next.position(next.End) {
		return false
	}
	a.closePeriod()
	a.present = next
	return true
}

// closePeriod adds the present period to the sums, if there is one.
func (a *account) closePeriod() {
	p := a.present
	if !p.End.IsZero() {
		a.budget, a.spent = a.budget+float64(p.Budget), a.spent+float64(p.Spent())
		if a.busiest.End.IsZero() || p.Spent() > a.busiest.Spent() {
			a.busiest = p
		}
	}
}

// Steps returns how many steps the period is plotted in, and the length of one.
func (s Spending) Steps() (count int, length time.Duration) {
	count = spendingSteps
	if s.Scheduled() {
		count = scheduledSteps
	}
	return count, max(s.End.Sub(s.Start)/time.Duration(count), 1)
}

func (s Spending) stepAt(t time.Time) int {
	count, length := s.Steps()
	return int(min(t.Sub(s.Start)/length, time.Duration(count-1)))
}

func (s *Spending) noteUsage(now time.Time, used int64) {
	step := s.stepAt(now)
	if last := len(s.points) - 1; last >= 0 && s.points[last].step == step {
		s.points = s.points[:last]
	}
	s.points = append(s.points, point{step, used})
}

// Spent returns the units spent in the whole period.
func (s Spending) Spent() int64 {
	if len(s.points) == 0 {
		return 0
	}
	return s.points[len(s.points)-1].used
}

// Totals returns the units spent by the end of each step that the log reached.
func (s Spending) Totals() []int64 {
	totals := make([]int64, s.stepAt(s.until)+1)
	for _, p := range s.points {
		for i := p.step; i < len(totals); i++ {
			totals[i] = p.used
		}
	}
	return totals
}

// describe sums the accounts of each limit, and picks those with the most requests to plot.
func (b *budgets) describe(o *PolicyOutcome, end time.Time) {
	all := slices.Concat(append(slices.Collect(maps.Values(b.tenants)), b.global)...)
	slices.SortFunc(all, func(x, y *account) int {
		return cmp.Or(cmp.Compare(y.requests, x.requests), strings.Compare(x.tenant, y.tenant), strings.Compare(x.limit, y.limit))
	})
	index := map[planLimit]int{}
	for _, a := range all {
		if a.requests == 0 {
			break
		}
		last := a.present
		a.closePeriod()
		i, ok := index[a.planLimit]
		if !ok {
			i, index[a.planLimit] = len(o.Budgets), len(o.Budgets)
			o.Budgets = append(o.Budgets, Budget{Plan: shown(a.plan), Name: safe.Text(a.limit)})
		}
		sum := &o.Budgets[i]
		toCome := 1 - last.DueBy(end)
		sum.Budget += a.budget
		sum.Scheduled = sum.Scheduled || last.Scheduled()
		sum.Spent += a.spent
		sum.Due = sum.Due + a.budget - toCome*float64(last.Budget)
		sum.Percent = 100 * sum.Spent / max(sum.Budget, 1)
		if s := a.busiest; len(o.Spending) < maxPlotted && s.Budget > 0 {
			s.Tenant = shown(a.tenant)
			s.Name = sum.Name
			s.until = end
			o.Spending = append(o.Spending, s)
		}
	}
}
