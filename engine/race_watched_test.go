package engine_test

import (
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/weir/weir/engine"
)

// loseTheSecond makes a Take charge own, and then lose the last unit of another watched limit.
// third is called before the charge is undone. The tenant has used one unit of own already.
func loseTheSecond(t *testing.T, own engine.Rule, third func(*engine.Engine), opts ...engine.Option) *engine.Engine {
	p := &engine.Policy{
		DefaultPlan: "p", Global: rules{{Name: "site", Limit: "fixed-window 1/h", Routes: []string{"/site"}, Lockout: "1h"}},
		Plans: plans{"p": {own}, "bare": nil}, Tenants: tenants{"rival": {Plan: "bare"}},
	}
	clock := new(raceClock)
	e := must(engine.New(p, append(opts, engine.WithClock(clock))...))
	require.True(t, raceTake(t, e, acme(1)).Allowed)
	overtaken := false
	var overtake func()
	overtake = func() {
		clock.meanwhile = nil
		if raceUsed(t, e, "acme", "own") < 2 {
			clock.meanwhile = overtake
			return
		}
		overtaken = raceTake(t, e, engine.Request{Tenant: "rival", Route: "/site"}).Allowed
		third(e)
	}
	clock.meanwhile = overtake
	res := raceTake(t, e, engine.Request{Tenant: "acme", Route: "/site"})
	require.True(t, overtaken, "the rival must come between two charges")
	require.False(t, res.Allowed)
	return e
}

func TestAnUndoneChargeLeavesNoLockout(t *testing.T) {
	e := loseTheSecond(t, engine.Rule{Name: "own", Limit: "fixed-window 2/h", Lockout: "1h"}, func(e *engine.Engine) {
		assert.False(t, raceTake(t, e, acme(1)).Allowed)
	})
	own := must(e.Usage(t.Context(), "acme"))[1]
	assert.EqualValues(t, 1, own.Used)
	assert.Zero(t, own.Lockout)
}

func TestAnUndoneChargeHidesNoAlert(t *testing.T) {
	var alerts []engine.Alert
	e := loseTheSecond(t, engine.Rule{Name: "own", Limit: "fixed-window 4/h", AlertAt: []int{50, 75}}, func(e *engine.Engine) {
		assert.True(t, raceTake(t, e, acme(1)).Allowed)
	}, engine.WithAlerts(func(a engine.Alert) { alerts = append(alerts, a) }))
	require.NoError(t, e.Close())
	assert.EqualValues(t, 2, raceUsed(t, e, "acme", "own"))
	halves := slices.DeleteFunc(alerts, func(a engine.Alert) bool { return a.Percent != 50 })
	assert.Len(t, halves, 1)
}
