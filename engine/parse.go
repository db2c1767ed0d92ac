package engine

import (
	"errors"
	"fmt"
	"io"
	"os"
	"strconv"

	"go.yaml.in/yaml/v3"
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
	root, err := parseDocument(data)
	if err != nil {
		return nil, err
	}
	if err := checkTree(root); err != nil {
		return nil, err
	}
	top := element{node: root, line: root.Line}
	p, err := top.policy()
	if err != nil {
		return nil, err
	}
	if err = checkLimitCount(p); err == nil {
		err = validate(p)
	}
	if err != nil {
		if m, ok := errors.AsType[*policyError](err); ok {
			err = onLine(top.find(m.path).line, err)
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
		return mistake([]string{"plans"}, "there are %d limits, counting the global ones in each plan: the most is %d", total, maxPolicyLimits)
	}
	return nil
}

func onLine(line int, cause error) error { return fmt.Errorf("line %d: %w", line, cause) }

func (e element) policy() (*Policy, error) {
	fields, err := e.entries()
	if err != nil {
		return nil, err
	}
	// The version goes first: it explains why a newer file has unknown fields.
	for _, f := range fields {
		if f.key != "version" {
			continue
		}
		if v, ok := f.integer(); !ok || v != policyVersion {
			return nil, f.want("version " + strconv.Itoa(policyVersion) + ", the only one that this release reads")
		}
	}
	p := new(Policy)
	for _, f := range fields {
		switch f.key {
		case "version":
		case "default_plan":
			p.DefaultPlan, err = f.text()
		case "global":
			p.Global, err = elementList(f, "a list of limits, or [] for none", element.rule)
		case "plans":
			p.Plans, err = elementMap(f, element.plan)
		case "tenants":
			p.Tenants, err = elementMap(f, element.tenant)
		default:
			err = f.unknown("version, default_plan, global, plans or tenants")
		}
		if err != nil {
			return nil, err
		}
	}
	return p, nil
}

func (e element) plan() ([]Rule, error) {
	// This is how encoding/json writes a nil slice.
	if e.node.Tag == jsonNullTag {
		return nil, nil
	}
	return elementList(e, "a list of limits, or [] for none", element.rule)
}

func (e element) rule() (r Rule, err error) {
	fields, err := e.entries()
	for _, f := range fields {
		switch f.key {
		case "name":
			r.Name, err = f.text()
		case "limit":
			r.Limit, err = f.text()
		case "per":
			r.Per, err = f.text()
		case "routes":
			r.Routes, err = elementList(f, "a list of routes, such as [/search]", element.text)
			if err == nil && len(r.Routes) == 0 {
				err = f.mistake("the list is empty: name a route, or leave routes out to cover every request")
			}
		case "weighted":
			r.Weighted, err = f.boolean()
		case "shadow":
			r.Shadow, err = f.boolean()
		default:
			err = f.unknown("name, limit, per, routes, weighted or shadow")
		}
		if err != nil {
			break
		}
	}
	return r, err
}

func (e element) tenant() (t Tenant, err error) {
	fields, err := e.entries()
	for _, f := range fields {
		switch f.key {
		case "plan":
			t.Plan, err = f.text()
		case "zone":
			t.Zone, err = f.text()
		case "billing_day":
			// Only here can a written 0 be told from no day at all.
			var ok bool
			if t.BillingDay, ok = f.integer(); !ok || t.BillingDay == 0 {
				err = f.want("a day from 1 to 31")
			}
		case "overrides":
			t.Overrides, err = elementMap(f, element.text)
		default:
			err = f.unknown("plan, zone, billing_day or overrides")
		}
		if err != nil {
			break
		}
	}
	return t, err
}

// text returns a scalar as it was written, whatever YAML would take it for.
func (e element) text() (string, error) {
	if e.node.Kind != yaml.ScalarNode || isNullNode(e.node) {
		return "", e.want("text")
	}
	return e.node.Value, nil
}

func (e element) boolean() (bool, error) {
	b, err := strconv.ParseBool(e.node.Value)
	if err != nil || e.node.ShortTag() != "!!bool" {
		return false, e.want("true or false")
	}
	return b, nil
}

// integer reads decimal digits, where YAML would take 010 for 8.
func (e element) integer() (n int, ok bool) {
	n, err := strconv.Atoi(e.node.Value)
	return n, err == nil && e.node.ShortTag() != "!!str"
}
