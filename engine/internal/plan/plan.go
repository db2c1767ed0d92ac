// Package plan checks a policy, and turns it into immutable plans, terms and layouts.
// It builds no table and reads no clock.
package plan

import (
	"path"
	"strings"

	"github.com/weir/weir/engine/internal/count"
)

// The most limits that may apply to one request. They bound the size of a Result.
const (
	MaxChecks   = 16
	maxWeighted = 4
)

// MaxPlain is the most limits that plain terms have.
const MaxPlain = 8

// Plan is the global limits followed by a plan's own.
type Plan struct {
	Name   string
	Limits []Limit
	Counts *Counts

	always  []*Limit       // those with no routes
	byName  map[string]int // lower-case name to index
	layouts map[*Group]*Layout
}

// Limit is one named entry of a plan. A tenant's Terms may give it another Column.
type Limit struct {
	Column
	Name     string
	Weighted bool
	Shadow   bool
	Counts   *Counts
	Index    int      // in the plan
	routes   []string // with no trailing slash
}

// Select returns the limits that apply to a request, in order. It may use room. A router
// may go by the path as it was sent or as cleaned, so both count, and each may bring
// MaxChecks limits.
func (p *Plan) Select(route string, room []*Limit) []*Limit {
	if len(p.always) == len(p.Limits) {
		return p.always
	}
	cleaned := route
	if path.IsAbs(route) {
		cleaned = path.Clean(route)
	}
	for i := range p.Limits {
		if l := &p.Limits[i]; l.applies(route) || cleaned != route && l.applies(cleaned) {
			room = append(room, l)
		}
	}
	return room
}

// CostOf returns what l charges a request of this cost.
func (l *Limit) CostOf(cost int64) int64 {
	if l.Weighted {
		return max(cost, 1)
	}
	return 1
}

func (l *Limit) applies(route string) bool {
	for _, prefix := range l.routes {
		if rest, ok := strings.CutPrefix(route, prefix); ok && (rest == "" || rest[0] == '/') {
			return true
		}
	}
	return len(l.routes) == 0
}

// named returns the index of the limit with this lower-case name. p may be nil.
func (p *Plan) named(name string) (int, bool) {
	if p == nil {
		return 0, false
	}
	i, ok := p.byName[name]
	return i, ok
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
