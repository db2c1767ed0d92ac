package weirredis_test

import (
	"context"
	"fmt"
	"log"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/weir/weir/contrib/weirredis"
	"github.com/weir/weir/engine"
)

// With engine.WithAdvance, a busy limit needs no round trip for each request.
func Example_withAdvance() {
	client := redis.NewClient(&redis.Options{Addr: "localhost:6379", ContextTimeoutEnabled: true})
	store, err := weirredis.NewStore(client, weirredis.WithFailClosed())
	if err != nil {
		log.Fatal(err)
	}
	// A burst of twice the hold, or more, lets blocks last for the whole hold.
	policy, err := engine.ParsePolicy([]byte(`
default_plan: free
global: [{name: site, limit: 200000/s burst=40000}]
plans: {free: []}`))
	if err != nil {
		log.Fatal(err)
	}
	e, err := engine.New(policy, engine.WithStore(store), engine.WithAdvance(100*time.Millisecond))
	if err != nil {
		log.Fatal(err)
	}

	for range 10_000 {
		if _, err := e.Take(context.Background(), engine.Request{Tenant: "acme"}); err != nil {
			log.Fatal(err)
		}
	}
	fmt.Println(e.Stats().Local, "requests did not go to Redis")
	if err := e.Close(); err != nil {
		log.Fatal(err)
	}
}

// blockHold runs on the tests' clock, so a block lapses only when a test says.
const blockHold = 200 * time.Millisecond

// drawer is a replica with advances.
type drawer struct {
	replica
	now    *clock
	grants atomic.Int64 // units
}

func newDrawer(t *testing.T, p *engine.Policy, now *clock, opts ...engine.Option) *drawer {
	e := &drawer{now: now, replica: newReplica(t, p, append(opts, engine.WithClock(now), engine.WithAdvance(blockHold))...)}
	t.Cleanup(func() { assert.NoError(t, e.Close()) })
	return e
}

// spend makes a request, and reports whether a block granted it. It is for one goroutine.
func (e *drawer) spend(r engine.Request) (res engine.Result, fromBlock bool) {
	local := e.Stats().Local
	if res = e.try(r); res.Allowed {
		e.grants.Add(max(r.Cost, 1))
	}
	return res, res.Allowed && e.Stats().Local > local
}

// fromBlock keeps r's keys busy until blocks grant it. Draws are spaced in time, so it moves the clock a little.
func (e *drawer) fromBlock(r engine.Request) (res engine.Result) {
	e.t.Helper()
	eventually(e.t, "a block grants a request", func() (found bool) {
		e.now.pass(blockHold / 100)
		for i := 0; i < 8 && !found; i++ {
			res, found = e.spend(r)
		}
		return found
	})
	return res
}

// The cases share their servers, since a Cluster takes seconds to form.
// It is not parallel, since its callers loop without waiting, and would starve other tests.
func TestAdvances(t *testing.T) {
	cases := func(t *testing.T, c redis.UniversalClient) {
		t.Run("never over", func(t *testing.T) { advancesNeverGoOver(t, c) })
		t.Run("a late block", func(t *testing.T) { lateBlockAndBurstDoNotAddUp(t, c) })
		t.Run("Close", func(t *testing.T) { closeHandsBackAllButABucket(t, c) })
		t.Run("Settle and Cancel", func(t *testing.T) { correctionsOutliveTheirBlock(t, c) })
	}
	t.Run("server", func(t *testing.T) { cases(t, oneServer(t)) })
	t.Run("cluster", func(t *testing.T) {
		c, _ := threeNodes(t)
		cases(t, c)
	})
}

// onOwnKeys is a store whose keys only t's replicas share.
func onOwnKeys(t *testing.T, c redis.UniversalClient) engine.Option {
	return withStore(t, c, weirredis.WithPrefix(t.Name()))
}

// Round 0 gets both drawers a block. The clock stands still in each of the others,
// so every grant's time is known. Draws go on across the steps.
func advancesNeverGoOver(t *testing.T, c redis.UniversalClient) {
	const (
		n, period  = 600, 2 * time.Second
		step       = 125 * time.Millisecond
		perPeriod  = int(period / step)
		rounds     = 2 * perPeriod
		toMidnight = 16 * time.Hour
	)
	// Both the calendar and the fixed window end after the first period.
	inWindow := func(first, last int) (int, bool) { return n, first/perPeriod == last/perPeriod }
	limits := map[string]func(first, last int) (most int, bounded bool){
		"token-bucket 600/2s":   func(first, last int) (int, bool) { return n + (last-first)*n/perPeriod, true },
		"sliding-window 600/2s": func(first, last int) (int, bool) { return n, last-first < perPeriod },
		"fixed-window 600/2s":   inWindow,
		"calendar 600/day":      inWindow,
	}
	for limit, bound := range limits {
		for _, scope := range []string{"tenant", "global"} {
			t.Run(limit+"/"+scope, func(t *testing.T) {
				p := plan(t, "name: tight, limit: "+limit)
				p.Global = []engine.Rule{{Name: "wide", Limit: "1000000/s"}}
				if scope == "global" {
					p.Global, p.Plans["p"] = p.Plans["p"], p.Global
				}
				now := newClock()
				now.pass(toMidnight - period)
				start := now.Now()
				a, b, direct := newDrawer(t, p, now, onOwnKeys(t, c)), newDrawer(t, p, now, onOwnKeys(t, c)), newReplica(t, p, onOwnKeys(t, c), engine.WithClock(now))
				a.fromBlock(acme)
				b.fromBlock(acme)
				granted := make([]int, rounds)
				granted[0] = int(a.grants.Load() + b.grants.Load())
				for round := 1; round < rounds; round++ {
					now.pass(start.Add(time.Duration(round) * step).Sub(now.Now()))
					// Light rounds leave units in blocks, for the floods to find.
					calls := 5
					if round%8 == 0 {
						calls = n / 4
					}
					granted[round] = grantedTogether(calls, a.replica, a.replica, b.replica, b.replica, direct)
				}
				total := 0
				for first := range rounds {
					total += granted[first]
					for last, sum := first, 0; last < rounds; last++ {
						sum += granted[last]
						if most, bounded := bound(first, last); bounded {
							require.LessOrEqual(t, sum, most, "rounds %d to %d of %v", first, last, granted)
						}
					}
				}
				assert.Greater(t, total, n, "units come back with time")
			})
		}
	}
}

func grantedTogether(calls int, callers ...replica) int {
	var granted atomic.Int64
	var wg sync.WaitGroup
	for _, e := range callers {
		wg.Go(func() { granted.Add(int64(e.granted(acme, calls))) })
	}
	wg.Wait()
	return int(granted.Load())
}

// Late in its hold, a block charged as a plain Take would have drained, or its window ended.
func lateBlockAndBurstDoNotAddUp(t *testing.T, c redis.UniversalClient) {
	const burst = 500
	for _, limit := range []string{"1250/s burst=500", "fixed-window 500/h", "calendar 500/day"} {
		p, now := plan(t, "name: a, limit: "+limit), newClock()
		now.pass(16*time.Hour - blockHold/2) // to just before midnight
		e, direct := newDrawer(t, p, now, onOwnKeys(t, c)), newReplica(t, p, onOwnKeys(t, c), engine.WithClock(now))
		e.fromBlock(acme)
		now.pass(blockHold * 9 / 10)
		granted := direct.granted(acme, burst)
		assert.LessOrEqual(t, granted+e.granted(acme, 20), burst, limit)
	}
}

func closeHandsBackAllButABucket(t *testing.T, c redis.UniversalClient) {
	const n = 100_000
	now := newClock()
	p := plan(t, "name: a, limit: fixed-window 100000/h", "name: b, limit: sliding-window 100000/h", "name: c, limit: 100000/h")
	p.Global = []engine.Rule{{Name: "site", Limit: "calendar 100000/day"}}
	e, direct := newDrawer(t, p, now, onOwnKeys(t, c)), newReplica(t, p, onOwnKeys(t, c), engine.WithClock(now))
	eventually(t, "every limit has units in a block", func() bool {
		e.fromBlock(acme)
		return slices.Max(direct.left()) < n-e.grants.Load()
	})
	require.NoError(t, e.Close())
	left, unspent := direct.left(), n-e.grants.Load()
	assert.Equal(t, []int64{unspent, unspent, unspent}, left[:3])
	assert.Less(t, left[3], unspent)

	_, fromBlock := e.spend(acme)
	assert.False(t, fromBlock)
	assert.Equal(t, unspent-1, direct.left()[0], "a closed Engine goes direct")
}

func correctionsOutliveTheirBlock(t *testing.T, c redis.UniversalClient) {
	const n = 1_000_000
	p, now := plan(t, "name: a, weighted: true, limit: calendar 1000000/day"), newClock()
	e, direct := newDrawer(t, p, now, onOwnKeys(t, c)), newReplica(t, p, onOwnKeys(t, c), engine.WithClock(now))
	less, more, cancelled := e.fromBlock(costing(10)), e.fromBlock(costing(10)), e.fromBlock(costing(10))
	used := e.grants.Load()
	settles := func(what string) {
		eventually(t, what, func() bool {
			now.pass(blockHold)
			return direct.left()[0] == n-used
		})
	}
	settles("the lapsed blocks are handed back")

	require.NoError(t, e.Settle(t.Context(), &less, 3))
	used -= 7
	settles("the refund arrives")
	require.NoError(t, e.Settle(t.Context(), &more, 500))
	used += 490
	settles("the extra charge arrives")
	require.NoError(t, e.Cancel(t.Context(), &cancelled))
	require.NoError(t, e.Cancel(t.Context(), &cancelled))
	used -= 10
	require.NoError(t, e.Close())
	assert.Equal(t, n-used, direct.left()[0])
}

func TestAnOutageLeavesOnlyWhatWasPaidFor(t *testing.T) {
	t.Parallel()
	const n = 100_000
	c := oneServer(t)
	p, now, wire := plan(t, "name: a, limit: calendar 100000/day"), newClock(), newProxy(t, c.Options().Addr)
	e := newDrawer(t, p, now, withStore(t, connect(t, wire.addr), weirredis.WithFailClosed()), engine.WithErrorHandler(func(error) {}))
	direct := newReplica(t, p, withStore(t, c), engine.WithClock(now))
	e.fromBlock(acme) // the first unit of eight or more

	wire.set(drop)
	res, fromBlock := e.spend(acme)
	require.True(t, fromBlock, "a block outlives the server")
	for ; res.Allowed; res, fromBlock = e.spend(acme) {
		require.True(t, fromBlock)
		require.NoError(t, res.StoreErr)
	}
	require.Error(t, res.StoreErr)
	assert.LessOrEqual(t, e.grants.Load(), n-direct.left()[0])
	now.pass(blockHold)
	for range 20 {
		res, _ = e.spend(acme)
		require.False(t, res.Allowed)
		require.Error(t, res.StoreErr)
	}

	wire.set(none)
	eventually(t, "blocks are drawn again", func() (fromBlock bool) {
		now.pass(blockHold / 20)
		for i := 0; i < 8 && !fromBlock; i++ {
			_, fromBlock = e.spend(acme)
		}
		return fromBlock
	})
	require.NoError(t, e.Close())
	assert.LessOrEqual(t, e.grants.Load(), n-direct.left()[0], "lost replies may only cost units")
}
