package engine_test

import (
	"strconv"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/weir/weir/engine"
)

func TestUsage(t *testing.T) {
	p := onePlan(perSubject("user", "5/s"), rule("month", "calendar 100/month"), rule("busy", "in-flight 3"),
		engine.Rule{Name: "search", Limit: "5/m", Routes: []string{"/search"}})
	p.Global = rules{rule("site", "1/s burst=50")}
	s := newScene(t, p)
	s.granted(acme(1), 2)
	s.pass(time.Second)
	for range 2 {
		usage, err := s.Usage(t.Context(), "acme")
		require.NoError(t, err)
		assert.Equal(t, []engine.Usage{
			{Name: "site", Quota: 50, Remaining: 49, ResetAfter: time.Second, Used: 1},
			{Name: "month", Quota: 100, Remaining: 98, ResetAfter: 31*day - time.Second, Used: 2},
			{Name: "busy", Quota: 3, Remaining: 1, Used: 2},
			{Name: "search", Quota: 5, Remaining: 5},
		}, usage)
	}
}

func TestStatsCountByPlanAndLimit(t *testing.T) {
	p := onePlan(rule("n", "3/h"), engine.Rule{Name: "trial", Limit: "1/h", Shadow: true})
	p.Global, p.Plans["pro"], p.Tenants = rules{rule("site", "4/h")}, nil, tenants{"big": {Plan: "pro"}}
	s := newScene(t, p)
	s.granted(acme(1), 5)
	s.peek(acme(1))
	require.NoError(t, s.Reload(p))
	s.granted(engine.Request{Tenant: "big"}, 4)
	assert.Equal(t, engine.Stats{
		Plans: []engine.PlanStats{
			{Name: "free", Allowed: 3, Denied: 2, Limits: []engine.LimitStats{
				{Name: "site"}, {Name: "n", Denied: 2}, {Name: "trial", Shadow: true, ShadowDenied: 4},
			}},
			{Name: "pro", Allowed: 1, Denied: 3, Limits: []engine.LimitStats{{Name: "site", Denied: 3}}},
		},
		Denials: map[engine.Reason]int64{
			engine.Limited: 5, engine.LockedOut: 0, engine.TooCostly: 0, engine.Full: 0, engine.UnknownTenant: 0, engine.Unavailable: 0, engine.Overloaded: 0,
		},
		MostDenied: []engine.TenantStats{{Tenant: "big", Denied: 3}, {Tenant: "acme", Denied: 2}},
	}, s.Stats())
}

func TestMostDeniedSurvivesAFlood(t *testing.T) {
	s := newScene(t, onePlan(rule("closed", "0/s")))
	// A name's first counts are lost at random, 32 on average. The flood is long enough for that never to be a tenth.
	for i := range 250_000 {
		s.take(engine.Request{Tenant: strconv.Itoa(i)})
		if i%10 == 0 {
			s.take(acme(1))
		}
		if i%25 == 0 && i >= 125_000 {
			s.take(engine.Request{Tenant: "late"})
		}
	}
	top := s.Stats().MostDenied
	require.Len(t, top, 20)
	for i, want := range []engine.TenantStats{{Tenant: "acme", Denied: 25_000}, {Tenant: "late", Denied: 5000}} {
		assert.Equal(t, want.Tenant, top[i].Tenant)
		assert.LessOrEqual(t, top[i].Denied, want.Denied)
		assert.InEpsilon(t, want.Denied, top[i].Denied, 0.1)
	}
}
