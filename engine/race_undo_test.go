package engine_test

import (
	"fmt"
	"runtime"
	"slices"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/weir/weir/engine"
)

// raceUndoPolicy has "own" charged first and "site" last. In between, adding a new
// subject reads the clock.
func raceUndoPolicy(site int64, own string) *engine.Policy {
	return &engine.Policy{
		DefaultPlan: "p", Global: []engine.Rule{{Name: "site", Limit: fmt.Sprintf("fixed-window %d/h", site)}},
		Plans: map[string][]engine.Rule{"bare": nil, "p": {
			{Name: "user", Limit: "fixed-window 100/h", Per: "subject", Weighted: true},
			{Name: "own", Limit: own, Weighted: true},
		}},
		Tenants: map[string]engine.Tenant{"rival": {Plan: "bare"}},
	}
}

func TestRacingDenialsLeaveNoCharge(t *testing.T) {
	const workers, site = 16, 5
	raceKinds(t, func(t *testing.T, limit func(int64) string) {
		undone := 0
		for round := 0; undone < 5; round++ {
			require.Less(t, round, 5000, "the callers never had to undo a charge")
			e := raceEngine(t, raceUndoPolicy(site, limit(500)), &raceClock{meanwhile: runtime.Gosched})
			var grants atomic.Int64
			var granted, peaks [workers]int64
			raceWhile(workers, func(worker int) {
				if raceTake(t, e, engine.Request{Tenant: "t", Subject: fmt.Sprint(worker), Cost: 3}).Allowed {
					grants.Add(1)
					granted[worker] = 3
				}
				usage, err := e.Usage(t.Context(), "t")
				assert.NoError(t, err)
				// Quota and Remaining may be from either side of a change.
				peaks[worker] = (1000 - usage[1].Remaining) % 500
			}, func(round int) {
				assert.NoError(t, e.SetTenant("t", engine.Tenant{Overrides: map[string]string{"own": limit(500 << (round % 2))}}))
			})
			require.EqualValues(t, site, grants.Load())
			require.EqualValues(t, 3*site, raceUsed(t, e, "t", "own"))
			for worker, want := range granted {
				require.Equal(t, want, raceSubjectUsed(t, e, "t", fmt.Sprint(worker)))
			}
			// Time stands still, so only undoing can lower the usage.
			if slices.Max(peaks[:]) > 3*site {
				undone++
			}
		}
	})
}

func TestUndoFollowsAConversion(t *testing.T) {
	run := func(t *testing.T, before, after string, kept int64) {
		clock := new(raceClock)
		e := raceEngine(t, raceUndoPolicy(2, before), clock)
		if kept > 0 {
			require.True(t, raceTake(t, e, engine.Request{Tenant: "t", Cost: kept}).Allowed)
		} else {
			require.True(t, raceTake(t, e, engine.Request{Tenant: "rival"}).Allowed)
		}
		overtaken := false
		var overtake func()
		overtake = func() {
			clock.meanwhile = nil
			if raceUsed(t, e, "t", "own") != kept+3 {
				clock.meanwhile = overtake
				return
			}
			overtaken = raceTake(t, e, engine.Request{Tenant: "rival"}).Allowed
			assert.NoError(t, e.SetTenant("t", engine.Tenant{Zone: "Asia/Tokyo", Overrides: map[string]string{"own": after}}))
		}
		clock.meanwhile = overtake
		res := raceTake(t, e, engine.Request{Tenant: "t", Subject: "new", Cost: 3})
		require.True(t, overtaken, "the rival must come between two charges")
		require.False(t, res.Allowed)
		require.Equal(t, "site", res.Name)
		require.Equal(t, kept, raceUsed(t, e, "t", "own"))
		require.NoError(t, e.Reload(raceUndoPolicy(10, before)))
		require.Zero(t, raceSubjectUsed(t, e, "t", "new"))
	}
	raceKinds(t, func(t *testing.T, limit func(int64) string) {
		for _, n := range []int64{500, 1000} {
			run(t, limit(1000), limit(n), 7)
			run(t, limit(500), limit(n), 0)
		}
	})
	t.Run("leaky-bucket", func(t *testing.T) {
		run(t, "leaky-bucket 1/s capacity=500", "leaky-bucket 2/s capacity=600", 0)
	})
}

// The old limit is used up and the new one grants nothing, so no order of the two
// calls lets the request pass.
func TestTakeCannotSlipBetweenTwoLimits(t *testing.T) {
	clock := new(raceClock)
	e := raceEngine(t, &engine.Policy{DefaultPlan: "p", Plans: map[string][]engine.Rule{"p": {{Name: "own", Limit: "sliding-log 1/h"}}}}, clock)
	require.True(t, raceTake(t, e, engine.Request{Tenant: "t"}).Allowed)
	clock.meanwhile = func() {
		clock.meanwhile = nil
		assert.NoError(t, e.SetTenant("t", engine.Tenant{Overrides: map[string]string{"own": "fixed-window 0/h"}}))
	}
	res := raceTake(t, e, engine.Request{Tenant: "t"})
	require.Nil(t, clock.meanwhile)
	require.False(t, res.Allowed)
	require.Equal(t, "own", res.Name)
}

// Either plan would have recorded the request.
func TestTakeDuringAPlanChangeIsChargedToOnePlan(t *testing.T) {
	clock := new(raceClock)
	e := raceEngine(t, &engine.Policy{DefaultPlan: "old", Plans: map[string][]engine.Rule{
		"old": {{Name: "a", Limit: "in-flight 5"}, {Name: "both", Limit: "calendar 9/day"}},
		"new": {{Name: "b", Limit: "in-flight 5"}, {Name: "both", Limit: "calendar 9/day"}},
	}}, clock)
	clock.meanwhile = func() {
		clock.meanwhile = nil
		assert.NoError(t, e.SetTenant("t", engine.Tenant{Plan: "new"}))
	}
	require.True(t, raceTake(t, e, engine.Request{Tenant: "t"}).Allowed)
	require.EqualValues(t, 1, raceUsed(t, e, "t", "both"))
	used := raceUsed(t, e, "t", "b")
	require.NoError(t, e.DeleteTenant("t"))
	require.EqualValues(t, 1, used+raceUsed(t, e, "t", "a"))
}
