package plan

import (
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/weir/weir/internal/nearest"
)

const maxDeclaredCosts = 32 // each is a bit of a Part

// Names are the labels and named costs that a policy declares.
type Names struct {
	labels map[string]bool
	costs  map[string]Part
	byKind [mistake][]string
}

func declare(src Source) (*Names, error) {
	n := &Names{labels: map[string]bool{}, costs: map[string]Part{}}
	for i, name := range src.Labels {
		path := []string{"labels", strconv.Itoa(i)}
		switch err := checkName(path, name); {
		case err != nil:
			return nil, err
		case builtIn(strings.ToLower(name)):
			return nil, Mistaken(path, "every request has a %s: leave it out", strings.ToLower(name))
		case strings.Contains(name, ",") || strings.TrimSpace(name) != name:
			return nil, Mistaken(path, "a label's name has no comma, and no space at either end; got %q", name)
		case n.labels[name]:
			return nil, Mistaken(path, "the label %q is repeated", name)
		}
		name = strings.Clone(name)
		n.labels[name] = true
		n.byKind[labelKind] = append(n.byKind[labelKind], name)
	}
	for i, name := range src.Costs {
		path := []string{"costs", strconv.Itoa(i)}
		switch err := checkName(path, name); {
		case err != nil:
			return nil, err
		case n.costs[name] != 0:
			return nil, Mistaken(path, "the cost %q is repeated", name)
		case i == maxDeclaredCosts:
			return nil, Mistaken(path, "a policy has at most %d costs", maxDeclaredCosts)
		}
		name = strings.Clone(name)
		n.costs[name] = firstCost << i
		n.byKind[costKind] = append(n.byKind[costKind], name)
	}
	return n, nil
}

// Check refuses a name that looks like a slip for a declared one which the request lacks. The
// limits of that one would otherwise be free, or shared by everybody.
func (n *Names) Check(x *Extras) error {
	for i := 0; i < len(x.first) && x.first[i].name != ""; i++ {
		if err := n.check(labelKind, x.first[i].name, x); err != nil {
			return err
		}
	}
	for p := x.rest; p != ""; {
		kind, name, _, rest := p.cut()
		if err := n.check(kind, name, x); err != nil {
			return err
		}
		p = rest
	}
	return nil
}

// Cost returns the part of a grant that a named cost is. It is 0 for a name that is not declared,
// and an error if that looks like a slip.
func (n *Names) Cost(name string) (Part, error) {
	return n.costs[name], n.check(costKind, name, new(Extras))
}

func (n *Names) check(kind byte, name string, given *Extras) error {
	if slices.Contains(n.byKind[kind], name) {
		return nil
	}
	for _, declared := range n.byKind[kind] {
		if !nearest.Slip(name, declared) {
			continue
		}
		if _, has := given.find(kind, declared); !has {
			what := [...]string{labelKind: "label", costKind: "cost"}[kind]
			return fmt.Errorf("the %s %q is not declared; did you mean %q?", what, strings.Clone(name), declared)
		}
	}
	return nil
}

// CostName returns that of the cost which r is charged, or "" if it names none.
func (r *Rule) CostName() string { return r.cost }
