package weirredis_test

import (
	"crypto/sha256"
	"encoding/binary"
	"encoding/hex"
	"fmt"
	"math"
	"os"
	"regexp"
	"strconv"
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

const (
	// These have one class, and acme has the weight 2.
	fairBucket = "global: [{name: up, limit: 1000/h, weighted: true, fair: true, weights: {p: 1, q: 2}}]\nplans: {p: [], q: []}\ntenants: {acme: {plan: q}}"
	fairSlots  = "global: [{name: busy, limit: in-flight 16, fair: true, weights: {p: 1}}]\nplans: {p: []}"

	tagsKey, slotsKey = "weir:f:{g}:up:token-bucket:g:0", "weir:f:{g}:busy:in-flight:g"
)

func from(tenant string, cost int64) engine.Request {
	return engine.Request{Tenant: tenant, Cost: cost}
}

// scoreOf returns a tenant's tag, or minus its slots, or 0.
func scoreOf(t *testing.T, c redis.Cmdable, key, tenant string) float64 {
	hash := sha256.Sum256([]byte(tenant))
	return c.ZScore(t.Context(), key, string(hash[:11])).Val()
}

func TestFairKeysHaveFixedBytes(t *testing.T) {
	t.Parallel()
	c, ctx := oneServer(t), t.Context()
	members := func(key string) (all []string) {
		for _, z := range c.ZRangeWithScores(ctx, key, 0, -1).Val() {
			all = append(all, hex.EncodeToString([]byte(z.Member.(string)))+" "+strconv.FormatFloat(z.Score, 'f', -1, 64))
		}
		return all
	}
	e := newReplica(t, policy(t, fairBucket), withStore(t, c), engine.WithClock(newClock()))
	require.True(t, e.take(costing(300)).Allowed)
	assert.Equal(t, []string{
		"0000000000000000" + "0000000000003040" + "000062a25c941943" + "000000000000f03f -Inf", // lo, hi, time, tags
		"822b33ad87c148a0a20a5b 150",
	}, members(tagsKey))
	assert.Positive(t, c.PTTL(ctx, tagsKey).Val())

	// The bucket's own key is that of a limit that is not fair.
	plain := newReplica(t, policy(t, "global: [{name: up, limit: 1000/h, weighted: true}]\nplans: {p: []}"),
		withStore(t, c, weirredis.WithPrefix("plain")), engine.WithClock(newClock()))
	require.True(t, plain.take(costing(300)).Allowed)
	own, usual := c.Get(ctx, "weir:1:{g}:up:token-bucket:g").Val(), c.Get(ctx, "plain:1:{g}:up:token-bucket:g").Val()
	require.Len(t, own, 44)
	assert.Equal(t, usual[:40], own[:40], "all but the stamp")

	e = newReplica(t, policy(t, fairSlots), withStore(t, c), engine.WithClock(newClock()))
	require.True(t, e.take(acme).Allowed)
	slots := members(slotsKey)
	require.Len(t, slots, 3)
	assert.Equal(t, []string{
		"0000000000000000" + "005ac4a45c941943" + "0000000000000000" + "000000000000f03f -Inf", // rivals, active, gain, slots
		"822b33ad87c148a0a20a5b -1",
	}, slots[:2])
	assert.Regexp(t, `^822b33ad87c148a0a20a5b00000000000000f03f[0-9a-f]{32} \d{16}$`, slots[2])
	assert.Positive(t, c.PTTL(ctx, slotsKey).Val())
}

func TestCalmFairBucketTouchesNoShares(t *testing.T) {
	t.Parallel()
	c := oneServer(t)
	// Any command on a sorted set would fail on this.
	require.NoError(t, c.Set(t.Context(), tagsKey, "not a set", 0).Err())
	e := newReplica(t, policy(t, fairBucket), withStore(t, c), engine.WithClock(newClock()))
	more, less := e.take(costing(100)), e.take(costing(100))
	require.NoError(t, e.Settle(t.Context(), &more, 150))
	require.NoError(t, e.Settle(t.Context(), &less, 50))
	assert.Equal(t, []int64{800}, e.left())
	assert.Zero(t, e.Stats().Owed)
	assert.ErrorContains(t, e.try(costing(51)).StoreErr, "WRONGTYPE")
}

func TestCorrectionsMoveTheTag(t *testing.T) {
	t.Parallel()
	c, clock, ctx := oneServer(t), newClock(), t.Context()
	e := newReplica(t, policy(t, fairBucket), withStore(t, c), engine.WithClock(clock))
	calm := e.take(costing(250))
	more, less, late := e.take(costing(10)), e.take(costing(10)), e.take(costing(10))
	assert.InDelta(t, 15, scoreOf(t, c, tagsKey, "acme"), 0)
	require.NoError(t, e.Settle(ctx, &more, 50))
	assert.InDelta(t, 35, scoreOf(t, c, tagsKey, "acme"), 0)
	require.NoError(t, e.Settle(ctx, &less, 4))
	assert.InDelta(t, 32, scoreOf(t, c, tagsKey, "acme"), 0)
	_, err := e.Charge(ctx, costing(400))
	require.NoError(t, err)
	assert.InDelta(t, 232, scoreOf(t, c, tagsKey, "acme"), 0)
	require.NoError(t, e.Cancel(ctx, &calm))
	assert.InDelta(t, 232, scoreOf(t, c, tagsKey, "acme"), 0, "that grant was never on the tag")

	denied := e.take(acme)
	assert.Equal(t, []any{false, engine.Limited, int64(0)}, []any{denied.Allowed, denied.Reason(), denied.Remaining})
	clock.pass(20 * time.Minute)
	require.NoError(t, e.Cancel(ctx, &late))
	assert.InDelta(t, 232, scoreOf(t, c, tagsKey, "acme"), 0, "the bucket got nothing back either")
	require.NoError(t, e.Reset(ctx, acme, "up"))
	assert.Zero(t, c.Exists(ctx, tagsKey).Val())
}

func TestLostReplyIsTakenOffTheTag(t *testing.T) {
	t.Parallel()
	s := newStalled(t, policy(t, fairBucket), false, weirredis.WithFailClosed())
	c := connect(t, s.server.Addr)
	require.True(t, s.take(from("other", 300)).Allowed)
	require.True(t, s.take(costing(10)).Allowed)
	s.proxy.set(drop)
	require.False(t, s.try(costing(8)).Allowed)
	s.proxy.set(none)
	require.NoError(t, s.Sync(t.Context()))
	assert.InDelta(t, 5, scoreOf(t, c, tagsKey, "acme"), 0)
}

func TestFairBucketInAnOutage(t *testing.T) {
	t.Parallel()
	server, clock := redistest.Start(t), newClock()
	proxy, direct := newProxy(t, server.Addr), connect(t, server.Addr)
	e := newReplica(t, policy(t, fairBucket), withStore(t, connect(t, proxy.addr)), engine.WithClock(clock))
	e.recovers()
	require.True(t, e.take(from("early", 400)).Allowed)
	require.Less(t, e.granted(from("flooder", 1), 600), 600)
	before, tag := e.left()[0], scoreOf(t, direct, tagsKey, "flooder")
	proxy.set(sever)
	eventually(t, "calls stop waiting", func() bool {
		res, _ := e.Peek(t.Context(), acme)
		return strings.Contains(fmt.Sprint(res.StoreErr), "not asking")
	})
	clock.pass(time.Second)
	grants := func(tenant string, calls int) (count int64) {
		for range calls {
			if res := e.try(from(tenant, 1)); res.Allowed {
				require.Error(t, res.StoreErr)
				count++
			}
		}
		return count
	}
	assert.EqualValues(t, 1, grants("modest", 1), "the flooder's denial was its own")
	flooded := grants("flooder", 1000)
	assert.Less(t, flooded, before/2)
	assert.EqualValues(t, 5, grants("modest", 5), "it is not charged for the usage that the share starts from")
	assert.Equal(t, flooded+6, e.Stats().Owed)

	proxy.set(none)
	require.NoError(t, e.Sync(t.Context()))
	e.recovers()
	assert.Equal(t, before-flooded-6, e.left()[0])
	assert.InDelta(t, 6, scoreOf(t, direct, tagsKey, "modest"), 1e-6)
	assert.InDelta(t, tag+float64(flooded), scoreOf(t, direct, tagsKey, "flooder"), 1e-6)
}

func TestTagsAreBounded(t *testing.T) {
	t.Parallel()
	const mostTags = 16384
	c, clock, ctx := oneServer(t), newClock(), t.Context()
	// This is what so many made-up tenants leave, but for one.
	var header []byte
	for _, n := range []float64{0, 16, float64(clock.micros.Load()), mostTags - 1} {
		header = binary.LittleEndian.AppendUint64(header, math.Float64bits(n))
	}
	members := []redis.Z{{Score: math.Inf(-1), Member: header}}
	for i := range mostTags - 1 {
		members = append(members, redis.Z{Score: 1, Member: i})
	}
	require.NoError(t, c.ZAdd(ctx, tagsKey, members...).Err())
	e := newReplica(t, policy(t, fairBucket), withStore(t, c), engine.WithClock(clock))
	require.True(t, e.take(costing(300)).Allowed)
	for i := range 20 {
		require.True(t, e.take(from(strconv.Itoa(i), 2)).Allowed)
	}
	assert.EqualValues(t, 1+mostTags, c.ZCard(ctx, tagsKey).Val())
	assert.InDelta(t, 150, scoreOf(t, c, tagsKey, "acme"), 0, "a flood must not clear a high tag")
}

func TestTagsOutOfReachDoNotEndTheSharing(t *testing.T) {
	t.Parallel()
	c, clock := oneServer(t), newClock()
	e := newReplica(t, policy(t, "global: [{name: up, limit: 100/s, cost: output, fair: true, weights: {p: 1}}]\nplans: {p: []}"),
		withStore(t, c), engine.WithClock(clock))
	// Neither gives a cost, and each is settled far above a quarter of the burst.
	got := map[string]int{}
	for step := range 1000 {
		clock.pass(20 * time.Millisecond)
		tenant := "often"
		if step%10 == 0 {
			tenant = "seldom"
		}
		if res := e.take(from(tenant, 0)); res.Allowed {
			require.NoError(t, e.SettleCost(t.Context(), &res, "output", 40))
			got[tenant]++
		}
	}
	// Costs this large are shared roughly. First come, first served would give it about 5.
	assert.GreaterOrEqual(t, got["seldom"], 20)
	assert.InDelta(t, 51, got["seldom"]+got["often"], 2)
}

func TestLapsedLeaseFreesItsTenantsSlots(t *testing.T) {
	t.Parallel()
	server := redistest.Start(t)
	c, doomed := connect(t, server.Addr), connect(t, server.Addr)
	dead := newReplica(t, policy(t, fairSlots), withStore(t, doomed, weirredis.WithLease(time.Second)))
	e := newReplica(t, policy(t, fairSlots), withStore(t, c))
	require.True(t, e.take(acme).Allowed)
	require.Equal(t, 4, dead.granted(acme, 4))
	require.NoError(t, doomed.Close())

	// A replica that knows nothing of shares drops the leases from the limit's own key.
	plain := newReplica(t, policy(t, "global: [{name: busy, limit: in-flight 16}]\nplans: {p: []}"), withStore(t, c))
	eventually(t, "the leases lapse", func() bool { return plain.left()[0] == 15 })
	require.True(t, plain.take(acme).Allowed)
	eventually(t, "they are taken off the count", func() bool {
		res := e.take(from("other", 1))
		require.NoError(t, e.Finish(t.Context(), &res))
		return scoreOf(t, c, slotsKey, "acme") == -1
	})
	assert.EqualValues(t, 3, c.ZCard(t.Context(), slotsKey).Val(), "the header, acme and its lease")
}

func TestDetachedGrantKeepsItsClassAndFreesItsAutoSlot(t *testing.T) {
	t.Parallel()
	page, err := os.ReadFile(testenv.Root(t) + "/docs/redis.md")
	require.NoError(t, err)
	server := redistest.Start(t, "user weir on >pw "+string(regexp.MustCompile(`(?m)^~weir:.*$`).Find(page)))
	c := redis.NewClient(&redis.Options{Addr: server.Addr, Username: "weir", Password: "pw"})
	t.Cleanup(func() { _ = c.Close() })
	const ranked = "fair: true, weights: {p: 1}, priority: {model: [a, b]}"
	p := policy(t, "plans: {p: []}\nglobal: [{name: up, limit: 1000/h, weighted: true, "+ranked+"}, "+
		"{name: busy, limit: in-flight 16, "+ranked+"}, {name: own, limit: in-flight auto}]")
	clock, ctx := newClock(), t.Context()
	first, second := newReplica(t, p, withStore(t, c), engine.WithClock(clock)), newReplica(t, p, withStore(t, c), engine.WithClock(clock))
	res := first.take(costing(300).With("model", "a"))
	listed := map[string]int64{}
	for entry, err := range first.Usages(ctx, engine.Filter{}) {
		require.NoError(t, err)
		listed[entry.Name] += entry.Used
	}
	assert.Equal(t, map[string]int64{"up": 300, "busy": 1, "own": 1}, listed)

	id, err := first.Detach(ctx, &res, time.Hour, engine.KeepCharge)
	require.NoError(t, err)
	assert.Equal(t, []int64{700, 15, 100}, first.left())
	res, err = second.Attach(ctx, id)
	require.NoError(t, err)
	require.NoError(t, second.Settle(ctx, &res, 280))
	require.NoError(t, second.Finish(ctx, &res))
	assert.Equal(t, []int64{720, 16, 100}, second.left())
	assert.InDelta(t, 280, scoreOf(t, c, tagsKey, "acme"), 0)
	assert.Zero(t, scoreOf(t, c, slotsKey, "acme"))
}
