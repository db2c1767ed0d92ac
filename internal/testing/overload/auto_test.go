// A simulation has one goroutine, so the race detector would only make it slow.
//go:build !race

package overload_test

import (
	"flag"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/weir/weir/engine"
	"github.com/weir/weir/internal/testing/overload"
)

var (
	long = flag.Bool("long", false, "run the scenarios at full length, which is an hour of simulated time for some")
	seed = flag.Uint64("seed", 1, "the seed, for use with -long: in a short run, one dip more or less moves the goodput by several points")
)

// seconds picks the length of a scenario.
func seconds(short, full float64) float64 {
	if *long {
		return full
	}
	return short
}

func run(t *testing.T, s overload.Scenario, p *engine.Policy) overload.Result {
	t.Helper()
	r := overload.Run(s, overload.NewEngine(t, p), *seed)
	t.Log(s.Name, r)
	return r
}

func auto() *engine.Policy { return overload.Policy(engine.Rule{Limit: "in-flight auto"}) }

func TestAutoKeepsGoodputAndLatencyInOverload(t *testing.T) {
	for _, s := range []overload.Scenario{overload.Overload(2, seconds(120, 3600)), overload.Overload(10, seconds(60, 3600))} {
		if !*long {
			s.From += 20 // the search at the start would be much of so short a run
		}
		r := run(t, s, auto())
		assert.GreaterOrEqual(t, r.Goodput, 0.97, s.Name)
		assert.LessOrEqual(t, r.P99, 1.25, s.Name)
	}
}

func TestAFixedCapThatIsTooHighLosesAllGoodput(t *testing.T) {
	s := overload.Overload(2, 30)
	s.From += 20
	r := run(t, s, overload.Policy(engine.Rule{Limit: "in-flight 1000"}))
	assert.Less(t, r.Goodput, 0.01)
	assert.Greater(t, r.P99, 5.0)
}

func TestAutoWithFastAndSlowRequests(t *testing.T) {
	s := overload.Mixed(seconds(100, 3600))
	if !*long {
		s.From += 40 // the search at the start would be much of so short a run
	}
	r := run(t, s, auto())
	assert.GreaterOrEqual(t, r.Goodput, 0.95)
	assert.LessOrEqual(t, r.P99, 1.25)
}

func TestAutoFollowsTheCapacity(t *testing.T) {
	before, after := seconds(6, 120), seconds(10, 120)
	for _, s := range []overload.Scenario{overload.CapacityHalves(before, after), overload.CapacityDoubles(before, after)} {
		assert.LessOrEqual(t, run(t, s, auto()).Settled, 5.0, s.Name)
	}
}

func TestAutoFindsTheBaselineFromAnOverloadedStart(t *testing.T) {
	r := run(t, overload.ColdStart(8, seconds(120, 3600)), auto())
	assert.GreaterOrEqual(t, r.Goodput, 0.95)
	assert.LessOrEqual(t, r.P99, 1.5)
}

func TestAutoRefusesNothingWithoutOverload(t *testing.T) {
	for _, s := range []overload.Scenario{overload.HalfLoad(seconds(20, 3600)), overload.LatencyDoubles(seconds(5, 300), seconds(10, 300))} {
		assert.Less(t, run(t, s, auto()).Refused, 0.0005, s.Name)
	}
}

func TestFairAutoServesAQuietTenant(t *testing.T) {
	for _, times := range []float64{2, 10} {
		if times > 2 && !*long {
			continue
		}
		s := overload.Overload(times, seconds(90, 3600))
		s.Groups = []overload.Group{{Name: "flooder", Tenants: 1, Share: 32 * times}, {Name: "quiet", Tenants: 1, Share: 1}}
		r := run(t, s, overload.Policy(engine.Rule{Limit: "in-flight auto", Fair: true}))
		assert.GreaterOrEqual(t, r.Groups[1].Served, 0.95)
		assert.GreaterOrEqual(t, r.Goodput, 0.9)
		if *long {
			assert.Less(t, run(t, s, auto()).Groups[1].Served, 0.6, "without fair")
		}
	}
}
