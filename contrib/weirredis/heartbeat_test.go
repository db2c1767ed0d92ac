package weirredis_test

import (
	"context"
	"fmt"
	"runtime"
	"strings"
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

// firstACL has the rights that the first docs gave, which users have copied.
const firstACL = "~weir:* +evalsha +eval +time +get +set +del +pexpire +pttl +lindex +llen +lrem +ltrim +rpush " +
	"+zadd +zscore +zrem +zrangebyscore +zremrangebyscore"

// opened is a Store that is called directly, as by one open engine.
type opened struct {
	*weirredis.Store
	t    *testing.T
	mu   sync.Mutex
	told []string
}

func openStore(t *testing.T, c redis.UniversalClient, id uint64) *opened {
	store, err := weirredis.NewStore(c, weirredis.WithTimeout(patience))
	require.NoError(t, err)
	o := &opened{Store: store, t: t}
	require.NoError(t, o.Do(t.Context(), &engine.Call{Op: engine.OpOpen, Replica: id, Notify: func(err error) {
		o.mu.Lock()
		defer o.mu.Unlock()
		o.told = append(o.told, err.Error())
	}}))
	return o
}

func (o *opened) call(op engine.Op, tenant string) (*engine.Call, error) {
	call := &engine.Call{Op: op, Tenant: tenant, Checks: []engine.Check{
		{ID: "n", Scope: engine.ScopeTenant, Algorithm: "token-bucket", N: 1, Burst: 1, Period: time.Hour, Cost: 1},
	}}
	return call, o.Do(context.Background(), call)
}

// reports counts the errors so far that contain text.
func (o *opened) reports(text string) (n int) {
	o.mu.Lock()
	defer o.mu.Unlock()
	for _, message := range o.told {
		if strings.Contains(message, text) {
			n++
		}
	}
	return n
}

func (o *opened) isTold(text string) {
	o.t.Helper()
	eventually(o.t, "the handler is told of "+text, func() bool { return o.reports(text) > 0 })
}

func clientWith(t *testing.T, o *redis.Options) *redis.Client {
	c := redis.NewClient(o)
	t.Cleanup(func() { _ = c.Close() })
	return c
}

func TestReplicasAreCountedUnderTheFirstACL(t *testing.T) {
	t.Parallel()
	server := redistest.Start(t, "user weir on >pw "+firstACL)
	link, admin := newProxy(t, server.Addr), connect(t, server.Addr)
	login := func(addr string) *redis.Client {
		return clientWith(t, &redis.Options{Addr: addr, Username: "weir", Password: "pw"})
	}
	first := openStore(t, login(link.addr), 1)
	counted := func() int {
		link.set(none)
		require.NoError(t, first.Check(t.Context()))
		link.set(sever)
		call, err := first.call(engine.OpPeek, "acme")
		require.Error(t, err)
		require.Equal(t, engine.FallbackShare, call.Fallback)
		return call.Replicas
	}
	assert.Equal(t, 1, counted())

	leaving, silentClient := openStore(t, login(server.Addr), 2), login(server.Addr)
	silent := openStore(t, silentClient, 3)
	require.NoError(t, leaving.Check(t.Context()))
	require.NoError(t, silent.Check(t.Context()))
	assert.Equal(t, 3, counted())

	require.NoError(t, silentClient.Close())
	require.ErrorIs(t, silent.Check(t.Context()), redis.ErrClosed)
	require.NoError(t, leaving.Do(t.Context(), &engine.Call{Op: engine.OpClose, Replica: 2}))
	assert.Equal(t, 2, counted())
	_, err := leaving.call(engine.OpTake, "acme")
	require.NoError(t, err, "calls may follow a close")

	longAgo := redis.Z{Member: "3", Score: float64(admin.Time(t.Context()).Val().Unix() - 600)}
	require.Zero(t, admin.ZAdd(t.Context(), "weir:{0}:replicas", longAgo).Val())
	assert.Equal(t, 1, counted())
}

func TestOutageEndsWaitsAndSendsNoMore(t *testing.T) {
	t.Parallel()
	link := newProxy(t, redistest.Start(t).Addr)
	s := openStore(t, clientWith(t, &redis.Options{Addr: link.addr, ReadTimeout: time.Hour}), 1)
	_, err := s.call(engine.OpTake, "warm")
	require.NoError(t, err)
	link.set(freeze)
	waiting, err := s.call(engine.OpTake, "acme")
	require.ErrorContains(t, err, "stopped sending")
	assert.Equal(t, engine.FallbackShare, waiting.Fallback)
	assert.NotNil(t, waiting.Pending)

	for _, op := range []engine.Op{engine.OpTake, engine.OpCharge} {
		later, err := s.call(op, "acme")
		require.Error(t, err)
		assert.Equal(t, engine.FallbackShare, later.Fallback)
		assert.Nil(t, later.Pending)
	}

	stranger, err := openStore(t, connect(t, link.addr), 2).call(engine.OpTake, "acme")
	require.Error(t, err)
	assert.Zero(t, stranger.Replicas, "it has never reached the server")
}

func TestSlowTakeOnALiveServerIsWaitedForAndChargedOnce(t *testing.T) {
	t.Parallel()
	c := oneServer(t)
	var slow atomic.Bool
	c.AddHook(onScripts(func(ctx context.Context, _ string, send func() error) error {
		err := send()
		if slow.Swap(false) {
			select {
			case <-ctx.Done():
				return ctx.Err()
			case <-time.After(time.Second):
			}
		}
		return err
	}))
	e := newReplica(t, plan(t, tenAnHour), withStore(t, c))
	require.True(t, e.take(acme).Allowed)
	slow.Store(true)
	require.True(t, e.take(costing(9)).Allowed)
	assert.Equal(t, []int64{0}, e.left())
}

func TestHeartbeatEnds(t *testing.T) {
	t.Parallel()
	for name, end := range map[string]func(*opened, *redis.Client) *opened{
		"engine closed": func(s *opened, _ *redis.Client) *opened {
			require.NoError(t, s.Do(t.Context(), &engine.Call{Op: engine.OpClose, Replica: 1}))
			return s
		},
		"client closed": func(s *opened, c *redis.Client) *opened {
			require.NoError(t, c.Close())
			return s
		},
		"store dropped": func(*opened, *redis.Client) *opened { return nil },
	} {
		server := redistest.Start(t)
		admin, c := connect(t, server.Addr), clientWith(t, &redis.Options{Addr: server.Addr, ClientName: "beating"})
		connected := func() bool { return strings.Contains(admin.ClientList(t.Context()).Val(), "name=beating") }
		s := openStore(t, c, 1)
		require.NoError(t, s.Check(t.Context()))
		require.True(t, connected())
		s = end(s, c)
		eventually(t, "the heartbeat ends: "+name, func() bool {
			runtime.GC()
			return !connected()
		})
		runtime.KeepAlive(s)
	}
}

func TestCheckFindsAWrongSetUp(t *testing.T) {
	t.Parallel()
	server := redistest.Start(t, "user weir on >pw "+firstACL, "user listless on >pw "+firstACL+" -rpush", "maxmemory-policy volatile-lru")
	_, nodes := threeNodes(t)
	for cause, o := range map[string]*redis.Options{
		"WRONGPASS":         {Addr: server.Addr, Username: "weir", Password: "wrong"},
		"select":            {Addr: server.Addr, Username: "weir", Password: "pw", DB: 1},
		"refuses a command": {Addr: server.Addr, Username: "listless", Password: "pw"},
		"volatile-lru":      {Addr: server.Addr},
		"node of a Cluster": {Addr: nodes[0].Addr},
	} {
		s := openStore(t, clientWith(t, o), 1)
		s.isTold(cause)
		for range 3 {
			err := s.Check(t.Context())
			require.ErrorContains(t, err, cause)
			if cause == "volatile-lru" {
				assert.ErrorIs(t, err, weirredis.ErrEvicts)
			} else {
				assert.NotErrorIs(t, err, weirredis.ErrEvicts)
			}
		}
		assert.Equal(t, 1, s.reports(cause))
	}

	atANode := openStore(t, connect(t, nodes[0].Addr), 1)
	for i := range 12 {
		if call, err := atANode.call(engine.OpTake, fmt.Sprint(i)); err != nil {
			require.ErrorContains(t, err, "node of a Cluster")
			assert.Equal(t, engine.FallbackShare, call.Fallback)
			assert.Equal(t, 1, call.Replicas)
		}
	}
	assert.NoError(t, openStore(t, clusterOf(t, nodes), 2).Check(t.Context()))
}

func TestLostDataIsToldAndLowersNoCount(t *testing.T) {
	t.Parallel()
	server := redistest.Start(t)
	s, otherClient := openStore(t, connect(t, server.Addr), 1), connect(t, server.Addr)
	other := openStore(t, otherClient, 2)
	require.NoError(t, other.Check(t.Context()))
	require.NoError(t, s.Check(t.Context()))
	require.NoError(t, otherClient.Close())
	assert.Zero(t, s.reports("lost data"))

	server.Kill()
	server.Restart()
	s.isTold("lost data")
	server.Kill()
	call, err := s.call(engine.OpPeek, "acme")
	require.Error(t, err)
	assert.Equal(t, 2, call.Replicas)
	runtime.KeepAlive(other)
}

func TestRingKeepsTenantsOnAShardThatItDrops(t *testing.T) {
	t.Parallel()
	// The Ring drops the shard that refuses its PING.
	dropped, kept := redistest.Start(t, "user weir on >pw "+firstACL), redistest.Start(t, "user weir on >pw +ping "+firstACL)
	ring := redis.NewRing(&redis.RingOptions{
		Addrs: map[string]string{"a": dropped.Addr, "b": kept.Addr}, Username: "weir", Password: "pw", HeartbeatFrequency: 200 * time.Millisecond,
	})
	t.Cleanup(func() { _ = ring.Close() })
	s := openStore(t, ring, 1)
	outcomes := func() (granted, failed int) {
		for i := range 20 {
			if call, err := s.call(engine.OpTake, fmt.Sprint(i)); err != nil {
				failed++
			} else if call.Checks[0].Allowed {
				granted++
			}
		}
		return granted, failed
	}
	granted, _ := outcomes()
	require.Equal(t, 20, granted)
	eventually(t, "the shard is dropped", func() bool { return ring.Len() == 1 })
	granted, failed := outcomes()
	assert.Zero(t, granted)
	assert.Zero(t, failed)

	dropped.Kill()
	granted, failed = outcomes()
	assert.Zero(t, granted)
	assert.Positive(t, failed)
	assert.Less(t, failed, 20)
}
