package bench

import (
	"context"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"golang.org/x/time/rate"

	"github.com/weir/weir/bench/internal/impl"
	"github.com/weir/weir/engine"
)

// BenchmarkEngine decides three token buckets for each of 100,000 tenants. The
// peers charge them one after another, which is less than all or nothing.
func BenchmarkEngine(b *testing.B) {
	tenants := 100_000
	if testing.Short() {
		tenants = 1000
	}
	lookups := impl.Lookups(impl.Uniform(tenants), impl.Key16)
	run := func(name string, build func(b *testing.B) func(tenant string) bool) {
		b.Run("impl="+name+"/tenants=100K/limits=3", func(b *testing.B) {
			allow := build(b)
			for i := range tenants {
				allow(impl.Key16(i))
			}
			b.ReportAllocs()
			granted, next := 0, 0
			for b.Loop() {
				if allow(lookups[next]) {
					granted++
				}
				if next++; next == len(lookups) {
					next = 0
				}
			}
			reportCalls(b, b.N, granted, false)
		})
	}
	run("weir", func(b *testing.B) func(string) bool { return threeOnEngine(b, tenants, tenants) })
	run("weir-default-plan", func(b *testing.B) func(string) bool { return threeOnEngine(b, tenants, 0) })
	run("xrate-syncmap", func(*testing.B) func(string) bool { return threeInThreeMaps() })
	run("xrate-one-entry", func(*testing.B) func(string) bool { return threeInOneEntry() })
}

// threeOnEngine lists some tenants in the policy, and leaves the rest to the default plan.
func threeOnEngine(b *testing.B, tenants, listed int) func(string) bool {
	limit := impl.Granting().String()
	policy := &engine.Policy{
		DefaultPlan: "plan",
		Plans: map[string][]engine.Rule{"plan": {
			{Name: "a", Limit: limit, Weighted: true}, {Name: "b", Limit: limit, Weighted: true}, {Name: "c", Limit: limit, Weighted: true},
		}},
		Tenants: map[string]engine.Tenant{},
	}
	for i := range listed {
		policy.Tenants[impl.Key16(i)] = engine.Tenant{Plan: "plan"}
	}
	e, err := engine.New(policy)
	require.NoError(b, err)
	ctx := context.Background()
	// An hour's worth, so that no key goes idle and leaves the tables.
	for i := range tenants {
		_, err := e.Take(ctx, engine.Request{Tenant: impl.Key16(i), Cost: impl.Granting().N() / 24})
		require.NoError(b, err)
	}
	return func(tenant string) bool {
		res, err := e.Take(ctx, engine.Request{Tenant: tenant})
		return err == nil && res.Allowed
	}
}

// threeInThreeMaps is the usual glue: a map of limiters for each limit.
func threeInThreeMaps() func(string) bool {
	var maps [3]sync.Map
	return func(tenant string) bool {
		for i := range maps {
			l, ok := maps[i].Load(tenant)
			if !ok {
				l, _ = maps[i].LoadOrStore(tenant, impl.NewXRate(impl.Granting()))
			}
			if !l.(*rate.Limiter).Allow() {
				return false
			}
		}
		return true
	}
}

// threeInOneEntry is the fastest glue: one lookup, and one reading of the clock.
func threeInOneEntry() func(string) bool {
	var tenants sync.Map
	return func(tenant string) bool {
		entry, ok := tenants.Load(tenant)
		if !ok {
			limit := impl.Granting()
			entry, _ = tenants.LoadOrStore(tenant, &[3]*rate.Limiter{impl.NewXRate(limit), impl.NewXRate(limit), impl.NewXRate(limit)})
		}
		now := time.Now()
		for _, l := range entry.(*[3]*rate.Limiter) {
			if !l.AllowN(now, 1) {
				return false
			}
		}
		return true
	}
}
