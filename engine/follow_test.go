package engine_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/weir/weir"
	"github.com/weir/weir/engine"
)

// used returns what r's key has used of its last limit.
func (s *scene) used(r engine.Request) int64 {
	s.t.Helper()
	all := must(s.Inspect(s.t.Context(), r))
	return all[len(all)-1].Used
}

func TestUsageSlotsAndLockoutsFollowAChangeOfPlan(t *testing.T) {
	for _, per := range []string{"subject", "ip", "subject,ip"} {
		same := rules{
			{Name: "busy", Limit: "in-flight 5", Per: per},
			{Name: "month", Limit: "calendar 2/month", Per: per, Lockout: "1h"},
		}
		s := newScene(t, &engine.Policy{DefaultPlan: "free", Labels: []string{"ip"}, Plans: plans{"free": same, "pro": same}})
		r := user("u").With("ip", "192.0.2.1")
		first := s.allow(r)
		require.Equal(t, 1, s.granted(r, 2))
		s.set(engine.Tenant{Plan: "pro"})
		assert.Equal(t, time.Hour, s.lockout(r), per)
		assert.EqualValues(t, 2, s.used(r), per)
		require.NoError(t, s.Finish(t.Context(), first))
		assert.EqualValues(t, 1, must(s.Inspect(t.Context(), r))[0].Used, per)
	}
}

func TestCalendarAndPacedShareTheirUsage(t *testing.T) {
	for from, to := range map[string]string{"calendar 1000/day": "paced 1000/day", "paced 1000/day": "calendar 1000/day"} {
		for _, per := range []string{"tenant", "subject"} {
			s := newScene(t, onePlan(engine.Rule{Name: "n", Limit: from, Per: per, Weighted: true}))
			s.pass(23 * time.Hour)
			must(s.Charge(t.Context(), guess(1000)))
			s.set(engine.Tenant{Overrides: limits{"n": to}})
			assert.EqualValues(t, 1000, s.used(guess(1)), "%s per %s", from, per)
			assert.False(t, s.take(guess(1)).Allowed)
			s.pass(time.Hour)
			assert.Zero(t, s.used(guess(1)))
		}
	}
}

func TestAWrongPlanKeepsUsageUnderAnOverride(t *testing.T) {
	for _, wrong := range []string{"lacks it", "has it"} {
		usual := rules{perSubject("n", "10/s")}
		s := newScene(t, &engine.Policy{DefaultPlan: "free", Plans: plans{"free": usual, "has it": usual, "lacks it": nil}})
		right := engine.Tenant{Overrides: limits{"n": "10/d"}}
		s.set(right)
		require.Equal(t, 10, s.granted(user("u"), 10))
		s.set(engine.Tenant{Plan: wrong})
		s.pass(2 * time.Minute)
		s.allow(user("other"))
		s.Sweep()
		s.set(right)
		assert.EqualValues(t, 10, s.used(user("u")), wrong)
	}
}

func TestReloadKeepsATenantUntilItsEntryChanges(t *testing.T) {
	p := &engine.Policy{Plans: plans{"pro": nil, "max": nil, "suspended": {rule("none", "0/s")}}, Tenants: tenants{"acme": {Plan: "pro"}}}
	s := newScene(t, p)
	s.set(engine.Tenant{Plan: "suspended"})
	s.reload(p)
	s.deny(acme(1), "none", weir.Never)

	require.NoError(t, s.DeleteTenant("acme"))
	s.reload(p)
	s.deny(acme(1), "", weir.Never)

	p.Tenants["acme"] = engine.Tenant{Plan: "max"}
	s.reload(p)
	s.allow(acme(1))
}

func TestASettlementIsAKeysNextUse(t *testing.T) {
	for _, parked := range []bool{false, true} {
		p := onePlan(engine.Rule{Name: "n", Limit: "1/s burst=100", Per: "subject", Weighted: true})
		p.Plans["bare"] = nil
		s := newScene(t, p)
		res := s.allow(guess(50))
		slower := engine.Tenant{Overrides: limits{"n": "1/h burst=100"}}
		s.set(slower)
		if parked {
			s.set(engine.Tenant{Plan: "bare"})
		}
		s.pass(time.Minute) // at the old rate, all would have drained
		require.NoError(t, s.Settle(t.Context(), res, 80))
		s.set(slower)
		assert.EqualValues(t, 80, s.used(guess(1)), "parked: %v", parked)
	}
}
