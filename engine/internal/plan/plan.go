// Package plan checks a policy, and turns it into immutable plans, terms and layouts.
// It builds no table and reads no clock.
package plan

import (
	"strings"

	"github.com/weir/weir/engine/internal/count"
	"github.com/weir/weir/engine/internal/route"
	"github.com/weir/weir/internal/nearest"
)

// The most limits that a policy may give one route. A request that meets more, through
// routes that overlap, is decided all the same, but allocates.
const (
	MaxChecks   = 16
	maxWeighted = 8
)

// MaxPlain is the most limits that plain terms have.
const MaxPlain = 8

// Plan is the global limits followed by a plan's own.
type Plan struct {
	Name   string
	Limits []Limit
	Counts *Counts
	Costs  map[string]Part // the policy's
	// Watched is set if any of the limits is.
	Watched bool

	always  []*Limit       // those with no routes and no when
	trees   []*route.Tree  // of the others: the global limits', and the plan's own
	byName  map[string]int // lower-case name to index
	layouts map[*Group]*Layout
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

// Limit is one named entry of a plan. A tenant's Terms may give it another Column.
type Limit struct {
	Column
	Name   string
	Counts *Counts
	Index  int  // in the plan
	Part   Part // unless its rule holds slots
	Shadow bool
	// A limit with a lockout is followed by its lock: a leaky bucket of milliseconds, which
	// must be empty for a request to pass, and which the start of a lockout fills.
	HasLock, IsLock bool
	// Watched is set if what it has used sets off a lockout or an alert.
	Watched bool
	AlertAt []int // in order

	cost string
	when []condition
}

type condition struct {
	label  string
	values map[string]bool
}

// Always returns the limits of every request, and whether there are no others.
func (p *Plan) Always() ([]*Limit, bool) { return p.always, len(p.trees) == 0 }

// Select returns the limits that apply to a request, in order. It may use room.
func (p *Plan) Select(method, path string, extras Extras, room []*Limit) []*Limit {
	if always, same := p.Always(); same {
		return always
	}
	var few [MaxChecks]int32
	found, always := few[:0], p.always
	for _, tree := range p.trees {
		found = tree.Match(method, path, found)
	}
	for _, i := range found {
		for ; len(always) > 0 && always[0].Index < int(i); always = always[1:] {
			room = append(room, always[0])
		}
		if l := &p.Limits[i]; l.suits(extras) {
			if room = append(room, l); l.HasLock {
				room = append(room, &p.Limits[i+1])
			}
		}
	}
	return append(room, always...)
}

func (l *Limit) suits(extras Extras) bool {
	for _, c := range l.when {
		if !c.values[extras.Label(c.label)] {
			return false
		}
	}
	return true
}

// CostOf returns what l charges a request.
func (l *Limit) CostOf(cost int64, extras Extras) int64 {
	switch l.Part {
	case Unweighted:
		return 1
	case Weighted:
		return max(cost, 1)
	}
	return l.namedCost(extras)
}

func (l *Limit) namedCost(extras Extras) int64 {
	if l.IsLock {
		return 0
	}
	return extras.Cost(l.cost)
}

// PartUnder returns l's part of a grant, if c is its column.
func (l *Limit) PartUnder(c *Column) Part {
	if c.Rule.Spec.Holds() {
		return Slots
	}
	return l.Part
}

// named returns the index of the limit with this lower-case name. p may be nil.
func (p *Plan) named(name string) (int, bool) {
	if p == nil {
		return 0, false
	}
	i, ok := p.byName[name]
	return i, ok
}

// Find returns the limit with this name, in any letter case, or else nil and a hint.
func (p *Plan) Find(name string) (*Limit, string) {
	if i, ok := p.named(strings.ToLower(name)); ok {
		return &p.Limits[i], ""
	}
	var names []string
	for _, l := range p.Limits {
		names = append(names, l.Name)
	}
	return nil, nearest.Hint(name, names)
}

// Layout returns the layout that p's own limits give the records of g. p may be nil.
func (p *Plan) Layout(g *Group) *Layout {
	if p != nil && p.layouts[g] != nil {
		return p.layouts[g]
	}
	return &g.empty
}

// Counts are the requests of one plan, or a limit's part in them. They pass from policy
// to policy by name.
type Counts struct{ Allowed, Denied, ShadowDenied count.Counter }
