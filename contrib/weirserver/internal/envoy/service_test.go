package envoy

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/encoding/protojson"

	"github.com/weir/weir/contrib/weirredis"
	"github.com/weir/weir/engine"
	"github.com/weir/weir/internal/testing/redistest"
)

func TestRules(t *testing.T) {
	long := strings.Repeat("x", 5000)
	a1, b3 := "key: a, "+perDay(1), "key: b, "+perDay(3)
	for name, c := range map[string]struct {
		env          string
		items, steps []string
	}{
		"spelling": {"",
			[]string{"key: a, value: 007, " + perDay(2), "key: a, value: True, " + perDay(3), "key: a, value: '', " + perDay(4), "key: b, value: null, rate_limit: {unit: dAy}"},
			[]string{"a=007; a=True; a=7; a= -> ok 1 2 3 3", "b=1 +0 -> ok 0", "b=1 -> no 0!", "= -> ok -", " -> ok -"}},
		"misplaced keys and inheritance": {"",
			[]string{"key: a, unit: x, rate_limit: {unit: day, shadow_mode: true}", "key: b, shadow_mode: yes, descriptors: [{key: c, " + perDay(0) + "}]"},
			[]string{"a=1 -> no 0!", "b=1 c=1 -> no 0!", "b=1 -> ok -"}},
		"wildcards": {"",
			[]string{"key: u, value: 'ab*ba', " + perDay(9), "key: u, value: '*x*y', share_threshold: true, " + perDay(5), "key: u, value: '*', " + perDay(2)},
			[]string{"u=abba; u=aba; u_id=1; U=1 -> ok 8 1 1 -", "u=xy; u=1x2y; u=yx -> ok 4 3 1"}},
		"merge keys": {"",
			[]string{"key: a, rate_limit: &r {unit: day, requests_per_unit: 2}", "key: b, rate_limit: {<<: *r, requests_per_unit: 5}", "key: c, rate_limit: *r"},
			[]string{"a=1; b=1; c=1 -> ok 1 4 1"}},
		"keys stay apart": {"", []string{b3},
			[]string{"x=y_z @2; x_y=z @2; x=y z= @2 -> ok 1 1 1", "b=" + long + "1; b=" + long + "2; b=" + long + "1 -> ok 2 2 1", "b=1; b=1 @9 -> ok 2 7"}},
		"replaces": {"",
			[]string{
				"key: a, rate_limit: {name: A, unit: day, requests_per_unit: 5, replaces: [{name: B}, {name: none}]}",
				"key: b, rate_limit: {name: B, unit: day, requests_per_unit: 5, replaces: [{name: C}, {name: U}]}",
				"key: c, rate_limit: {name: C, unit: day, requests_per_unit: 5}",
				"key: u, rate_limit: {name: U, unlimited: true, replaces: [{name: C}]}",
			},
			[]string{"c=1; b=1; a=1 -> ok - - 4", "b=1; u=1 -> ok 4 4294967295", "u=1; c=1 -> ok 4294967295 -", "c=1 -> ok 4", "a=1 @3; b=1 -> ok 1 3"}},
		"quota_mode": {"",
			[]string{a1 + ", quota_mode: true", b3 + ", quota_mode: true", "key: c, " + perDay(0)},
			[]string{"a=1 +2; b=1 -> ok 0! 2", "a=1; z=1 -> no 0! -", "b=1; c=1 -> no 1 0!", "a=1; b=1 +2 -> no 0! 0!"}},
		"QUOTA_MODE": {"QUOTA_MODE", []string{a1, b3, "key: u, rate_limit: {unlimited: true}"},
			[]string{"a=1 +2; b=1 -> ok 0! 2", "a=1; z=1 -> ok 0! -", "a=1; u=1 -> no 0! 4294967295"}},
		"SHADOW_MODE": {"SHADOW_MODE", []string{a1}, []string{"a=1 +2 -> ok 0!"}},
		"stop when over": {"STOP_CACHE_KEY_INCREMENT_WHEN_OVERLIMIT", []string{a1, b3, "key: s, shadow_mode: true, " + perDay(0)},
			[]string{"a=1; b=1 -> ok 0 2", "a=1; b=1 -> no 0! 2", "a=1 +0 -> no 0!", "s=1; b=1 -> ok 0 1"}},
	} {
		t.Run(name, func(t *testing.T) {
			play(t, newService(t, domain(c.items...), map[string]string{c.env: "true"}), c.steps...)
		})
	}
}

func TestWindows(t *testing.T) {
	const days = 86400
	for name, length := range map[string]int64{"second": 1, "minute": 60, "hour": 3600, "day": days, "week": 7 * days, "month": 30 * days, "year": 365 * days} {
		start := time.Unix(sunday().now.Unix()/length*length, 0)
		c := &clock{start}
		s := newService(t, domain("key: a, rate_limit: {requests_per_unit: 1, unit: "+name+"}"), nil, engine.WithClock(c))
		for _, text := range []string{"a=1 +0", "a=1"} {
			assert.Equal(t, length, ask(t, s, text).Statuses[0].DurationUntilReset.Seconds, name)
		}
		c.now = start.Add(time.Duration(length)*time.Second - time.Microsecond)
		play(t, s, "a=1 -> no 0!")
		assert.EqualValues(t, 1, ask(t, s, "a=1").Statuses[0].DurationUntilReset.Seconds, name)
		c.now = c.now.Add(time.Microsecond)
		play(t, s, "a=1 -> ok 0")
	}
}

func TestUnitsCountApart(t *testing.T) {
	s := newService(t, domain("key: a, rate_limit: {unit: week, requests_per_unit: 5}"), nil,
		engine.WithClock(&clock{time.Date(2026, 12, 24, 1, 0, 0, 0, time.UTC)}))
	play(t, s, "a=1; a=1 @5 -> ok 4 4")
}

func TestHugeCostsStayOver(t *testing.T) {
	for _, store := range []string{"memory", "redis"} {
		t.Run(store, func(t *testing.T) {
			var opts []engine.Option
			if store == "redis" {
				opts = append(opts, onRedis(t, redistest.Start(t).Addr))
			}
			s := newService(t, domain("key: a, rate_limit: {unit: day, requests_per_unit: 4294967295}"), nil, opts...)
			play(t, s, "a=1 +4294967295 -> ok 0", "a=1 -> no 0!", "a=2 +18446744073709551615 -> no 0!", "a=2 +0 -> no 0!")
			_, key := s.config.Load().domains["d"].match("d", call("a=3").Descriptors[0])
			require.Equal(t, "1:d,1:a,1:3,", key)
			res, err := s.engine.Take(t.Context(), engine.Request{Tenant: key, Route: "/day", Cost: capacity - 1})
			require.NoError(t, err)
			require.True(t, res.Allowed)
			play(t, s, "a=3 +9223372036854775808 -> no 0!", "a=3 -> no 0!", "a=3 -> no 0!", "a=3 +0 -> no 0!")
		})
	}
}

func TestCountsExactlyInParallel(t *testing.T) {
	s := newService(t, domain("key: a, "+perDay(500)), nil)
	var granted atomic.Int64
	var wg sync.WaitGroup
	for range 64 {
		wg.Go(func() {
			for range 20 {
				if resp, _ := s.ShouldRateLimit(t.Context(), call("a=1")); resp.GetOverallCode() == codeOK {
					granted.Add(1)
				}
			}
		})
	}
	wg.Wait()
	assert.EqualValues(t, 500, granted.Load())
}

func TestFullTableDenies(t *testing.T) {
	s := newService(t, domain("key: a, "+perDay(5)), nil, engine.WithMaxKeys(8))
	for i := range 100 {
		ask(t, s, fmt.Sprint("a=", i))
	}
	play(t, s, "a=new -> no 0!", "a=0 -> ok 3")
}

func TestOutageFollowsTheFallback(t *testing.T) {
	for name, c := range map[string]struct {
		fallback weirredis.Option
		steps    []string
	}{
		"closed": {weirredis.WithFailClosed(), []string{"a=1 -> no 0!", "a=1 +0 -> no 0!", "z=1 -> ok -"}},
		"open":   {weirredis.WithFailOpen(), []string{"a=1 +6 -> ok 0", "a=1 -> ok 5", "a=1 @0 -> no 0!"}},
		"whole":  {weirredis.WithLocalFallback(1), []string{"a=1 +6 -> ok 0", "a=1 -> no 0!"}},
		"third":  {weirredis.WithLocalFallback(3), []string{"a=1 +0 -> ok 2", "a=1 +2 -> ok 0", "a=1 -> no 0!", "a=2 @1 -> ok 0", "a=3 @0 -> no 0!"}},
	} {
		t.Run(name, func(t *testing.T) {
			server := redistest.Start(t)
			server.Kill()
			s := newService(t, domain("key: a, "+perDay(6)), nil, onRedis(t, server.Addr, c.fallback))
			play(t, s, c.steps...)
			server.Restart()
			require.Eventually(t, func() bool { return s.engine.Stats().Owed == 0 }, time.Minute, 10*time.Millisecond)
		})
	}
}

// absentStore is in an outage from the start, and has counted some replicas.
type absentStore struct{ replicas int }

func (s *absentStore) Do(_ context.Context, call *engine.Call) error {
	if call.Op == engine.OpValidate {
		return nil
	}
	call.Fallback, call.Replicas = engine.FallbackShare, s.replicas
	return errors.New("the store is away")
}

func TestShareFollowsTheNumberOfReplicas(t *testing.T) {
	store := &absentStore{replicas: 2}
	s := newService(t, domain("key: a, "+perDay(6)), nil, engine.WithStore(store))
	play(t, s, "a=1 +3 -> ok 0", "a=1 -> no 0!")
	store.replicas = 3
	play(t, s, "a=2 +2 -> ok 0", "a=2 -> no 0!")
}

func TestCountsSurviveARestart(t *testing.T) {
	snapshot := engine.WithSnapshot(filepath.Join(t.TempDir(), "usage"), 0)
	for _, step := range []string{"a=1 +3 -> ok 2", "a=1 -> ok 1"} {
		t.Run(step, func(t *testing.T) { play(t, newService(t, domain("key: a, "+perDay(5)), nil, snapshot), step) })
	}
}

func TestHeaders(t *testing.T) {
	text := domain("key: a, "+perDay(2), "key: b, "+perDay(3), "key: q, quota_mode: true, "+perDay(7))
	assert.Empty(t, headersOf(ask(t, newService(t, text, nil), "a=1")))
	s := newService(t, text, map[string]string{"LIMIT_RESPONSE_HEADERS_ENABLED": "1"})
	assert.Equal(t, []string{"RateLimit-Limit=3", "RateLimit-Remaining=1", "RateLimit-Reset=43200"}, headersOf(ask(t, s, "z=1; q=1; b=1 +2; a=1")))
	assert.Equal(t, "RateLimit-Limit=3", headersOf(ask(t, s, "a=1 +9; b=1 +9; q=1 +9"))[0])
	assert.Empty(t, headersOf(ask(t, s, "z=1")))
	s = newService(t, text, map[string]string{
		"LIMIT_RESPONSE_HEADERS_ENABLED": "true", "SHADOW_MODE": "true", "LIMIT_LIMIT_HEADER": "L", "LIMIT_REMAINING_HEADER": "R", "LIMIT_RESET_HEADER": "T",
	})
	assert.Equal(t, []string{"L=2", "R=0", "T=43200"}, headersOf(ask(t, s, "a=1 +9")))
}

func TestDynamicMetadata(t *testing.T) {
	text := domain("key: a, metadata: {m: {x: 1.5}, at: 2026-01-02, odd: [{1: .inf}]}, "+perDay(5),
		"key: b, metadata: {m: {x: 2, y: true}}, "+perDay(5), "key: c, metadata: {over: 1}, "+perDay(0))
	assert.Nil(t, ask(t, newService(t, text, nil), "a=1").DynamicMetadata)
	s := newService(t, text, map[string]string{"RESPONSE_DYNAMIC_METADATA": "true"})
	req := call("a=1; b=2 +3; c=3")
	req.HitsAddend = 2
	resp, err := s.ShouldRateLimit(t.Context(), req)
	require.NoError(t, err)
	assert.JSONEq(t, `{"domain": "d", "hitsAddend": 2,
		"descriptors": [{"entries": ["a=1"]}, {"entries": ["b=2"], "hitsAddend": 3}, {"entries": ["c=3"]}],
		"metadata": {"m": {"x": 1.5, "y": true}, "at": "2026-01-02T00:00:00Z", "odd": [{"1": "+Inf"}]}}`, protojson.Format(resp.DynamicMetadata))
	again := protojson.Format(ask(t, s, "a=1; z=1 @4").DynamicMetadata)
	assert.NotContains(t, again, `"y"`)
	assert.Contains(t, again, "requests_per_unit:4")
}

func TestErrors(t *testing.T) {
	s, empty := newService(t, domain("key: a, "+perDay(5)), nil), New(nil, nil, Options{})
	noUnit := call("a=1; a=1 @1")
	noUnit.Descriptors[1].Limit.Unit = 0
	for _, c := range []struct {
		s    *Service
		req  *request
		code codes.Code
		want string
	}{
		{empty, &request{}, codes.Unknown, "rate limit domain must not be empty"},
		{empty, &request{Domain: "d"}, codes.Unknown, "rate limit descriptor list must not be empty"},
		{empty, call("a=1"), codes.Unknown, "no rate limit configuration loaded"},
		{s, noUnit, codes.InvalidArgument, "the limit of descriptor 2 has no known unit"},
		{s, call(strings.Repeat("a=1;", 256)), codes.InvalidArgument, "the request has 257 descriptors, and the most is 256"},
		{s, call(strings.Repeat("a=1 ", 65)), codes.InvalidArgument, "descriptor 1 has 65 entries, and the most is 64"},
	} {
		_, err := c.s.ShouldRateLimit(t.Context(), c.req)
		assert.EqualError(t, err, status.Error(c.code, c.want).Error())
	}
	negative := call("a=1")
	negative.Descriptors[0].IsNegativeHits = true
	_, err := s.ShouldRateLimit(t.Context(), negative)
	require.NoError(t, err)
	play(t, s, "a=1 +0 -> ok 5") // none was charged
}

func TestJSON(t *testing.T) {
	h := JSON(newService(t, domain("key: a, "+perDay(5)), nil))
	for _, c := range []struct {
		body, want string
		code       int
	}{
		{`{"domain":"d","hits_addend":6,"descriptors":[{"entries":[{"key":"a"}]}]}`, "OVER_LIMIT", 429},
		{`{`, "Bad Request: ", 400},
		{`{"domian":"d"}`, "domian", 400},
		{`{}`, "Bad Request: rate limit domain must not be empty", 400},
		{`{"domain":"d","descriptors":[{"limit":{"unit":"WEEK"}}]}`, "WEEK", 400},
		{strings.Repeat(" ", maxBody+1), "too large", 413},
	} {
		w := httptest.NewRecorder()
		h.ServeHTTP(w, httptest.NewRequest(http.MethodPut, "/json", strings.NewReader(c.body)))
		assert.Equal(t, c.code, w.Code)
		assert.Contains(t, w.Body.String(), c.want)
	}
}
