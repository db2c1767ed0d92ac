package main

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/weir/weir/cmd/weir/internal/input"
	"github.com/weir/weir/cmd/weir/internal/replay"
	"github.com/weir/weir/internal/nearest"
)

// The most labels and named costs of an engine.Request.
const maxLabels, maxCosts = 8, 4

// addNamed returns what reads a flag of the form NAME=COLUMN into list.
func addNamed(list *[]input.Named) func(string) error {
	return func(text string) error {
		name, column, ok := strings.Cut(text, "=")
		name = strings.TrimSpace(name)
		if !ok || name == "" {
			return errors.New("want NAME=COLUMN")
		}
		if slices.ContainsFunc(*list, func(n input.Named) bool { return n.Name == name }) {
			return fmt.Errorf("%q is given twice", name)
		}
		*list = append(*list, input.Named{Name: name, Column: strings.TrimSpace(column)})
		return nil
	}
}

// fitPolicy checks the flags against the policy. To go on without a label or cost that
// it uses would give a result that looks right and is not.
func (f *replayFlags) fitPolicy() error {
	p, c := f.config.Policy, &f.columns
	var labels, costs []string
	for r := range replay.Rules(p) {
		labels = slices.AppendSeq(append(labels, perWords(r)...), maps.Keys(r.When))
		costs = append(costs, r.Cost)
	}
	if err := fitNames(&c.Labels, "-label", "label", p.Labels, labels, maxLabels); err != nil {
		return err
	}
	if err := fitNames(&c.Costs, "-named-cost", "cost", p.Costs, costs, maxCosts); err != nil {
		return err
	}
	_, c.Methods = replay.Routed(p)
	f.config.Labels, f.config.Costs = c.Labels, c.Costs
	return nil
}

// fitNames checks the uses of one flag, and drops those that name no column.
func fitNames(given *[]input.Named, flag, kind string, declared, used []string, most int) error {
	for _, n := range *given {
		if !slices.Contains(declared, n.Name) {
			return fmt.Errorf("%s: the policy declares no %s %q%s", flag, kind, n.Name, nearest.Hint(n.Name, declared))
		}
	}
	var missing []string
	for _, name := range declared {
		if slices.Contains(used, name) && !slices.ContainsFunc(*given, func(n input.Named) bool { return n.Name == name }) {
			missing = append(missing, flag+" "+name+"=COLUMN")
		}
	}
	if len(missing) > 0 {
		return fmt.Errorf("the policy uses a %s that no flag supplies: add %s (leave COLUMN empty to replay without it)", kind, strings.Join(missing, " "))
	}
	*given = slices.DeleteFunc(*given, func(n input.Named) bool { return n.Column == "" })
	if len(*given) > most {
		return fmt.Errorf("%s names %d columns, and a request has at most %d", flag, len(*given), most)
	}
	return nil
}
