package bench

import (
	"context"
	"fmt"
	"runtime"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"golang.org/x/time/rate"

	"github.com/weir/weir/bench/internal/impl"
	"github.com/weir/weir/engine"
)

// threeLimits is a tenant's bucket, fixed window and calendar, none of which runs out.
func threeLimits() []engine.Rule {
	return []engine.Rule{
		{Name: "burst", Limit: impl.Granting().String(), Weighted: true},
		{Name: "day", Limit: "fixed-window 1500000000/d"},
		{Name: "month", Limit: "calendar 1500000000/month"},
	}
}

// enginePlan is a policy's limits, and whether they grant the calls after the first.
type enginePlan struct {
	name        string
	global, own []engine.Rule
	deny        bool
}

func tenantPlan() enginePlan { return enginePlan{name: "tenant", own: threeLimits()} }

func nestedPlan() enginePlan {
	return enginePlan{
		name:   "nested",
		global: []engine.Rule{{Name: "site", Limit: "fixed-window 1000000000000/d"}},
		own:    []engine.Rule{threeLimits()[2], {Name: "user", Limit: impl.Granting().String(), Weighted: true, Per: "subject"}},
	}
}

func spentPlan() enginePlan {
	p := enginePlan{name: "spent", own: threeLimits(), deny: true}
	p.own[2].Limit = "calendar 1/month"
	return p
}

// engine returns an Engine in which every tenant has usage. The tenants are listed
// in the policy, or left to its default plan.
func (p enginePlan) engine(tb testing.TB, tenants keyCount, listed bool) *engine.Engine {
	policy := &engine.Policy{
		DefaultPlan: "plan", Global: p.global,
		Plans: map[string][]engine.Rule{"plan": p.own}, Tenants: map[string]engine.Tenant{},
	}
	for i := 0; listed && i < int(tenants); i++ {
		policy.Tenants[impl.Key16(i)] = engine.Tenant{Plan: "plan"}
	}
	e, err := engine.New(policy)
	require.NoError(tb, err)
	// An hour's worth, so that no bucket goes idle.
	for i := range int(tenants) {
		res, err := e.Take(context.Background(), engine.Request{Tenant: impl.Key16(i), Subject: "user", Cost: impl.Granting().N() / 24})
		require.True(tb, err == nil && res.Allowed)
	}
	return e
}

func takeOn(e *engine.Engine) func(string) bool {
	ctx := context.Background()
	return func(tenant string) bool {
		res, err := e.Take(ctx, engine.Request{Tenant: tenant, Subject: "user"})
		return err == nil && res.Allowed
	}
}

// threeInOneEntry is the fastest glue around x/time/rate: one lookup, and one reading
// of the clock. It charges its limiters in turn, which is less than all or nothing.
func threeInOneEntry(tenants keyCount, deny bool) func(string) bool {
	var entries sync.Map
	last := impl.Granting()
	if deny {
		last = impl.Denying()
	}
	allow := func(tenant string) bool {
		entry, ok := entries.Load(tenant)
		if !ok {
			limiters := [3]*rate.Limiter{impl.NewXRate(impl.Granting()), impl.NewXRate(impl.Granting()), impl.NewXRate(last)}
			entry, _ = entries.LoadOrStore(tenant, &limiters)
		}
		now := time.Now()
		for _, l := range entry.(*[3]*rate.Limiter) {
			if !l.AllowN(now, 1) {
				return false
			}
		}
		return true
	}
	for i := range int(tenants) {
		allow(impl.Key16(i))
	}
	return allow
}

// BenchmarkEngine decides three limits a call. With -cpu 2 it runs two goroutines, and
// its ns/op is wall time over both's calls.
func BenchmarkEngine(b *testing.B) {
	for _, tenants := range []keyCount{1000, millions(1) / 10, millions(1)} {
		run := func(name string, p enginePlan, build func(b *testing.B) func(string) bool) {
			var allow func(string) bool
			var lookups []string
			b.Run(fmt.Sprintf("impl=%s/tenants=%s/plan=%s", name, tenants, p.name), func(b *testing.B) {
				if allow == nil {
					allow, lookups = build(b), impl.Lookups(impl.Uniform(int(tenants)), impl.Key16)
					runtime.GC()
				}
				inChunks(b, lookups, allow, p.deny)
			})
		}
		for _, p := range []enginePlan{tenantPlan(), nestedPlan(), spentPlan()} {
			run("weir", p, func(b *testing.B) func(string) bool { return takeOn(p.engine(b, tenants, true)) })
			if p.global == nil {
				run("xrate-one-entry", p, func(*testing.B) func(string) bool { return threeInOneEntry(tenants, p.deny) })
			}
		}
		run("weir-default-plan", tenantPlan(), func(b *testing.B) func(string) bool {
			return takeOn(tenantPlan().engine(b, tenants, false))
		})
	}
}

// inChunks calls allow for the lookups, on GOMAXPROCS goroutines that start evenly spread.
func inChunks(b *testing.B, lookups []string, allow func(string) bool, deny bool) {
	var started, granted atomic.Int64
	b.ReportAllocs()
	b.ResetTimer()
	b.RunParallel(func(pb *testing.PB) {
		chunks, n := len(lookups)/impl.Chunk, int64(0)
		for chunk := int(started.Add(1)-1) * chunks / runtime.GOMAXPROCS(0); pb.Next(); chunk++ {
			for _, tenant := range lookups[chunk%chunks*impl.Chunk:][:impl.Chunk] {
				if allow(tenant) {
					n++
				}
			}
		}
		granted.Add(n)
	})
	b.StopTimer()
	reportCalls(b, b.N*impl.Chunk, int(granted.Load()), deny)
}

// BenchmarkSetTenant gives tenants that have usage another rate.
func BenchmarkSetTenant(b *testing.B) {
	for _, tenants := range []keyCount{1000, millions(1)} {
		b.Run(fmt.Sprint("tenants=", tenants), func(b *testing.B) {
			e, lookups := tenantPlan().engine(b, tenants, true), impl.Lookups(impl.Uniform(int(tenants)), impl.Key16)
			b.ReportAllocs()
			for i := 0; b.Loop(); i++ {
				own := map[string]string{"burst": fmt.Sprintf("%d/d burst=1500000000", 800_000+i%1009)}
				require.NoError(b, e.SetTenant(lookups[i%len(lookups)], engine.Tenant{Overrides: own}))
			}
		})
	}
}
