package engine_test

import (
	"sync"
	"sync/atomic"
	"testing"
	"time"
	_ "time/tzdata"

	"github.com/stretchr/testify/require"

	"github.com/weir/weir/engine"
)

type (
	rules   = []engine.Rule
	plans   = map[string][]engine.Rule
	tenants = map[string]engine.Tenant
	limits  = map[string]string
)

const day = 24 * time.Hour

// scene is an Engine on a clock that the test moves.
type scene struct {
	*engine.Engine
	t   *testing.T
	now atomic.Int64
	// open keeps the Results that take has returned, whose slots would otherwise come back
	// when they are collected.
	open sync.Map
}

func (s *scene) Now() time.Time       { return time.Unix(0, s.now.Load()) }
func (s *scene) pass(d time.Duration) { s.now.Add(int64(d)) }

func utc(t *testing.T, text string) time.Time {
	t.Helper()
	at, err := time.Parse("2006-01-02 15:04", text)
	require.NoError(t, err)
	return at
}

// newScene starts on a Wednesday, at the first instant of 2025.
func newScene(t *testing.T, p *engine.Policy, opts ...engine.Option) *scene {
	t.Helper()
	return newSceneAt(t, utc(t, "2025-01-01 00:00"), p, opts...)
}

func newSceneAt(t *testing.T, at time.Time, p *engine.Policy, opts ...engine.Option) *scene {
	t.Helper()
	s := &scene{t: t}
	s.now.Store(at.UnixNano())
	var err error
	s.Engine, err = engine.New(p, append(opts, engine.WithClock(s))...)
	require.NoError(t, err)
	t.Cleanup(s.Crash)
	return s
}

// onePlan puts every tenant on the plan "free".
func onePlan(r ...engine.Rule) *engine.Policy {
	return &engine.Policy{DefaultPlan: "free", Plans: plans{"free": r}}
}

func rule(name, limit string) engine.Rule { return engine.Rule{Name: name, Limit: limit} }
func perSubject(name, limit string) engine.Rule {
	return engine.Rule{Name: name, Limit: limit, Per: "subject"}
}
func weighted(name, limit string) engine.Rule {
	return engine.Rule{Name: name, Limit: limit, Weighted: true}
}

func acme(cost int64) engine.Request     { return engine.Request{Tenant: "acme", Cost: cost} }
func user(subject string) engine.Request { return engine.Request{Tenant: "acme", Subject: subject} }

func (s *scene) take(r engine.Request) engine.Result {
	s.t.Helper()
	res, err := s.Take(s.t.Context(), r)
	require.NoError(s.t, err)
	if res.HoldsSlots() {
		kept := res
		s.open.Store(&kept, true)
	}
	return res
}

func (s *scene) peek(r engine.Request) engine.Result {
	s.t.Helper()
	res, err := s.Peek(s.t.Context(), r)
	require.NoError(s.t, err)
	return res
}

// granted sends r n times, and counts the grants.
func (s *scene) granted(r engine.Request, n int) (granted int) {
	s.t.Helper()
	for range n {
		if s.take(r).Allowed {
			granted++
		}
	}
	return granted
}

func (s *scene) allow(r engine.Request) *engine.Result {
	s.t.Helper()
	res := s.take(r)
	require.True(s.t, res.Allowed, "denied by %q for %v", res.Name, res.RetryAfter)
	return &res
}

func (s *scene) deny(r engine.Request, name string, retry time.Duration) *engine.Result {
	s.t.Helper()
	res := s.take(r)
	require.False(s.t, res.Allowed)
	require.Equal(s.t, name, res.Name)
	require.Equal(s.t, retry, res.RetryAfter)
	return &res
}

// left checks what remains of each limit in acme's Usage.
func (s *scene) left(want ...int64) {
	s.t.Helper()
	usage, err := s.Usage(s.t.Context(), "acme")
	require.NoError(s.t, err)
	var got []int64
	for _, u := range usage {
		got = append(got, u.Remaining)
	}
	require.Equal(s.t, want, got)
}

func (s *scene) set(t engine.Tenant) {
	s.t.Helper()
	require.NoError(s.t, s.SetTenant("acme", t))
}

// public drops what a Result keeps for Settle and Finish.
func public(r engine.Result) engine.Result {
	return engine.Result{
		Allowed: r.Allowed, Name: r.Name, Quota: r.Quota, Remaining: r.Remaining, Window: r.Window,
		RetryAfter: r.RetryAfter, ResetAfter: r.ResetAfter, Shadow: r.Shadow, StoreErr: r.StoreErr,
	}
}

// tenPerHour has a limit of 10 for each algorithm that counts over time.
func tenPerHour() []string {
	return []string{"token-bucket 10/h", "fixed-window 10/h", "sliding-window 10/h", "sliding-log 10/h", "calendar 10/day"}
}
