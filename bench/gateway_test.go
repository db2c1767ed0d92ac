package bench

import (
	"context"
	"fmt"
	"runtime"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/weir/weir/bench/internal/impl"
	"github.com/weir/weir/engine"
)

// BenchmarkGateway decides a tenant's limit and two finer ones. In the plan "subjects" those
// are per subject. In the others they are per two labels, and one of them has routes.
func BenchmarkGateway(b *testing.B) {
	ctx := context.Background()
	for _, tenants := range []keyCount{1000, millions(1)} {
		for _, routes := range []int{0, 5, 500} {
			rules, r := threeLimits(), engine.Request{Subject: "user"}
			name := "subjects"
			if rules[0].Per, rules[1].Per = "subject", "subject"; routes > 0 {
				name, rules[0].Per, rules[1].Per = fmt.Sprint(routes, "-routes"), "model,region", "model,region"
				r = engine.Request{Method: "POST", Route: "/kind3/42/posts"}.With("model", "large").With("region", "eu")
			}
			for i := range routes {
				rules[1].Routes = append(rules[1].Routes, fmt.Sprintf("POST /kind%d/{id}/posts", i))
			}
			var e *engine.Engine
			var lookups []string
			take := func(tenant string) bool {
				r := r
				r.Tenant = tenant
				res, err := e.Take(ctx, r)
				return err == nil && res.Allowed
			}
			b.Run(fmt.Sprintf("tenants=%s/plan=%s", tenants, name), func(b *testing.B) {
				if e == nil {
					var err error
					e, err = engine.New(&engine.Policy{DefaultPlan: "p", Labels: []string{"model", "region"}, Plans: map[string][]engine.Rule{"p": rules}})
					require.NoError(b, err)
					r.Cost = impl.Granting().N() / 24 // so that no bucket goes idle
					for i := range int(tenants) {
						require.True(b, take(impl.Key16(i)))
					}
					r.Cost, r.Tenant, lookups = 0, impl.Key16(0), impl.Lookups(impl.Uniform(int(tenants)), impl.Key16)
					usage, err := e.Inspect(ctx, r)
					require.NoError(b, err)
					require.Positive(b, usage[1].Used, "the route must match")
					runtime.GC()
				}
				inChunks(b, take, false, lookups)
			})
		}
	}
}

// BenchmarkPeekBatch asks about 200 tenants at a time. Its ns/op is for one of them.
func BenchmarkPeekBatch(b *testing.B) {
	const size = 200
	ctx := context.Background()
	for _, tenants := range []keyCount{1000, millions(1)} {
		var e *engine.Engine
		var lookups []string
		run := func(name string, ask func(rs []engine.Request, ok []bool)) {
			b.Run(fmt.Sprintf("impl=%s/tenants=%s", name, tenants), func(b *testing.B) {
				if e == nil {
					e, lookups = tenantPlan().engine(b, tenants, true), impl.Lookups(impl.Uniform(int(tenants)), impl.Key16)
					runtime.GC()
				}
				rs, ok, calls, granted := make([]engine.Request, size), make([]bool, size), 0, 0
				for b.Loop() {
					for i := range rs {
						rs[i].Tenant = lookups[(calls+i)%len(lookups)]
					}
					ask(rs, ok)
					for _, allowed := range ok {
						if calls++; allowed {
							granted++
						}
					}
				}
				reportCalls(b, calls, granted, false)
			})
		}
		run("peek", func(rs []engine.Request, ok []bool) {
			for i := range rs {
				res, err := e.Peek(ctx, rs[i])
				ok[i] = err == nil && res.Allowed
			}
		})
		run("batch", func(rs []engine.Request, ok []bool) { require.NoError(b, e.PeekBatch(ctx, rs, ok)) })
	}
}
