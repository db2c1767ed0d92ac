package main

import (
	"cmp"
	"errors"
	"flag"
	"fmt"
	"io"
	"maps"
	"slices"
	"strconv"
	"strings"
	"text/tabwriter"

	"github.com/weir/weir/cmd/weir/internal/replay"
	"github.com/weir/weir/cmd/weir/internal/safe"
	"github.com/weir/weir/engine"
	"github.com/weir/weir/internal/spec"
)

const checkUsage = `Usage: weir check POLICY

Validates a policy file, in YAML or JSON, and prints its plans. A mistake is
reported with its line, and the exit status is 1.
`

func checkCommand(args []string, stdout io.Writer) error {
	set := flag.NewFlagSet("check", flag.ContinueOnError)
	set.SetOutput(io.Discard)
	files, err := parseAnywhere(set, args)
	if errors.Is(err, flag.ErrHelp) {
		_, err = io.WriteString(stdout, checkUsage)
		return err
	}
	if err == nil && len(files) != 1 {
		err = fmt.Errorf("want one policy file, got %d", len(files))
	}
	if err != nil {
		return usageError{fmt.Errorf(`%w (see "weir check -h")`, err)}
	}
	p, err := engine.LoadPolicy(files[0])
	if err != nil {
		return err
	}
	table := tabwriter.NewWriter(stdout, 0, 0, 2, ' ', 0)
	if _, err := io.WriteString(table, describePolicy(p)); err != nil {
		return err
	}
	if err := table.Flush(); err != nil {
		return err
	}
	// An engine tells its handler of what loads, but cannot be meant.
	_, err = engine.New(p, engine.WithErrorHandler(func(err error) { _, _ = fmt.Fprintf(stdout, "Warning: %v\n", err) }))
	return err
}

// describePolicy returns lines whose cells are set apart by tabs.
func describePolicy(p *engine.Policy) string {
	listed, overriding := map[string]int{}, map[string]int{}
	scheduled := map[string]int{}
	for _, t := range p.Tenants {
		plan := cmp.Or(t.Plan, p.DefaultPlan)
		listed[plan]++
		if len(t.Overrides) > 0 {
			overriding[plan]++
		}
		if hasSchedule(t) {
			scheduled[plan]++
		}
	}
	kept := map[string]bool{} // keep holds for a name in every plan
	for r := range replay.Rules(p) {
		if r.Keep {
			kept[strings.ToLower(r.Name)] = true
		}
	}
	var b strings.Builder
	if len(p.Labels) > 0 {
		fmt.Fprintf(&b, "labels: %s\n", joined(p.Labels, ", "))
	}
	if len(p.Costs) > 0 {
		fmt.Fprintf(&b, "costs: %s\n", joined(p.Costs, ", "))
	}
	if b.Len() > 0 {
		b.WriteString("\n")
	}
	if len(p.Global) > 0 {
		b.WriteString("global\n")
		describeRules(&b, p.Global, "shared", p.DefaultPlan, kept)
	}
	for _, name := range slices.Sorted(maps.Keys(p.Plans)) {
		fmt.Fprintf(&b, "plan %s (listed tenants: %d", safe.Text(name), listed[name])
		if overriding[name] > 0 {
			fmt.Fprintf(&b, ", with overrides: %d", overriding[name])
		}
		if scheduled[name] > 0 {
			fmt.Fprintf(&b, ", with a flight or hours: %d", scheduled[name])
		}
		b.WriteString(")\n")
		describeRules(&b, p.Plans[name], "per tenant", p.DefaultPlan, kept)
	}
	unlisted := "are denied"
	if p.DefaultPlan != "" {
		unlisted = "get the plan " + safe.Text(p.DefaultPlan)
	}
	fmt.Fprintf(&b, "The policy is valid. Tenants that are not listed %s.\n", unlisted)
	for _, id := range unpacedTenants(p) {
		fmt.Fprintf(&b, "Warning: the tenant %s has no paced limit, so its start, end and hours do nothing.\n", safe.Text(id))
	}
	return b.String()
}

func hasSchedule(t engine.Tenant) bool { return t.Start != "" || t.End != "" || len(t.Hours) > 0 }

// unpacedTenants returns, in order, those that have a flight or hours and no limit that follows them.
func unpacedTenants(p *engine.Policy) (ids []string) {
	for id, t := range p.Tenants {
		isPaced := func(r engine.Rule) bool {
			for name, limit := range t.Overrides {
				if strings.EqualFold(name, r.Name) {
					r.Limit = limit
				}
			}
			parsed, _ := spec.Parse(r.Limit, spec.InPolicy) // the policy is valid
			return parsed.Algorithm == spec.Paced
		}
		if hasSchedule(t) && !slices.ContainsFunc(p.Plans[cmp.Or(t.Plan, p.DefaultPlan)], isPaced) {
			ids = append(ids, id)
		}
	}
	slices.Sort(ids)
	return ids
}

func describeRules(b *strings.Builder, rules []engine.Rule, scope, defaultPlan string, kept map[string]bool) {
	if len(rules) == 0 {
		b.WriteString("  no limits of its own\n")
	}
	for _, r := range rules {
		limit := strings.Join(strings.Fields(r.Limit), " ")
		notes := append(ruleNotes(&r, scope), fairNotes(&r, defaultPlan)...)
		switch parsed, _ := spec.Parse(r.Limit, spec.InPolicy); { // the policy is valid
		case parsed.Least() > 0:
			notes = append(notes, fmt.Sprintf("moves between %d and %d in each process", parsed.Least(), parsed.N))
		case parsed.Algorithm == spec.Unlimited:
			notes = append(notes, "never denies, and counts nothing")
		case parsed.Algorithm == spec.Total:
			notes = append(notes, "never starts again")
		case parsed.PerFlight():
			notes = append(notes, "from each tenant's start to its end")
		case parsed.Unit != 0 && kept[strings.ToLower(r.Name)]:
			notes = append(notes, "keeps the last closed "+parsed.Unit.String())
		}
		fmt.Fprintf(b, "  %s\t%s\t%s\n", safe.Text(r.Name), safe.Text(limit), strings.Join(notes, ", "))
	}
	b.WriteString("\n")
}

// ruleNotes describes all of a rule but its name and limit.
func ruleNotes(r *engine.Rule, scope string) []string {
	notes := []string{scope}
	if r.Per != "" {
		notes[0] = "per " + joined(perWords(r), " and ")
	}
	if r.Cost != "" {
		notes = append(notes, "weighted by "+safe.Text(r.Cost))
	} else if r.Weighted {
		notes = append(notes, "weighted")
	}
	if r.Shadow {
		notes = append(notes, "shadow")
	}
	for _, route := range r.Routes {
		notes = append(notes, "on "+safe.Text(route))
	}
	for _, route := range r.ExceptRoutes {
		notes = append(notes, "not on "+safe.Text(route))
	}
	for _, label := range slices.Sorted(maps.Keys(r.When)) {
		notes = append(notes, "when "+safe.Text(label)+" is "+joined(r.When[label], " or "))
	}
	if r.Lockout != "" {
		notes = append(notes, "lockout "+safe.Text(strings.TrimSpace(r.Lockout)))
	}
	for _, percent := range slices.Compact(slices.Sorted(slices.Values(r.AlertAt))) {
		notes = append(notes, fmt.Sprintf("alert at %d%%", percent))
	}
	return notes
}

// fairNotes describes how r is shared between tenants.
func fairNotes(r *engine.Rule, defaultPlan string) []string {
	if !r.Fair {
		return nil
	}
	notes := []string{"fair"}
	for _, plan := range slices.Sorted(maps.Keys(r.Weights)) {
		notes = append(notes, fmt.Sprintf("weight %d for %s", r.Weights[plan], safe.Text(plan)))
	}
	for label, values := range r.Priority {
		notes = append(notes, safe.Text(label)+" "+joined(values, " before "))
	}
	if defaultPlan != "" && r.Weights[defaultPlan] == 0 {
		notes = append(notes, "listed tenants first")
	}
	return notes
}

// perWords returns what r is per. Only tenant and subject may be in any letter case.
func perWords(r *engine.Rule) []string {
	words := strings.Split(r.Per, ",")
	for i, word := range words {
		words[i] = strings.TrimSpace(word)
		if lower := strings.ToLower(words[i]); lower == "tenant" || lower == "subject" {
			words[i] = lower
		}
	}
	return words
}

// joined quotes the words that have a space or a comma too, so that each reads as one.
func joined(words []string, sep string) string {
	shown := make([]string, len(words))
	for i, word := range words {
		shown[i] = safe.Text(word)
		if strings.ContainsAny(word, " ,") {
			shown[i] = strconv.Quote(word)
		}
	}
	return strings.Join(shown, sep)
}
