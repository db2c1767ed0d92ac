package weirredis_test

import (
	"context"
	"fmt"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/weir/weir"
	"github.com/weir/weir/engine"
)

// These tests hold an engine on Redis to the rules that it has in one process.

var alice = engine.Request{Tenant: "acme", Subject: "alice"}

func (e replica) inspect(r engine.Request) []engine.Usage {
	e.t.Helper()
	usage, err := e.Inspect(e.t.Context(), r)
	require.NoError(e.t, err)
	return usage
}

func (e replica) set(settings engine.Tenant) {
	e.t.Helper()
	require.NoError(e.t, e.SetTenant("acme", settings))
}

func TestBadRequestChargesNothing(t *testing.T) {
	t.Parallel()
	ctx, c := t.Context(), oneServer(t)
	p := policy(t, "plans: {p: [{name: out, cost: output, limit: 9/m}, {name: login, per: ip, limit: 1/m, lockout: 1h}]}")
	e := newReplica(t, p, withStore(t, c))
	for _, r := range []engine.Request{acme.WithCost("Output", 5), acme.With("IP", "::1")} {
		_, err := e.Take(ctx, r)
		assert.ErrorIs(t, err, weir.ErrInvalid)
	}
	assert.Empty(t, usageKeys(t, c))

	res := e.take(acme)
	assert.ErrorIs(t, e.SettleCost(ctx, &res, "ouptut", 5), weir.ErrInvalid)

	p.DefaultPlan = ""
	_, err := newReplica(t, p, withStore(t, c)).Charge(ctx, acme)
	assert.Error(t, err, "the tenant is unknown")
}

func TestUsageAndLockoutFollowATenantToAnotherPlan(t *testing.T) {
	t.Parallel()
	p := plan(t,
		"name: month, per: subject, limit: calendar 1/month, lockout: 1h",
		"name: busy, per: subject, limit: in-flight 3")
	p.Plans["q"] = p.Plans["p"]
	e := newReplica(t, p, withStore(t, oneServer(t)), engine.WithClock(newClock()))
	held := e.take(alice)
	require.False(t, e.take(alice).Allowed)
	before := e.inspect(alice)
	require.Equal(t, time.Hour, before[0].Lockout)

	e.set(engine.Tenant{Plan: "q"})
	assert.Equal(t, before, e.inspect(alice))
	assert.Equal(t, engine.LockedOut, e.take(alice).Reason())
	require.NoError(t, e.Finish(t.Context(), &held))
	assert.Zero(t, e.inspect(alice)[1].Used)
}

func TestCalendarAndPacedKeepEachOthersUsage(t *testing.T) {
	t.Parallel()
	c := oneServer(t)
	for _, per := range []string{"tenant", "subject"} {
		for from, to := range map[string]string{"calendar": "paced", "paced": "calendar"} {
			require.NoError(t, c.FlushAll(t.Context()).Err())
			p := plan(t, "name: n, weighted: true, per: "+per+", limit: "+from+" 1000/day")
			e := newReplica(t, p, withStore(t, c), engine.WithClock(newClock()))
			require.True(t, e.take(costing(1000)).Allowed)
			e.set(engine.Tenant{Overrides: map[string]string{"n": to + " 1000/day"}})
			assert.EqualValues(t, 1000, e.inspect(acme)[0].Used, "%s to %s per %s", from, to, per)
			assert.False(t, e.take(acme).Allowed)
		}
	}
}

func TestUsageOutlastsAWrongPlan(t *testing.T) {
	t.Parallel()
	p, clock := plan(t, "name: n, per: subject, limit: 10/s"), newClock()
	p.Plans["wrong"] = []engine.Rule{{Name: "other", Limit: "10/s"}}
	e := newReplica(t, p, withStore(t, oneServer(t)), engine.WithClock(clock))
	slow := engine.Tenant{Overrides: map[string]string{"n": "10/d"}}
	e.set(slow)
	require.Equal(t, 10, e.granted(alice, 11))
	e.set(engine.Tenant{Plan: "wrong"})
	clock.pass(2 * time.Minute)
	e.take(alice)
	e.set(slow)
	assert.EqualValues(t, 10, e.inspect(alice)[0].Used)
}

func TestCopyOfAResultFreesNoSecondSlot(t *testing.T) {
	t.Parallel()
	e := newReplica(t, plan(t, "name: n, limit: in-flight 2"), withStore(t, oneServer(t)))
	first, second := e.take(acme), e.take(acme)
	duplicate := first
	require.NoError(t, e.Finish(t.Context(), &first))
	require.NoError(t, e.Finish(t.Context(), &duplicate))
	assert.Equal(t, []int64{1}, e.left())
	require.NoError(t, e.Finish(t.Context(), &second))
}

func TestRefundLiftsTheLockoutThatItsGrantCaused(t *testing.T) {
	t.Parallel()
	ctx, c := t.Context(), oneServer(t)
	p := plan(t, "name: login, per: subject, limit: 5/h, lockout: 1h")
	e := newReplica(t, p, withStore(t, c), engine.WithClock(newClock()))
	var logins [6]engine.Result
	for i := range logins {
		logins[i] = e.take(alice)
	}
	require.Equal(t, engine.LockedOut, e.take(alice).Reason())
	for i := range logins {
		require.NoError(t, e.Cancel(ctx, &logins[i]))
	}
	assert.Empty(t, usageKeys(t, c))
	assert.True(t, e.take(alice).Allowed)
}

// A Take charges the global limit, and loses the tenant's to another call. A third call
// comes before the undo, and finds the global limit used up.
func TestUndoOnAClusterLeavesNoLockoutAndLosesNoAlert(t *testing.T) {
	t.Parallel()
	c, servers := threeNodes(t)
	p := policy(t, `
global: [{name: site, routes: [/a], limit: calendar 2/day, lockout: 1h, alert_at: [100]}]
plans: {p: [{name: own, limit: calendar 1/day, lockout: 1ms}]}`)
	request := func(tenant, route string) engine.Request { return engine.Request{Tenant: tenant, Route: route} }
	var sent alerts
	clock := engine.WithClock(newClock())
	other := newReplica(t, p, withStore(t, clusterOf(t, servers)), clock, sent.option())
	require.True(t, other.take(request("first", "/a")).Allowed)

	var raced atomic.Bool
	c.AddHook(onScripts(func(_ context.Context, key string, send func() error) error {
		err := send()
		if err == nil && strings.Contains(key, "{g}") && raced.CompareAndSwap(false, true) {
			assert.True(t, other.take(request("loser", "/b")).Allowed)
			assert.Equal(t, "site", other.take(request("third", "/a")).Name)
		}
		return err
	}))
	e := newReplica(t, p, withStore(t, c), clock, sent.option())
	require.Equal(t, "own", e.take(request("loser", "/a")).Name)
	require.True(t, raced.Load())

	site := other.inspect(acme)[0]
	assert.EqualValues(t, 1, site.Used)
	assert.Zero(t, site.Lockout)
	assert.True(t, other.take(request("last", "/a")).Allowed)
	assert.Len(t, sent.drain(e, other), 1)
}

func TestAlertComesOnceAcrossReplicas(t *testing.T) {
	t.Parallel()
	ctx, c, clock := t.Context(), oneServer(t), newClock()
	p := plan(t, "name: n, weighted: true, limit: calendar 10000/day, alert_at: [40]")
	var sent alerts
	var fleet [2]replica
	for i := range fleet {
		fleet[i] = newReplica(t, p, withStore(t, c), engine.WithClock(clock), sent.option())
	}
	estimate := func() int {
		for i := range 10 {
			res := fleet[i%2].take(costing(4096))
			require.NoError(t, fleet[i%2].Settle(ctx, &res, 50))
		}
		return len(sent.drain(fleet[:]...))
	}
	assert.Equal(t, 1, estimate())
	assert.Zero(t, estimate())
	require.NoError(t, fleet[1].Reset(ctx, acme, "n"))
	assert.Equal(t, 1, estimate())
	require.NoError(t, fleet[1].Credit(ctx, acme, "n", 100))
	assert.Equal(t, 1, estimate())
	clock.pass(24 * time.Hour)
	assert.Equal(t, 1, estimate())
}

func TestOnlyTheLimitThatAppliesIsSent(t *testing.T) {
	t.Parallel()
	c := oneServer(t)
	var limits []string
	for i := range 1000 {
		limits = append(limits, fmt.Sprintf("{name: m%d, when: {model: [m%[1]d]}, limit: 2/h}", i))
	}
	e := newReplica(t, policy(t, "plans: {p: ["+strings.Join(limits, ", ")+"]}"), withStore(t, c))
	r := acme.With("model", "m700")
	assert.Equal(t, 2, e.granted(r, 3))
	assert.Equal(t, "m700", e.take(r).Name)
	assert.Equal(t, []string{"weir:1:{tacme}:m700:token-bucket:t"}, usageKeys(t, c))
}
