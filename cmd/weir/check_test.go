package main

import (
	"os"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestCheckPrintsWhatTheDocsShow(t *testing.T) {
	status, stdout, stderr := command("check", "../../examples/policy.yaml")
	require.Zero(t, status, stderr)
	docs, err := os.ReadFile("../../docs/policy.md")
	require.NoError(t, err)
	assert.Contains(t, string(docs), "$ weir check examples/policy.yaml\n"+stdout+"```")
}

func TestCheckFails(t *testing.T) {
	path := file(t, "plans:\n  free:\n")
	status, stdout, stderr := command("check", path)
	assert.Equal(t, 1, status)
	assert.Empty(t, stdout)
	assert.Contains(t, stderr, "line 2: plans.free: want a list")

	for _, args := range [][]string{{"check"}, {"check", path, path}, {"check", "-x", path}} {
		status, _, stderr = command(args...)
		assert.Equal(t, 2, status)
		assert.Contains(t, stderr, "weir check -h")
	}
}

func TestCheckEscapesText(t *testing.T) {
	for want, text := range []string{
		`{default_plan: "\e[2J", plans: {"\e[2J": [{name: "\a\t", limit: "1/s\r", routes: ["/\e"]}]}}`,
		`"\e[2J": 1`,
	} {
		status, stdout, stderr := command("check", file(t, text))
		assert.Equal(t, want, status, stderr)
		assert.Contains(t, stdout+stderr, `\x1b[2J`)
		assert.Regexp(t, `^[ -~\n]+$`, stdout+stderr)
	}
}

func TestCheckPrintsEveryField(t *testing.T) {
	status, stdout, stderr := command("check", file(t, `
labels: [IP, model]
costs: [input]
global: [{name: a, limit: 3/m, per: IP}]
plans:
  p:
    - {name: b, limit: 5/m, per: [Subject, IP], routes: [POST /a], except_routes: ["/a/\e"], lockout: 1h}
    - {name: c, limit: 9/m, cost: input, when: {model: [big, "a or b", "", "\e[2J\t"], IP: [x]}}
    - {name: d, limit: calendar 9/day, alert_at: [100, 80]}
`))
	require.Zero(t, status, stderr)
	assert.Equal(t, `labels: IP, model
costs: input

global
  a  3/m  per IP

plan p (listed tenants: 0)
  b  5/m             per subject and IP, on POST /a, not on "/a/\x1b", lockout 1h
  c  9/m             per tenant, weighted by input, when IP is x, when model is big or "a or b" or "" or "\x1b[2J\t"
  d  calendar 9/day  per tenant, alert at 80%, alert at 100%

The policy is valid. Tenants that are not listed are denied.
`, stdout)
}

func TestCheckDescribesTotalAndKeep(t *testing.T) {
	status, stdout, stderr := command("check", file(t, `
plans:
  a: [{name: m, limit: calendar 9/month, keep: true}, {name: t, limit: total 0}]
  b: [{name: M, limit: paced 9/day}]
  c: [{name: m, limit: 9/s}]
`))
	require.Zero(t, status, stderr)
	assert.Contains(t, stdout, "calendar 9/month  per tenant, keeps the last closed month\n")
	assert.Contains(t, stdout, "total 0           per tenant, never starts again\n")
	assert.Contains(t, stdout, "paced 9/day  per tenant, keeps the last closed day\n")
	assert.Contains(t, stdout, "9/s  per tenant\n")
}

func TestCheckDescribesFairAndAuto(t *testing.T) {
	status, stdout, stderr := command("check", file(t, `
default_plan: free
labels: [class]
global:
  - {name: a, limit: 600/s, fair: true, weights: {pro: 4, free: 1}, priority: {class: [interactive, batch]}}
  - {name: b, limit: in-flight auto min=4, fair: true}
plans: {free: [], pro: []}`))
	require.Zero(t, status, stderr)
	assert.Contains(t, stdout, "shared, fair, weight 1 for free, weight 4 for pro, class interactive before batch\n")
	assert.Contains(t, stdout, "shared, fair, listed tenants first, moves between 4 and 1000 in each process\n")
}
