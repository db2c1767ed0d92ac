package weirredis_test

import (
	"context"
	"fmt"
	"net"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/weir/weir/contrib/weirredis"
	"github.com/weir/weir/engine"
	"github.com/weir/weir/internal/testing/redistest"
)

// These tests fail open, on a healthy server: nothing here may earn the fallback.

// flood calls Take from many goroutines until stop, which returns how many were allowed.
func (e replica) flood(callers int, request func(caller int) engine.Request) (stop func() int64) {
	var granted atomic.Int64
	var stopped atomic.Bool
	var all sync.WaitGroup
	for i := range callers {
		all.Go(func() {
			for more := true; more; more = !stopped.Load() {
				if res, _ := e.Take(context.Background(), request(i)); res.Allowed {
					granted.Add(1)
				}
			}
		})
	}
	stop = func() int64 {
		stopped.Store(true)
		all.Wait()
		return granted.Load()
	}
	e.t.Cleanup(func() { stop() })
	return stop
}

func TestFloodFromASpentTenant(t *testing.T) {
	s := newStalled(t, plan(t, "name: n, weighted: true, limit: calendar 100/month"), false, weirredis.WithTimeout(400*time.Millisecond), weirredis.WithFailOpen())
	require.True(t, s.direct.take(costing(100)).Allowed)
	eventually(t, "the tenant is denied", func() bool { return s.try(acme).Name == "n" })
	// One tenant gets 128 calls through for each delay, so the queue outlasts the timeout on any machine.
	s.proxy.delay.Store(int64(70 * time.Millisecond))

	stop := s.flood(1000, func(int) engine.Request { return acme })
	time.Sleep(time.Second)
	eventually(t, "the server decides for another tenant", func() bool { return s.try(engine.Request{Tenant: "other"}).StoreErr == nil })
	assert.Zero(t, stop())
}

// Each key is new to this replica, so that only the server can know it to be spent.
func TestBacklogIsNotAnOutage(t *testing.T) {
	s := newStalled(t, plan(t, "name: n, per: subject, limit: 0/h"), false, weirredis.WithTimeout(time.Second), weirredis.WithFailOpen())
	s.proxy.delay.Store(int64(100 * time.Millisecond))
	var subjects atomic.Int64
	stop := s.flood(2000, func(int) engine.Request { return engine.Request{Tenant: "acme", Subject: fmt.Sprint(subjects.Add(1))} })
	eventually(t, "a call runs out of time", func() bool {
		res := s.try(engine.Request{Tenant: "acme", Subject: fmt.Sprint(subjects.Add(1))})
		assert.False(t, res.Allowed)
		return res.StoreErr != nil
	})
	eventually(t, "another tenant has its turn", func() bool { return s.try(engine.Request{Tenant: "other"}).StoreErr == nil })
	assert.Zero(t, stop())
}

func TestPipelinedCallsAreChargedOnce(t *testing.T) {
	t.Parallel()
	s := newStalled(t, plan(t, "name: n, limit: sliding-log 1000/h"), false)
	require.NoError(t, connect(t, s.server.Addr).ScriptFlush(t.Context()).Err())
	s.proxy.delay.Store(int64(5 * time.Millisecond))
	granted := s.flood(200, func(int) engine.Request { return acme })()
	assert.GreaterOrEqual(t, granted, int64(200))
	assert.Equal(t, []int64{1000 - granted}, s.direct.left())
}

func TestShortDeadlineIsDenied(t *testing.T) {
	t.Parallel()
	for _, fallback := range []weirredis.Option{weirredis.WithFailOpen(), weirredis.WithLocalFallback(1)} {
		s := newStalled(t, plan(t, tenAnHour), true, fallback)
		s.proxy.set(hold)
		for range 12 {
			res, err := s.Take(hurried{t.Context()}, acme)
			require.NoError(t, err)
			require.ErrorIs(t, res.StoreErr, context.DeadlineExceeded)
			assert.False(t, res.Allowed)
			assert.Empty(t, res.Name)
		}
		s.proxy.set(none)
		eventually(t, "the charges are undone", func() bool { return s.direct.left()[0] == 10 })
	}
}

// hurried has 20 ms left whenever it is asked, however slow the machine.
type hurried struct{ context.Context }

func (hurried) Deadline() (time.Time, bool) { return time.Now().Add(20 * time.Millisecond), true }

// unpolled is a Store without the features that an engine polls for, which would warm its pool.
type unpolled struct{ engine.Store }

func (s unpolled) Do(ctx context.Context, call *engine.Call) error {
	err := s.Store.Do(ctx, call)
	call.Features &^= engine.FeatureTenants | engine.FeatureGrants
	return err
}

func TestPoolWarmsThoughTheHandshakeOutlastsACall(t *testing.T) {
	t.Parallel()
	proxy := newProxy(t, redistest.Start(t).Addr)
	proxy.delay.Store(int64(60 * time.Millisecond))
	c := redis.NewClient(&redis.Options{Addr: proxy.addr, ContextTimeoutEnabled: true, ClientName: "weir", DB: 1})
	t.Cleanup(func() { _ = c.Close() })
	store, err := weirredis.NewStore(c, weirredis.WithTimeout(150*time.Millisecond))
	require.NoError(t, err)
	e := newReplica(t, plan(t, tenAnHour), engine.WithStore(unpolled{store}))
	require.NoError(t, store.Check(t.Context()))
	require.Error(t, e.try(acme).StoreErr)
	eventually(t, "the first call's connection is kept", func() bool { return c.PoolStats().IdleConns == 1 })
	e.recovers()
}

func TestReshardingUnderLoad(t *testing.T) {
	t.Parallel()
	ctx := t.Context()
	c, servers := threeNodes(t)
	p := plan(t, "name: a, limit: sliding-log 50/h", "name: b, limit: sliding-log 50/h")
	patient, hasty := newReplica(t, p, withStore(t, c)), newReplica(t, p, withStore(t, c, weirredis.WithTimeout(time.Second), weirredis.WithFailOpen()))
	require.True(t, patient.take(acme).Allowed)

	slot := int(c.ClusterKeySlot(ctx, "tacme").Val())
	from, to := connect(t, servers[slot*3/16384].Addr), connect(t, servers[(slot*3/16384+1)%3].Addr)
	fromID, toID := from.ClusterMyID(ctx).Val(), to.ClusterMyID(ctx).Val()
	eventually(t, "the grant's record has left", func() bool { return from.ClusterCountKeysInSlot(ctx, slot).Val() == 2 })
	keys := from.ClusterGetKeysInSlot(ctx, slot, 10).Val()
	require.Len(t, keys, 2)
	host, port, _ := net.SplitHostPort(to.Options().Addr)
	require.NoError(t, to.Do(ctx, "cluster", "setslot", slot, "importing", fromID).Err())
	require.NoError(t, from.Do(ctx, "cluster", "setslot", slot, "migrating", toID).Err())
	require.NoError(t, from.Migrate(ctx, host, port, keys[0], 0, patience).Err())

	var all sync.WaitGroup
	var granted atomic.Int64
	for range 4 {
		all.Go(func() {
			for range 15 {
				res, _ := patient.Take(ctx, acme)
				if assert.NoError(t, res.StoreErr); res.Allowed {
					granted.Add(1)
				}
			}
		})
	}
	defer all.Wait()
	res := hasty.try(acme)
	assert.Error(t, res.StoreErr)
	assert.False(t, res.Allowed, "the slot was moving for the whole timeout")

	require.NoError(t, from.Migrate(ctx, host, port, keys[1], 0, patience).Err())
	for _, node := range []*redis.Client{to, from} {
		require.NoError(t, node.Do(ctx, "cluster", "setslot", slot, "node", toID).Err())
	}
	all.Wait()
	assert.EqualValues(t, 49, granted.Load())
}
