package plan

import (
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/weir/weir/internal/clock"
)

func compile(t *testing.T, plans map[string][]Entry) *Policy {
	t.Helper()
	var c Catalog
	c.Meters.Wall = clock.New(nil).Wall()
	p, err := c.Compile(Source{DefaultPlan: "free", Labels: []string{"model", "region"}, Costs: []string{"input", "output"}, Plans: plans}, nil)
	require.NoError(t, err)
	return p
}

func labels(model, region string) *Extras {
	return new(Extras).with("model", model).with("region", region)
}

func (x *Extras) with(name, value string) *Extras {
	x.SetLabel(name, value)
	return x
}

func (x *Extras) withCost(name string, n int64) *Extras {
	x.SetCost(name, n)
	return x
}

func selected(terms *Terms, path string, extras *Extras) (names []string) {
	for _, s := range terms.Select(nil, "GET", path, extras) {
		names = append(names, s.Name)
	}
	return names
}

func TestTheIndexFindsOnlyTheLimitThatApplies(t *testing.T) {
	var entries []Entry
	for i := range 1000 {
		name := strconv.Itoa(i)
		entries = append(entries, Entry{Name: name, Limit: "1/s", When: map[string][]string{"model": {name}, "region": {"eu", "us"}}})
	}
	x := compile(t, map[string][]Entry{"free": entries}).Default.Plan.indexes[0]
	assert.Len(t, x.branches, 1, "one lookup for each label")
	assert.Equal(t, []int32{7}, x.match("", "", labels("7", "eu"), nil))
	assert.Empty(t, x.match("", "", labels("7", "asia"), nil))
}

func TestSelectKeepsThePolicysOrder(t *testing.T) {
	// Every pair of these would be too many to index.
	var many []string
	for i := range 100 {
		many = append(many, strconv.Itoa(i))
	}
	terms := compile(t, map[string][]Entry{"free": {
		{Name: "region", Limit: "1/s", When: map[string][]string{"region": {"1"}}},
		{Name: "always", Limit: "1/s"},
		{Name: "both", Limit: "1/s", When: map[string][]string{"model": many, "region": many}},
		{Name: "route", Limit: "1/s", Routes: []string{"/a"}},
		{Name: "model", Limit: "1/s", When: map[string][]string{"model": {"", "2"}}, ExceptRoutes: []string{"/b"}},
	}}).Default
	require.Len(t, terms.Step(2).when, 1)
	assert.Equal(t, []string{"region", "always", "both", "route", "model"}, selected(terms, "/a", labels("2", "1")))
	assert.Equal(t, []string{"always", "both"}, selected(terms, "/b", labels("2", "2")))
	assert.Equal(t, []string{"always", "model"}, selected(terms, "/", labels("2", "other")))
	assert.Equal(t, []string{"always", "model"}, selected(terms, "/", new(Extras)))
}

func TestFormerIDsNameEveryPlanAndAlgorithm(t *testing.T) {
	entries := []Entry{
		{Name: "Own", Limit: "1/s"},
		{Name: "user", Limit: "1/s", Per: "subject", Lockout: "1h"},
		{Name: "budget", Limit: "paced 10/day", Per: "model"},
	}
	p := compile(t, map[string][]Entry{"free": entries, "pro plus": entries, "bare": nil})
	free, pro := p.Plans["free"], p.Plans["pro plus"]
	own, user, budget := &pro.Steps[0], &pro.Steps[1], &pro.Steps[2]
	assert.Same(t, free.Steps[1].Ledger, user.Ledger)
	assert.Equal(t, []string{own.Ledger.ID}, pro.Former(own))
	for _, s := range []*Step{user, user.Lock} {
		assert.Equal(t, []string{s.Ledger.ID + ":pro+plus", s.Ledger.ID + ":free"}, pro.Former(s))
	}
	calendar := budget.Ledger.ID
	paced := strings.Replace(calendar, "calendar", "paced", 1)
	require.NotEqual(t, calendar, paced)
	assert.Equal(t, []string{paced + ":pro+plus", calendar + ":pro+plus", paced + ":free", calendar + ":free"}, pro.Former(budget))
}

func TestNamesRefuseOnlySlipsForWhatIsMissing(t *testing.T) {
	names := compile(t, map[string][]Entry{"free": nil}).names
	require.ErrorContains(t, names.Check(new(Extras).with("mdoel", "x")), `the label "mdoel" is not declared; did you mean "model"?`)
	require.ErrorContains(t, names.Check(new(Extras).withCost("input", 1).withCost("Output", 1)), `did you mean "output"?`)
	require.NoError(t, names.Check(new(Extras).with("mdoel", "x").with("model", "x")))
	require.NoError(t, names.Check(new(Extras).with("Output", "x").withCost("mdoel", 1)), "labels and costs are apart")

	part, err := names.Cost("output")
	require.NoError(t, err)
	assert.Equal(t, firstCost<<1, part)
	part, err = names.Cost("images")
	require.NoError(t, err)
	assert.Zero(t, part)
	_, err = names.Cost("ouptut")
	require.Error(t, err)
}

func TestTermsChangeOnlyTheLayoutsThatTheyMust(t *testing.T) {
	p := compile(t, map[string][]Entry{"free": {
		{Name: "own", Limit: "1/s"},
		{Name: "first", Limit: "1/s", Per: "subject"},
		{Name: "day", Limit: "calendar 9/day", Per: "subject"},
		{Name: "model", Limit: "1/s", Per: "model"},
	}})
	models := p.Default.Step(3).Ledger.Group
	for name, c := range map[string]struct {
		settings  Settings
		sameApart bool
	}{
		"an own limit":  {Settings{Overrides: map[string]string{"own": "2/s"}}, true},
		"a zone":        {Settings{Zone: "Asia/Tokyo"}, false},
		"a wider meter": {Settings{Overrides: map[string]string{"first": "sliding-window 5/m"}}, false},
	} {
		terms, err := p.Terms("acme", c.settings, BySetTenant, nil)
		require.NoError(t, err)
		assert.Equal(t, c.sameApart, terms.SameApart(p.Default), name)
		assert.Same(t, p.Default.Layout(models), terms.Layout(models), name)
		for _, s := range terms.Steps() {
			assert.True(t, s.IsIn(terms.Layout(s.Ledger.Group).Columns), "%s: %s", name, s.Name)
		}
		subjects := terms.Layout(p.Subjects)
		require.Len(t, subjects.Columns, 2)
		assert.Equal(t, 1+int(terms.Step(1).Meter.Width), terms.Step(2).At, name)
	}
}
