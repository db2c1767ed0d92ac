package weirredis_test

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/weir/weir"
	"github.com/weir/weir/contrib/weirredis"
	"github.com/weir/weir/engine"
)

// everyKind has each kind of limit, at 5 in a span that no test outlasts.
var everyKind = []string{
	"token-bucket 5/1000h", "leaky-bucket 5/1000h", "fixed-window 5/80000h", "sliding-window 5/1000h", "sliding-log 5/1000h",
	"calendar 5/month", "in-flight 5",
}

func TestEveryKindOnTheServersClock(t *testing.T) {
	t.Parallel()
	c := oneServer(t)
	for _, limit := range everyKind {
		require.NoError(t, c.FlushAll(t.Context()).Err())
		e := newReplica(t, plan(t, "name: n, weighted: true, limit: "+limit), withStore(t, c))
		res := e.take(costing(5))
		assert.True(t, res.Allowed, limit)
		assert.False(t, e.take(acme).Allowed, limit)
		assert.Equal(t, weir.Never, e.take(costing(1<<63-1)).RetryAfter, limit)

		keys := usageKeys(t, c)
		require.Len(t, keys, 1)
		counts := max(res.ResetAfter, 30*time.Second)
		assert.InDelta(t, counts+time.Second, c.PTTL(t.Context(), keys[0]).Val(), float64(20*time.Second), limit)
		require.NoError(t, e.Finish(t.Context(), &res))
	}
}

func TestExpiryIsTheUsagePlusAMargin(t *testing.T) {
	c := oneServer(t)
	for limit, want := range map[string]time.Duration{"5000/s burst=1": time.Millisecond, "1/1500ms": 1500 * time.Millisecond} {
		// The server's times before and after bracket the moment that the expiry was set.
		before := c.Time(t.Context()).Val().Truncate(time.Millisecond)
		e := newReplica(t, plan(t, "name: n, limit: "+limit), withStore(t, c, weirredis.WithPrefix(limit)), engine.WithClock(newClock()))
		require.True(t, e.take(acme).Allowed)
		after := c.Time(t.Context()).Val()
		expires := time.Unix(0, int64(c.PExpireTime(t.Context(), limit+":1:{tacme}:n:token-bucket:t").Val()))
		assert.WithinRange(t, expires.Add(-want-time.Minute), before, after, limit)
	}
}

func TestKeyThatLostItsExpiryGetsOneAgain(t *testing.T) {
	t.Parallel()
	c, clock := oneServer(t), newClock()
	e := newReplica(t, plan(t, "name: n, limit: fixed-window 2/m"), withStore(t, c), engine.WithClock(clock))
	require.Equal(t, 2, e.granted(acme, 3))
	key := usageKeys(t, c)[0]
	require.True(t, c.Persist(t.Context(), key).Val())
	clock.pass(61 * time.Second)
	assert.True(t, e.take(acme).Allowed)
	assert.Positive(t, c.PTTL(t.Context(), key).Val())
}

func TestSlowClockRewindsNothing(t *testing.T) {
	t.Parallel()
	c := oneServer(t)
	for _, limit := range []string{"1/s burst=4", "fixed-window 4/5s", "sliding-window 4/5s", "sliding-log 4/5s"} {
		slow, p := newClock(), plan(t, "name: n, weighted: true, limit: "+limit)
		slow.pass(-10 * time.Second)
		ahead, behind := newReplica(t, p, withStore(t, c), engine.WithClock(newClock())), newReplica(t, p, withStore(t, c), engine.WithClock(slow))
		require.True(t, ahead.take(costing(3)).Allowed)
		assert.Equal(t, 1, behind.granted(acme, 2)+ahead.granted(acme, 4), limit)

		wait := behind.take(acme).RetryAfter
		slow.pass(wait - time.Microsecond)
		assert.False(t, behind.take(acme).Allowed, limit)
		slow.pass(time.Microsecond)
		assert.True(t, behind.take(acme).Allowed, limit)
	}
}

func TestNumbersKeepTheirDigits(t *testing.T) {
	c, clock := oneServer(t), newClock()
	clock.pass(123456 * time.Microsecond)
	open := func(limit string) replica {
		require.NoError(t, c.FlushAll(t.Context()).Err())
		return newReplica(t, plan(t, "name: n, weighted: true, limit: "+limit), withStore(t, c), engine.WithClock(clock))
	}
	for _, limit := range []string{"1/s", "sliding-log 1/s"} {
		e := open(limit)
		require.True(t, e.take(acme).Allowed)
		clock.pass(600 * time.Millisecond)
		assert.Equal(t, 400*time.Millisecond, e.take(acme).RetryAfter, limit)
	}
	assert.Equal(t, 3, open("sliding-log 3/m").granted(acme, 5), "equal times stay apart")
	assert.EqualValues(t, 1, open("sliding-log 100000/m").take(costing(99_999)).Remaining)

	e := open(fmt.Sprintf("in-flight %d", int64(1<<52-1)))
	res := e.take(costing(1<<52 - 2))
	assert.Equal(t, []int64{1}, e.left())
	require.NoError(t, e.Finish(t.Context(), &res))

	e = open("999999999999989/30d")
	require.True(t, e.take(costing(999999999999989)).Allowed)
	clock.pass(10 * 24 * time.Hour)
	assert.Equal(t, []int64{333333333333329}, e.left())
}

func TestKeysOfACallShareASlotAndNeverRunTogether(t *testing.T) {
	t.Parallel()
	c, _ := threeNodes(t)
	p := plan(t, "name: u, per: subject, limit: sliding-log 1/h", "name: t, limit: 100/h")
	p.Global = []engine.Rule{{Name: "g", Limit: "100/h"}}
	e := newReplica(t, p, withStore(t, c))
	for _, id := range [][2]string{
		{"acme", "u1"}, {"", "u1"}, {"}x", "u1"}, {"{", "}"}, {"ab", "c"}, {"a", "bc"}, {"a:b", "c"}, {"a", "b:c"},
		{"a b", ""}, {"a+b", ""}, {"\xff", "\r\n"}, {"\xfe", "\r\n"}, {strings.Repeat("t", 4096), strings.Repeat("\x00", 4096)},
	} {
		assert.Equal(t, 1, e.granted(engine.Request{Tenant: id[0], Subject: id[1]}, 2), "%q", id)
	}
}

func TestGlobalDenialUndoesTheTenant(t *testing.T) {
	t.Parallel()
	c := ringOf(t, oneServer(t))
	for _, limit := range everyKind {
		p := plan(t, "name: n, limit: "+limit)
		p.Global = []engine.Rule{{Name: "site", Limit: "fixed-window 0/h"}}
		e := newReplica(t, p, withStore(t, c))
		for range 7 {
			assert.Equal(t, "site", e.take(acme).Name)
		}
		assert.Equal(t, []int64{0, 5}, e.left(), limit)
		assert.Empty(t, usageKeys(t, c), limit)
	}
}

func TestRollOutKeepsUsage(t *testing.T) {
	t.Parallel()
	c, clock := oneServer(t), newClock()
	for _, form := range []string{"%d/h", "%d/h burst=%[1]d", "fixed-window %d/h", "sliding-window %d/h", "sliding-log %d/h", "calendar %d/day", "in-flight %d"} {
		require.NoError(t, c.FlushAll(t.Context()).Err())
		version := func(name string, n int) replica {
			limit := fmt.Sprintf("name: %s, limit: %s", name, fmt.Sprintf(form, n))
			return newReplica(t, plan(t, limit), withStore(t, c), engine.WithClock(clock))
		}
		old, raised := version("n", 6), version("N", 10)
		granted := 0
		for range 20 {
			granted += old.granted(acme, 1) + raised.granted(acme, 1)
		}
		assert.Equal(t, 10, granted, form)
		assert.Equal(t, []int64{2}, version("n", 12).left(), form)

		// Another window or algorithm has keys of its own, and disturbs no others.
		other := newReplica(t, plan(t, "name: n, limit: sliding-log 3/m"), withStore(t, c), engine.WithClock(clock))
		assert.Equal(t, 3, other.granted(acme, 5))
		assert.Equal(t, []int64{2}, version("n", 12).left(), form)
	}
}

func TestTwoZonesCannotPassUsageBackAndForthForGood(t *testing.T) {
	t.Parallel()
	c, clock := oneServer(t), newClock()
	var zones [2]replica
	for i, zone := range []string{"UTC", "Asia/Tokyo"} {
		p := plan(t, "name: n, limit: calendar 1/day")
		p.Tenants = map[string]engine.Tenant{"acme": {Zone: zone}}
		zones[i] = newReplica(t, p, withStore(t, c), engine.WithClock(clock))
	}
	granted := 0
	for hour := range 30 * 24 {
		granted += zones[hour%2].granted(acme, 1)
		clock.pass(time.Hour)
	}
	assert.GreaterOrEqual(t, granted, 10)
	assert.LessOrEqual(t, granted, 31)
}

func TestSlotsLastAsLongAsTheirReplica(t *testing.T) {
	t.Parallel()
	c, p := oneServer(t), plan(t, "name: busy, weighted: true, limit: in-flight 5")
	doomed := connect(t, c.Options().Addr)
	live := newReplica(t, p, withStore(t, c, weirredis.WithLease(3*time.Second)))
	held := live.take(costing(2))
	// This lease starts later, so it would lapse later too if neither were renewed.
	require.True(t, newReplica(t, p, withStore(t, doomed, weirredis.WithLease(3*time.Second))).take(costing(3)).Allowed)
	require.NoError(t, doomed.Close())

	eventually(t, "the dead replica's slots lapse", func() bool { return live.left()[0] > 0 })
	assert.Equal(t, []int64{3}, live.left())
	require.NoError(t, live.Finish(t.Context(), &held))
	assert.Empty(t, usageKeys(t, c))
}

func TestLimitsThatLuaCannotHoldAreRefused(t *testing.T) {
	t.Parallel()
	// Nothing is sent to this client's server, which does not exist.
	store := withStore(t, redis.NewClient(&redis.Options{Network: "unix", Addr: t.TempDir() + "/none"}))
	e := newReplica(t, plan(t, "name: n, limit: 1/s"), store)
	for limit, cause := range map[string]string{
		"in-flight 9007199254740993":          "the most that Redis counts exactly is 4503599627370495",
		"5000000000/s burst=9007199254740993": "the burst is 9007199254740993",
		"fixed-window 1/1500ns":               "whole microseconds",
		"sliding-window 1/5us":                "a microsecond or more",
		"1/8000h1ns":                          "whole microseconds",
	} {
		p := plan(t, "name: n, limit: "+limit)
		_, err := engine.New(p, store)
		assert.ErrorContains(t, err, cause)
		assert.ErrorContains(t, e.Reload(p), cause)
		assert.ErrorContains(t, e.SetTenant("acme", engine.Tenant{Overrides: map[string]string{"n": limit}}), cause)
	}
}

func TestBadSetUpIsRefused(t *testing.T) {
	t.Parallel()
	addr := t.TempDir() + "/none"
	client := func(read time.Duration, obeysContext bool) redis.UniversalClient {
		return redis.NewClient(&redis.Options{Network: "unix", Addr: addr, ReadTimeout: read, ContextTimeoutEnabled: obeysContext})
	}
	for _, c := range []struct {
		client redis.UniversalClient
		opt    weirredis.Option
		cause  string
	}{
		{nil, nil, "nil"},
		{(*redis.Client)(nil), nil, "nil"},
		{client(-1, false), nil, "give it a positive ReadTimeout"},
		{client(-2, true), nil, "give it a positive ReadTimeout"},
		{redis.NewClusterClient(&redis.ClusterOptions{ReadTimeout: -1}), nil, "give it a positive ReadTimeout"},
		{client(0, false), weirredis.WithTimeout(0), "positive time"},
		{client(0, false), weirredis.WithPrefix("{app}"), "no braces"},
		{client(0, false), weirredis.WithLocalFallback(0), "at least 1 replica"},
		{client(0, false), weirredis.WithLease(0), "10ms to 24h"},
	} {
		_, err := weirredis.NewStore(c.client, c.opt)
		assert.ErrorContains(t, err, c.cause)
	}
	_, err := weirredis.NewStore(client(-1, true))
	assert.NoError(t, err)
}
