package plan

import (
	"errors"
	"slices"
	"strconv"

	"github.com/weir/weir/engine/internal/route"
)

// index finds the rules that apply to a request, first by its labels' values and then by its
// route. Rules that do not apply cost nothing.
type index struct {
	anyRoute []int32
	routes   *route.Tree
	branches []branch
}

// branch leads to the rules that ask for some value of one more label.
type branch struct {
	label   string
	byValue map[string]*index
}

// add enters a rule. It has a copy for each combination of its labels' values, so conditions
// that would make too many stay in the rule, to be tested for each request.
// It returns the routes that it has left out.
func (x *index) add(r *Rule, e *Entry, path []string) (leftOut []error, err error) {
	routes := max(len(e.Routes)+len(e.ExceptRoutes), 1)
	size := routes
	for _, c := range r.when {
		size += len(c.values)
	}
	leaves := []*index{x}
	for len(r.when) > 0 && int64(len(leaves)*routes)*int64(len(r.when[0].values)) <= 8*int64(size) {
		var next []*index
		for _, leaf := range leaves {
			for value := range r.when[0].values {
				next = append(next, leaf.child(r.when[0].label, value))
			}
		}
		leaves = next
		r.when = r.when[1:]
	}
	for i := 0; i < len(leaves) && err == nil; i++ {
		leftOut, err = leaves[i].addRoutes(r.Index, e, path)
	}
	return leftOut, err
}

func (x *index) child(label, value string) *index {
	i := slices.IndexFunc(x.branches, func(b branch) bool { return b.label == label })
	if i < 0 {
		i = len(x.branches)
		x.branches = append(x.branches, branch{label, map[string]*index{}})
	}
	byValue := x.branches[i].byValue
	if byValue[value] == nil {
		byValue[value] = new(index)
	}
	return byValue[value]
}

// addRoutes refuses routes that never match only if the rule has no others, since a stored policy
// must open if its limits can apply.
func (x *index) addRoutes(rule int, e *Entry, path []string) (leftOut []error, _ error) {
	if len(e.Routes)+len(e.ExceptRoutes) == 0 {
		x.anyRoute = append(x.anyRoute, int32(rule))
		return nil, nil
	}
	if x.routes == nil {
		x.routes = new(route.Tree)
	}
	covered := e.Routes
	if len(covered) == 0 {
		covered = []string{"/"}
	}
	for i, text := range slices.Concat(covered, e.ExceptRoutes) {
		except := i >= len(covered)
		err := x.routes.Add(text, rule, except)
		if err == nil {
			continue
		}
		at := At(path, "routes", strconv.Itoa(i))
		if except {
			at = At(path, "except_routes", strconv.Itoa(i-len(covered)))
		}
		leftOut = append(leftOut, Mistaken(at, "%w; got %q", err, text))
		if !errors.Is(err, route.ErrNeverMatches) {
			return nil, leftOut[len(leftOut)-1]
		}
		if !except && len(leftOut) == len(covered) {
			return nil, leftOut[0]
		}
	}
	return leftOut, nil
}

// match adds the numbers of the rules that it finds to found, which it keeps in order.
func (x *index) match(method, path string, extras *Extras, found []int32) []int32 {
	if len(x.anyRoute) > 0 {
		found = append(found, x.anyRoute...)
		slices.Sort(found)
	}
	if x.routes != nil {
		found = x.routes.Match(method, path, found)
	}
	for _, b := range x.branches {
		if next := b.byValue[extras.Label(b.label)]; next != nil {
			found = next.match(method, path, extras, found)
		}
	}
	return found
}

// Always returns the steps of every request, and whether they are the very ones that apply.
func (t *Terms) Always() ([]Step, bool) {
	return t.steps[:len(t.Plan.always)], len(t.Plan.indexes) == 0 && !t.hasUnlimited
}

// Select appends to steps those that apply to a request, in order.
func (t *Terms) Select(steps []*Step, method, path string, extras *Extras) []*Step {
	var room [UsualSteps]int32
	found := room[:0]
	for _, x := range t.Plan.indexes {
		found = x.match(method, path, extras, found)
	}
	always, _ := t.Always()
	for len(always)+len(found) > 0 {
		if len(found) == 0 || len(always) > 0 && always[0].Index < int(found[0]) {
			if !always[0].Unlimited() {
				steps = append(steps, &always[0])
			}
			always = always[1:]
			continue
		}
		if s := t.Step(int(found[0])); !s.Unlimited() && s.suits(extras) {
			steps = append(steps, s)
		}
		found = found[1:]
	}
	return steps
}

// UsualSteps is the most steps that a request can have without allocating.
const UsualSteps = 16
