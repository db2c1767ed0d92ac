package weirredis_test

import (
	"fmt"
	"net"
	"os"
	"regexp"
	"strconv"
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
	"github.com/weir/weir/internal/testing/testenv"
)

// These tests set Redis up wrongly, or unusually. The store must stay safe, and say what is wrong.

const tenADay = "name: n, weighted: true, limit: sliding-window 10/24h"

// infoNumber returns the number that follows prefix in INFO, or 0.
func infoNumber(t *testing.T, c *redis.Client, prefix string) int {
	info, err := c.Info(t.Context(), "all").Result()
	require.NoError(t, err)
	match := regexp.MustCompile(`(?m)^` + prefix + `(\d+)`).FindStringSubmatch(info)
	if match == nil {
		return 0
	}
	n, err := strconv.Atoi(match[1])
	require.NoError(t, err)
	return n
}

func TestWrongPasswordGrantsNothing(t *testing.T) {
	t.Parallel()
	server := redistest.Start(t, "requirepass right")
	e := newInstance(t, plan(t, tenADay), logIn(t, &redis.Options{Addr: server.Addr, Password: "wrong"}))
	for range 30 {
		assert.Equal(t, engine.Unavailable, e.try(acme).Reason())
	}
	e.isTold("WRONGPASS")
	assert.ErrorContains(t, e.store.Check(t.Context()), "WRONGPASS")
}

func TestProxyThatShardsByFirstKeyKeepsTheLimit(t *testing.T) {
	t.Parallel()
	for name, strict := range map[string]bool{"refuses keyless commands": true, "forwards keyless commands": false} {
		t.Run(name, func(t *testing.T) {
			addr := newRouter(t, strict, redistest.Start(t).Addr, redistest.Start(t).Addr)
			p := plan(t, "name: n, limit: sliding-window 15/24h")
			p.Global = []engine.Rule{{Name: "site", Routes: []string{"/site"}, Limit: "sliding-window 30/24h"}}
			e := newInstance(t, p, connect(t, addr), weirredis.WithFailClosed(), weirredis.WithTimeout(patience))
			e.recovers()
			grants := func(route string) int64 {
				var granted atomic.Int64
				var callers sync.WaitGroup
				for i := range 20 {
					callers.Go(func() { granted.Add(e.allowed(engine.Request{Tenant: fmt.Sprint(route, i), Route: route}, 35)) })
				}
				callers.Wait()
				return granted.Load()
			}
			assert.EqualValues(t, 20*15, grants("/"))
			assert.EqualValues(t, 30, grants("/site"))
		})
	}
}

func TestPlainClientAtAClusterNodeIsReported(t *testing.T) {
	t.Parallel()
	_, servers := threeNodes(t)
	for _, server := range servers {
		e := newInstance(t, plan(t, tenADay), connect(t, server.Addr), weirredis.WithFailOpen(), weirredis.WithTimeout(5*time.Second))
		for i := range 30 {
			require.True(t, e.try(engine.Request{Tenant: fmt.Sprint(i)}).Allowed, "the fallback or the server decides")
		}
		e.isTold("(?i)cluster")
		assert.Regexp(t, "(?i)cluster", e.store.Check(t.Context()))
	}
}

func TestACLsDecideRequestsOnEveryKindOfClient(t *testing.T) {
	t.Parallel()
	page, err := os.ReadFile(testenv.Root(t) + "/docs/redis.md")
	require.NoError(t, err)
	// Users have copied this from the docs of 3ce14ff.
	const released = "~weir:* +evalsha +eval +time +get +set +del +pexpire +pttl +lindex +llen +lrem +ltrim +rpush " +
		"+zadd +zscore +zrem +zrangebyscore +zremrangebyscore"
	documented := string(regexp.MustCompile(`(?m)^~weir:.*$`).Find(page))
	type login struct {
		acl  string
		db   int
		ring bool
	}
	together(t, map[string]login{
		"released":              {acl: released},
		"documented":            {acl: documented},
		"documented/database 1": {acl: documented, db: 1},
		"documented/Ring":       {acl: documented, ring: true},
	}, func(t *testing.T, l login) {
		server := redistest.Start(t, "user weir on >pw "+l.acl, "user default off")
		wire := newProxy(t, server.Addr)
		var c redis.UniversalClient = logIn(t, &redis.Options{Addr: wire.addr, Username: "weir", Password: "pw", DB: l.db})
		if l.ring {
			c = redis.NewRing(&redis.RingOptions{
				Addrs: map[string]string{"only": wire.addr}, Username: "weir", Password: "pw", HeartbeatFrequency: 100 * time.Millisecond,
			})
			t.Cleanup(func() { _ = c.Close() })
		}
		e := newInstance(t, plan(t, tenADay), c, weirredis.WithTimeout(patience))
		// By now a Ring has dropped a shard that refuses its PING.
		time.Sleep(time.Second)
		e.recovers()
		assert.Equal(t, 4, e.granted(acme, 4))

		wire.set(drop)
		_, err := e.Charge(t.Context(), costing(3))
		require.NoError(t, err)
		wire.set(none)
		e.paysUp()
		e.recovers()
		assert.Equal(t, 3, e.granted(acme, 10))
		if l.acl == documented {
			assert.NoError(t, e.store.Check(t.Context()))
		}
	})
}

func TestRingThatDropsAShardGivesNoFreshStart(t *testing.T) {
	t.Parallel()
	lost := newProxy(t, redistest.Start(t).Addr)
	kept := connect(t, redistest.Start(t).Addr)
	c := redis.NewRing(&redis.RingOptions{
		Addrs: map[string]string{"lost": lost.addr, "kept": kept.Options().Addr}, HeartbeatFrequency: 50 * time.Millisecond,
	})
	t.Cleanup(func() { _ = c.Close() })
	var r engine.Request
	for i := 0; r.Tenant == ""; i++ {
		shard, err := c.GetShardClientForKey(fmt.Sprint("tmoved", i))
		require.NoError(t, err)
		if shard.Options().Addr == lost.addr {
			r.Tenant = fmt.Sprint("moved", i)
		}
	}
	e := newInstance(t, plan(t, tenADay), c, weirredis.WithTimeout(patience))
	require.Equal(t, 8, e.granted(r, 8))

	lost.set(sever)
	eventually(t, "the Ring drops the shard", func() bool { return c.Len() == 1 })
	granted := e.allowed(r, 20)
	assert.EqualValues(t, 2, granted)
	assert.Empty(t, kept.Keys(t.Context(), "*"+r.Tenant+"*").Val())
	e.isTold(".")

	lost.set(none)
	e.paysUp()
	assert.Equal(t, 8+granted, e.usedBy(r.Tenant, 8+granted))
}

func TestEvictingServerIsReported(t *testing.T) {
	t.Parallel()
	s := newSite(t, plan(t, tenADay), "maxmemory 64mb", "maxmemory-policy volatile-lru")
	e := s.join()
	e.isTold("volatile-lru")
	assert.ErrorContains(t, e.store.Check(t.Context()), "volatile-lru")
	e.recovers()
}

func TestServerThatLostItsDataIsReported(t *testing.T) {
	t.Parallel()
	s := newSite(t, plan(t, tenADay))
	e := s.join()
	s.counts(2, e)
	s.server.Restart()
	e.isTold("(?i)(lost|without).* data")
	e.recovers()
}

func TestMadeUpTenantsDoNotShutOutAListedOne(t *testing.T) {
	p := plan(t, "name: n, limit: sliding-window 1000/24h")
	p.Tenants = map[string]engine.Tenant{"acme": {}, "newcomer": {}}
	s := newSite(t, p, "maxmemory 16mb")
	e := s.join(weirredis.WithTimeout(patience))
	admin := connect(t, s.server.Addr)
	unlisted := engine.Request{Tenant: "unlisted"}
	require.True(t, e.take(unlisted).Allowed)
	tenants := 0
	madeUp := func(length int) engine.Result {
		tenants++
		return e.try(engine.Request{Tenant: fmt.Sprint(tenants, strings.Repeat("x", length))})
	}
	for range 1093 {
		require.True(t, madeUp(4000).Allowed, "long names take little room")
	}

	// Filling all of it with tenants would take too long.
	for i := 0; infoNumber(t, admin, "used_memory:") < 16<<20*89/100; i++ {
		require.NoError(t, admin.SetRange(t.Context(), fmt.Sprint("ballast", i), 60_000, "x").Err())
	}
	// These would be more than enough to fill the rest.
	for refused := 0; refused < 6000; {
		if res := madeUp(110); !res.Allowed {
			require.Equal(t, engine.Unavailable, res.Reason())
			refused++
		}
	}
	for _, r := range []engine.Request{acme, {Tenant: "newcomer"}, unlisted} {
		assert.Equal(t, 90, e.granted(r, 90), r.Tenant)
	}
}

// After a failover by DNS, open connections still lead to the old primary, which is now a replica.
func TestConnectionsToADemotedPrimaryAreDropped(t *testing.T) {
	const callers, connections = 16, 4
	group := redistest.StartGroup(t)
	group.Sentinel.Kill()
	demoted, promoted := connect(t, group.Primary.Addr), connect(t, group.Replica.Addr)
	dns := newProxy(t, group.Primary.Addr)
	c := logIn(t, &redis.Options{Addr: dns.addr, PoolSize: connections})
	e := newInstance(t, plan(t, largeWindow), c, weirredis.WithTimeout(patience))
	var granted, decided atomic.Int64
	serve := func(calls int64) {
		decided.Store(0)
		defer keepCalling(callers, func(int) {
			res, _ := e.Take(t.Context(), acme)
			if res.Allowed {
				granted.Add(1)
			}
			if res.StoreErr == nil {
				decided.Add(1)
			} else {
				time.Sleep(time.Millisecond)
			}
		})()
		eventually(t, "the server decides", func() bool { return decided.Load() > calls })
	}
	serve(500)
	e.paysUp()
	written := infoNumber(t, demoted, "master_repl_offset:")
	eventually(t, "the replica is in step", func() bool { return infoNumber(t, promoted, "slave_repl_offset:") >= written })

	host, port, _ := net.SplitHostPort(group.Replica.Addr)
	require.NoError(t, promoted.Do(t.Context(), "replicaof", "no", "one").Err())
	dns.target.Store(&group.Replica.Addr)
	require.NoError(t, demoted.Do(t.Context(), "replicaof", host, port).Err())
	serve(2000)

	// Each connection may carry one last call, which all the callers may share.
	assert.LessOrEqual(t, infoNumber(t, demoted, "errorstat_READONLY:count="), (connections+1)*callers)
	e.paysUp()
	assert.Equal(t, granted.Load(), e.usedBy("acme", granted.Load()))
}
