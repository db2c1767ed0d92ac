package weirredis_test

import (
	"encoding/binary"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/weir/weir/engine"
)

// Users' servers hold keys of layout 1, so every release must read these as it does here.
func TestLayout1Opens(t *testing.T) {
	const now, minute = 1_800_000_000_000_000, 60_000_000
	ctx, c := t.Context(), oneServer(t)
	set := func(key string, numbers ...float64) {
		value, err := binary.Append(nil, binary.LittleEndian, numbers)
		require.NoError(t, err)
		require.NoError(t, c.Set(ctx, key, value, time.Hour).Err())
	}
	set("weir:1:{g}:site:token-bucket:g", now-minute, 4, 0, 10, 10*minute)
	set("weir:1:{ta+%7Bb%7D}:leak:leaky-bucket:t", now, 1, minute/2, 10, minute)
	set("weir:1:{ta+%7Bb%7D}:fixed:fixed-window/60000000000:t", 4, now+minute, now, now)
	set("weir:1:{ta+%7Bb%7D}:day:calendar/day:t", 5, now+16*60*minute, now-minute, now)
	set("weir:1:{ta+%7Bb%7D}:ring:sliding-window/60000000000/10:t", now/6e6-11, 9, now/6e6-10, 2, now/6e6, 4)
	require.NoError(t, c.RPush(ctx, "weir:1:{ta+%7Bb%7D}:log:sliding-log/60000000000:t", int64(now-minute), int64(now-1)).Err())
	require.NoError(t, c.ZAdd(ctx, "weir:1:{ta+%7Bb%7D}:busy:in-flight:t",
		redis.Z{Member: "1-2:7", Score: 8e15}, redis.Z{Member: "3-4:1", Score: 1}, redis.Z{Member: "sum", Score: -8}).Err())
	set("weir:1:{ta+%7Bb%7D}:user:token-bucket:s:p:u%3A1", now, 10, 0, 10, minute)

	p := plan(t,
		"name: leak, limit: leaky-bucket 10/m, routes: [/x]", "name: Fixed, limit: fixed-window 10/m", "name: day, limit: calendar 10/day",
		"name: ring, limit: sliding-window 10/m", "name: log, limit: sliding-log 10/m", "name: busy, limit: in-flight 10",
		"name: user, per: subject, limit: 10/m")
	p.Global = []engine.Rule{{Name: "site", Limit: "10/10m"}}
	e := newReplica(t, p, withStore(t, c), engine.WithClock(newClock()))
	usage, err := e.Usage(ctx, "a {b}")
	require.NoError(t, err)
	var remaining []int64
	for _, u := range usage {
		remaining = append(remaining, u.Remaining)
	}
	assert.Equal(t, []int64{7, 8, 6, 5, 4, 9, 3}, remaining)
	assert.Equal(t, 6*time.Second, e.take(engine.Request{Tenant: "a {b}", Subject: "u:1"}).RetryAfter)
}

func TestLayout1NamesLabelsAndLocks(t *testing.T) {
	const now = 1_800_000_000_000_000
	ctx, c := t.Context(), oneServer(t)
	p := policy(t, `
global: [{name: address, limit: 9/m, per: ip}]
plans:
  p:
    - {name: plain, limit: 9/m}
    - {name: in, limit: 9/m, per: [model, ip]}
    - {name: Login, limit: 1/m, per: [subject, ip], lockout: 1h}`)
	e := newReplica(t, p, withStore(t, c), engine.WithClock(newClock()))
	require.Equal(t, 1, e.granted(engine.Request{Tenant: "a", Subject: "u:1"}.With("ip", "::1").With("model", "{x y}\xff"), 2))

	const lock = "weir:1:{ta}:loginLOCK:leaky-bucket:s,ip:p:u%3A1:%3A%3A1"
	assert.ElementsMatch(t, []string{
		"weir:1:{g}:address:token-bucket:g,ip:%3A%3A1",
		"weir:1:{ta}:plain:token-bucket:t",
		"weir:1:{ta}:in:token-bucket:t,ip,model:p:%3A%3A1:%7Bx+y%7D%FF",
		"weir:1:{ta}:login:token-bucket:s,ip:p:u%3A1:%3A%3A1",
		lock,
	}, c.Keys(ctx, "*").Val())
	want, err := binary.Append(nil, binary.LittleEndian, []float64{now, 3_600_000, 0, 1, 1000})
	require.NoError(t, err)
	assert.Equal(t, string(want), c.Get(ctx, lock).Val())
}
