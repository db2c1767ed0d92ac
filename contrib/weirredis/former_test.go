package weirredis_test

import (
	"encoding/hex"
	"encoding/json"
	"fmt"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/weir/weir/engine"
	"github.com/weir/weir/internal/testing/redistest"
)

// sample is what a release wrote to a server under one limit of 10, named N. The files in
// testdata were recorded from those releases, and must never change.
type sample struct {
	Policy string
	Long   bool // the tenant and the subject have 130 bytes
	// The keys after a Take of 2 at newClock's time, and after another 13 s later. That
	// one takes 3, or starts the limit's lockout.
	First, Second []storedKey
	// What the release answered a second after that, to peeks at 1, 7 and 10.
	Answers []string
}

type storedKey struct {
	Name, Hex string
	List      []string
	Set       map[string]float64
}

func samples(t *testing.T, release string) (all []sample) {
	text, err := os.ReadFile("testdata/keys-" + release + ".jsonl")
	require.NoError(t, err)
	for line := range strings.Lines(string(text)) {
		var s sample
		require.NoError(t, json.Unmarshal([]byte(line), &s))
		all = append(all, s)
	}
	require.NotEmpty(t, all)
	return all
}

// formerSamples returns those whose usage is now in a former key.
func formerSamples(t *testing.T) (all []sample) {
	for _, s := range samples(t, "3ce14ff") {
		name := s.First[0].Name
		moved := strings.Contains(name, ":p:") || strings.Contains(name, "sliding-log") || strings.Contains(name, "paced")
		if moved && !strings.Contains(s.Policy, "lockout") {
			all = append(all, s)
		}
	}
	require.Len(t, all, 38)
	return all
}

func (s sample) request(cost int64) engine.Request {
	r := engine.Request{Tenant: "a {b}", Subject: "u:1", Cost: cost}
	if s.Long {
		r.Tenant, r.Subject = strings.Repeat("t", 130), strings.Repeat("s", 130)
	}
	return r.With("ip", "::1")
}

// open returns a new replica. Its policy also has the plans q and r, with p's limit.
func (s sample) open(t *testing.T, c redis.UniversalClient, clock *clock) replica {
	p, err := engine.ParsePolicy([]byte(s.Policy))
	require.NoError(t, err)
	p.Plans["q"], p.Plans["r"] = p.Plans["p"], p.Plans["p"]
	return newReplica(t, p, withStore(t, c), engine.WithClock(clock))
}

func (s sample) used(e replica) int64 {
	usage, err := e.Inspect(e.t.Context(), s.request(0))
	require.NoError(e.t, err)
	return usage[0].Used
}

// write stores keys as the release did. Leases run on the server's clock, so they are renewed.
func write(t *testing.T, c redis.UniversalClient, keys []storedKey) {
	ctx := t.Context()
	for _, k := range keys {
		require.NoError(t, c.Del(ctx, k.Name).Err())
		if k.Hex != "" {
			value, err := hex.DecodeString(k.Hex)
			require.NoError(t, err)
			require.NoError(t, c.Set(ctx, k.Name, value, time.Hour).Err())
		}
		if k.List != nil {
			require.NoError(t, c.RPush(ctx, k.Name, k.List).Err())
		}
		for member, score := range k.Set {
			if member != "sum" {
				score = 8e15
			}
			require.NoError(t, c.ZAdd(ctx, k.Name, redis.Z{Member: member, Score: score}).Err())
		}
	}
}

func (s sample) answers(e replica) (all []string) {
	for _, cost := range []int64{1, 7, 10} {
		res, err := e.Peek(e.t.Context(), s.request(cost))
		require.NoError(e.t, err)
		require.NoError(e.t, res.StoreErr)
		all = append(all, fmt.Sprint(res.Allowed, res.Remaining, res.RetryAfter, res.ResetAfter))
	}
	return all
}

func TestKeysOfEachReleaseOpenWhole(t *testing.T) {
	t.Parallel()
	c := oneServer(t)
	for _, s := range append(samples(t, "dfc451b"), samples(t, "3ce14ff")...) {
		clock := newClock()
		clock.pass(14 * time.Second)
		require.NoError(t, c.FlushAll(t.Context()).Err())
		e := s.open(t, c, clock)
		write(t, c, s.Second)
		assert.Equal(t, s.Answers, s.answers(e), s.Policy)
		require.NoError(t, e.SetTenant(s.request(0).Tenant, engine.Tenant{Plan: "q"}))
		assert.Equal(t, s.Answers, s.answers(e), "on another plan: %s", s.Policy)
	}
}

// The old replica is the recorded writes. It charges before the new one first looks, and after.
func TestFleetOfOldAndNewLosesNothing(t *testing.T) {
	t.Parallel()
	c := oneServer(t)
	for _, s := range formerSamples(t) {
		clock := newClock()
		require.NoError(t, c.FlushAll(t.Context()).Err())
		e := s.open(t, c, clock)
		write(t, c, s.First)
		oldKey := func() string { return c.Dump(t.Context(), s.First[0].Name).Val() }
		before := oldKey()

		_, err := e.Charge(t.Context(), s.request(1))
		require.NoError(t, err)
		if strings.Contains(s.Policy, "in-flight") {
			require.True(t, e.take(s.request(1)).Allowed) // a Charge takes no slots
		}
		assert.Equal(t, int64(3), s.used(e), s.Policy)
		assert.Equal(t, before, oldKey(), "the old replica's key has changed: %s", s.Policy)

		clock.pass(13 * time.Second)
		write(t, c, s.Second)
		want := int64(6)
		if strings.Contains(s.First[0].Name, "bucket") {
			want = 4 // the first 2 have drained, and most of the new replica's unit is left
		}
		for range 2 {
			assert.Equal(t, want, s.used(e), s.Policy)
			assert.False(t, e.take(s.request(10-want+1)).Allowed, s.Policy)
		}

		// The wait that a denial gives is enough.
		if denial := e.take(s.request(10)); !strings.Contains(s.Policy, "in-flight") {
			clock.pass(denial.RetryAfter - time.Microsecond)
			assert.False(t, e.take(s.request(10)).Allowed, s.Policy)
			clock.pass(time.Microsecond)
			assert.True(t, e.take(s.request(10)).Allowed, s.Policy)
		}
	}
}

func TestUsageUnderTwoPlansAddsUpAndCanBeTakenOff(t *testing.T) {
	t.Parallel()
	ctx, c := t.Context(), oneServer(t)
	for _, s := range formerSamples(t) {
		other := s.First[0]
		other.Name = strings.Replace(other.Name, ":p:", ":r:", 1)
		if other.Name == s.First[0].Name {
			continue
		}
		e := s.open(t, c, newClock())
		write(t, c, []storedKey{s.First[0], other})
		require.EqualValues(t, 4, s.used(e), s.Policy)

		if !strings.Contains(s.Policy, "in-flight") {
			_, err := e.Charge(ctx, s.request(1))
			require.NoError(t, err)
			for _, want := range []int64{3, 1, 0} {
				require.NoError(t, e.Credit(ctx, s.request(0), "N", 2))
				assert.Equal(t, want, s.used(e), s.Policy)
			}
			write(t, c, []storedKey{s.First[0], other})
		}
		require.NoError(t, e.Reset(ctx, s.request(0), "N"))
		assert.Empty(t, usageKeys(t, c), s.Policy)
	}
}

func TestBucketWithAFormerKeyDrainsAtItsRate(t *testing.T) {
	t.Parallel()
	c, clock, s := oneServer(t), newClock(), formerSamples(t)[0]
	require.Contains(t, s.First[0].Name, "token-bucket:s")
	e := s.open(t, c, clock)
	write(t, c, s.First)
	assert.Equal(t, 8, e.granted(s.request(1), 12))
	for step := range 6 {
		clock.pass(6 * time.Second)
		if step == 3 {
			require.NoError(t, c.Del(t.Context(), s.First[0].Name).Err()) // it has expired
		}
		assert.Equal(t, 1, e.granted(s.request(1), 3))
	}
}

func TestLongTenantFindsItsFormerKeysOnEveryKindOfClient(t *testing.T) {
	t.Parallel()
	cluster, _ := threeNodes(t)
	shards := map[string]string{}
	for _, name := range []string{"a", "b", "c"} {
		shards[name] = redistest.Start(t).Addr
	}
	ring := redis.NewRing(&redis.RingOptions{Addrs: shards, HeartbeatFrequency: time.Hour})
	t.Cleanup(func() { _ = ring.Close() })

	for _, c := range []redis.UniversalClient{cluster, ring} {
		e := newReplica(t, plan(t, "name: u, per: subject, limit: sliding-log 5/m", "name: n, limit: 9/m"), withStore(t, c), engine.WithClock(newClock()))
		for i := range 12 {
			r := engine.Request{Tenant: strings.Repeat("t", 200+i)}
			write(t, c, []storedKey{{Name: "weir:1:{t" + r.Tenant + "}:u:sliding-log/60000000000:s:p:", List: []string{"1800000000000000"}}})
			assert.Equal(t, 4, e.granted(r, 6))
			usage, err := e.Usage(t.Context(), r.Tenant)
			require.NoError(t, err)
			assert.EqualValues(t, 4, usage[0].Used)
		}
	}
}
