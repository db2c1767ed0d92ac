package engine

import (
	"errors"
	"fmt"
	"io"
	"os"
	"strconv"
	"strings"

	"github.com/weir/weir/engine/internal/plan"
	"github.com/weir/weir/engine/internal/policyfile"
)

const (
	policyVersion  = 1
	maxPolicyBytes = 16 << 20
	// maxPolicyLimits bounds the work of compiling, in which every plan gets its
	// own copy of the global limits.
	maxPolicyLimits = 100_000
	// maxPolicyPlans bounds the memory of plans that have no limits.
	maxPolicyPlans = 500_000
)

// LoadPolicy reads the file at path as ParsePolicy does, and names it in errors.
func LoadPolicy(path string) (*Policy, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, fmt.Errorf("engine: policy: %w", err)
	}
	defer func() { _ = file.Close() }()
	// One byte more shows that the file is too large, even if it is a pipe.
	data, err := io.ReadAll(io.LimitReader(file, maxPolicyBytes+1))
	if err != nil {
		return nil, fmt.Errorf("engine: policy: %w", err)
	}
	p, err := parsePolicy(data)
	if err != nil {
		return nil, fmt.Errorf("engine: policy %s: %w", path, err)
	}
	return p, nil
}

// ParsePolicy reads a policy of at most 16 MiB, in YAML or JSON, and checks it as
// New does. An error gives the line and the cause of one mistake. The format is
// described in docs/policy.md and docs/internals/policy.md.
func ParsePolicy(data []byte) (*Policy, error) {
	p, err := parsePolicy(data)
	if err != nil {
		return nil, fmt.Errorf("engine: policy: %w", err)
	}
	return p, nil
}

func parsePolicy(data []byte) (*Policy, error) {
	if len(data) > maxPolicyBytes {
		return nil, fmt.Errorf("it is larger than %d MiB: set more tenants from Go instead", maxPolicyBytes>>20)
	}
	top, err := policyfile.Parse(data)
	if err != nil {
		return nil, err
	}
	p, err := readPolicy(top)
	if err != nil {
		return nil, err
	}
	err = checkCounts(p)
	if err == nil {
		_, _, err = compile(new(plan.Catalog), p, nil)
	}
	var mistake *plan.Mistake
	if errors.As(err, &mistake) {
		return nil, policyfile.OnLine(top.Find(mistake.Path).Line, err)
	}
	if err != nil {
		return nil, err
	}
	return p, nil
}

func checkCounts(p *Policy) error {
	if len(p.Plans) > maxPolicyPlans {
		return plan.Mistaken([]string{"plans"}, "there are %d plans: the most is %d", len(p.Plans), maxPolicyPlans)
	}
	var total int64
	for _, rules := range p.Plans {
		total += int64(len(p.Global) + len(rules))
	}
	if total > maxPolicyLimits {
		return plan.Mistaken([]string{"plans"}, "there are %d limits, counting the global ones in each plan: the most is %d", total, maxPolicyLimits)
	}
	return nil
}

func readPolicy(v policyfile.Value) (*Policy, error) {
	// The version goes first: it explains why a newer file has unknown fields.
	if version := v.Find([]string{"version"}); version.Key == "version" {
		if n, ok := version.Integer(); !ok || n != policyVersion {
			return nil, version.Want("version " + strconv.Itoa(policyVersion) + ", the only one that this release reads")
		}
	}
	p := new(Policy)
	return p, v.Read(
		policyfile.Into("version", new(string), policyfile.Text),
		policyfile.Into("default_plan", &p.DefaultPlan, policyfile.Text),
		policyfile.Into("labels", &p.Labels, readNames),
		policyfile.Into("costs", &p.Costs, readNames),
		policyfile.Into("global", &p.Global, readRules),
		policyfile.Into("plans", &p.Plans, policyfile.MapOf(readPlan)),
		policyfile.Into("tenants", &p.Tenants, policyfile.MapOf(readTenant)),
	)
}

func readPlan(v policyfile.Value) ([]Rule, error) {
	if v.IsJSONNull() {
		return nil, nil
	}
	return readRules(v)
}

func readRules(v policyfile.Value) ([]Rule, error) {
	return policyfile.List(v, "a list of limits, or [] for none", func(v policyfile.Value) (r Rule, err error) {
		err = v.Read(
			policyfile.Into("name", &r.Name, policyfile.Text),
			policyfile.Into("limit", &r.Limit, policyfile.Text),
			policyfile.Into("per", &r.Per, readPer),
			policyfile.Into("routes", &r.Routes, readRoutes),
			policyfile.Into("weighted", &r.Weighted, policyfile.Boolean),
			policyfile.Into("shadow", &r.Shadow, policyfile.Boolean),
			policyfile.Into("except_routes", &r.ExceptRoutes, readExceptions),
			policyfile.Into("when", &r.When, policyfile.MapOf(readValues)),
			policyfile.Into("cost", &r.Cost, readWord),
			policyfile.Into("lockout", &r.Lockout, readWord),
			policyfile.Into("alert_at", &r.AlertAt, readPercentages),
			policyfile.Into("keep", &r.Keep, policyfile.Boolean),
			policyfile.Into("fair", &r.Fair, policyfile.Boolean),
			policyfile.Into("weights", &r.Weights, readWeights),
			policyfile.Into("priority", &r.Priority, readPriority),
		)
		return r, err
	})
}

func readRoutes(v policyfile.Value) ([]string, error) {
	routes, err := policyfile.List(v, "a list of routes, such as [/search]", policyfile.Text)
	if err == nil && len(routes) == 0 {
		err = v.Mistake("the list is empty: name a route, or leave routes out to cover every request")
	}
	return routes, err
}

func readExceptions(v policyfile.Value) ([]string, error) {
	return policyfile.List(v, "a list of routes, such as [/health]", policyfile.Text)
}

func readNames(v policyfile.Value) ([]string, error) {
	return policyfile.List(v, "a list of names, such as [ip, model]", policyfile.Text)
}

// readWord refuses "", which later could not be told from no value at all.
func readWord(v policyfile.Value) (string, error) {
	word, err := policyfile.Text(v)
	if err == nil && word == "" {
		err = v.Mistake("it is empty: give it a value, or leave it out")
	}
	return word, err
}

// readValues takes one text for a list of one.
func readValues(v policyfile.Value) ([]string, error) {
	if text, err := policyfile.Text(v); err == nil {
		return []string{text}, nil
	}
	return policyfile.List(v, "text or a list of it", policyfile.Text)
}

func readPer(v policyfile.Value) (string, error) {
	words, err := readValues(v)
	if err == nil && len(words) == 0 {
		err = v.Mistake("the list is empty: name tenant, subject or a label")
	}
	return strings.Join(words, ","), err
}

func readPercentages(v policyfile.Value) ([]int, error) {
	return policyfile.List(v, "a list of percentages, such as [80, 100]", func(v policyfile.Value) (int, error) {
		if percent, ok := v.Integer(); ok {
			return percent, nil
		}
		return 0, v.Want("a whole number from 1 to 100")
	})
}

func readWeights(v policyfile.Value) (map[string]int, error) {
	if !v.IsMapping() {
		return nil, v.Want("plans with their weights, such as {pro: 4, free: 1}")
	}
	return policyfile.MapOf(readWeight)(v)
}

func readPriority(v policyfile.Value) (map[string][]string, error) {
	if !v.IsMapping() {
		return nil, v.Want("a label with its values, such as {class: [interactive, batch]}")
	}
	return policyfile.MapOf(func(v policyfile.Value) ([]string, error) {
		return policyfile.List(v, "a list of the label's values, highest first, such as [interactive, batch]", policyfile.Text)
	})(v)
}

func readWeight(v policyfile.Value) (int, error) {
	if weight, ok := v.Integer(); ok {
		return weight, nil
	}
	return 0, v.Want("a whole number from 1 to 1000")
}

func readTenant(v policyfile.Value) (t Tenant, err error) {
	err = v.Read(
		policyfile.Into("plan", &t.Plan, policyfile.Text),
		policyfile.Into("zone", &t.Zone, policyfile.Text),
		policyfile.Into("billing_day", &t.BillingDay, readBillingDay),
		policyfile.Into("overrides", &t.Overrides, policyfile.MapOf(policyfile.Text)),
		policyfile.Into("start", &t.Start, readWord),
		policyfile.Into("end", &t.End, readWord),
		policyfile.Into("hours", &t.Hours, readHours),
	)
	return t, err
}

func readHours(v policyfile.Value) ([]string, error) {
	hours, err := readValues(v)
	if err == nil && len(hours) == 0 {
		err = v.Mistake("the list is empty: name a span such as 09:00-17:00, or leave hours out for all hours")
	}
	return hours, err
}

// readBillingDay refuses a written 0, which later could not be told from no day at all.
func readBillingDay(v policyfile.Value) (int, error) {
	if day, ok := v.Integer(); ok && day != 0 {
		return day, nil
	}
	return 0, v.Want("a day from 1 to 31")
}
