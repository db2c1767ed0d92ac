package weirredis_test

import (
	"context"
	"fmt"
	"math/rand/v2"
	"os"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/weir/weir/contrib/weirredis"
	"github.com/weir/weir/engine"
	"github.com/weir/weir/internal/testing/redistest"
)

func TestOldRefundsDoNotEraseNewerCharges(t *testing.T) {
	clock := newClock()
	e := newReplica(t, plan(t, "name: n, weighted: true, limit: 10000/m"), engine.WithClock(clock), withStore(t, oneServer(t)))
	var old []engine.Result
	for range 5 {
		old = append(old, e.take(costing(10_000)))
		clock.pass(time.Minute)
	}
	passed := e.granted(costing(10_000), 1)
	for i := range old {
		require.True(t, old[i].Allowed)
		require.NoError(t, e.Settle(t.Context(), &old[i], 0))
		passed += e.granted(costing(10_000), 1)
	}
	assert.Equal(t, 1, passed)
}

// A grant of 60 empties the bucket, and is refunded 20 s later, when the bucket is empty again.
func TestRefundIsWhatTheFasterRateLeftUndrained(t *testing.T) {
	c := oneServer(t)
	for name, test := range map[string]struct {
		then, now string
		refund    int64
	}{
		"same":           {"60/m", "60/m", 40},
		"raised":         {"60/m", "120/m", 20},
		"lowered":        {"120/m", "60/m", 20},
		"another period": {"60/30s", "60/h", 20},
		"drained":        {"600/m", "1/m", 0},
	} {
		policy := func(rate string) *engine.Policy {
			return plan(t, "name: "+name+", weighted: true, limit: "+rate+" burst=60")
		}
		clock := newClock()
		e := newReplica(t, policy(test.then), engine.WithClock(clock), withStore(t, c))
		grant := e.take(costing(60))
		clock.pass(20 * time.Second)
		require.NoError(t, e.Reload(policy(test.now)))
		require.True(t, e.take(costing(e.left()[0])).Allowed, name)
		require.NoError(t, e.Settle(t.Context(), &grant, 0))
		assert.Equal(t, []int64{test.refund}, e.left(), name)
	}
}

// TestFaultSchedules runs a schedule under each fallback, once or for every 60 of
// WEIR_SEEDS. A seed fixes the faults and the requests, but not how they interleave.
func TestFaultSchedules(t *testing.T) {
	seeds, _ := strconv.ParseUint(os.Getenv("WEIR_SEEDS"), 10, 32)
	for round := range max(seeds/60, 1) {
		// They mostly wait, so all three run at once, however few the cores.
		var schedules sync.WaitGroup
		var cores sync.Mutex
		for i, fallback := range []string{"closed", "open", "local"} {
			seed := 3*round + uint64(i)
			schedules.Go(func() {
				t.Run(fmt.Sprintf("seed=%d/%s", seed, fallback), func(t *testing.T) { newFleet(t, seed, fallback, &cores).run() })
			})
		}
		schedules.Wait()
	}
}

const (
	fleetTimeout = 240 * time.Millisecond
	fleetQuota   = 4 // of each tenant, on /log and on /bucket
	fleetGlobal  = 40
	fleetSlots   = 2
)

// fleet is three replicas on a server that forgets nothing. No unit comes back and no
// lease lapses while it runs, so its sums are exact.
type fleet struct {
	*rand.Rand
	t        *testing.T
	policy   *engine.Policy
	fallback string
	cores    *sync.Mutex // held for a strain, since two at once would stall the machine
	server   *redistest.Server
	admin    *redis.Client
	auditor  replica // reaches the server directly
	members  []*member
	calls    atomic.Int64

	mu      sync.Mutex
	granted map[string]map[string]int64 // by tenant and limit, where the server decided
	held    map[string]int              // slots, by tenant
	touched map[string]bool             // the tenants that asked for slots since heal
	guessed []error                     // the StoreErr of each grant by the fallback
}

type member struct {
	replica
	proxy    *proxy
	client   redis.UniversalClient
	failures atomic.Int64
}

func newFleet(t *testing.T, seed uint64, fallback string, cores *sync.Mutex) *fleet {
	f := &fleet{
		Rand: rand.New(rand.NewPCG(seed, 11)), t: t, fallback: fallback, cores: cores,
		server:  redistest.Start(t, "appendonly yes", "appendfsync always"),
		granted: map[string]map[string]int64{}, held: map[string]int{}, touched: map[string]bool{},
		policy: plan(t,
			fmt.Sprintf("name: log, routes: [/log], limit: sliding-log %d/24h", fleetQuota),
			fmt.Sprintf("name: bucket, routes: [/bucket], limit: 1/24h burst=%d", fleetQuota),
			fmt.Sprintf("name: slots, routes: [/log/slot, /bucket/slot, /global/slot], limit: in-flight %d", fleetSlots)),
	}
	f.policy.Global = []engine.Rule{{Name: "global", Routes: []string{"/global"}, Limit: fmt.Sprintf("sliding-window %d/24h", fleetGlobal)}}
	f.admin = f.dial(&redis.Options{Addr: f.server.Addr, ReadTimeout: patience})
	f.auditor = newReplica(t, f.policy, withStore(t, f.admin))
	for range 3 {
		f.members = append(f.members, &member{proxy: newProxy(t, f.server.Addr)})
		f.boot(f.members[len(f.members)-1])
	}
	f.heal()
	return f
}

func (f *fleet) run() {
	steps := []func(*member){f.flood, f.hurry, f.stallServer, f.stallReplies, f.loseReplies, f.restartServer, f.restartReplica}
	for _, i := range f.Perm(len(steps)) {
		steps[i](pick(f.Rand, f.members...))
		f.heal()
	}
	f.audit()
}

func (f *fleet) dial(o *redis.Options) *redis.Client {
	c := redis.NewClient(o)
	f.t.Cleanup(func() { _ = c.Close() })
	return c
}

func (f *fleet) boot(m *member) {
	fallback := map[string]weirredis.Option{
		"closed": weirredis.WithFailClosed(), "open": weirredis.WithFailOpen(), "local": weirredis.WithLocalFallback(3),
	}[f.fallback]
	c := f.dial(&redis.Options{Addr: m.proxy.addr, PoolSize: pick(f.Rand, 2, 4, 8), ContextTimeoutEnabled: f.IntN(2) == 0})
	if m.client = c; f.IntN(3) == 0 {
		m.client = ringOf(f.t, c)
	}
	m.replica = newReplica(f.t, f.policy, engine.WithErrorHandler(func(error) {}),
		withStore(f.t, m.client, fallback, weirredis.WithTimeout(fleetTimeout), weirredis.WithLease(time.Hour)))
}

// request moves on to a new tenant every so often, so that every fault meets limits with room.
func (f *fleet) request(r *rand.Rand, slots bool) engine.Request {
	route := pick(r, "/log", "/bucket", "/global")
	if slots && r.IntN(2) == 0 {
		route += "/slot"
	}
	return engine.Request{Tenant: fmt.Sprint(f.calls.Add(1) / 40), Route: route}
}

// ask makes a request, and returns what ends it.
func (f *fleet) ask(ctx context.Context, m *member, r engine.Request) (finish func()) {
	res, err := m.Take(ctx, r)
	assert.NoError(f.t, err)
	limit, _, slot := strings.Cut(r.Route[1:], "/")
	decided := res.Allowed && res.StoreErr == nil

	f.mu.Lock()
	defer f.mu.Unlock()
	if slot {
		f.touched[r.Tenant] = true
	}
	if res.StoreErr != nil {
		if m.failures.Add(1); res.Allowed {
			f.guessed = append(f.guessed, res.StoreErr)
		}
	}
	if decided {
		if f.granted[r.Tenant] == nil {
			f.granted[r.Tenant] = map[string]int64{}
		}
		f.granted[r.Tenant][limit]++
	}
	if decided && slot {
		f.held[r.Tenant]++
		assert.LessOrEqual(f.t, f.held[r.Tenant], fleetSlots, "slots that tenant %s holds", r.Tenant)
	}
	return func() {
		f.mu.Lock()
		if decided && slot {
			f.held[r.Tenant]--
		}
		f.mu.Unlock()
		_ = m.Finish(ctx, &res) // if this fails, heal still requires the slot to come free
	}
}

// traffic keeps requests going on every replica while during runs.
func (f *fleet) traffic(slots bool, during func()) {
	var callers sync.WaitGroup
	defer callers.Wait()
	running, stop := context.WithCancel(f.t.Context())
	defer stop()
	start := f.calls.Load()
	for i := range 6 * len(f.members) {
		m, r := f.members[i%len(f.members)], rand.New(rand.NewPCG(f.Uint64(), 0))
		callers.Go(func() {
			for running.Err() == nil {
				finish := f.ask(context.Background(), m, f.request(r, slots))
				time.Sleep(time.Duration(r.IntN(20)) * time.Millisecond)
				finish()
			}
		})
	}
	lead := 20 + f.Int64N(40)
	eventually(f.t, "traffic flows", func() bool { return f.calls.Load() > start+lead })
	during()
}

// suffers waits until enough of m's calls have failed to open its breaker.
func (f *fleet) suffers(m *member) {
	before := m.failures.Load()
	eventually(f.t, "calls fail", func() bool { return m.failures.Load() > before+6 })
}

// outage puts a fault in the middle of traffic, and of a request that holds a slot on m.
func (f *fleet) outage(m *member, begin, end func()) {
	finish := f.ask(f.t.Context(), m, engine.Request{Tenant: fmt.Sprint("long", f.calls.Load()), Route: "/log/slot"})
	f.traffic(true, func() {
		begin()
		defer end()
		f.suffers(m)
		finish()
	})
}

func (f *fleet) stallServer(m *member) {
	f.t.Log("the server stalls")
	client := func(args ...any) func() {
		return func() { require.NoError(f.t, f.admin.Do(f.t.Context(), append([]any{"client"}, args...)...).Err()) }
	}
	f.outage(m, client("pause", patience.Milliseconds(), "write"), client("unpause"))
}

func (f *fleet) stallReplies(m *member) {
	f.t.Log("replies stall")
	f.outage(m, func() { m.proxy.set(hold) }, func() { m.proxy.set(none) })
}

func (f *fleet) loseReplies(m *member) {
	f.t.Log("replies are lost")
	f.outage(m, func() { m.proxy.set(drop) }, func() { m.proxy.set(none) })
}

func (f *fleet) restartServer(m *member) {
	f.t.Log("the server restarts")
	f.outage(m, f.server.Kill, f.server.Restart)
}

// restartReplica asks for no slots, since those of a dead replica stay taken for a lease.
func (f *fleet) restartReplica(m *member) {
	f.t.Log("a replica restarts")
	f.traffic(false, func() {
		require.NoError(f.t, m.client.Close())
		f.suffers(m)
	})
	f.boot(m)
}

// flood sends far more at once than m's connections could carry one by one in a timeout.
func (f *fleet) flood(m *member) {
	f.t.Log("a flood")
	f.strain(m, 300, func(*rand.Rand) time.Duration { return patience })
}

func (f *fleet) hurry(m *member) {
	f.t.Log("short deadlines")
	f.strain(m, 60, func(r *rand.Rand) time.Duration { return time.Duration(r.IntN(12_000)-1000) * time.Microsecond })
}

// strain makes calls all at once to a healthy server 10 ms away. None may be granted by the
// fallback. But a machine that stalls makes a true outage, so the server's health is
// watched on a connection that weir has no part in.
func (f *fleet) strain(m *member, calls int, deadline func(*rand.Rand) time.Duration) {
	f.cores.Lock()
	defer f.cores.Unlock()
	m.proxy.delay.Store(int64(10 * time.Millisecond))
	defer m.proxy.delay.Store(0)
	var guessed []error
	silence := f.longestSilence(m, func() {
		f.heal()
		before := len(f.guessed)
		var callers sync.WaitGroup
		for i := range calls {
			r, wait := f.request(f.Rand, true), deadline(f.Rand)
			callers.Go(func() {
				ctx, cancel := context.WithTimeout(context.Background(), wait)
				defer cancel()
				f.ask(ctx, m, r)()
			})
			if i%50 == 49 {
				time.Sleep(time.Millisecond) // lets the watcher run
			}
		}
		callers.Wait()
		guessed = f.guessed[before:]
	})
	if silence > fleetTimeout/3 {
		f.t.Logf("the machine stalled for %v, which excuses %d grants by the fallback", silence, len(guessed))
	} else if len(guessed) > 0 {
		f.t.Errorf("the fallback granted %d calls to a server that was never silent for over %v; the first: %v", len(guessed), silence, guessed[0])
	}
}

// longestSilence pings through m's proxy while during runs.
func (f *fleet) longestSilence(m *member, during func()) time.Duration {
	c := f.dial(&redis.Options{Addr: m.proxy.addr, ReadTimeout: patience})
	require.NoError(f.t, c.Ping(f.t.Context()).Err())
	var watcher sync.WaitGroup
	running, stop := context.WithCancel(f.t.Context())
	defer watcher.Wait()
	defer stop()
	longest, last := time.Duration(0), time.Now()
	watcher.Go(func() {
		for done := false; !done; {
			done = running.Err() != nil
			assert.NoError(f.t, c.Ping(context.Background()).Err())
			now := time.Now()
			longest, last = max(longest, now.Sub(last)), now
		}
	})
	during()
	stop()
	watcher.Wait()
	return longest
}

// heal requires that, with no fault and no request under way, every replica is decided by
// the server again and every slot comes free.
func (f *fleet) heal() {
	for _, m := range f.members {
		eventually(f.t, "the server decides again", func() bool {
			res, err := m.Peek(f.t.Context(), engine.Request{Tenant: "idle", Route: "/log"})
			return err == nil && res.StoreErr == nil
		})
	}
	for tenant := range f.touched {
		eventually(f.t, "the slots of tenant "+tenant+" are free", func() bool { return f.remaining(tenant)["slots"] == fleetSlots })
	}
	clear(f.touched)
}

func (f *fleet) remaining(tenant string) map[string]int64 {
	usage, err := f.auditor.Usage(f.t.Context(), tenant)
	require.NoError(f.t, err)
	left := map[string]int64{}
	for _, u := range usage {
		left[u.Name] = u.Remaining
	}
	return left
}

// audit requires that the server's grants, and what it would still grant, fit each limit.
func (f *fleet) audit() {
	var global, spent int64
	for tenant, granted := range f.granted {
		left := f.remaining(tenant)
		for _, limit := range []string{"log", "bucket"} {
			assert.LessOrEqual(f.t, granted[limit]+left[limit], int64(fleetQuota), "limit %s of tenant %s", limit, tenant)
			if granted[limit] == fleetQuota {
				spent++
			}
		}
		global += granted["global"]
	}
	assert.LessOrEqual(f.t, global+f.remaining("idle")["global"], int64(fleetGlobal), "the global limit")
	assert.NotEmpty(f.t, f.granted, "the server must grant something")
	f.t.Logf("%d calls, %d limits used up, %d global grants, %d by the fallback", f.calls.Load(), spent, global, len(f.guessed))
	if f.fallback == "closed" {
		assert.Empty(f.t, f.guessed, "failing closed, only the server grants")
	} else {
		assert.NotEmpty(f.t, f.guessed, "an outage must reach the fallback")
	}
	// A Take that was held up could have taken a slot after heal saw it free.
	eventually(f.t, "no slot is taken", func() bool {
		keys, err := f.admin.Keys(f.t.Context(), "*:in-flight:*").Result()
		return err == nil && len(keys) == 0
	})
}
