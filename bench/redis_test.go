package bench

import (
	"context"
	"fmt"
	"regexp"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/go-redis/redis_rate/v10"
	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/require"

	"github.com/weir/weir/contrib/weirredis"
	"github.com/weir/weir/engine"
	"github.com/weir/weir/internal/testing/redistest"
)

// redisClient has go-redis's defaults, or with deadlines the option that weir's docs advise.
func redisClient(b *testing.B, addr string, deadlines bool) *redis.Client {
	c := redis.NewClient(&redis.Options{Addr: addr, ContextTimeoutEnabled: deadlines})
	b.Cleanup(func() { _ = c.Close() })
	return c
}

// redisAllow returns weir's Take on these limits, named a, b and so on.
func redisAllow(b *testing.B, c *redis.Client, limits ...string) func(tenant string) bool {
	var rules []engine.Rule
	for i, limit := range limits {
		rules = append(rules, engine.Rule{Name: string(rune('a' + i)), Limit: limit})
	}
	store, err := weirredis.NewStore(c, weirredis.WithTimeout(time.Minute), weirredis.WithFailClosed(), weirredis.WithLease(time.Hour))
	require.NoError(b, err)
	e, err := engine.New(&engine.Policy{DefaultPlan: "p", Plans: map[string][]engine.Rule{"p": rules}}, engine.WithStore(store))
	require.NoError(b, err)
	b.Cleanup(func() { require.NoError(b, e.Close()) })
	holds := strings.HasPrefix(limits[0], "in-flight")
	var held []engine.Result // or their slots would come back. Only a lone caller holds any.
	return func(tenant string) bool {
		res, err := e.Take(context.Background(), engine.Request{Tenant: tenant})
		if holds {
			held = append(held, res)
		}
		return err == nil && res.Allowed
	}
}

// redisRateAllow returns one call of redis_rate for each limit, in turn.
func redisRateAllow(c *redis.Client, limits int) func(tenant string) bool {
	l, limit := redis_rate.NewLimiter(c), redis_rate.Limit{Rate: 60, Period: time.Hour, Burst: 100_000}
	return func(tenant string) bool {
		for i := range limits {
			if res, err := l.Allow(context.Background(), tenant+"abc"[i:i+1], limit); err != nil || res.Allowed == 0 {
				return false
			}
		}
		return true
	}
}

const redisBucket = "60/h burst=100000"

// serverStat sums the named numbers in the server's INFO.
func serverStat(b *testing.B, c *redis.Client, names string) (sum float64) {
	info, err := c.Info(b.Context()).Result()
	require.NoError(b, err)
	for _, found := range regexp.MustCompile(`(?m)^(?:`+names+`):([\d.]+)`).FindAllStringSubmatch(info, -1) {
		n, err := strconv.ParseFloat(found[1], 64)
		require.NoError(b, err)
		sum += n
	}
	return sum
}

func redisTenant(i int64) string { return fmt.Sprintf("tenant-%09d", i) }

// redisTurn is how many requests one side makes before the other has its turn.
const redisTurn = 500

// redisSide is one limiter's totals.
type redisSide struct {
	allow     func(tenant string) bool
	took      time.Duration
	serverCPU float64 // seconds
}

func (s *redisSide) turn(b *testing.B, c *redis.Client, callers int, tenants []string) {
	var next, granted atomic.Int64
	var wg sync.WaitGroup
	cpu, start := serverStat(b, c, "used_cpu_sys|used_cpu_user"), time.Now()
	for range callers {
		wg.Go(func() {
			for i := next.Add(1); i <= redisTurn; i = next.Add(1) {
				if s.allow(tenants[i-1]) {
					granted.Add(1)
				}
			}
		})
	}
	wg.Wait()
	s.took += time.Since(start)
	s.serverCPU += serverStat(b, c, "used_cpu_sys|used_cpu_user") - cpu
	require.EqualValues(b, redisTurn, granted.Load())
}

// BenchmarkRedis measures granted requests on one server on loopback. Where the kernel
// runs the two processes changes their speed twofold from second to second, so weir and
// redis_rate take short turns, each with a default client unless the name says otherwise.
func BenchmarkRedis(b *testing.B) {
	addr := redistest.Start(b).Addr
	c, advised := redisClient(b, addr, false), redisClient(b, addr, true)
	tenants := make([]string, redisTurn)
	for i := range tenants {
		tenants[i] = redisTenant(int64(i))
	}
	run := func(name string, callers int, client *redis.Client, limits ...string) {
		b.Run(fmt.Sprintf("callers=%d/limits=%s", callers, name), func(b *testing.B) {
			require.NoError(b, c.FlushAll(b.Context()).Err())
			weir, peer := redisSide{allow: redisAllow(b, client, limits...)}, redisSide{allow: redisRateAllow(c, len(limits))}
			for b.Loop() {
				weir.turn(b, c, callers, tenants)
				peer.turn(b, c, callers, tenants)
			}
			calls := float64(b.N * redisTurn)
			b.ReportMetric(float64(weir.took)/calls, "ns/op")
			b.ReportMetric(weir.serverCPU*1e9/calls, "server-ns/op")
			b.ReportMetric(float64(peer.took)/float64(weir.took), "x-redis_rate")
		})
	}
	for _, callers := range []int{1, 16, 64} {
		run("1", callers, c, redisBucket)
		run("1/ContextTimeoutEnabled", callers, advised, redisBucket)
		run("3", callers, c, redisBucket, redisBucket, redisBucket)
		run("3/ContextTimeoutEnabled", callers, advised, redisBucket, redisBucket, redisBucket)
	}
	run("mixed/ContextTimeoutEnabled", 16, advised, redisBucket, "sliding-window 100000/h", "calendar 100000/month")
}

// BenchmarkRedisMemory reports the server's bytes for the key of a 16-byte tenant that has made one request.
func BenchmarkRedisMemory(b *testing.B) {
	c, keys := redisClient(b, redistest.Start(b).Addr, false), int64(50_000)
	if testing.Short() {
		keys = 500
	}
	run := func(name string, allow func(string) bool) {
		b.Run("impl="+name, func(b *testing.B) {
			require.True(b, allow("loads the script"))
			require.NoError(b, c.FlushAll(b.Context()).Err())
			before := serverStat(b, c, "used_memory")
			for i := range keys {
				require.True(b, allow(redisTenant(i)))
			}
			b.ReportMetric((serverStat(b, c, "used_memory")-before)/float64(c.DBSize(b.Context()).Val()), "B/key")
			b.ReportMetric(0, "ns/op")
		})
	}
	for _, limit := range []string{"token-bucket 1/h", "fixed-window 9/1000h", "calendar 9/month", "sliding-window 9/h", "sliding-log 9/h", "in-flight 9"} {
		run(strings.Fields(limit)[0], redisAllow(b, c, limit))
	}
	run("redis_rate", redisRateAllow(c, 1))
}
