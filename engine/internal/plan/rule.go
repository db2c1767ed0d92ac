package plan

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/weir/weir/internal/nearest"
	"github.com/weir/weir/internal/spec"
)

const (
	// A rule that only some requests use joins a shared record up to this many words.
	sharedSize = 8
	maxLockout = 3660 * 24 * time.Hour
	// maxOverage is the highest percentage in the alert_at of a limit that counts past its quota.
	maxOverage = 10_000
)

// Entry is a rule as a policy gives it. It mirrors engine.Rule.
type Entry struct {
	Name, Limit, Per string
	Routes           []string
	Weighted, Shadow bool
	ExceptRoutes     []string
	When             map[string][]string
	Cost, Lockout    string
	AlertAt          []int
	Keep             bool
	Fair             bool
	Weights          map[string]int
	Priority         map[string][]string
}

func (e *Entry) always() bool { return len(e.Routes)+len(e.ExceptRoutes)+len(e.When) == 0 }

// Rule is a checked Entry, without its limit, which a tenant may override.
type Rule struct {
	Name    string
	Index   int // in its plan
	Shadow  bool
	Watched bool  // its usage sets off a lockout or an alert
	AlertAt []int // in order
	// Lock is the timer of its lockout, or nil.
	Lock *Step
	// Guard is nil unless its limit is fair or auto.
	Guard *Guard
	// Timer is set for the Rule of a timer: a leaky bucket of milliseconds. To start one is to
	// take its length, which passes only if the timer is not running.
	Timer bool

	always bool
	keep   bool // as its own entry says
	part   Part
	cost   string
	when   []condition
}

type condition struct {
	label  string
	values map[string]bool
}

func (r *Rule) suits(extras *Extras) bool {
	for _, c := range r.when {
		if !c.values[extras.Label(c.label)] {
			return false
		}
	}
	return true
}

// CostOf returns what r charges a request. It is 0 for a named cost that the request lacks.
func (r *Rule) CostOf(cost int64, extras *Extras) int64 {
	if r.part <= Weighted {
		return r.UsualCost(cost)
	}
	return extras.Cost(r.cost)
}

// UsualCost is CostOf for a rule that names no cost, and small enough to be inlined.
func (r *Rule) UsualCost(cost int64) int64 {
	if r.part == Unweighted {
		return 1
	}
	return max(cost, 1)
}

// newRule checks e, the next entry of plan, and returns it with its column.
func (p *Policy) newRule(plan *Plan, path []string, e *Entry) (r *Rule, c Column, err error) {
	mistake := func(field string, cause error) error { return &Mistake{At(path, field), cause} }
	r = &Rule{Name: strings.Clone(e.Name), Index: len(plan.Steps), Shadow: e.Shadow, always: e.always(), keep: e.Keep, part: Unweighted, cost: strings.Clone(e.Cost)}
	if err := checkName(At(path, "name"), e.Name); err != nil {
		return nil, c, err
	}
	group, err := p.parsePer(e.Per)
	if err != nil {
		return nil, c, mistake("per", err)
	}
	name := strings.ToLower(r.Name)
	if other := plan.Named(name); other != nil {
		return nil, c, mistake("name", fmt.Errorf("the name %q repeats %q", e.Name, other.Name))
	}
	c.Meter, err = p.catalog.Meter(e.Limit, defaultCycle(), p.kept[name])
	if err != nil {
		return nil, c, mistake("limit", err)
	}
	if group.scope == Global && c.Meter.Limit.PerFlight() {
		return nil, c, mistake("limit", errors.New("a global limit cannot be per flight, since only a tenant has a start and an end"))
	}
	if err := r.checkKeep(c.Meter); err != nil {
		return nil, c, mistake("keep", err)
	}
	if e.Cost != "" {
		r.part = p.names.costs[e.Cost]
	} else if e.Weighted {
		r.part = Weighted
	}
	if r.part == 0 {
		return nil, c, mistake("cost", undeclared("cost", e.Cost, p.names.costs))
	}
	r.when, err = p.parseWhen(At(path, "when"), e.When)
	if err != nil {
		return nil, c, err
	}
	r.AlertAt = slices.Compact(slices.Sorted(slices.Values(e.AlertAt)))
	if err := r.checkAlerts(c.Meter); err != nil {
		return nil, c, mistake("alert_at", err)
	}
	lockout, err := parseLockout(e.Lockout)
	if err != nil {
		return nil, c, mistake("lockout", err)
	}

	g := p.catalog.group(group)
	if group == (groupID{scope: Subject}) {
		p.Subjects = g
	}
	if !e.always() && plan.Layout(g).Size+int(c.Meter.Width) > sharedSize {
		group.name = name
		g = p.catalog.group(group)
	}
	c.Ledger = p.catalog.ledger(name, c.Meter.Limit, g)
	if lockout > 0 && !r.Shadow {
		r.Lock = p.catalog.timer(r.Name, name+lockSuffix, lockout, c.Ledger.Group)
	}
	r.Watched = r.Lock != nil || len(r.AlertAt) > 0
	if err := r.checkLockout(c.Meter); err != nil {
		return nil, c, mistake("lockout", err)
	}
	r.Guard, err = p.newGuard(path, e, c)
	return r, c, err
}

// timer returns the step of a timer that runs for up to longest, which is at most maxLockout.
func (c *Catalog) timer(name, ledger string, longest time.Duration, g *Group) *Step {
	limit := spec.Limit{Algorithm: spec.LeakyBucket, N: 1, Period: time.Millisecond, Burst: longest.Milliseconds()}
	meter, _ := c.Meters.Meter(limit, spec.Cycle{}) // it is in range
	step := newStep(&Rule{Name: name, Timer: true}, &Column{Ledger: c.ledger(ledger, limit, g), Meter: meter})
	return &step
}

func undeclared[V any](kind, name string, declared map[string]V) error {
	return fmt.Errorf("the %s %.60q is not declared under %[1]ss%[3]s", kind, name, nearest.Hint(name, slices.Sorted(maps.Keys(declared))))
}

func (p *Policy) parsePer(per string) (groupID, error) {
	id := groupID{scope: Tenant}
	if p.Global == nil {
		id.scope = Global
	}
	if per == "" {
		return id, nil
	}
	var labels []string
	for word := range strings.SplitSeq(per, ",") {
		word = strings.TrimSpace(word)
		lower := strings.ToLower(word)
		switch {
		case slices.Contains(labels, word):
			return id, fmt.Errorf("the label %q is repeated", word)
		case p.names.labels[word] && len(labels) == MaxLabels:
			return id, fmt.Errorf("a request has at most %d labels", MaxLabels)
		case p.names.labels[word]:
			labels = append(labels, word)
		case !builtIn(lower):
			names := append(slices.Sorted(maps.Keys(p.names.labels)), "tenant", "subject")
			return id, fmt.Errorf("want tenant or subject, got %.60q, which is not declared under labels%s", word, nearest.Hint(word, names))
		case id.scope == Global:
			return id, fmt.Errorf("a global limit is shared by all tenants: move it to a plan to count per %q", word)
		case lower == "subject":
			id.scope = Subject
		}
	}
	slices.Sort(labels)
	id.labels = labelsText(labels)
	return id, nil
}

func builtIn(lower string) bool { return lower == "tenant" || lower == "subject" }

func (p *Policy) parseWhen(path []string, when map[string][]string) (all []condition, _ error) {
	for _, label := range slices.Sorted(maps.Keys(when)) {
		switch {
		case !p.names.labels[label]:
			return nil, &Mistake{At(path, label), undeclared("label", label, p.names.labels)}
		case len(when[label]) == 0:
			return nil, Mistaken(At(path, label), "the list is empty, so the limit would never apply")
		}
		c := condition{strings.Clone(label), map[string]bool{}}
		for _, value := range when[label] {
			c.values[strings.Clone(value)] = true
		}
		all = append(all, c)
	}
	return all, nil
}

// checkAlerts takes the meter of r's own limit, or of an override.
func (r *Rule) checkAlerts(meter *spec.Meter) error {
	limit := &meter.Limit
	for _, percent := range r.AlertAt {
		switch {
		case percent < 1:
			return fmt.Errorf("want percentages from 1 to 100, got %d", percent)
		case meter.Lifted && percent <= maxOverage: // it sends none
		case percent > 100 && (!r.Shadow || !limit.Tallies()):
			return fmt.Errorf("want percentages from 1 to 100, got %d: only a shadow calendar or total counts past its quota", percent)
		case percent > maxOverage:
			return fmt.Errorf("want percentages from 1 to %d, got %d", maxOverage, percent)
		case limit.Unit == 0 && limit.Algorithm != spec.FixedWindow && limit.Algorithm != spec.Total:
			return fmt.Errorf("alert_at needs a calendar or a fixed window, and this is a %s limit; paced and total limits take it too", limit.Algorithm)
		}
	}
	return nil
}

func (r *Rule) checkLockout(meter *spec.Meter) error {
	switch {
	case r.Lock == nil:
	case meter.Limit.Algorithm == spec.Paced:
		return errors.New("a paced limit denies in its ordinary course, so it cannot have a lockout")
	case meter.Limit.Algorithm == spec.Total:
		return errors.New("a total that is used up denies until it gets credit, so it cannot have a lockout")
	}
	return nil
}

func (r *Rule) checkKeep(meter *spec.Meter) error {
	if r.keep && meter.Limit.PerFlight() {
		return errors.New("a limit per flight needs no keep: its one period never closes, and its usage stays until a Reset")
	}
	if r.keep && !meter.Limit.Keep && !meter.Lifted {
		return fmt.Errorf("keep needs the periods of a calendar or paced limit, and this is a %s limit", meter.Limit.Algorithm)
	}
	return nil
}

// parseLockout returns 0 for none.
func parseLockout(text string) (time.Duration, error) {
	if text == "" {
		return 0, nil
	}
	d, err := spec.ParseDuration("a lockout", text)
	if err == nil && (d < time.Millisecond || d > maxLockout || d%time.Millisecond != 0) {
		err = fmt.Errorf("want whole milliseconds from 1ms to 3660d, got %.60q", text)
	}
	return d, err
}

// Meter builds the arithmetic for a limit's text. Only a limit with calendar periods reads cycle and keep.
func (c *Catalog) Meter(text string, cycle spec.Cycle, keep bool) (*spec.Meter, error) {
	if strings.TrimSpace(text) == "" {
		return nil, errors.New(`a limit is required, such as "100/s"`)
	}
	s, err := spec.Parse(text, spec.InPolicy)
	if err != nil {
		return nil, err
	}
	s.Keep = keep
	return c.Meters.Meter(s, cycle)
}
