package weirredis_test

import (
	"fmt"
	"math/rand/v2"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/weir/weir/contrib/weirredis"
	"github.com/weir/weir/engine"
	"github.com/weir/weir/internal/testing/redistest"
)

const shopPolicy = `
default_plan: free
plans:
  free: [{name: month, limit: calendar 3000/month, weighted: true, keep: true}]
  pro: [{name: month, limit: calendar 9000000/month, weighted: true, keep: true}]
  prepaid:
    - {name: month, limit: calendar 9000000/month, weighted: true, keep: true}
    - {name: balance, limit: total 0, weighted: true}
`

var customers = [...]string{"acme", "globex", "initech", "unlisted"}

// shop is a service of three replicas with default options, and its callers' own tally.
type shop struct {
	t      *testing.T
	policy *engine.Policy
	clock  *clock
	proxy  *proxy
	seats  [3]struct {
		sync.RWMutex // a restart waits for the calls under way, as a balancer would
		*instance
	}
	rounds uint64

	mu         sync.Mutex
	tally      map[bill]int64
	unsettled  []openGrant
	byFallback int
}

type bill struct {
	tenant string
	month  time.Month
}

type openGrant struct {
	bill
	id       string
	estimate int64
	seat     int
}

func openShop(t *testing.T) *shop {
	p, err := engine.ParsePolicy([]byte(shopPolicy))
	require.NoError(t, err)
	s := &shop{t: t, policy: p, clock: newClock(), proxy: newProxy(t, redistest.Start(t).Addr), tally: map[bill]int64{}}
	s.clock.micros.Store(time.Date(2027, time.January, 31, 23, 0, 0, 0, time.UTC).UnixMicro())
	for i := range s.seats {
		s.restart(i)
	}
	return s
}

func (s *shop) restart(i int) {
	seat := &s.seats[i]
	seat.Lock()
	defer seat.Unlock()
	if seat.instance != nil {
		eventually(s.t, "the replica has sent everything", func() bool { return seat.Close() == nil })
	}
	store, err := weirredis.NewStore(connect(s.t, s.proxy.addr))
	require.NoError(s.t, err)
	seat.instance = &instance{store: store}
	seat.replica = newReplica(s.t, s.policy, engine.WithStore(store), engine.WithClock(s.clock), engine.WithErrorHandler(seat.record))
	seat.recovers()
}

func (s *shop) on(i int, f func(e *instance)) {
	seat := &s.seats[i%len(s.seats)]
	seat.RLock()
	defer seat.RUnlock()
	f(seat.instance)
}

func (s *shop) onEach(f func(e *instance)) {
	for i := range s.seats {
		s.on(i, f)
	}
}

func (s *shop) add(b bill, units int64) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.tally[b] += units
}

// serve sends requests from four callers, while meanwhile runs.
func (s *shop) serve(meanwhile func()) {
	var callers sync.WaitGroup
	s.rounds++
	for caller := range uint64(4) {
		random := rand.New(rand.NewPCG(s.rounds, caller))
		callers.Go(func() {
			for range 40 {
				seat := random.IntN(len(s.seats))
				s.on(seat, func(e *instance) { s.request(e, seat, random) })
			}
		})
	}
	meanwhile()
	callers.Wait()
}

// request takes an estimate, and then lets it stand, cancels it, settles it or leaves it to another replica.
func (s *shop) request(e *instance, seat int, random *rand.Rand) {
	ctx := s.t.Context()
	b := bill{customers[random.IntN(len(customers))], s.clock.Now().UTC().Month()}
	estimate := 1 + random.Int64N(20)
	res, err := e.Take(ctx, engine.Request{Tenant: b.tenant, Cost: estimate})
	if !assert.NoError(s.t, err) || !res.Allowed {
		return
	}
	s.add(b, estimate)
	var id string
	switch random.IntN(6) {
	case 0:
	case 1:
		assert.NoError(s.t, e.Cancel(ctx, &res))
		s.add(b, -estimate)
	case 2:
		actual := random.Int64N(30)
		assert.NoError(s.t, e.Settle(ctx, &res, actual))
		s.add(b, actual-estimate)
	default:
		id, err = e.Detach(ctx, &res, 24*time.Hour, engine.KeepCharge)
		assert.NoError(s.t, err)
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if id != "" {
		s.unsettled = append(s.unsettled, openGrant{b, id, estimate, seat})
	}
	if res.StoreErr != nil {
		s.byFallback++
	}
}

// attached is an open grant, on both of the replicas that did not make it.
type attached struct {
	openGrant
	results [2]engine.Result
}

// attach attaches the oldest open grants, and leaves so many open.
func (s *shop) attach(leave int) (all []attached) {
	s.mu.Lock()
	taken := s.unsettled[:len(s.unsettled)-leave]
	s.unsettled = s.unsettled[len(taken):]
	s.mu.Unlock()
	for _, open := range taken {
		a := attached{openGrant: open}
		for i := range a.results {
			s.on(open.seat+1+i, func(e *instance) {
				eventually(s.t, "the grant is attached", func() bool {
					var err error
					a.results[i], err = e.Attach(s.t.Context(), open.id)
					return err == nil
				})
			})
		}
		all = append(all, a)
	}
	return all
}

// settle settles each grant twice, and counts it once.
func (s *shop) settle(all []attached) {
	for n, a := range all {
		actual := int64(n % 30)
		for i := range a.results {
			s.on(a.seat+1+i, func(e *instance) { require.NoError(s.t, e.Settle(s.t.Context(), &a.results[i], actual)) })
		}
		s.add(a.bill, actual-a.estimate)
	}
}

// topUp delivers one payment to two replicas, each until it has answered.
func (s *shop) topUp(payment int, units int64) {
	r := engine.Request{Tenant: "initech"}.WithID(fmt.Sprint("payment-", payment))
	for i := range 2 {
		s.on(payment+i, func(e *instance) {
			eventually(s.t, "the credit is taken", func() bool { return e.Credit(s.t.Context(), r, "balance", units) == nil })
		})
	}
}

func (s *shop) move(tenant, plan string) {
	s.on(0, func(e *instance) {
		eventually(s.t, "the tenant is stored", func() bool {
			return e.UpdateTenant(s.t.Context(), tenant, func(t *engine.Tenant) error {
				t.Plan = plan
				return nil
			}) == nil
		})
	})
	s.onEach(func(e *instance) {
		eventually(s.t, "the replica knows the plan", func() bool {
			t, _ := e.Tenant(tenant)
			return t.Plan == plan
		})
	})
}

func (s *shop) sync() {
	s.onEach(func(e *instance) { require.NoError(s.t, e.Sync(s.t.Context())) })
}

func (s *shop) list(f engine.Filter) (all []engine.Entry) {
	s.on(1, func(e *instance) {
		for entry, err := range e.Usages(s.t.Context(), f) {
			require.NoError(s.t, err)
			all = append(all, entry)
		}
	})
	return all
}

func TestInvoicesEqualTheCallersTally(t *testing.T) {
	t.Parallel()
	s := openShop(t)
	s.move("globex", "pro")
	s.move("initech", "prepaid")
	s.topUp(0, 500)

	// A customer runs out, and upgrades.
	s.on(2, func(e *instance) {
		_, err := e.Charge(t.Context(), costing(2900))
		require.NoError(t, err)
	})
	s.add(bill{"acme", time.January}, 2900)
	s.serve(func() { s.topUp(1, 700) })
	s.onEach(func(e *instance) { require.False(t, e.try(costing(200)).Allowed) })
	s.move("acme", "pro")
	s.onEach(func(e *instance) {
		eventually(t, "the upgrade is granted", func() bool { return e.try(costing(200)).Allowed })
		s.add(bill{"acme", time.January}, 200)
	})
	s.settle(s.attach(20))

	for i := range s.seats {
		s.serve(func() { s.restart(i) })
		s.topUp(1, 700)
	}
	s.topUp(2, 900)
	s.settle(s.attach(60))

	// The month ends in an outage, in which grants from before it are settled.
	inJanuary, inFebruary := s.attach(40), s.attach(20)
	s.onEach(func(e *instance) {
		eventually(t, "the replica has counted the others", func() bool { return e.store.Check(t.Context()) == nil })
	})
	var held engine.Result
	s.on(0, func(e *instance) { held = e.take(costing(10)) })
	s.serve(func() { s.proxy.set(sever) })
	s.onEach(func(e *instance) { e.noticesOutage() })
	s.serve(func() { s.settle(inJanuary) })
	s.clock.pass(2 * time.Hour)
	s.serve(func() { s.settle(inFebruary) })
	s.on(0, func(e *instance) { require.NoError(t, e.Settle(t.Context(), &held, 25)) })
	s.add(bill{"acme", time.January}, 25)
	s.proxy.set(none)
	s.onEach(func(e *instance) { e.recovers() })
	s.sync()
	require.Greater(t, s.byFallback, 100)

	s.move("acme", "free") // a downgrade does not escape the bill
	s.serve(func() { s.topUp(2, 900) })
	s.settle(s.attach(0))
	s.sync()

	billed := map[bill]int64{}
	closed := s.list(engine.Filter{Limit: "month", Closed: true})
	for _, entry := range append(s.list(engine.Filter{Limit: "month"}), closed...) {
		b := bill{entry.Tenant, entry.Start.Month()}
		require.NotContains(t, billed, b)
		require.Equal(t, entry.Start.AddDate(0, 1, 0), entry.End)
		billed[b] = entry.Used
	}
	for b, units := range s.tally {
		assert.Equal(t, units, billed[b], "%v", b)
	}
	assert.LessOrEqual(t, len(billed), len(s.tally))
	require.Len(t, closed, len(customers))
	for _, entry := range closed {
		assert.Equal(t, time.January, entry.Start.Month())
		assert.Equal(t, entry.Tenant == "unlisted", entry.Quota == 3000, entry.Tenant)
	}
	spent := s.tally[bill{"initech", time.January}] + s.tally[bill{"initech", time.February}]
	assert.Equal(t, []engine.Entry{{Name: "balance", Tenant: "initech", Used: spent, Quota: 500 + 700 + 900}}, s.list(engine.Filter{Limit: "balance"}))
}
