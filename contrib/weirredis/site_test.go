package weirredis_test

import (
	"context"
	"fmt"
	"regexp"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/weir/weir/contrib/weirredis"
	"github.com/weir/weir/engine"
	"github.com/weir/weir/internal/testing/redistest"
)

// site is a server and a proxy to it. Unlike withStore, it leaves every option at its default.
type site struct {
	t       *testing.T
	policy  *engine.Policy
	server  *redistest.Server
	proxy   *proxy
	auditor replica // reaches the server directly, and is counted as a replica
}

func newSite(t *testing.T, p *engine.Policy, config ...string) *site {
	s := &site{t: t, policy: p, server: redistest.Start(t, config...)}
	s.proxy = newProxy(t, s.server.Addr)
	s.auditor = newReplica(t, p, withStore(t, connect(t, s.server.Addr), weirredis.WithFailClosed()))
	t.Cleanup(func() { _ = s.auditor.Close() })
	return s
}

// join starts a replica behind the proxy, and waits until the server answers it.
func (s *site) join(opts ...weirredis.Option) *instance {
	e := newInstance(s.t, s.policy, connect(s.t, s.proxy.addr), opts...)
	e.recovers()
	return e
}

// spend charges a tenant behind the other replicas' backs.
func (s *site) spend(tenant string, units int64) {
	_, err := s.auditor.Charge(s.t.Context(), engine.Request{Tenant: tenant, Cost: units})
	require.NoError(s.t, err)
}

// holds waits until the replicas owe nothing, and requires acme to have used want of its first limit.
func (s *site) holds(want int64, replicas ...*instance) {
	s.t.Helper()
	for _, e := range replicas {
		e.paysUp()
	}
	assert.Equal(s.t, want, s.auditor.usedBy("acme", want))
}

// usedBy returns what a tenant has used of its first limit. It gives that some time to become want,
// since the undoing of a denied call is not a debt that Stats must show.
func (e replica) usedBy(tenant string, want int64) (used int64) {
	used = -1
	for deadline := time.Now().Add(patience / 4); time.Now().Before(deadline); time.Sleep(10 * time.Millisecond) {
		if usage, err := e.Usage(e.t.Context(), tenant); err == nil {
			used = usage[0].Used
		}
		if used == want {
			break
		}
	}
	return used
}

// instance is a replica that keeps what its error handler is told.
type instance struct {
	replica
	store *weirredis.Store

	mu      sync.Mutex
	reports []string
}

func newInstance(t *testing.T, p *engine.Policy, c redis.UniversalClient, opts ...weirredis.Option) *instance {
	store, err := weirredis.NewStore(c, opts...)
	require.NoError(t, err)
	e := &instance{store: store}
	e.replica = newReplica(t, p, engine.WithStore(store), engine.WithErrorHandler(e.record))
	t.Cleanup(func() { _ = e.Close() })
	return e
}

func (e *instance) record(err error) {
	e.mu.Lock()
	defer e.mu.Unlock()
	e.reports = append(e.reports, err.Error())
}

// isTold waits for a report that matches pattern.
func (e *instance) isTold(pattern string) {
	e.t.Helper()
	eventually(e.t, "the handler is told of "+pattern, func() bool {
		e.mu.Lock()
		defer e.mu.Unlock()
		return slices.ContainsFunc(e.reports, regexp.MustCompile(pattern).MatchString)
	})
}

func (e *instance) paysUp() {
	e.t.Helper()
	eventually(e.t, "nothing is owed", func() bool { return e.Stats().Owed == 0 })
}

// noticesOutage waits until the fallback decides for a tenant that has used nothing.
func (e *instance) noticesOutage() (res engine.Result) {
	e.t.Helper()
	eventually(e.t, "the fallback decides", func() bool {
		res, _ = e.Peek(e.t.Context(), engine.Request{Tenant: "unused"})
		return byFallback(res)
	})
	return res
}

// allowed counts the grants among calls, whoever made them.
func (e *instance) allowed(r engine.Request, calls int) (count int64) {
	for range calls {
		if e.try(r).Allowed {
			count++
		}
	}
	return count
}

// byFallback reports whether a fallback that grants has decided. Any other failure is Unavailable.
func byFallback(res engine.Result) bool {
	return res.StoreErr != nil && res.Reason() != engine.Unavailable
}

// monthly is a policy with one limit a month. The month of acme is far from its end.
func monthly(t *testing.T, limit string) *engine.Policy {
	p := plan(t, "name: n, weighted: true, limit: "+limit+"/month")
	p.Tenants = map[string]engine.Tenant{"acme": midMonth()}
	return p
}

func midMonth() engine.Tenant {
	return engine.Tenant{BillingDay: (time.Now().UTC().Day()+13)%28 + 1}
}

func logIn(t *testing.T, o *redis.Options) *redis.Client {
	c := redis.NewClient(o)
	t.Cleanup(func() { _ = c.Close() })
	return c
}

// together runs subtests that mostly wait all at once, however few the cores.
func together[T any](t *testing.T, cases map[string]T, run func(*testing.T, T)) {
	var all sync.WaitGroup
	for name, c := range cases {
		all.Go(func() { t.Run(name, func(t *testing.T) { run(t, c) }) })
	}
	all.Wait()
}

// keepCalling runs call in a loop on each of many goroutines, until stop.
func keepCalling(callers int, call func(caller int)) (stop func()) {
	running, cancel := context.WithCancel(context.Background())
	var all sync.WaitGroup
	for i := range callers {
		all.Go(func() {
			for running.Err() == nil {
				call(i)
			}
		})
	}
	return func() {
		cancel()
		all.Wait()
	}
}

// longestSilence pings addr while during runs, on a connection that weir has no part in.
func longestSilence(t *testing.T, addr string, during func()) (longest time.Duration) {
	c := redis.NewClient(&redis.Options{Addr: addr, ReadTimeout: patience})
	defer func() { _ = c.Close() }()
	require.NoError(t, c.Ping(t.Context()).Err())
	last := time.Now()
	stop := keepCalling(1, func(int) {
		time.Sleep(5 * time.Millisecond)
		assert.NoError(t, c.Ping(context.Background()).Err())
		longest = max(longest, time.Since(last))
		last = time.Now()
	})
	defer stop()
	during()
	stop()
	return max(longest, time.Since(last))
}

// nearlyAnOutage is a silence that a heartbeat could have measured as 500 ms.
const nearlyAnOutage = 400 * time.Millisecond

// whileAnswering requires that try counts no faults. A machine that stalls makes a true outage,
// so a try in which the server at addr went silent is repeated. It is never just excused.
func whileAnswering(t *testing.T, addr string, try func() (faults int64)) {
	t.Helper()
	for range 5 {
		var faults int64
		silence := longestSilence(t, addr, func() { faults = try() })
		if faults == 0 {
			return
		}
		outcome := fmt.Sprintf("%d calls went wrong, and the server's longest silence was %v", faults, silence)
		require.Greater(t, silence, nearlyAnOutage, outcome)
		t.Log(outcome)
	}
	t.Fatal("the server went silent in every try")
}
