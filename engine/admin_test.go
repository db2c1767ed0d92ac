package engine_test

import (
	"fmt"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/weir/weir"
	"github.com/weir/weir/engine"
)

func TestCreditAndResetPayADebt(t *testing.T) {
	for _, limit := range tenPerHour() {
		s, ctx := newScene(t, onePlan(weighted("n", limit))), t.Context()
		used := func() int64 { return must(s.Inspect(ctx, acme(1)))[0].Used }
		s.allow(acme(8))
		assert.False(t, must(s.Charge(ctx, acme(7))).Allowed)
		want := int64(15)
		if limit == "sliding-log 10/h" {
			want = 10 // a log keeps no debt
		}
		assert.Equal(t, want, used(), limit)
		require.NoError(t, s.Credit(ctx, acme(1), "n", 6))
		assert.Equal(t, want-6, used(), limit)
		require.NoError(t, s.Credit(ctx, acme(1), "n", 100))
		assert.Equal(t, 10, s.granted(acme(1), 20), limit)
		require.NoError(t, s.Reset(ctx, acme(1), "N"))
		assert.Equal(t, 10, s.granted(acme(1), 20), limit)
	}
}

func TestCreditAndResetRefuseMistakes(t *testing.T) {
	s, ctx := newScene(t, onePlan(rule("n", "1/h"), rule("busy", "in-flight 1"))), t.Context()
	s.allow(acme(1))
	require.ErrorIs(t, s.Reset(ctx, acme(1), "none"), weir.ErrInvalid)
	require.ErrorIs(t, s.Credit(ctx, acme(1), "n", -1), weir.ErrInvalid)
	require.ErrorIs(t, s.Credit(ctx, acme(1), "busy", 1), weir.ErrInvalid)
	s.left(0, 0)
}

func TestCreditLosesNothingUnderTraffic(t *testing.T) {
	for _, limit := range []string{"2000/h", "sliding-window 2000/h", "sliding-log 2000/h", "calendar 2000/day"} {
		s := newScene(t, onePlan(weighted("n", limit), rule("other", "calendar 9000/day")))
		s.allow(acme(1000))
		var granted atomic.Int64
		var all sync.WaitGroup
		for range 8 {
			all.Go(func() {
				for range 50 {
					granted.Add(int64(s.granted(acme(1), 5)))
					assert.NoError(t, s.Credit(t.Context(), acme(1), "n", 1))
				}
			})
		}
		all.Wait()
		s.left(1400-granted.Load(), 8999-granted.Load())
	}
}

func TestMadeUpLabelsStayWithinTheBound(t *testing.T) {
	const bound = 64
	ctx := t.Context()
	for name, spend := range map[string]func(*scene, engine.Request){
		"Take":   func(s *scene, r engine.Request) { s.granted(r.WithCost("out", 1), 2) },
		"Charge": func(s *scene, r engine.Request) { _, _ = s.Charge(ctx, r.WithCost("out", 5)) },
		"SettleCost": func(s *scene, r engine.Request) {
			res := s.take(r)
			require.NoError(t, s.SettleCost(ctx, &res, "out", 5))
		},
	} {
		for _, c := range []struct {
			flooder        string
			global, shadow bool
		}{{"acme", false, false}, {"unlisted", false, false}, {"unlisted", true, false}, {"acme", false, true}} {
			t.Run(fmt.Sprint(name, c), func(t *testing.T) {
				p := onePlan(engine.Rule{Name: "n", Limit: "calendar 1/day", Per: "ip", Cost: "out", Lockout: "1h", Shadow: c.shadow})
				p.Labels, p.Costs, p.Tenants = []string{"ip"}, []string{"out"}, tenants{"acme": {}, "listed": {}}
				if c.global {
					p.Global, p.Plans["free"] = p.Plans["free"], nil
				}
				s, kept := newScene(t, p, engine.WithMaxKeys(bound)), 0
				for i := range 10 * bound {
					r := engine.Request{Tenant: c.flooder}.With("ip", fmt.Sprint(i))
					if spend(s, r); must(s.Inspect(ctx, r))[0].ResetAfter > 0 {
						kept++
					}
				}
				assert.Equal(t, bound, kept)
				s.allow(engine.Request{Tenant: "listed"}.With("ip", "real").WithCost("out", 1))
			})
		}
	}
}
