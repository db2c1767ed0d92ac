package weirredis_test

import (
	"context"
	"fmt"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/weir/weir/contrib/weirredis"
	"github.com/weir/weir/engine"
	"github.com/weir/weir/internal/testing/redistest"
)

// sharing is a hook that counts the script calls that carry several requests.
type sharing struct{ atomic.Int32 }

func (*sharing) DialHook(next redis.DialHook) redis.DialHook { return next }

func (*sharing) ProcessHook(next redis.ProcessHook) redis.ProcessHook { return next }

func (n *sharing) ProcessPipelineHook(next redis.ProcessPipelineHook) redis.ProcessPipelineHook {
	return func(ctx context.Context, cmds []redis.Cmder) error {
		for _, cmd := range cmds {
			if args := cmd.Args(); cmd.Name() == "evalsha" && len(args) > 5+args[2].(int) {
				n.Add(1)
			}
		}
		return next(ctx, cmds)
	}
}

// rounds has 48 callers call each at once, again and again, until calls have been shared.
func (n *sharing) rounds(t *testing.T, calls int32, each func(caller int, round int64)) {
	var round int64
	n.Store(0)
	eventually(t, "calls are shared", func() bool {
		var all sync.WaitGroup
		round++
		for i := range 48 {
			all.Go(func() { each(i, round) })
		}
		all.Wait()
		return n.Load() >= calls
	})
}

func TestSharedCallAnswersEachRequestAlone(t *testing.T) {
	t.Parallel()
	c, shared := oneServer(t), new(sharing)
	c.AddHook(shared)
	p := plan(t, "name: a, weighted: true, limit: 1000000/h", "name: b, routes: [/b], limit: 1000000/h")
	e := newReplica(t, p, withStore(t, c, weirredis.WithFailClosed()), engine.WithClock(newClock()))
	require.NoError(t, c.Set(t.Context(), "weir:1:{t0}:a:token-bucket:t", "junk", 0).Err())
	require.NoError(t, c.RPush(t.Context(), "weir:1:{t1}:b:token-bucket:t", "junk").Err())
	shared.rounds(t, 30, func(i int, round int64) {
		r := engine.Request{Tenant: fmt.Sprint(i), Route: []string{"/a", "/b"}[i%2], Cost: int64(i + 1)}
		if i == 2 {
			r.Cost = 1000001
		}
		res, err := e.Take(t.Context(), r)
		switch assert.NoError(t, err); i {
		case 0:
			assert.Error(t, res.StoreErr)
		case 1:
			assert.ErrorContains(t, res.StoreErr, "WRONGTYPE")
		default:
			assert.NoError(t, res.StoreErr)
			if assert.Equal(t, i != 2, res.Allowed); res.Allowed {
				assert.Equal(t, 1000000-round*r.Cost, res.Remaining)
			}
		}
	})
	assert.Zero(t, c.Exists(t.Context(), "weir:1:{t1}:a:token-bucket:t").Val())

	require.NoError(t, c.ConfigSet(t.Context(), "maxmemory", "1").Err())
	shared.rounds(t, 10, func(i int, _ int64) {
		res, _ := e.Take(t.Context(), engine.Request{Tenant: fmt.Sprint("new", i)})
		assert.ErrorContains(t, res.StoreErr, "OOM")
		assert.False(t, res.Allowed)
	})
}

func TestSlowConnectionsHoldUpNobodyElse(t *testing.T) {
	t.Parallel()
	c := oneServer(t)
	var stuck atomic.Int32
	var all sync.WaitGroup
	defer all.Wait()
	release := make(chan struct{})
	defer close(release)
	c.AddHook(onScripts(func(_ context.Context, _ string, send func() error) error {
		if stuck.Add(1) <= 2 {
			<-release
		}
		return send()
	}))
	e := newReplica(t, plan(t, tenAnHour), withStore(t, c))
	for range 2 {
		all.Go(func() { _, _ = e.Take(t.Context(), acme) })
	}
	eventually(t, "both trips are stuck", func() bool { return stuck.Load() == 2 })
	assert.Equal(t, 10, e.granted(acme, 12))
}

func TestOneServerDecidesGlobalLimitsInTheSameScript(t *testing.T) {
	t.Parallel()
	c, count := connect(t, redistest.Start(t).Addr), new(trips)
	p := withGlobal(plan(t, tenAnHour), "sliding-log 4/h")
	e, apart := newReplica(t, p, withStore(t, c)), newReplica(t, p, withStore(t, ringOf(t, c)))
	require.True(t, e.take(acme).Allowed)
	require.True(t, apart.take(acme).Allowed)
	c.AddHook(count)
	assert.Equal(t, 2, e.granted(acme, 6))
	assert.EqualValues(t, 6, count.Load())
	assert.Equal(t, []int64{0, 6}, apart.left())
}

func TestOneAddressThatHasSlots(t *testing.T) {
	t.Parallel()
	c := connect(t, redistest.Start(t, "cluster-enabled yes").Addr)
	require.NoError(t, c.ClusterAddSlotsRange(t.Context(), 0, 16383).Err())
	eventually(t, "the cluster forms", func() bool { return c.Del(t.Context(), "k").Err() == nil })

	e := newReplica(t, withGlobal(plan(t, tenAnHour), "4/h"), withStore(t, c))
	assert.Equal(t, 4, e.granted(acme, 6))

	e = newReplica(t, plan(t, "name: n, limit: sliding-log 1/h"), withStore(t, c, weirredis.WithFailClosed()), engine.WithClock(newClock()))
	assert.EqualValues(t, 48, e.flood(48, func(i int) engine.Request { return engine.Request{Tenant: fmt.Sprint(i)} })())
}
