//go:build !race

package engine_test

import (
	"fmt"
	"runtime"
	"strconv"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/weir/weir/engine"
)

func TestLimitsThatDoNotApplyCostNoAllocation(t *testing.T) {
	for _, n := range []int{10, 100, 1000} {
		p := onePlan()
		p.Labels = []string{"model"}
		for i := range n {
			name := strconv.Itoa(i)
			p.Plans["free"] = append(p.Plans["free"], engine.Rule{Name: name, Limit: "fixed-window 9000/h", When: map[string][]string{"model": {name}}})
		}
		s, ctx, r := newScene(t, p), t.Context(), acme(1).With("model", "7")
		var res engine.Result
		assert.Zero(t, testing.AllocsPerRun(100, func() { res, _ = s.Take(ctx, r) }), n)
		assert.True(t, res.Allowed)
		assert.Equal(t, "7", res.Name)
	}
}

// bytesToSetAZone returns what SetTenant allocates to give acme a zone.
func (s *scene) bytesToSetAZone() uint64 {
	require.NoError(s.t, s.SetTenant("loads the zone", engine.Tenant{Zone: "Asia/Tokyo", BillingDay: 2}))
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	s.set(engine.Tenant{Zone: "Asia/Tokyo"})
	runtime.ReadMemStats(&after)
	return after.TotalAlloc - before.TotalAlloc
}

func TestSetTenantAllocatesNothingForEachSubject(t *testing.T) {
	bytes := func(subjects int) uint64 {
		s := newScene(t, onePlan(perSubject("n", "calendar 10/day")))
		for i := range subjects {
			s.allow(user(strconv.Itoa(i)))
		}
		return s.bytesToSetAZone()
	}
	assert.Less(t, bytes(20_000), bytes(10)+64<<10)
}

func TestSetTenantAllocatesInProportionToItsCalendars(t *testing.T) {
	bytes := func(calendars int) uint64 {
		var plan rules
		for i := range calendars {
			plan = append(plan, engine.Rule{Name: strconv.Itoa(i), Limit: "calendar 10/day", Routes: []string{fmt.Sprint("/", i)}})
		}
		return newScene(t, onePlan(plan...)).bytesToSetAZone()
	}
	assert.Less(t, bytes(1000), 20*bytes(100))
}
