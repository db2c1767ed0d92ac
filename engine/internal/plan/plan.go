// Package plan checks a policy, and compiles it to the steps that decide a request.
// It builds no table and reads no clock.
package plan

import (
	"slices"
	"strings"

	"github.com/weir/weir/engine/internal/count"
	"github.com/weir/weir/internal/nearest"
)

// Plan is the global rules followed by a plan's own.
type Plan struct {
	Name    string
	Steps   []Step
	Counts  *Counts
	ByRule  []*Counts // each step's share of Counts
	Names   *Names    // the policy's
	Watched bool      // some rule is
	Guarded bool      // some rule has a Guard
	Unusual bool      // some rule is a shadow, or names a cost

	shares  []share        // one for each step that has a Guard
	always  []Step         // those with no routes and no when
	indexes []*index       // of the others: the global rules', and the plan's own
	byName  map[string]int // from a name in lower case to its index
	layouts map[*Group]*Layout
	plansOf map[string][]string // the policy's
}

// Step is a Rule as it applies to one tenant.
type Step struct {
	*Column // in the layout that its records should have
	*Rule
	place int32 // of the Column in that layout
	// Simple is set if the step has a Gate, and is neither a shadow nor Watched.
	Simple     bool
	Holds      bool // it counts requests in flight
	Own        bool // its word is in the tenant's own record
	overridden bool
}

func newStep(r *Rule, c *Column) Step {
	simple := c.Meter.Gate != nil && !r.Shadow && !r.Watched
	return Step{Column: c, Rule: r, Simple: simple, Holds: c.Meter.Limit.Holds(), Own: c.Ledger.Group.Prefix == ""}
}

// Unlimited reports whether s's limit is "unlimited". Such a step applies to no request. Its
// ledger is not that of any real limit, whose usage is therefore parked meanwhile.
func (s *Step) Unlimited() bool { return s.Meter.Lifted }

// pointInto makes s refer to its column in a layout that is complete.
func (s *Step) pointInto(l *Layout) {
	if int(s.place) >= len(l.Columns) || l.Columns[s.place].Ledger != s.Ledger {
		s.place = int32(slices.IndexFunc(l.Columns, func(c Column) bool { return c.Ledger == s.Ledger }))
	}
	s.Column = &l.Columns[s.place]
}

// Part returns s's part of a grant.
func (s *Step) Part() Part {
	if s.Holds {
		return Slots
	}
	return s.part
}

// Part is a set of the parts of a grant, each of which is settled once.
type Part uint64

// The parts. Those of the named costs follow.
const (
	Slots Part = 1 << iota
	Unweighted
	Weighted
	firstCost
)

// Counts are the requests of one plan, or a rule's share of them. They pass from policy
// to policy by name.
type Counts struct{ Allowed, Denied, ShadowDenied count.Counter }

// Named returns the step with this lower-case name, or nil. p may be nil.
func (p *Plan) Named(name string) *Step {
	if p == nil {
		return nil
	}
	if i, ok := p.byName[name]; ok {
		return &p.Steps[i]
	}
	return nil
}

// Find returns the step with this name, in any letter case, or else nil and a hint.
func (p *Plan) Find(name string) (*Step, string) {
	if s := p.Named(strings.ToLower(name)); s != nil {
		return s, ""
	}
	var names []string
	for _, s := range p.Steps {
		names = append(names, s.Name)
	}
	return nil, nearest.Hint(name, names)
}

// Layout returns the layout that p's own rules give the records of g. p may be nil.
func (p *Plan) Layout(g *Group) *Layout {
	if p != nil && p.layouts[g] != nil {
		return p.layouts[g]
	}
	return &g.empty
}

// place adds c to its group's layout, and returns its number there.
func (p *Plan) place(c Column) int32 {
	g := c.Ledger.Group
	if p.layouts[g] == nil {
		p.layouts[g] = new(Layout).init(g)
	}
	p.layouts[g].add(c)
	return int32(len(p.layouts[g].Columns) - 1)
}
