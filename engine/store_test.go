package engine_test

import (
	"context"
	"errors"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/weir/weir"
	"github.com/weir/weir/engine"
)

var (
	errStoreDown = errors.New("the store is down")
	errInexact   = errors.New("the store cannot count that high")
)

// recorder is a Store that keeps its calls, and answers as if nothing had been used.
type recorder struct {
	calls    []engine.Call
	down     bool
	fallback engine.Fallback
	replicas int
	features engine.Feature
}

func (r *recorder) Do(ctx context.Context, call *engine.Call) error {
	if call.Op == engine.OpValidate {
		call.Replicas, call.Features = r.replicas, r.features
		for _, c := range call.Checks {
			if c.N > 1000 {
				return errInexact
			}
		}
		return nil
	}
	if r.down || ctx.Err() != nil {
		call.Fallback = r.fallback
		return errStoreDown
	}
	for i := range call.Checks {
		c := &call.Checks[i]
		if c.Allowed = c.Cost <= c.Burst; c.Allowed {
			c.Remaining = c.Burst - c.Cost
		} else {
			c.Remaining, c.RetryAfter = c.Burst, weir.Never
		}
		if call.Op == engine.OpTake {
			c.Receipt = "for " + c.Name
		}
	}
	r.calls = append(r.calls, *call)
	return nil
}

func TestStoreIsSentEveryLimit(t *testing.T) {
	store := &recorder{features: engine.FeatureUsed}
	p := onePlan(perSubject("user", "sliding-window 8/m slots=4"), weighted("Month", "calendar 100/month"))
	p.Global, p.Tenants = rules{rule("site", "5/s burst=50")}, tenants{"acme": {BillingDay: 15}}
	s := newScene(t, p, engine.WithStore(store))
	assert.Equal(t, engine.Result{Allowed: true, Name: "Month", Quota: 100, Remaining: 40, Window: 31 * day},
		public(s.take(engine.Request{Tenant: "acme", Subject: "u", Cost: 60})))
	require.Len(t, store.calls, 1)
	call := store.calls[0]
	assert.Equal(t, []any{engine.OpTake, "acme", "u"}, []any{call.Op, call.Tenant, call.Subject})
	assert.WithinDuration(t, s.Now(), call.Now, 0)
	var sent [][]any
	for _, c := range call.Checks {
		sent = append(sent, []any{c.Scope, c.Algorithm, int(c.N), int(c.Burst), c.Period, c.Slots, int(c.Cost)})
	}
	assert.Equal(t, [][]any{
		{engine.ScopeGlobal, "token-bucket", 5, 50, time.Second, 0, 1},
		{engine.ScopeSubject, "sliding-window", 8, 8, time.Minute, 4, 1},
		{engine.ScopeTenant, "calendar", 100, 100, time.Duration(0), 0, 60},
	}, sent)
	assert.Equal(t, "month:calendar/month:t", call.Checks[2].ID)
	_, end := call.Checks[2].Calendar(call.Now)
	assert.Equal(t, 14*day, end.Sub(call.Now))

	s.deny(acme(101), "Month", weir.Never)
	_, err := s.Wait(t.Context(), acme(101))
	require.ErrorIs(t, err, weir.ErrTooCostly)
	store.calls = nil
	s.peek(acme(1))
	s.left(50, 100)
	require.Len(t, store.calls, 2)
	assert.Equal(t, []engine.Op{engine.OpPeek, engine.OpPeek}, []engine.Op{store.calls[0].Op, store.calls[1].Op})
}

func TestStoreGetsItsReceiptsBackOnce(t *testing.T) {
	store := new(recorder)
	s := newScene(t, onePlan(rule("calls", "9/s"), weighted("tokens", "100/m"), rule("busy", "in-flight 2")), engine.WithStore(store))
	res := s.allow(acme(30))
	s.set(engine.Tenant{Overrides: limits{"tokens": "200/m"}})
	for range 2 {
		require.NoError(t, s.Settle(cancelled(t), res, 10))
		require.NoError(t, s.Finish(cancelled(t), res))
	}
	var sent [][]any
	for _, call := range store.calls[1:] {
		for _, c := range call.Checks {
			sent = append(sent, []any{call.Op, c.Receipt, int(c.Cost), int(c.N)})
		}
	}
	assert.Equal(t, [][]any{{engine.OpSettle, "for tokens", -20, 200}, {engine.OpFinish, "for busy", 1, 2}}, sent)

	res = s.allow(acme(30))
	store.down = true
	require.ErrorIs(t, s.Settle(t.Context(), res, 10), errStoreDown)
	require.ErrorIs(t, s.Finish(t.Context(), res), errStoreDown)
}

func TestStoreFallbacks(t *testing.T) {
	for fallback, c := range map[engine.Fallback]struct {
		first   engine.Result
		granted int
	}{
		engine.FallbackAllow: {engine.Result{Allowed: true}, 20},
		engine.FallbackDeny:  {engine.Result{RetryAfter: time.Second}, 0},
		engine.FallbackLocal: {engine.Result{Allowed: true, Name: "n", Remaining: 2, Window: time.Minute, ResetAfter: time.Minute}, 3},
	} {
		store := &recorder{down: true, fallback: fallback, replicas: 4, features: engine.FeatureUsed}
		s := newScene(t, onePlan(weighted("n", "fixed-window 12/m"), rule("busy", "in-flight 40")), engine.WithStore(store))
		res := s.take(acme(1))
		got := public(res)
		got.Quota, c.first.StoreErr = 0, errStoreDown
		assert.Equal(t, c.first, got)
		_, err := s.Usage(t.Context(), "acme")
		require.ErrorIs(t, err, errStoreDown)

		store.down = false
		require.NoError(t, s.Settle(t.Context(), &res, 0))
		require.NoError(t, s.Finish(t.Context(), &res))
		assert.Empty(t, store.calls, "the store is not asked to undo what it never charged")
		store.down = true
		assert.Equal(t, c.granted, s.granted(acme(1), 20))
		store.down = false
		require.NoError(t, s.allow(acme(1)).StoreErr)
		assert.EqualValues(t, 21, s.Stats().StoreErrors)
	}
}

func TestLocalFallbackDividesABucket(t *testing.T) {
	s := newScene(t, onePlan(rule("n", "2/s burst=8")), engine.WithStore(&recorder{down: true, fallback: engine.FallbackLocal, replicas: 4}))
	assert.Equal(t, 2, s.granted(acme(1), 9))
	s.deny(acme(1), "n", 2*time.Second)
}

func TestStoreMayRefuseALimit(t *testing.T) {
	store, huge := engine.WithStore(&recorder{features: engine.FeatureUsed}), onePlan(rule("n", "1001/s"))
	_, err := engine.New(huge, store)
	require.ErrorIs(t, err, errInexact)
	s := newScene(t, onePlan(rule("n", "10/s")), store)
	require.ErrorIs(t, s.Reload(huge), errInexact)
	require.ErrorIs(t, s.SetTenant("acme", engine.Tenant{Overrides: limits{"n": "1001/s"}}), errInexact)
	s.left(10)
}

func TestAStoreWithoutFeaturesRefusesPoliciesThatNeedThem(t *testing.T) {
	for need, r := range map[string]engine.Rule{
		"limits per label": {Name: "n", Limit: "9/h", Per: "ip"},
		"named costs":      {Name: "n", Limit: "9/h", Cost: "out"},
		"lockouts":         {Name: "n", Limit: "9/h", Lockout: "1h"},
		"alerts":           {Name: "n", Limit: "calendar 9/day", AlertAt: []int{50}},
	} {
		for _, p := range []*engine.Policy{
			{Plans: plans{"free": nil, "unused": {r}}},
			{Plans: plans{"free": nil}, Global: rules{r}},
		} {
			p.Labels, p.Costs = []string{"ip"}, []string{"out"}
			store := engine.WithStore(new(recorder))
			_, err := engine.New(p, store)
			require.ErrorIs(t, err, errors.ErrUnsupported)
			require.ErrorContains(t, err, need)
			s := newScene(t, onePlan(rule("old", "5/h")), store)
			require.ErrorIs(t, s.Reload(p), errors.ErrUnsupported)
			require.Error(t, s.SetTenant("acme", engine.Tenant{Plan: "unused"}))
			assert.Equal(t, "old", s.peek(acme(1)).Name)
		}
	}
}

func TestAStoreWithoutFeaturesIsSentNothingNew(t *testing.T) {
	p := onePlan(weighted("tokens", "100/m"), rule("busy", "in-flight 2"),
		engine.Rule{Name: "large", Limit: "9/h", When: map[string][]string{"model": {"large"}}, Routes: []string{"POST /{id}"}},
		engine.Rule{Name: "trial", Limit: "9/h", Shadow: true, Lockout: "1h"})
	p.Labels, p.Costs = []string{"model"}, []string{"out"}
	store, ctx, r := new(recorder), t.Context(), acme(5).With("model", "large").WithCost("out", 3)
	r.Route = "POST /7"
	s := newScene(t, p, engine.WithStore(store))

	second := func(_ any, err error) error { return err }
	for _, err := range []error{
		second(s.Charge(ctx, r)), second(s.Inspect(ctx, r)), second(s.Usage(ctx, "acme")),
		s.Reset(ctx, r, "tokens"), s.Credit(ctx, r, "tokens", 1),
		s.PeekBatch(ctx, []engine.Request{r}, make([]bool, 1)),
	} {
		require.ErrorIs(t, err, errors.ErrUnsupported)
	}
	assert.Empty(t, store.calls)

	s.peek(r)
	res := must(s.Wait(ctx, r))
	require.NoError(t, s.SettleCost(ctx, &res, "out", 9))
	require.NoError(t, s.Settle(ctx, &res, 9))
	require.NoError(t, s.Cancel(ctx, &res))
	var ops []engine.Op
	for _, call := range store.calls {
		ops = append(ops, call.Op)
		assert.Nil(t, call.Batch)
		for _, c := range call.Checks {
			assert.False(t, c.Labels != nil || c.Probe || c.Watched, "%+v", c)
		}
	}
	assert.Equal(t, []engine.Op{engine.OpPeek, engine.OpTake, engine.OpSettle, engine.OpSettle, engine.OpFinish}, ops)
}
