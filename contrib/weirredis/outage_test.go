package weirredis_test

import (
	"context"
	"fmt"
	"os"
	"regexp"
	"strings"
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

func (e replica) stopsAsking(r engine.Request) {
	e.t.Helper()
	eventually(e.t, "calls stop waiting", func() bool { return strings.Contains(fmt.Sprint(e.try(r).StoreErr), "not asking") })
}

func TestSpentKeyStaysDeniedInAnOutage(t *testing.T) {
	t.Parallel()
	server := redistest.Start(t)
	for _, limit := range everyKind {
		for _, fallback := range []weirredis.Option{weirredis.WithFailOpen(), weirredis.WithLocalFallback(1)} {
			proxy, clock := newProxy(t, server.Addr), newClock()
			c := redis.NewClient(&redis.Options{Addr: proxy.addr, MaxRetries: -1})
			t.Cleanup(func() { _ = c.Close() })
			e := newReplica(t, plan(t, "name: n, per: subject, weighted: true, limit: "+limit),
				withStore(t, c, fallback, weirredis.WithPrefix(proxy.addr)), engine.WithClock(clock))
			require.True(t, e.take(costing(5)).Allowed)
			require.False(t, e.take(engine.Request{Tenant: "acme", Subject: "greedy", Cost: 6}).Allowed)
			proxy.set(drop)

			res := e.try(acme)
			assert.False(t, res.Allowed, limit)
			assert.Equal(t, "n", res.Name, limit)
			assert.True(t, e.try(engine.Request{Tenant: "acme", Subject: "greedy"}).Allowed, limit)
			assert.True(t, e.try(engine.Request{Tenant: "other"}).Allowed, limit)
			clock.pass(max(res.RetryAfter, time.Second))
			assert.True(t, e.try(acme).Allowed, limit)
		}
	}
}

func TestRefundedOrRaisedKeyIsNoLongerKnownToBeSpent(t *testing.T) {
	t.Parallel()
	s, other := newStalled(t, plan(t, tenAnHour), false, weirredis.WithFailOpen()), engine.Request{Tenant: "other", Cost: 10}
	res := s.take(costing(10))
	require.NoError(t, s.Settle(t.Context(), &res, 0))
	require.True(t, s.take(other).Allowed)
	require.NoError(t, s.SetTenant("other", engine.Tenant{Overrides: map[string]string{"n": "sliding-log 20/h"}}))
	s.proxy.set(drop)
	assert.True(t, s.try(acme).Allowed)
	assert.True(t, s.try(other).Allowed)
}

func TestServerSlowerThanTheTimeoutIsNoOutage(t *testing.T) {
	t.Parallel()
	s := newStalled(t, plan(t, tenAnHour), false, weirredis.WithTimeout(50*time.Millisecond), weirredis.WithFailOpen())
	s.proxy.delay.Store(int64(120 * time.Millisecond))
	for i := range 8 {
		assert.False(t, s.try(engine.Request{Tenant: fmt.Sprint(i)}).Allowed)
	}
}

func TestOutageUnderAFloodReachesTheFallback(t *testing.T) {
	t.Parallel()
	s := newStalled(t, plan(t, tenAnHour), false, weirredis.WithTimeout(50*time.Millisecond))
	s.proxy.set(hold)
	stop := s.flood(200, func(int) engine.Request { return engine.Request{Tenant: "other"} })
	s.stopsAsking(acme)
	assert.True(t, s.try(acme).Allowed)
	stop()
	s.proxy.set(none)
	s.recovers()
}

func TestDeadRingShardFailsOnlyItsOwnTenants(t *testing.T) {
	t.Parallel()
	dead := newProxy(t, redistest.Start(t).Addr)
	c := redis.NewRing(&redis.RingOptions{
		Addrs: map[string]string{"dead": dead.addr, "live": redistest.Start(t).Addr}, HeartbeatFrequency: time.Hour, MaxRetries: -1,
	})
	t.Cleanup(func() { _ = c.Close() })
	on := map[bool]engine.Request{}
	for i := 0; len(on) < 2; i++ {
		shard, err := c.GetShardClientForKey(fmt.Sprint("t", i))
		require.NoError(t, err)
		on[shard.Options().Addr == dead.addr] = engine.Request{Tenant: fmt.Sprint(i)}
	}
	e := newReplica(t, plan(t, tenAnHour), withStore(t, c))
	dead.set(drop)
	e.stopsAsking(on[true])
	assert.Equal(t, 10, e.granted(on[false], 12))
	dead.set(none)
	eventually(t, "the shard is used again", func() bool { return e.try(on[true]).StoreErr == nil })
}

func TestDocumentedACL(t *testing.T) {
	t.Parallel()
	page, err := os.ReadFile(testenv.Root(t) + "/docs/redis.md")
	require.NoError(t, err)
	acl := regexp.MustCompile(`(?m)^~weir:.*$`).Find(page)
	require.NotEmpty(t, acl)
	files, err := os.ReadDir("lua")
	require.NoError(t, err)
	for _, file := range files {
		source, err := os.ReadFile("lua/" + file.Name())
		require.NoError(t, err)
		for _, call := range regexp.MustCompile(`redis\.p?call\('(\w+)'`).FindAllSubmatch(source, -1) {
			assert.Contains(t, strings.Fields(string(acl)), "+"+strings.ToLower(string(call[1])))
		}
	}

	server := redistest.Start(t, "user weir on >pw "+string(acl), "user earlier on >pw "+firstACL)
	admin := connect(t, server.Addr)
	for _, user := range []string{"weir", "earlier"} {
		c := redis.NewClient(&redis.Options{Addr: server.Addr, Username: user, Password: "pw"})
		t.Cleanup(func() { _ = c.Close() })
		for _, limit := range everyKind {
			assert.Positive(t, newReplica(t, plan(t, "name: n, limit: "+limit), withStore(t, c)).granted(acme, 6), limit)
		}
		for _, s := range formerSamples(t) {
			require.NoError(t, admin.FlushAll(t.Context()).Err())
			e := s.open(t, c, newClock())
			write(t, admin, s.First)
			assert.EqualValues(t, 2, s.used(e), s.Policy)
		}
	}
}

func TestLastingErrorIsReportedOnce(t *testing.T) {
	t.Parallel()
	server := redistest.Start(t, "user timeless on >pw ~* +@all -time", "user scriptless on >pw ~* +@all -@scripting")
	for cause, login := range map[string][2]string{
		"can't run this command|NOPERM|no permissions": {"timeless", "pw"}, "NOPERM": {"scriptless", "pw"}, "WRONGPASS": {"timeless", "wrong"},
	} {
		c := redis.NewClient(&redis.Options{Addr: server.Addr, Username: login[0], Password: login[1]})
		t.Cleanup(func() { _ = c.Close() })
		reported := make(chan error, 20)
		e := newReplica(t, plan(t, tenAnHour), withStore(t, c), engine.WithErrorHandler(func(err error) { reported <- err }))
		for range 10 {
			require.Error(t, e.try(acme).StoreErr)
		}
		assert.Regexp(t, cause, (<-reported).Error())
		assert.Empty(t, reported, cause)
	}
}

func TestSlotsAreFreedWhenTheServerReturns(t *testing.T) {
	t.Parallel()
	s := newStalled(t, plan(t, "name: busy, limit: in-flight 8"), false, weirredis.WithLease(time.Hour))
	var held [8]engine.Result
	for i := range held {
		held[i] = s.take(acme)
	}
	s.proxy.set(drop)
	s.stopsAsking(engine.Request{Tenant: "other"})
	for i := range held {
		require.NoError(t, s.Finish(context.Background(), &held[i]))
	}
	require.Equal(t, []int64{0}, s.direct.left())
	s.proxy.set(none)
	eventually(t, "the slots are freed", func() bool { return s.direct.left()[0] == 8 })
}

func TestSlotWhoseReplyWasLostIsFreed(t *testing.T) {
	t.Parallel()
	s := newStalled(t, plan(t, "name: busy, limit: in-flight 1", tenAnHour), false, weirredis.WithLease(time.Hour))
	s.proxy.set(drop)
	require.Error(t, s.try(acme).StoreErr)
	s.proxy.set(none)
	eventually(t, "nothing is owed", func() bool { return s.Stats().Owed == 0 })
	eventually(t, "the slot is freed", func() bool { return s.direct.left()[0] == 1 })
	assert.Equal(t, []int64{1, 9}, s.direct.left())
}
