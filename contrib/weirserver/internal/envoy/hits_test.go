package envoy

import (
	"bytes"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/protobuf/proto"

	"github.com/weir/weir/engine"
	"github.com/weir/weir/internal/testing/redistest"
	"github.com/weir/weir/internal/watch"
)

func onEachStore(t *testing.T, test func(t *testing.T, opts ...engine.Option)) {
	t.Run("memory", func(t *testing.T) { test(t) })
	t.Run("redis", func(t *testing.T) { test(t, onRedis(t, redistest.Start(t).Addr)) })
}

func usedBy(t *testing.T, e *engine.Engine, tenant string) (used []int64) {
	all, err := e.Usage(t.Context(), tenant)
	require.NoError(t, err)
	for _, u := range all {
		used = append(used, u.Used)
	}
	return used
}

var tokens = engine.Rule{Name: "tokens", Limit: "calendar 1000/day", Weighted: true}

func TestCostReportedAfterTheResponseBinds(t *testing.T) {
	onEachStore(t, func(t *testing.T, opts ...engine.Option) {
		p := planOf(tokens, engine.Rule{Name: "calls", Limit: "calendar 100/day"})
		p.Global = []engine.Rule{{Name: "all", Limit: "calendar 100000/day", Weighted: true}}
		e := newEngine(t, p, opts...)
		s := ForPolicy(e)
		passed := 0
		for range 50 {
			if ask(t, s, "tenant=a +0").OverallCode == codeOK {
				passed++
				ask(t, s, "tenant=a +600")
			}
		}
		assert.Equal(t, 2, passed)
		assert.Equal(t, []int64{600, 1200, 1}, usedBy(t, e, "a"))

		play(t, s, "tenant=b +10; tenant=a +90000; tenant=c +20 -> no 990 0! 980")
		assert.Equal(t, []int64{600, 91200, 1}, usedBy(t, e, "a"), "a spent tenant leaves the global limit alone")
		assert.Equal(t, []int64{600, 10, 0}, usedBy(t, e, "b"))
		assert.Equal(t, []int64{600, 20, 0}, usedBy(t, e, "c"))

		whole := call("tenant=d")
		whole.HitsAddend = 1001
		resp, err := s.ShouldRateLimit(t.Context(), whole)
		require.NoError(t, err)
		assert.Equal(t, codeOver, resp.OverallCode)
		assert.Equal(t, []int64{600, 0, 0}, usedBy(t, e, "d"), "the request's own addend is all or nothing")
	})
}

func TestZeroHitsShowTheBalance(t *testing.T) {
	for _, limit := range []string{"calendar 1000/day", "1000/h", "leaky-bucket 1000/h capacity=1000", "sliding-log 1000/h", "total 1000", "in-flight 1000"} {
		t.Run(limit, func(t *testing.T) {
			play(t, ForPolicy(newEngine(t, planOf(engine.Rule{Name: "n", Limit: limit}))), "tenant=a +0 -> ok 1000", "tenant=a +0 -> ok 1000")
		})
	}
	onEachStore(t, func(t *testing.T, opts ...engine.Option) {
		p := planOf(tokens)
		p.Global = []engine.Rule{{Name: "all", Limit: "100000/s", Fair: true}, {Name: "load", Limit: "in-flight auto"}}
		play(t, ForPolicy(newEngine(t, p, opts...)), "tenant=a +999 -> ok 1", "tenant=a +0 -> ok 1", "tenant=a -> ok 0", "tenant=a +0 -> no 0!")
	})
}

func TestNegativeHits(t *testing.T) {
	steps := []string{"tenant=a +400 -> ok 600", "tenant=a -300 -> ok 900", "tenant=a -0 -> ok 900", "tenant=a -5000 -> ok 1000",
		"tenant=b -5 -> ok 1000", "tenant=a +1000 -> ok 0", "tenant=a +500 -> no 0!", "tenant=a -100 -> ok 0", "tenant=a -500 -> ok 100"}
	t.Run("policy", func(t *testing.T) {
		onEachStore(t, func(t *testing.T, opts ...engine.Option) {
			play(t, ForPolicy(newEngine(t, planOf(tokens), opts...)), steps...)
		})
	})
	t.Run("configuration", func(t *testing.T) {
		onEachStore(t, func(t *testing.T, opts ...engine.Option) {
			play(t, newService(t, domain("key: tenant, "+perDay(1000)), nil, opts...), steps...)
		})
	})
}

func TestNegativeHitsPassNoLimit(t *testing.T) {
	onEachStore(t, func(t *testing.T, opts ...engine.Option) {
		watched := tokens
		watched.AlertAt = []int{30}
		p := planOf(watched, engine.Rule{Name: "calls", Limit: "calendar 3/day"}, engine.Rule{Name: "prepaid", Limit: "total 5000", Weighted: true})
		p.Global = []engine.Rule{{Name: "all", Limit: "calendar 100000/day", Weighted: true}}
		var alerts atomic.Int64
		e := newEngine(t, p, append(opts, engine.WithAlerts(func(engine.Alert) { alerts.Add(1) }))...)
		s := ForPolicy(e)
		for range 3 {
			ask(t, s, "tenant=a +400")
			ask(t, s, "tenant=a -300")
		}
		assert.Equal(t, []int64{1200, 300, 3, 1200}, usedBy(t, e, "a"))
		assert.Equal(t, codeOver, ask(t, s, "tenant=a -300; tenant=a").OverallCode)
		assert.Equal(t, []int64{1200, 300, 3, 1200}, usedBy(t, e, "a"), "a request that was not charged refunds nothing")
		ask(t, s, "tenant=a -300; tenant=a +50")
		assert.Equal(t, []int64{1200, 50, 3, 1250}, usedBy(t, e, "a"), "an estimate is replaced by the real cost")
		all, err := e.Usage(t.Context(), "a")
		require.NoError(t, err)
		assert.EqualValues(t, 5000, all[3].Quota)
		require.NoError(t, e.Close())
		assert.EqualValues(t, 1, alerts.Load())
	})
	rules := domain("key: a, "+perDay(1), "key: b, "+perDay(5))
	play(t, newService(t, rules, map[string]string{"QUOTA_MODE": "true"}), "a=1 +2; b=1 -1 -> no 0! 5")
	play(t, newService(t, rules, map[string]string{"STOP_CACHE_KEY_INCREMENT_WHEN_OVERLIMIT": "true"}), "b=1 +3 -> ok 2", "a=1 +2; b=1 -3 -> no 0! 2")
}

func TestTotalHasNoReset(t *testing.T) {
	s := ForPolicy(newEngine(t, planOf(engine.Rule{Name: "n", Limit: "total 2"})))
	var resp *response
	for _, text := range []string{"tenant=a +0", "tenant=a", "tenant=a", "tenant=a"} {
		resp = ask(t, s, text)
		assert.Nil(t, resp.Statuses[0].DurationUntilReset)
	}
	assert.Equal(t, []string{"RateLimit-Limit=2", "RateLimit-Remaining=0"}, headersOf(resp))
}

func TestTextThatIsNotUTF8IsDenied(t *testing.T) {
	for _, text := range []string{"tenant=BAD", "BAD=a", "tenant=a; route=/BAD"} {
		wire, err := proto.Marshal(call(text))
		require.NoError(t, err)
		req := new(request)
		require.NoError(t, Unmarshal(bytes.Replace(wire, []byte("BAD"), []byte("a\xffb"), 1), req))
		resp, err := ForPolicy(newEngine(t, planOf(tokens))).ShouldRateLimit(t.Context(), req)
		require.NoError(t, err)
		assert.Equal(t, codeOver, resp.OverallCode)
		resp, err = newService(t, domain("key: tenant, "+perDay(5)), nil).ShouldRateLimit(t.Context(), req)
		require.NoError(t, err)
		assert.Equal(t, codeOver, resp.OverallCode)
		assert.Error(t, Unmarshal(wire[:len(wire)-1], req))
	}
}

func TestWholeConfigMapIsNamed(t *testing.T) {
	const manifest = "apiVersion: v1\nkind: ConfigMap\ndata:\n  config.yaml: |\n    domain: d\n"
	for _, text := range []string{manifest, strings.Repeat("---\n"+manifest, 2)} {
		_, err := Options{}.Parse([]watch.File{{Path: "map.yaml", Data: []byte(text)}})
		assert.ErrorContains(t, err, "this is a whole Kubernetes ConfigMap")
	}
}
