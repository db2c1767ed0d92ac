package admit

import (
	"context"
	"math"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/weir/weir/engine"
)

type stopped struct{}

func (stopped) Now() time.Time { return time.Unix(1_800_000_000, 0) }

// open returns the Scope of a granted request that is estimated at 50, with 20 for the cost "out".
// used gives the usage of the calls, the cost, the cost "out" and the slots.
func open(ctx context.Context, t *testing.T, p Protocol) (s *Scope, used func() []int64) {
	e, err := engine.New(&engine.Policy{DefaultPlan: "p", Costs: []string{"out"}, Plans: map[string][]engine.Rule{"p": {
		{Name: "calls", Limit: "calendar 9/day"},
		{Name: "cost", Limit: "calendar 100/day", Weighted: true},
		{Name: "out", Limit: "calendar 100/day", Cost: "out"},
		{Name: "busy", Limit: "in-flight 9"},
	}}}, engine.WithClock(stopped{}))
	require.NoError(t, err)
	r := engine.Request{Cost: 50}.WithCost("out", 20)
	res, err := e.Take(ctx, r)
	require.NoError(t, err)
	s = new(Scope)
	s.Open(ctx, p, e)
	s.Keep(&r, &res)
	return s, func() (units []int64) {
		all, err := e.Usage(t.Context(), "")
		require.NoError(t, err)
		for _, u := range all {
			units = append(units, u.Used)
		}
		return units
	}
}

func TestLateCosts(t *testing.T) {
	for name, tc := range map[string]struct {
		early, late []int64
		heard       bool // the last one
		want        int64
	}{
		"over the estimate":     {nil, []int64{900}, true, 900},
		"under the estimate":    {nil, []int64{5}, true, 5},
		"a running total":       {[]int64{10, 30}, []int64{40, 70, 900}, true, 900},
		"the same again":        {[]int64{70}, []int64{70}, true, 70},
		"under an earlier cost": {[]int64{70}, []int64{60}, false, 70},
	} {
		t.Run(name, func(t *testing.T) {
			ctx, cancel := context.WithCancel(t.Context())
			s, used := open(ctx, t, HTTP)
			for _, cost := range tc.early {
				require.True(t, HTTP.ReportCost(s, cost))
			}
			s.Finish()
			cancel()
			var heard bool
			for _, cost := range tc.late {
				heard = HTTP.ReportCost(s, cost)
			}
			assert.Equal(t, tc.heard, heard)
			assert.Equal(t, []int64{1, tc.want, 20, 0}, used())
		})
	}
}

func TestAHugeLateCostDoesNotWrapAround(t *testing.T) {
	s, used := open(t.Context(), t, HTTP)
	HTTP.ReportCost(s, 0)
	s.Finish()
	assert.True(t, HTTP.ReportCost(s, math.MaxInt64))
	assert.GreaterOrEqual(t, used()[1], int64(100))
}

func TestLateNamedCosts(t *testing.T) {
	s, used := open(t.Context(), t, HTTP)
	s.Finish()
	assert.True(t, HTTP.ReportNamedCost(s, "out", 900))
	assert.False(t, HTTP.ReportNamedCost(s, "out", 800))
	assert.Equal(t, []int64{1, 50, 900, 0}, used())
	assert.True(t, HTTP.ReportNamedCost(s, "out", 950))
	assert.Equal(t, []int64{1, 50, 950, 0}, used())
}

func TestReportsThatRaceWithFinishAreCharged(t *testing.T) {
	for range 100 {
		s, used := open(t.Context(), t, HTTP)
		var wg sync.WaitGroup
		wg.Go(s.Finish)
		wg.Go(func() {
			HTTP.ReportCost(s, 60)
			HTTP.ReportNamedCost(s, "out", 30)
			HTTP.ReportCost(s, 80)
		})
		wg.Wait()
		require.Equal(t, []int64{1, 80, 30, 0}, used())
	}
}

func TestProtocolsKeepTheirOwnCosts(t *testing.T) {
	outer, usedOuter := open(t.Context(), t, HTTP)
	inner, usedInner := open(outer, t, Connect)
	assert.True(t, HTTP.ReportCost(inner, 7))
	assert.True(t, Connect.ReportCost(inner, 9))
	assert.False(t, GRPC.ReportCost(inner, 11))
	inner.Finish()
	outer.Finish()
	assert.EqualValues(t, 7, usedOuter()[1])
	assert.EqualValues(t, 9, usedInner()[1])
}
