package engine_test

import (
	"fmt"
	"runtime"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/weir/weir/engine"
)

// raceClock is frozen. The engine reads it between its steps, so what the clock
// does meanwhile happens in the midst of a call.
type raceClock struct{ meanwhile func() }

func (c *raceClock) Now() time.Time {
	if c.meanwhile != nil {
		c.meanwhile()
	}
	return time.Date(2027, 3, 10, 12, 0, 0, 0, time.UTC)
}

// raceKinds runs f for each kind of limit, whose text has a quota of n. A token
// bucket's rate changes with n too. A leaky bucket is left out: on a frozen clock
// it grants one call.
func raceKinds(t *testing.T, f func(t *testing.T, limit func(n int64) string)) {
	for _, format := range []string{
		"token-bucket %[1]d/h burst=%[1]d", "fixed-window %d/h", "sliding-window %d/h",
		"sliding-log %d/h", "calendar %d/month", "in-flight %d",
	} {
		t.Run(strings.Fields(format)[0], func(t *testing.T) {
			f(t, func(n int64) string { return fmt.Sprintf(format, n) })
		})
	}
}

func raceEngine(t *testing.T, p *engine.Policy, c *raceClock) *engine.Engine {
	e, err := engine.New(p, engine.WithClock(c))
	require.NoError(t, err)
	return e
}

// raceTake keeps a Result's slots taken until it is finished or the test ends. They would otherwise
// come back when it is collected.
func raceTake(t *testing.T, e *engine.Engine, r engine.Request) engine.Result {
	res, err := e.Take(t.Context(), r)
	assert.NoError(t, err)
	if res.HoldsSlots() {
		kept := res
		t.Cleanup(func() { assert.NoError(t, e.Finish(t.Context(), &kept)) })
	}
	return res
}

// raceUsed returns the units recorded on a limit that is not per subject.
func raceUsed(t *testing.T, e *engine.Engine, tenant, name string) int64 {
	usage, err := e.Usage(t.Context(), tenant)
	assert.NoError(t, err)
	for _, u := range usage {
		if u.Name == name {
			return u.Quota - u.Remaining
		}
	}
	t.Errorf("tenant %q has no limit %q", tenant, name)
	return 0
}

// raceSubjectUsed returns the units recorded on the limit "user". It binds because
// the cost is past its quota, and it is listed first.
func raceSubjectUsed(t *testing.T, e *engine.Engine, tenant, subject string) int64 {
	res, err := e.Peek(t.Context(), engine.Request{Tenant: tenant, Subject: subject, Cost: 401})
	require.NoError(t, err)
	require.Equal(t, "user", res.Name)
	return res.Quota - res.Remaining
}

// raceWhile runs work in several goroutines, and each change over and over in one
// of its own until they are done.
func raceWhile(workers int, work func(worker int), changes ...func(round int)) {
	var working, changing sync.WaitGroup
	var done atomic.Bool
	for _, change := range changes {
		changing.Go(func() {
			for round := 0; !done.Load(); round++ {
				change(round)
				runtime.Gosched()
			}
		})
	}
	for worker := range workers {
		working.Go(func() { work(worker) })
	}
	working.Wait()
	done.Store(true)
	changing.Wait()
}

func TestChangesLoseNoCharge(t *testing.T) {
	const workers, calls, tenants, subjects = 8, 300, 20, 27
	raceKinds(t, func(t *testing.T, limit func(int64) string) {
		held := strings.HasPrefix(limit(1), "in-flight")
		policy := func(scale int64) *engine.Policy {
			plan := func(n int64) []engine.Rule {
				return []engine.Rule{
					{Name: "user", Limit: limit(50 * n), Per: "subject", Weighted: true},
					{Name: "own", Limit: limit(1000 * n), Weighted: true},
					{Name: "busy", Limit: fmt.Sprint("in-flight ", 150*n)},
				}
			}
			return &engine.Policy{
				DefaultPlan: "free", Global: []engine.Rule{{Name: "site", Limit: limit(6000 * scale)}},
				Plans: map[string][]engine.Rule{"free": plan(scale), "pro": plan(2 * scale)},
			}
		}
		// Keys of several lengths live in different arrays.
		name := func(i int) string { return fmt.Sprint(strings.Repeat("-", i%4*25), i) }
		e := raceEngine(t, policy(1), &raceClock{meanwhile: runtime.Gosched})
		var grants, reloads, sets atomic.Int64
		var units [tenants][subjects]atomic.Int64
		var results [workers][]engine.Result
		raceWhile(workers, func(worker int) {
			for i := range calls {
				// New keys arrive throughout, and all the workers meet on them.
				tenant, subject, cost := i%tenants, (i/tenants+worker/4*12)%subjects, int64(1+worker%3)
				// A worker waits for changes, or a busy machine might run none.
				for i%100 == 0 && (reloads.Load() < int64(i/100) || sets.Load() < int64(i/4)) {
					runtime.Gosched()
				}
				if res := raceTake(t, e, engine.Request{Tenant: name(tenant), Subject: name(subject), Cost: cost}); res.Allowed {
					grants.Add(1)
					units[tenant][subject].Add(cost)
					if results[worker] = append(results[worker], res); !held {
						assert.NoError(t, e.Finish(t.Context(), &res))
					}
				}
			}
		}, func(round int) {
			assert.NoError(t, e.Reload(policy(int64(1+round%2))))
			reloads.Add(1)
		}, func(round int) {
			for i := round * 25; i < (round+1)*25; i++ {
				id, turn := name(i%tenants), i/tenants
				switch turn % 4 {
				case 0, 2:
					assert.NoError(t, e.SetTenant(id, engine.Tenant{Plan: "pro"}))
				case 1:
					assert.NoError(t, e.SetTenant(id, engine.Tenant{Zone: "Asia/Tokyo", Overrides: map[string]string{"own": limit(3000), "user": limit(300)}}))
				default:
					assert.NoError(t, e.DeleteTenant(id))
				}
				sets.Add(1)
			}
		})
		require.Positive(t, grants.Load())

		check := func(share int64) {
			require.Equal(t, share*grants.Load(), raceUsed(t, e, "", "site"))
			for tenant := range tenants {
				var want, got [subjects]int64
				total := int64(0)
				for subject := range subjects {
					got[subject] = raceSubjectUsed(t, e, name(tenant), name(subject))
					want[subject] = share * units[tenant][subject].Load()
					total += want[subject]
				}
				require.Equal(t, want, got)
				require.Equal(t, total, raceUsed(t, e, name(tenant), "own"))
				if share == 0 || !held {
					require.Zero(t, raceUsed(t, e, name(tenant), "busy"))
				}
			}
		}
		check(1)

		if !held {
			return
		}
		raceWhile(workers, func(worker int) {
			for i := range results[worker] {
				assert.NoError(t, e.Finish(t.Context(), &results[worker][i]))
			}
		}, func(round int) { assert.NoError(t, e.Reload(policy(int64(1+round%2)))) })
		check(0)
	})
}

func TestChangesExceedNoLimit(t *testing.T) {
	raceKinds(t, func(t *testing.T, limit func(int64) string) {
		for _, per := range []string{"tenant", "subject"} {
			policy := func(n int64) *engine.Policy {
				return &engine.Policy{DefaultPlan: "p", Plans: map[string][]engine.Rule{"p": {{Name: "cap", Limit: limit(n), Per: per}}}}
			}
			e := raceEngine(t, policy(10), &raceClock{meanwhile: runtime.Gosched})
			var grants [20]atomic.Int64
			take := func(tenant int) {
				if res := raceTake(t, e, engine.Request{Tenant: fmt.Sprint(tenant), Subject: "s"}); res.Allowed {
					grants[tenant].Add(1)
				}
			}
			raceWhile(16, func(int) {
				for i := range 5 * len(grants) {
					take(i / 5)
				}
			}, func(round int) {
				assert.NoError(t, e.Reload(policy(int64(10+round%2*10))))
			}, func(round int) {
				overrides := map[string]string{"cap": limit(int64(5 << (round % 3)))}
				assert.NoError(t, e.SetTenant(fmt.Sprint(round%len(grants)), engine.Tenant{Overrides: overrides}))
			})
			// What is left of the highest limit must make up exactly that limit.
			for tenant := range grants {
				require.NoError(t, e.SetTenant(fmt.Sprint(tenant), engine.Tenant{Overrides: map[string]string{"cap": limit(20)}}))
				for range 21 {
					take(tenant)
				}
				require.EqualValues(t, 20, grants[tenant].Load(), "per %s", per)
			}
		}
	})
}
