package engine_test

import (
	"math"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/weir/weir"
	"github.com/weir/weir/engine"
)

func TestRefusedCallsDoNotDrainTheTenant(t *testing.T) {
	inner, outer := perSubject("user", "fixed-window 2/10s"), rule("tenant", "fixed-window 5/m")
	for _, order := range []rules{{inner, outer}, {outer, inner}} {
		s := newScene(t, onePlan(order...))
		assert.Equal(t, 2, s.granted(user("A"), 30))
		assert.Equal(t, 2, s.granted(user("B"), 2))
		assert.Equal(t, 1, s.granted(user("C"), 2))
		s.deny(user("A"), "tenant", time.Minute)
		s.set(engine.Tenant{Overrides: limits{"tenant": "fixed-window 99/m"}})
		assert.Equal(t, 1, s.granted(user("C"), 5))
	}
}

func TestDenialsAndPeeksChargeNothing(t *testing.T) {
	for _, limit := range append(tenPerHour(), "leaky-bucket 10/h", "in-flight 10") {
		t.Run(limit, func(t *testing.T) {
			p := onePlan(rule("before", limit), weighted("gate", "fixed-window 1/h"), rule("after", limit))
			p.Global = rules{rule("site", limit)}
			s := newScene(t, p)
			s.deny(acme(2), "gate", weir.Never)
			peeked := s.peek(acme(1))
			s.left(10, 10, 1, 10)
			assert.Equal(t, public(peeked), public(*s.allow(acme(1))))
			peeked = s.peek(acme(1))
			assert.Equal(t, public(peeked), public(*s.deny(acme(1), "gate", time.Hour)))
			s.left(9, 9, 0, 9)
		})
	}
}

func TestTenantAndSubjectNeverRunTogether(t *testing.T) {
	s := newScene(t, onePlan(perSubject("user", "fixed-window 1/m")))
	long := strings.Repeat("x", 4096)
	for _, pair := range [][2]string{
		{"ab", "c"}, {"a", "bc"}, {"a:b", "c"}, {"a", "b:c"}, {"", "abc"}, {"abc", ""}, {"", ""},
		{"a\x00", "b"}, {"a", "\x00b"}, {"\xff", ""}, {"\xfe", ""}, {"", "\x00\x01a"}, {"a", ""},
		{long, long}, {long, long[1:]}, {long[1:], long}, {long[:256], ""}, {"", long[:256]},
		{long[:63], long[:63]}, {long[:63], long[:64]}, {long[:64], long[:63]},
	} {
		assert.Equal(t, 1, s.granted(engine.Request{Tenant: pair[0], Subject: pair[1]}, 2), "%.9q", pair)
	}
}

func TestRulesHaveTheirOwnCounters(t *testing.T) {
	s := newScene(t, onePlan(rule("wide", "fixed-window 100/m"), rule("narrow", "fixed-window 6/m")))
	assert.Equal(t, 6, s.granted(acme(1), 10))
	s.left(94, 0)
}

func TestGlobalLimitIsSharedByAllPlans(t *testing.T) {
	s := newScene(t, &engine.Policy{
		DefaultPlan: "free", Global: rules{rule("site", "fixed-window 3/m")},
		Plans: plans{"free": nil, "pro": nil}, Tenants: tenants{"acme": {Plan: "pro"}},
	})
	assert.Equal(t, 2, s.granted(engine.Request{Tenant: "other"}, 2))
	assert.Equal(t, 1, s.granted(acme(1), 2))
}

func TestBindingLimit(t *testing.T) {
	p := onePlan(rule("first", "fixed-window 2/m"), rule("second", "fixed-window 2/m"), weighted("tokens", "10/s burst=1000"))
	s := newScene(t, p)
	assert.Equal(t, engine.Result{Allowed: true, Name: "tokens", Quota: 1000, Remaining: 400, Window: 100 * time.Second, ResetAfter: time.Minute},
		public(*s.allow(acme(600))), "the lowest share binds, not the lowest count")
	assert.Equal(t, "first", s.allow(acme(400)).Name)
	s.deny(acme(600), "first", time.Minute)
	s.deny(acme(601), "tokens", time.Minute+100*time.Millisecond)

	p.Global = rules{rule("site", "fixed-window 2/m")}
	s = newScene(t, p)
	assert.Equal(t, "site", s.allow(acme(500)).Name)
	s.allow(acme(1))
	assert.Equal(t, engine.Result{Name: "site", Quota: 2, Window: time.Minute, RetryAfter: time.Minute, ResetAfter: time.Minute},
		public(s.take(acme(1))))

	// Neither an int64 product nor a float64 quotient tells these shares apart.
	s = newScene(t, onePlan(rule("a", "calendar 1000000000000/day"), rule("b", "calendar 999999999999/day")))
	assert.Equal(t, "b", s.allow(acme(1)).Name)

	assert.Equal(t, engine.Result{Allowed: true}, public(newScene(t, onePlan()).take(acme(1))))
}

func TestRoutesMatchWholeSegments(t *testing.T) {
	s := newScene(t, onePlan(engine.Rule{Name: "closed", Limit: "0/s", Routes: []string{"/search", "/v1/files/"}}))
	for route, applies := range map[string]bool{
		"/search": true, "/search/": true, "/search/a/b": true, "/v1/files": true, "/v1/files/7": true,
		"/searching": false, "/Search": false, "/a/search": false, "/v1": false, "/v1/files2": false, "/": false, "": false,
	} {
		assert.Equal(t, applies, !s.take(engine.Request{Route: route}).Allowed, route)
	}
}

func TestManyLimitsOnSeparateRoutes(t *testing.T) {
	var many rules
	for i := range 40 {
		n := strconv.Itoa(i)
		many = append(many, engine.Rule{Name: n, Limit: "fixed-window 5/m", Weighted: true, Routes: []string{"/" + n}})
	}
	s := newScene(t, onePlan(many...))
	r := engine.Request{Route: "/39", Cost: 5}
	res := s.allow(r)
	s.deny(r, "39", time.Minute)
	require.NoError(t, s.Settle(t.Context(), res, 0))
	s.allow(r)
}

func TestShadowLimit(t *testing.T) {
	s := newScene(t, onePlan(engine.Rule{Name: "trial", Limit: "fixed-window 5/m", Weighted: true, Shadow: true}, weighted("real", "fixed-window 9/m")))
	res := s.allow(acme(4))
	assert.Equal(t, "real", res.Name, "a shadow never binds")
	assert.Empty(t, res.Shadow)
	res = s.allow(acme(2))
	assert.Equal(t, "trial", res.Shadow)
	s.left(1, 3)
	require.NoError(t, s.Settle(t.Context(), res, 5))
	s.left(1, 0)
	assert.Empty(t, s.deny(acme(1), "real", time.Minute).Shadow)
	assert.Equal(t, "trial", s.deny(acme(2), "real", time.Minute).Shadow)
	s.left(1, 0)
}

func TestUnknownTenant(t *testing.T) {
	s := newScene(t, &engine.Policy{Plans: plans{"free": nil}})
	assert.Equal(t, engine.Result{RetryAfter: weir.Never}, public(s.take(acme(1))))
	_, err := s.Usage(t.Context(), "acme")
	require.ErrorContains(t, err, `"acme" is not listed`)
	s.set(engine.Tenant{Plan: "free"})
	s.allow(acme(1))
	require.NoError(t, s.DeleteTenant("acme"))
	s.deny(acme(1), "", weir.Never)
	assert.EqualValues(t, 2, s.Stats().UnknownTenant)
}

func TestTooLargeCostIsADenial(t *testing.T) {
	for _, limit := range append(tenPerHour(), "leaky-bucket 10/h", "in-flight 10") {
		s := newScene(t, onePlan(weighted("w", limit)))
		for _, cost := range []int64{11, math.MaxInt64} {
			assert.EqualValues(t, 10, s.deny(acme(cost), "w", weir.Never).Remaining, limit)
		}
		s.allow(acme(10))
	}
	for _, limit := range []string{"0/s", "calendar 0/day", "in-flight 0"} {
		newScene(t, onePlan(rule("none", limit))).deny(acme(1), "none", weir.Never)
	}
}

func TestBadRequests(t *testing.T) {
	s, long := newScene(t, onePlan(weighted("w", "10/h"))), strings.Repeat("x", 4097)
	for _, r := range []engine.Request{acme(-1), {Tenant: long}, user(long)} {
		res, err := s.Take(t.Context(), r)
		require.ErrorIs(t, err, weir.ErrInvalid)
		assert.False(t, res.Allowed)
		_, err = s.Peek(t.Context(), r)
		require.ErrorIs(t, err, weir.ErrInvalid)
		_, err = s.Wait(t.Context(), r)
		require.ErrorIs(t, err, weir.ErrInvalid)
	}
	_, err := s.Usage(t.Context(), long)
	require.ErrorIs(t, err, weir.ErrInvalid)
	require.ErrorIs(t, s.DeleteTenant(long), weir.ErrInvalid)
	require.ErrorContains(t, s.SetTenant(long, engine.Tenant{}), "4096")
	s.allow(acme(0))
	s.left(9)
}

func TestFullLimitForgetsNobody(t *testing.T) {
	s := newScene(t, onePlan(rule("n", "fixed-window 1/m")), engine.WithMaxKeys(4))
	s.allow(acme(1))
	for i := range 20 {
		if r := (engine.Request{Tenant: strings.Repeat("k", i)}); i < 3 {
			s.allow(r)
		} else {
			s.deny(r, "n", time.Second)
		}
	}
	s.deny(acme(1), "n", time.Minute)
	s.pass(time.Minute)
	s.allow(engine.Request{Tenant: "late"})
}

func TestListedTenantIsLetInPastTheBound(t *testing.T) {
	p := onePlan(engine.Rule{Name: "user", Limit: "5/h", Per: "subject", Routes: []string{"/u"}}, rule("n", "fixed-window 2/m"))
	p.Tenants = tenants{"acme": {}}
	s := newScene(t, p, engine.WithMaxKeys(1))
	s.allow(engine.Request{Tenant: "first", Route: "/u"})
	s.deny(engine.Request{Tenant: "second"}, "n", time.Second)
	s.deny(engine.Request{Tenant: "acme", Route: "/u"}, "user", time.Second)
	assert.Equal(t, 2, s.granted(acme(1), 5))
	require.NoError(t, s.SetTenant("second", engine.Tenant{}))
	assert.Equal(t, 2, s.granted(engine.Request{Tenant: "second"}, 5))
}

func TestBadOptions(t *testing.T) {
	for want, opts := range map[string][]engine.Option{
		"WithMaxKeys":        {engine.WithMaxKeys(0)},
		"WithClock":          {engine.WithClock(nil)},
		"WithStore":          {engine.WithStore(nil)},
		"WithErrorHandler":   {engine.WithErrorHandler(nil)},
		"needs a path":       {engine.WithSnapshot("", 0)},
		"-1s":                {engine.WithSnapshot(t.TempDir()+"/s", -time.Second)},
		"cannot be combined": {engine.WithSnapshot(t.TempDir()+"/s", 0), engine.WithStore(new(recorder))},
	} {
		e, err := engine.New(onePlan(), opts...)
		assert.ErrorContains(t, err, want)
		assert.Nil(t, e)
	}
}

func TestMadeUpSubjectsShutNoListedTenantOut(t *testing.T) {
	for _, flooder := range []string{"listed", "unlisted"} {
		p := onePlan(perSubject("user", "fixed-window 1/h"))
		p.Tenants = tenants{"listed": {}, "acme": {}}
		for i := range 200 {
			p.Tenants[strconv.Itoa(i)] = engine.Tenant{}
		}
		s := newScene(t, p, engine.WithMaxKeys(1000))
		send := func(tenant string, subjects int) (granted int) {
			for i := range subjects {
				granted += s.granted(engine.Request{Tenant: tenant, Subject: strconv.Itoa(i)}, 1)
			}
			return granted
		}
		held := send(flooder, 10_000)
		assert.Equal(t, 1000, held)
		assert.True(t, s.peek(user("new")).Allowed)
		s.allow(user("new"))
		s.deny(engine.Request{Tenant: "stranger"}, "user", time.Second)
		second := send("0", 1000)
		assert.Less(t, second, 125/2, "a second flood leaves most of the spare keys")
		for i := 1; i < 200; i++ {
			held += send(strconv.Itoa(i), 1)
		}
		assert.Equal(t, 1125, held+1+second)

		s.pass(time.Hour)
		assert.Equal(t, 1000, send("stranger", 2000), "idle keys make room again")
	}
}

func TestEachLimitOfARecordHasItsOwnBound(t *testing.T) {
	s := newScene(t, onePlan(rule("month", "calendar 9/month"), engine.Rule{Name: "a", Limit: "1/s", Routes: []string{"/a"}}), engine.WithMaxKeys(3))
	for _, tenant := range []string{"1", "2", "3"} {
		s.allow(engine.Request{Tenant: tenant, Route: "/a"})
	}
	s.pass(time.Minute)
	s.deny(engine.Request{Tenant: "4", Route: "/a"}, "month", time.Second)
}

func TestShadowCalendarCountsWhatPassed(t *testing.T) {
	s := newScene(t, onePlan(engine.Rule{Name: "q", Limit: "calendar 10/day", Weighted: true, Shadow: true}))
	require.Equal(t, 25, s.granted(acme(1), 25))
	assert.EqualValues(t, 15, s.Stats().Plans[0].Limits[0].ShadowDenied)
	require.NoError(t, s.Settle(t.Context(), s.allow(acme(40)), 0))
	s.reload(onePlan(rule("q", "calendar 30/day")))
	s.left(5)
}

// A tenant that is swept, and returns while its array is being moved, must not be left behind.
func TestTenantsThatReturnDuringAMoveKeepTheirUsage(t *testing.T) {
	const tenants, rounds = 60_000, 2
	s := newScene(t, onePlan(rule("once", "fixed-window 1/s")))
	for round := range rounds {
		for _, want := range []bool{true, false} {
			for i := range tenants {
				// Every other tenant is new, which keeps the arrays filling.
				id := strconv.Itoa(1e6 + i + i%2*round*tenants)
				if res := s.take(engine.Request{Tenant: id}); res.Allowed != want {
					t.Fatalf("round %d, tenant %s: allowed is %v", round, id, res.Allowed)
				}
			}
		}
		s.pass(time.Second)
	}
}
