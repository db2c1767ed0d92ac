//go:build !race

package engine_test

import (
	"fmt"
	"runtime"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/weir/weir/engine"
)

func TestKnownKeysDoNotAllocate(t *testing.T) {
	few := rules{
		{Name: "tokens", Limit: "100000/h", Weighted: true, Per: "subject"},
		weighted("day", "calendar 100000/day"), perSubject("busy", "in-flight 5"),
	}
	sixteen := append(repeated(4, perSubject("ring", "sliding-window 9000/h")), few...)
	sixteen = append(sixteen, repeated(4, rule("fixed", "fixed-window 9000/h"))...)
	sixteen = append(sixteen, repeated(4, rule("log", "sliding-log 2000/h"))...)
	sixteen = append(sixteen, engine.Rule{Name: "trial", Limit: "1/h", Shadow: true})
	for _, plan := range []rules{few, sixteen} {
		for _, size := range [][2]int{{4, 0}, {4, 36}, {4, 122}, {4, 123}, {4, 4096}, {4096, 4096}} {
			t.Run(fmt.Sprint(len(plan), " limits, key ", size), func(t *testing.T) {
				r := engine.Request{Tenant: strings.Repeat("t", size[0]), Subject: strings.Repeat("s", size[1]), Cost: 3}
				p := onePlan(plan...)
				p.Tenants = tenants{r.Tenant: {Zone: "Europe/Berlin", Overrides: limits{"tokens": "200000/h"}}}
				s, ctx := newScene(t, p), t.Context()
				s.allow(r)
				tooMuch := r
				tooMuch.Cost = 100_000
				check := func(name string, f func() bool) {
					ok := true
					assert.Zero(t, testing.AllocsPerRun(100, func() { s.pass(time.Microsecond); ok = f() && ok }), name)
					assert.True(t, ok, name)
				}
				check("Peek", func() bool { res, err := s.Peek(ctx, r); return err == nil && res.Allowed })
				check("denied Take", func() bool { res, err := s.Take(ctx, tooMuch); return err == nil && res.Name == "day" && !res.Allowed })
				for _, actual := range []int64{1, 3, 5} {
					check("Take, Settle and Finish", func() bool {
						res, err := s.Take(ctx, r)
						return err == nil && res.Allowed && s.Settle(ctx, &res, actual) == nil && s.Finish(ctx, &res) == nil
					})
				}
			})
		}
	}
}

func liveHeap() float64 {
	runtime.GC()
	runtime.GC()
	var m runtime.MemStats
	runtime.ReadMemStats(&m)
	return float64(m.HeapAlloc)
}

func TestMemoryPerTenant(t *testing.T) {
	const n = 50_000
	// perTenant makes one request for each tenant, which is listed if settings is not nil.
	perTenant := func(settings func(i int) engine.Tenant) float64 {
		before := liveHeap()
		s := newScene(t, onePlan(rule("burst", "10/s"), rule("hour", "fixed-window 500/h"), rule("month", "calendar 10000/month")))
		for i := range n {
			id := fmt.Sprintf("tenant-%09d", i)
			if settings != nil {
				require.NoError(t, s.SetTenant(id, settings(i)))
			}
			s.allow(engine.Request{Tenant: id})
		}
		defer runtime.KeepAlive(s)
		return (liveHeap() - before) / n
	}
	unlisted := perTenant(nil)
	listed := perTenant(func(int) engine.Tenant { return engine.Tenant{Plan: "free"} })
	one := perTenant(func(i int) engine.Tenant {
		return engine.Tenant{Overrides: limits{"month": "calendar " + strconv.Itoa(20_000+i) + "/month"}}
	})
	three := perTenant(func(i int) engine.Tenant {
		own := strconv.Itoa(20_000 + i)
		return engine.Tenant{Overrides: limits{"burst": own + "/s", "hour": "fixed-window " + own + "/h", "month": "calendar " + own + "/month"}}
	})
	t.Logf("bytes a tenant: unlisted %.0f, listed %.0f, one override %.0f, three overrides %.0f", unlisted, listed, one, three)
	assert.Less(t, unlisted, 3*100.0, "three keys, and nothing else")
	assert.Less(t, listed-unlisted, 128.0, "its id and an entry in the map")
	assert.Less(t, one-listed, 1000.0)
	assert.Less(t, three-listed, 1000.0)
}
