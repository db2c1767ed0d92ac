package weirredis_test

import (
	"context"
	"fmt"
	"math/rand/v2"
	"net"
	"os"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/assert"

	"github.com/weir/weir/contrib/weirredis"
	"github.com/weir/weir/engine"
	"github.com/weir/weir/internal/testing/redistest"
)

// TestFaultSchedules runs each schedule once, or once for every 60 of WEIR_SEEDS.
// A seed fixes the faults and the requests, but not how they interleave.
func TestFaultSchedules(t *testing.T) {
	seeds, _ := strconv.ParseUint(os.Getenv("WEIR_SEEDS"), 10, 32)
	for round := range max(seeds/60, 1) {
		schedules := map[string]schedule{}
		for i, s := range []schedule{
			{name: "one server", deploy: deployOneServer},
			{name: "Sentinel", deploy: deploySentinel},
			{name: "Cluster", deploy: deployCluster},
			{name: "open", deploy: deployOneServer, fallback: weirredis.WithFailOpen()},
			{name: "closed", deploy: deployOneServer, fallback: weirredis.WithFailClosed()},
			{name: "local", deploy: deployOneServer, fallback: weirredis.WithLocalFallback(3)},
		} {
			s.seed = 6*round + uint64(i)
			schedules[fmt.Sprintf("seed=%d/%s", s.seed, s.name)] = s
		}
		var cores sync.Mutex
		together(t, schedules, func(t *testing.T, s schedule) { newFleet(t, s, &cores).run() })
	}
}

type schedule struct {
	name     string
	seed     uint64
	deploy   func(*testing.T) deployment
	fallback weirredis.Option // nil for the default
}

type dialer = func(ctx context.Context, network, addr string) (net.Conn, error)

// deployment is a set of servers that forget nothing when they crash.
type deployment struct {
	servers []*redistest.Server // those that hold data
	client  func(dialer) redis.UniversalClient
	primary func() *redistest.Server // one of them
	// A crash begins with kill and ends with revive.
	kill, revive func()
}

// A process that is killed has written its log, so it needs no fsync.
var durable = []string{"appendonly yes", "appendfsync no"}

func deployOneServer(t *testing.T) deployment {
	server := redistest.Start(t, durable...)
	return deployment{
		servers: []*redistest.Server{server},
		client: func(d dialer) redis.UniversalClient {
			return redis.NewClient(&redis.Options{Addr: server.Addr, Dialer: d})
		},
		primary: func() *redistest.Server { return server },
		kill:    server.Kill,
		revive:  server.Restart,
	}
}

// deploySentinel leaves kill nil. The replicas are cut off instead, so that the failover
// loses no write that was acknowledged, and the sums stay exact.
func deploySentinel(t *testing.T) deployment {
	g := redistest.StartGroup(t)
	return deployment{
		servers: []*redistest.Server{g.Primary, g.Replica},
		client: func(d dialer) redis.UniversalClient {
			return redis.NewFailoverClient(&redis.FailoverOptions{MasterName: redistest.MasterName, SentinelAddrs: []string{g.Sentinel.Addr}, Dialer: d})
		},
		primary: func() *redistest.Server { return g.Primary },
		revive:  g.Failover,
	}
}

func deployCluster(t *testing.T) deployment {
	_, servers := threeNodes(t)
	node := servers[1]
	return deployment{
		servers: servers,
		client: func(d dialer) redis.UniversalClient {
			return redis.NewClusterClient(&redis.ClusterOptions{Addrs: []string{servers[0].Addr, servers[1].Addr, servers[2].Addr}, Dialer: d})
		},
		primary: func() *redistest.Server { return node },
		kill: func() {
			_ = logIn(t, &redis.Options{Addr: node.Addr, MaxRetries: -1, ReadTimeout: patience}).ShutdownSave(t.Context()) // it ends the connection
			node.Kill()
		},
		revive: node.Restart,
	}
}

const (
	tightQuota    = 240 // of each tenant, on /tight
	fleetSlots    = 2
	fleetTenants  = 9
	callersOnEach = 2
)

// roomyLimits never run out. Each is on the route of its name, and "global" is on one more.
var roomyLimits = map[string]string{
	"calendar": "calendar 1000000000/month",
	"window":   "sliding-window 1000000000/24h",
	"log":      "sliding-log 100000/24h",
	"bucket":   "1/24h burst=5000",
}

// fleet is three or four replicas. No unit comes back and no lease lapses while it runs,
// so its sums are exact.
type fleet struct {
	*rand.Rand
	schedule
	deployment
	t       *testing.T
	policy  *engine.Policy
	cores   *sync.Mutex // held for a strain, since two at once would stall the machine
	members []*member
	steps   int
	tally   tally
}

type member struct {
	*instance
	proxies   map[string]*proxy // by server
	failures  atomic.Int64      // calls that the server did not decide
	fallbacks atomic.Int64      // those of them that the fallback granted or limited
}

func (m *member) set(f fault) {
	for _, p := range m.proxies {
		p.set(f)
	}
}

func newFleet(t *testing.T, s schedule, cores *sync.Mutex) *fleet {
	limits := []string{
		fmt.Sprintf("name: tight, routes: [/tight], weighted: true, limit: calendar %d/month", tightQuota),
		fmt.Sprintf("name: slots, routes: [/calendar/slot], limit: in-flight %d", fleetSlots),
	}
	for name, limit := range roomyLimits {
		limits = append(limits, fmt.Sprintf("name: %s, routes: [/%[1]s], weighted: true, limit: %s", name, limit))
	}
	f := &fleet{Rand: rand.New(rand.NewPCG(s.seed, 11)), schedule: s, deployment: s.deploy(t), t: t, cores: cores, policy: plan(t, limits...)}
	f.tally = tally{t: t, used: map[account]int64{}, held: map[string]int{}, shares: map[holding]*allowance{}}
	f.policy.Global = []engine.Rule{{Name: "global", Routes: []string{"/window/global"}, Weighted: true, Limit: roomyLimits["window"]}}
	f.policy.Tenants = map[string]engine.Tenant{}
	for i := range 2 * fleetTenants {
		f.policy.Tenants[fmt.Sprint(i)] = midMonth()
	}
	for range 3 {
		f.boot()
	}
	f.count()
	return f
}

func (f *fleet) run() {
	steps := []func(){f.cutOffOne(hold), f.cutOffOne(drop), f.cutOffAll(freeze), f.crash, f.flood}
	if f.fallback == nil {
		steps = append(steps, f.cutOffAll(sever), f.hurry)
	}
	f.Shuffle(len(steps), func(i, j int) { steps[i], steps[j] = steps[j], steps[i] })
	steps = slices.Insert(steps, 1, f.join)
	steps = slices.Insert(steps, len(steps)-2, f.leave)
	for _, step := range steps {
		step()
		f.heal()
		f.steps++
	}
	f.audit()
}

// boot starts a replica that reaches each server through a proxy of its own.
func (f *fleet) boot() {
	m := &member{proxies: map[string]*proxy{}}
	for _, server := range f.servers {
		m.proxies[server.Addr] = newProxy(f.t, server.Addr)
	}
	c := f.client(func(ctx context.Context, network, addr string) (net.Conn, error) {
		if p, ok := m.proxies[addr]; ok {
			addr = p.addr
		}
		return new(net.Dialer).DialContext(ctx, network, addr)
	})
	f.t.Cleanup(func() { _ = c.Close() })
	m.instance = newInstance(f.t, f.policy, c, f.fallback)
	f.members = append(f.members, m)
}

// count waits until every replica knows how many there are. Only an outage shows that.
func (f *fleet) count() {
	f.heal()
	if f.fallback != nil {
		return
	}
	share := int64(tightQuota / len(f.members))
	eventually(f.t, "the replicas have counted each other", func() bool {
		defer f.heal()
		counted := true
		for _, m := range f.members {
			m.set(sever)
			for i := range fleetTenants {
				res, _ := m.Peek(f.t.Context(), engine.Request{Tenant: fmt.Sprint("unused", i), Route: "/tight"})
				counted = counted && res.StoreErr != nil && res.Remaining == share-1
			}
			m.set(none)
		}
		return counted
	})
	f.tally.replicas = int64(len(f.members))
}

func (f *fleet) join() {
	f.t.Log("a replica joins")
	f.boot()
	f.count()
}

// leave closes a replica that has just been cut off, so that it has something to pay.
func (f *fleet) leave() {
	f.t.Log("a replica leaves")
	i := f.IntN(len(f.members))
	m := f.members[i]
	f.traffic(func() {
		m.set(sever)
		f.suffer(m)
	})
	m.set(none)
	eventually(f.t, "Close has paid", func() bool { return m.Close() == nil })
	f.members = slices.Delete(f.members, i, i+1)
	f.count()
}

func (f *fleet) cutOffOne(how fault) func() {
	return func() { f.cutOff(how, []*member{pick(f.Rand, f.members...)}, func() {}) }
}

func (f *fleet) cutOffAll(how fault) func() {
	return func() { f.cutOff(how, f.members, func() {}) }
}

func (f *fleet) cutOff(how fault, members []*member, meanwhile func()) {
	f.t.Logf("%d replicas meet fault %d", len(members), how)
	// Nothing else uses this key, so every outage meets it until it is spent.
	greedy := engine.Request{Tenant: fmt.Sprint(2*fleetTenants - 1), Route: "/tight", Cost: 7}
	f.takeTight(members[0], greedy)
	f.traffic(func() {
		for _, m := range members {
			m.set(how)
			defer m.set(none)
		}
		f.suffer(members...)
		for range 20 {
			f.takeTight(members[0], greedy)
		}
		meanwhile()
	})
}

func (f *fleet) crash() {
	f.t.Log("a server crashes")
	if f.kill == nil {
		f.cutOff(drop, f.members, f.revive)
		return
	}
	f.traffic(func() {
		f.kill()
		f.suffer(f.members...)
		f.revive()
	})
}

// suffer waits for enough failed calls to use up a share.
func (f *fleet) suffer(members ...*member) {
	targets := map[*member]int64{}
	for _, m := range members {
		targets[m] = m.failures.Load() + 60
	}
	for m, target := range targets {
		eventually(f.t, "calls fail", func() bool { return m.failures.Load() > target })
	}
}

// traffic keeps requests going on every replica, from before during runs until it returns.
func (f *fleet) traffic(during func()) {
	var sources []*rand.Rand
	for range callersOnEach * len(f.members) {
		sources = append(sources, rand.New(rand.NewPCG(f.Uint64(), 0)))
	}
	var started sync.WaitGroup
	started.Add(len(sources))
	calls := make([]int, len(sources))
	defer keepCalling(len(sources), func(i int) {
		m, r := f.members[i/callersOnEach], sources[i]
		// A replica has one caller for a tight key, so the order of its answers is known.
		// The key changes every other step, and so meets several outages.
		tight := fmt.Sprint(f.steps/2*callersOnEach + i%callersOnEach)
		f.takeTight(m, engine.Request{Tenant: tight, Route: "/tight", Cost: 1 + r.Int64N(4)})
		f.useRoomy(context.Background(), m, r)
		calls[i]++
		if calls[i] == 3 {
			started.Done()
		}
		time.Sleep(time.Duration(10+r.IntN(30)) * time.Millisecond)
	})()
	started.Wait()
	during()
}

func (f *fleet) take(ctx context.Context, m *member, r engine.Request) engine.Result {
	res, err := m.Take(ctx, r)
	assert.NoError(f.t, err)
	if res.StoreErr != nil {
		m.failures.Add(1)
	}
	if byFallback(res) {
		m.fallbacks.Add(1)
	}
	return res
}

func (f *fleet) takeTight(m *member, r engine.Request) {
	res := f.take(context.Background(), m, r)
	if res.Allowed {
		f.tally.add(r, r.Cost)
	}
	if f.fallback == nil {
		f.tally.checkShare(m, r, res)
	}
}

// useRoomy makes a Charge, or a Take that it may settle or cancel.
func (f *fleet) useRoomy(ctx context.Context, m *member, r *rand.Rand) {
	request := engine.Request{
		Tenant: fmt.Sprint(r.IntN(fleetTenants)),
		Route:  pick(r, "/calendar", "/calendar/slot", "/window", "/window/global", "/log", "/bucket"),
		Cost:   1 + r.Int64N(9),
	}
	if r.IntN(6) == 0 {
		_, err := m.Charge(ctx, request)
		assert.NoError(f.t, err)
		f.tally.add(request, request.Cost)
		return
	}
	res := f.take(ctx, m, request)
	if !res.Allowed {
		return
	}
	release := func() {}
	if request.Route == "/calendar/slot" && res.StoreErr == nil {
		release = f.tally.holdSlot(request.Tenant)
	}
	time.Sleep(time.Duration(r.IntN(5)) * time.Millisecond)
	release()
	actual := request.Cost
	switch r.IntN(4) {
	case 0:
		actual = 0
		assert.NoError(f.t, m.Cancel(ctx, &res))
	case 1, 2:
		actual = r.Int64N(20)
		assert.NoError(f.t, m.Settle(ctx, &res, actual))
	}
	f.tally.add(request, actual)
	_ = m.Finish(ctx, &res) // if this fails, audit still requires the slot to come free
}

// flood sends far more at once than a replica's connections could carry one by one in a timeout.
func (f *fleet) flood() {
	f.t.Log("a flood")
	f.strain(300, func(*rand.Rand) time.Duration { return patience })
}

func (f *fleet) hurry() {
	f.t.Log("short deadlines")
	f.strain(60, func(r *rand.Rand) time.Duration { return time.Duration(r.IntN(12_000)-1000) * time.Microsecond })
}

// strain makes calls all at once to healthy servers 10 ms away. None may reach the fallback.
func (f *fleet) strain(calls int, deadline func(*rand.Rand) time.Duration) {
	f.cores.Lock()
	defer f.cores.Unlock()
	m := pick(f.Rand, f.members...)
	for _, p := range m.proxies {
		p.delay.Store(int64(10 * time.Millisecond))
		defer p.delay.Store(0)
	}
	whileAnswering(f.t, m.proxies[f.primary().Addr].addr, func() int64 {
		f.heal()
		before := m.fallbacks.Load()
		var callers sync.WaitGroup
		for range calls {
			r := rand.New(rand.NewPCG(f.Uint64(), 0))
			callers.Go(func() {
				ctx, cancel := context.WithTimeout(context.Background(), deadline(r))
				defer cancel()
				f.useRoomy(ctx, m, r)
			})
		}
		callers.Wait()
		return m.fallbacks.Load() - before
	})
}

// heal requires that, with no fault, every replica pays what it owes and is decided by the servers again.
func (f *fleet) heal() {
	for _, m := range f.members {
		for i := range fleetTenants {
			eventually(f.t, "the server decides again", func() bool {
				res, err := m.Peek(f.t.Context(), engine.Request{Tenant: fmt.Sprint(i), Route: "/log"})
				return err == nil && res.StoreErr == nil
			})
		}
		m.paysUp()
	}
}

// audit closes the replicas, and requires that the servers hold the tally to the unit, and no slot.
func (f *fleet) audit() {
	c := f.client(nil)
	f.t.Cleanup(func() { _ = c.Close() })
	auditor := newInstance(f.t, f.policy, c, weirredis.WithTimeout(patience))
	stored := func() (used map[account]int64, slots int64) {
		used = map[account]int64{}
		for tenant := range f.policy.Tenants {
			var usage []engine.Usage
			eventually(f.t, "the server answers", func() bool {
				usage, _ = auditor.Usage(f.t.Context(), tenant)
				return usage != nil
			})
			for _, u := range usage {
				if u.Name == "slots" {
					slots += u.Used
				} else if u.Used > 0 {
					used[accountOf(tenant, u.Name)] = u.Used
				}
			}
		}
		return used, slots
	}
	eventually(f.t, "no slot is taken", func() bool {
		_, slots := stored()
		return slots == 0
	})
	var fallbacks int64
	for _, m := range f.members {
		eventually(f.t, "Close has paid", func() bool { return m.Close() == nil })
		fallbacks += m.fallbacks.Load()
	}
	used, _ := stored()
	assert.Equal(f.t, f.tally.used, used)
	assert.Equal(f.t, f.name == "closed", fallbacks == 0, "the fallback decided %d calls", fallbacks)
	if f.fallback == nil {
		assert.Positive(f.t, f.tally.sharesUsedUp, "an outage must use up a share")
	}
	f.t.Logf("%d accounts, %d calls decided by the fallback, %d denials for a used-up share", len(used), fallbacks, f.tally.sharesUsedUp)
}
