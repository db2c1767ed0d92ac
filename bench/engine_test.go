package bench

import (
	"context"
	"fmt"
	"os"
	"runtime"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"golang.org/x/time/rate"

	"github.com/weir/weir"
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

// enginePlan is a policy's limits, and which of them denies the calls after the first.
type enginePlan struct {
	name        string
	global, own []engine.Rule
	deniedBy    string
}

func tenantPlan() enginePlan { return enginePlan{name: "tenant", own: threeLimits()} }

func nestedPlan() enginePlan {
	return enginePlan{
		name:   "nested",
		global: []engine.Rule{{Name: "site", Limit: "fixed-window 1000000000000/d"}},
		own:    []engine.Rule{threeLimits()[2], {Name: "user", Limit: impl.Granting().String(), Weighted: true, Per: "subject"}},
	}
}

// spentPlan is denied by its last limit, a calendar.
func spentPlan() enginePlan {
	p := enginePlan{name: "spent", own: threeLimits(), deniedBy: "month"}
	p.own[2].Limit = "calendar 1/month"
	return p
}

// drainedPlan is denied by its first limit, a bucket.
func drainedPlan() enginePlan {
	p := enginePlan{name: "drained", own: threeLimits(), deniedBy: "burst"}
	p.own[0] = engine.Rule{Name: "burst", Limit: impl.Denying().String()}
	return p
}

// labelsPlan counts two of its three limits per two labels.
func labelsPlan() enginePlan {
	p := enginePlan{name: "labels", own: threeLimits()}
	p.own[0].Per = "model,region"
	p.own[1].Per = "model,region"
	return p
}

// examplePlan is the global limit and the default plan of examples/policy.yaml, with numbers
// so high that they grant every call.
func examplePlan(tb testing.TB) enginePlan {
	text, err := os.ReadFile("../examples/policy.yaml")
	require.NoError(tb, err)
	policy, err := engine.ParsePolicy(text)
	require.NoError(tb, err)
	p := enginePlan{name: "example", global: policy.Global, own: policy.Plans[policy.DefaultPlan]}
	raised := map[string]string{
		"site":  "1000000000/s",
		"burst": "token-bucket 1000000/s burst=2000000",
		"user":  "sliding-window 1000000/m",
		"month": "calendar 1500000000/month",
	}
	for _, rules := range [][]engine.Rule{p.global, p.own} {
		for i := range rules {
			if limit, ok := raised[rules[i].Name]; ok {
				rules[i].Limit = limit
			}
		}
	}
	return p
}

func (p enginePlan) hasLabels() bool { return p.own[0].Per == "model,region" }

// engine returns an Engine in which every tenant has usage. The tenants are listed
// in the policy, or left to its default plan.
func (p enginePlan) engine(tb testing.TB, tenants keyCount, listed bool) *engine.Engine {
	policy := &engine.Policy{
		DefaultPlan: "plan", Global: p.global,
		Plans: map[string][]engine.Rule{"plan": p.own}, Tenants: map[string]engine.Tenant{},
	}
	if p.hasLabels() {
		policy.Labels = []string{"model", "region"}
	}
	for i := 0; listed && i < int(tenants); i++ {
		policy.Tenants[impl.Key16(i)] = engine.Tenant{Plan: "plan"}
	}
	e, err := engine.New(policy)
	require.NoError(tb, err)
	var r engine.Request
	for i := range int(tenants) {
		// An hour's worth, so that no bucket goes idle.
		r = engine.Request{Tenant: impl.Key16(i), Subject: "user", Cost: impl.Granting().N() / 24}
		if p.hasLabels() {
			r = r.With("model", "large").With("region", "eu")
		}
		res, err := e.Take(context.Background(), r)
		require.True(tb, err == nil && res.Allowed)
	}
	if p.deniedBy != "" {
		res, err := e.Peek(context.Background(), r)
		require.NoError(tb, err)
		require.Equal(tb, p.deniedBy, res.Name)
	}
	return e
}

// takeWithLabels builds each request anew, so that With is part of the time.
func takeWithLabels(e *engine.Engine) func(string) bool {
	ctx := context.Background()
	return func(tenant string) bool {
		res, err := e.Take(ctx, engine.Request{Tenant: tenant}.With("model", "large").With("region", "eu"))
		return err == nil && res.Allowed
	}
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
// The limiter that denies has the same place as in p, and those after it are not asked.
func threeInOneEntry(tenants keyCount, p enginePlan) func(string) bool {
	var entries sync.Map
	limits := [3]weir.Limit{impl.Granting(), impl.Granting(), impl.Granting()}
	if i := slices.IndexFunc(p.own, func(r engine.Rule) bool { return r.Name == p.deniedBy }); i >= 0 {
		limits[i] = impl.Denying()
	}
	allow := func(tenant string) bool {
		entry, ok := entries.Load(tenant)
		if !ok {
			limiters := [3]*rate.Limiter{impl.NewXRate(limits[0]), impl.NewXRate(limits[1]), impl.NewXRate(limits[2])}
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
				inChunks(b, allow, p.deniedBy != "", lookups)
			})
		}
		for _, p := range []enginePlan{tenantPlan(), spentPlan(), drainedPlan()} {
			run("weir", p, func(b *testing.B) func(string) bool { return takeOn(p.engine(b, tenants, true)) })
			run("xrate-one-entry", p, func(*testing.B) func(string) bool { return threeInOneEntry(tenants, p) })
		}
		for _, p := range []enginePlan{nestedPlan(), examplePlan(b)} {
			run("weir", p, func(b *testing.B) func(string) bool { return takeOn(p.engine(b, tenants, true)) })
		}
		run("weir", labelsPlan(), func(b *testing.B) func(string) bool {
			return takeWithLabels(labelsPlan().engine(b, tenants, true))
		})
		run("weir-default-plan", tenantPlan(), func(b *testing.B) func(string) bool {
			return takeOn(tenantPlan().engine(b, tenants, false))
		})
	}
}

// inChunks calls allow on GOMAXPROCS goroutines, which start evenly spread over a list of
// lookups. They share one list, or have one each.
func inChunks(b *testing.B, allow func(string) bool, deny bool, lists ...[]string) {
	var started, granted atomic.Int64
	before := mallocs()
	b.ResetTimer()
	b.RunParallel(func(pb *testing.PB) {
		goroutine := int(started.Add(1) - 1)
		lookups := lists[goroutine%len(lists)]
		chunks, n := len(lookups)/impl.Chunk, int64(0)
		for chunk := goroutine * chunks / runtime.GOMAXPROCS(0); pb.Next(); chunk++ {
			for _, tenant := range lookups[chunk%chunks*impl.Chunk:][:impl.Chunk] {
				if allow(tenant) {
					n++
				}
			}
		}
		granted.Add(n)
	})
	b.StopTimer()
	reportAllocations(b, b.N*impl.Chunk, before)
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
