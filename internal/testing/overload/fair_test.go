// A simulation has one goroutine, so the race detector would only make it slow.
//go:build !race

package overload_test

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/weir/weir/engine"
	"github.com/weir/weir/internal/testing/overload"
)

// fairCap lists the first tenant of the groups "pro" and "team", each on the plan of that name.
func fairCap(slots int) *engine.Policy {
	p := overload.Policy(engine.Rule{Limit: fmt.Sprint("in-flight ", slots), Fair: true})
	p.Plans["pro"] = nil
	p.Plans["team"] = nil
	p.Tenants = map[string]engine.Tenant{"pro0": {Plan: "pro"}, "team0": {Plan: "team"}}
	return p
}

func group(name string, tenants int, slots float64) overload.Group {
	return overload.Group{Name: name, Tenants: tenants, Share: slots}
}

func TestFairCapServesModestTenantsBesideAFlooder(t *testing.T) {
	s := overload.Competing(100, seconds(8, 120), group("flooder", 1, seconds(300, 2000)), group("modest", 99, 49.5))
	r := run(t, s, fairCap(100))
	assert.GreaterOrEqual(t, r.Goodput, 0.94)
	assert.Greater(t, r.Groups[1].Served, 0.98)

	s.Until = seconds(3, 30)
	plain := run(t, s, overload.Policy(engine.Rule{Limit: "in-flight 100"}))
	assert.Less(t, plain.Groups[1].Served, 0.35, "without fair")
}

func TestFairCapGivesALoneTenantEverything(t *testing.T) {
	r := run(t, overload.Competing(100, seconds(2, 60), group("flooder", 1, seconds(300, 1000))), fairCap(100))
	assert.Greater(t, r.Goodput, 0.97)
}

func TestFairCapFollowsWeights(t *testing.T) {
	p := fairCap(100)
	p.Global[0].Weights = map[string]int{"pro": 4}
	r := run(t, overload.Competing(100, seconds(3, 60), group("pro", 1, 200), group("team", 1, 200)), p)
	assert.InEpsilon(t, 4, r.Groups[0].Slots/r.Groups[1].Slots, 0.2)
}

func TestMadeUpTenantsDoNotTakeTheSlotsOfListedOnes(t *testing.T) {
	madeUp := group("made-up", 1<<30, seconds(200, 1000))
	modest := run(t, overload.Competing(100, seconds(3, 60), group("pro", 1, 20), madeUp), fairCap(100))
	assert.Greater(t, modest.Groups[0].Served, 0.97)

	busy := run(t, overload.Competing(100, seconds(3, 60), group("pro", 1, 200), group("team", 1, 10), madeUp), fairCap(100))
	assert.Greater(t, busy.Groups[1].Served, 0.95)
	assert.Less(t, busy.Groups[2].Slots, 5.0)
}

func TestFairCapServesTheHigherPriorityFirst(t *testing.T) {
	p := fairCap(100)
	p.Labels = []string{"class"}
	p.Global[0].Priority = map[string][]string{"class": {"interactive", "batch"}}
	interactive, batch := group("pro", 1, 40), group("pro", 1, seconds(200, 1000))
	interactive.Priority = "interactive"
	batch.Priority = "batch"
	r := run(t, overload.Competing(100, seconds(3, 60), interactive, batch), p)
	assert.Greater(t, r.Groups[0].Served, 0.97)
	assert.Greater(t, r.Goodput, 0.88)
}

// These are the cases in which the rule is weak. It must still do better than no rule.
func TestFairCapWithFewSlotsForEachFlooder(t *testing.T) {
	if !*long {
		t.Skip("it needs -long")
	}
	for _, s := range []overload.Scenario{
		overload.Competing(8, 600, group("flooder", 1, 200), group("modest", 4, 1.6)),
		overload.Competing(100, 120, group("flooder", 30, 900), group("modest", 30, 9)),
		overload.Competing(100, 120, group("flooder", 200, 1000), group("modest", 30, 3)),
	} {
		slots := s.Phases[0].Workers
		plain := run(t, s, overload.Policy(engine.Rule{Limit: fmt.Sprint("in-flight ", slots)}))
		assert.Greater(t, run(t, s, fairCap(slots)).Groups[1].Served, plain.Groups[1].Served)
	}
}
