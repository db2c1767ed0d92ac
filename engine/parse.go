package engine

import (
	"errors"
	"fmt"
	"io"
	"os"
	"strconv"

	"github.com/weir/weir/engine/internal/plan"
	"github.com/weir/weir/engine/internal/policyfile"
)

const (
	policyVersion  = 1
	maxPolicyBytes = 16 << 20
	// maxPolicyLimits bounds the work of compiling, in which every plan gets its
	// own copy of the global limits.
	maxPolicyLimits = 100_000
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
// described in docs/policy.md.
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
	if err = checkLimitCount(p); err == nil {
		_, _, err = compile(new(plan.Catalog), p, nil)
	}
	if err != nil {
		if m, ok := errors.AsType[*plan.Mistake](err); ok {
			err = policyfile.OnLine(top.Find(m.Path).Line, err)
		}
		return nil, err
	}
	return p, nil
}

func checkLimitCount(p *Policy) error {
	var total int64
	for _, rules := range p.Plans {
		total += int64(len(p.Global) + len(rules))
	}
	if total > maxPolicyLimits {
		return plan.Mistaken([]string{"plans"}, "there are %d limits, counting the global ones in each plan: the most is %d", total, maxPolicyLimits)
	}
	return nil
}

func readPolicy(e policyfile.Value) (*Policy, error) {
	fields, err := e.Entries()
	if err != nil {
		return nil, err
	}
	// The version goes first: it explains why a newer file has unknown fields.
	for _, f := range fields {
		if f.Key != "version" {
			continue
		}
		if v, ok := f.Integer(); !ok || v != policyVersion {
			return nil, f.Want("version " + strconv.Itoa(policyVersion) + ", the only one that this release reads")
		}
	}
	p := new(Policy)
	for _, f := range fields {
		switch f.Key {
		case "version":
		case "default_plan":
			p.DefaultPlan, err = f.Text()
		case "global":
			p.Global, err = policyfile.List(f, "a list of limits, or [] for none", readRule)
		case "plans":
			p.Plans, err = policyfile.Map(f, readPlan)
		case "tenants":
			p.Tenants, err = policyfile.Map(f, readTenant)
		default:
			err = f.Unknown("version, default_plan, global, plans or tenants")
		}
		if err != nil {
			return nil, err
		}
	}
	return p, nil
}

func readPlan(e policyfile.Value) ([]Rule, error) {
	if e.IsJSONNull() {
		return nil, nil
	}
	return policyfile.List(e, "a list of limits, or [] for none", readRule)
}

func readRule(e policyfile.Value) (r Rule, err error) {
	fields, err := e.Entries()
	for _, f := range fields {
		switch f.Key {
		case "name":
			r.Name, err = f.Text()
		case "limit":
			r.Limit, err = f.Text()
		case "per":
			r.Per, err = f.Text()
		case "routes":
			r.Routes, err = policyfile.List(f, "a list of routes, such as [/search]", policyfile.Value.Text)
			if err == nil && len(r.Routes) == 0 {
				err = f.Mistake("the list is empty: name a route, or leave routes out to cover every request")
			}
		case "weighted":
			r.Weighted, err = f.Boolean()
		case "shadow":
			r.Shadow, err = f.Boolean()
		default:
			err = f.Unknown("name, limit, per, routes, weighted or shadow")
		}
		if err != nil {
			break
		}
	}
	return r, err
}

func readTenant(e policyfile.Value) (t Tenant, err error) {
	fields, err := e.Entries()
	for _, f := range fields {
		switch f.Key {
		case "plan":
			t.Plan, err = f.Text()
		case "zone":
			t.Zone, err = f.Text()
		case "billing_day":
			// Only here can a written 0 be told from no day at all.
			var ok bool
			if t.BillingDay, ok = f.Integer(); !ok || t.BillingDay == 0 {
				err = f.Want("a day from 1 to 31")
			}
		case "overrides":
			t.Overrides, err = policyfile.Map(f, policyfile.Value.Text)
		default:
			err = f.Unknown("plan, zone, billing_day or overrides")
		}
		if err != nil {
			break
		}
	}
	return t, err
}
