package plan

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/weir/weir/engine/internal/route"
	"github.com/weir/weir/internal/nearest"
	"github.com/weir/weir/internal/spec"
)

const (
	// A limit that only some requests use joins a shared record up to this size.
	sharedSize = 8
	// lockSuffix ends the name of a lock's ledger. No limit's does, since those are in lower case.
	lockSuffix = "LOCK"
	maxLockout = 3660 * 24 * time.Hour
)

// Entry is a limit as a policy gives it. It mirrors engine.Rule.
type Entry struct {
	Name, Limit, Per string
	Routes           []string
	Weighted, Shadow bool
	ExceptRoutes     []string
	When             map[string][]string
	Cost, Lockout    string
	AlertAt          []int
}

func (e *Entry) always() bool { return len(e.Routes)+len(e.ExceptRoutes)+len(e.When) == 0 }

// newLimits returns e's limit, and its lock if it has one.
func (p *Policy) newLimits(plan *Plan, path []string, e *Entry) ([]Limit, error) {
	l := Limit{Name: strings.Clone(e.Name), Shadow: e.Shadow, Part: Unweighted, cost: strings.Clone(e.Cost)}
	if err := checkName(At(path, "name"), e.Name); err != nil {
		return nil, err
	}
	id, err := p.parsePer(e.Per)
	if err != nil {
		return nil, &Mistake{At(path, "per"), err}
	}
	name := strings.ToLower(l.Name)
	if other, ok := plan.named(name); ok {
		return nil, Mistaken(At(path, "name"), "the name %q repeats %q", e.Name, plan.Limits[other].Name)
	}
	if l.Rule, err = p.catalog.Rule(e.Limit, defaultCycle()); err != nil {
		return nil, &Mistake{At(path, "limit"), err}
	}
	if e.Cost != "" {
		if l.Part = p.costs[e.Cost]; l.Part == 0 {
			return nil, &Mistake{At(path, "cost"), undeclared("cost", e.Cost, p.costs)}
		}
	} else if e.Weighted {
		l.Part = Weighted
	}
	if l.when, err = p.parseWhen(At(path, "when"), e.When); err != nil {
		return nil, err
	}
	l.AlertAt = slices.Compact(slices.Sorted(slices.Values(e.AlertAt)))
	if err := l.checkAlerts(l.Rule); err != nil {
		return nil, &Mistake{At(path, "alert_at"), err}
	}
	lock, err := p.lockRule(e.Lockout)
	if err != nil {
		return nil, &Mistake{At(path, "lockout"), err}
	}
	l.HasLock = lock != nil && !l.Shadow
	l.Watched = l.HasLock || len(l.AlertAt) > 0
	if err := l.checkLockout(l.Rule); err != nil {
		return nil, &Mistake{At(path, "lockout"), err}
	}

	g := p.catalog.group(id)
	if id == (groupID{scope: Subject}) {
		p.Subjects = g
	}
	if id.name = name; !e.always() && plan.Layout(g).Size+int(l.Rule.Width) > sharedSize {
		g = p.catalog.group(id)
	}
	if l.Ledger = p.catalog.ledger(name, plan.Name, l.Rule.Spec, g); !l.HasLock {
		return []Limit{l}, nil
	}
	column := Column{Ledger: p.catalog.ledger(name+lockSuffix, plan.Name, lock.Spec, l.Ledger.Group), Rule: lock}
	return []Limit{l, {Column: column, Name: l.Name, IsLock: true}}, nil
}

func undeclared[V any](kind, name string, declared map[string]V) error {
	return fmt.Errorf("the %s %.60q is not declared under %[1]ss%[3]s", kind, name, nearest.Hint(name, slices.Sorted(maps.Keys(declared))))
}

func (p *Policy) parsePer(per string) (groupID, error) {
	id, global := groupID{scope: Tenant}, p.Global == nil
	if global {
		id.scope = Global
	}
	if per == "" {
		return id, nil
	}
	var labels []string
	for word := range strings.SplitSeq(per, ",") {
		word = strings.TrimSpace(word)
		switch lower := strings.ToLower(word); {
		case p.labels[word] && !slices.Contains(labels, word):
			if labels = append(labels, word); len(labels) > MaxLabels {
				return id, fmt.Errorf("a request has at most %d labels", MaxLabels)
			}
		case p.labels[word]:
			return id, fmt.Errorf("the label %q is repeated", word)
		case !builtIn(lower):
			names := append(slices.Sorted(maps.Keys(p.labels)), "tenant", "subject")
			return id, fmt.Errorf("want tenant or subject, got %.60q, which is not declared under labels%s", word, nearest.Hint(word, names))
		case global:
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
		case !p.labels[label]:
			return nil, &Mistake{At(path, label), undeclared("label", label, p.labels)}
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

// checkAlerts takes l's own rule, or an override.
func (l *Limit) checkAlerts(rule *spec.Rule) error {
	for _, percent := range l.AlertAt {
		if percent < 1 || percent > 100 {
			return fmt.Errorf("want percentages from 1 to 100, got %d", percent)
		}
		if rule.Calendar == nil && rule.Spec.Algorithm != spec.FixedWindow {
			return fmt.Errorf("alert_at needs a calendar or a fixed window, and this is a %s limit", rule.Spec.Algorithm)
		}
	}
	return nil
}

func (l *Limit) checkLockout(rule *spec.Rule) error {
	if l.HasLock && rule.Spec.Algorithm == spec.Paced {
		return errors.New("a paced limit denies in its ordinary course, so it cannot have a lockout")
	}
	return nil
}

func (p *Policy) lockRule(lockout string) (*spec.Rule, error) {
	if lockout == "" {
		return nil, nil
	}
	d, err := spec.ParseDuration("a lockout", lockout)
	if err != nil {
		return nil, err
	}
	if d < time.Millisecond || d > maxLockout || d%time.Millisecond != 0 {
		return nil, fmt.Errorf("want whole milliseconds from 1ms to 3660d, got %.60q", lockout)
	}
	return p.catalog.Rules.Rule(spec.Spec{Algorithm: spec.LeakyBucket, N: 1, Period: time.Millisecond, Burst: d.Milliseconds()}, spec.Cycle{})
}

// addRoutes enters the routes of a limit that does not always apply.
func (e *Entry) addRoutes(tree *route.Tree, path []string, index int) error {
	if len(e.Routes) == 0 {
		_ = tree.Add("/", index, false) // it is valid
	}
	for i, text := range slices.Concat(e.Routes, e.ExceptRoutes) {
		field, except := "routes", i >= len(e.Routes)
		if except {
			field, i = "except_routes", i-len(e.Routes)
		}
		if err := tree.Add(text, index, except); err != nil {
			return Mistaken(At(path, field, strconv.Itoa(i)), "%w; got %q", err, text)
		}
	}
	return nil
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
