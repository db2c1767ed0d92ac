package weirredis_test

import (
	"context"
	"flag"
	"math/rand/v2"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/weir/weir/contrib/weirredis"
	"github.com/weir/weir/engine"
	"github.com/weir/weir/internal/testing/fairsim"
)

var fairSize = flag.String("fair", "", "run the fair scenarios of the engine's tests (short), or the full ones (full), in place of the tiny ones")

// countedStore counts the calls for requests.
type countedStore struct {
	engine.Store
	trips *atomic.Int64
}

func (s countedStore) Do(ctx context.Context, call *engine.Call) error {
	if call.Op == engine.OpTake || call.Op == engine.OpPeek {
		s.trips.Add(1)
	}
	return s.Store.Do(ctx, call)
}

// trio is three replicas on one clock. As a fairsim.Driver, it gives each request to any of them.
type trio struct {
	replicas []replica
	clock    *clock
	start    int64
	random   *rand.Rand
	requests int64
	trips    atomic.Int64

	// If estimate is set, it gives what is taken for a cost. That is settled a little later.
	estimate  func(r engine.Request) int64
	unsettled []estimated
}

type estimated struct {
	by     replica
	res    engine.Result
	actual int64
	due    time.Duration
}

func newTrio(t *testing.T, c redis.UniversalClient, p *engine.Policy) *trio {
	f := &trio{clock: newClock(), random: rand.New(rand.NewPCG(1, 1))}
	f.start = f.clock.micros.Load()
	for range 3 {
		store, err := weirredis.NewStore(c, weirredis.WithTimeout(patience))
		require.NoError(t, err)
		counted := countedStore{store, &f.trips}
		f.replicas = append(f.replicas, newReplica(t, p, engine.WithStore(counted), engine.WithClock(f.clock)))
	}
	return f
}

// decide keeps no Result, unlike replica.take.
func (f *trio) decide(at time.Duration, r engine.Request) (replica, engine.Result) {
	f.clock.micros.Store(f.start + at.Microseconds())
	f.requests++
	e := f.replicas[f.random.IntN(len(f.replicas))]
	res, err := e.Take(context.Background(), r)
	if err != nil || res.StoreErr != nil {
		e.t.Fatal(err, res.StoreErr)
	}
	return e, res
}

func (f *trio) Take(at time.Duration, r engine.Request) (allowed bool, retryAfter time.Duration) {
	for len(f.unsettled) > 0 && f.unsettled[0].due <= at {
		first := &f.unsettled[0]
		require.NoError(first.by.t, first.by.Settle(context.Background(), &first.res, first.actual))
		f.unsettled = f.unsettled[1:]
	}
	actual := r.Cost
	if f.estimate != nil {
		r.Cost = f.estimate(r)
	}
	e, res := f.decide(at, r)
	if res.Allowed && r.Cost != actual {
		f.unsettled = append(f.unsettled, estimated{e, res, actual, at + 50*time.Millisecond})
	}
	return res.Allowed, res.RetryAfter
}

// asking returns tenants that each send so many requests a second.
func asking(count int, perSecond float64, t fairsim.Tenant) []fairsim.Tenant {
	t.PerSecond = perSecond
	return slices.Repeat([]fairsim.Tenant{t}, count)
}

// tiny returns a scenario of about a thousand grants.
func tiny(name string, tenants ...[]fairsim.Tenant) fairsim.Scenario {
	return fairsim.Scenario{Name: name, PerSecond: 100, Burst: 100, Tenants: slices.Concat(tenants...),
		Warm: 2 * time.Second, Length: 10 * time.Second, MostShortfall: 0.01, LeastUse: 0.98}
}

func fairScenarios() []fairsim.Scenario {
	if *fairSize != "" {
		return fairsim.Scenarios(*fairSize == "full")
	}
	type tenant = fairsim.Tenant
	return []fairsim.Scenario{
		tiny("flooder", asking(1, 10000, tenant{}), asking(10, 4, tenant{})),
		tiny("weights", asking(1, 200, tenant{}), asking(1, 100, tenant{Weight: 3})),
		tiny("classes", asking(1, 30, tenant{}), asking(2, 100, tenant{Priority: 1}), asking(1, 50, tenant{Priority: 2})),
		tiny("made-up", asking(1, 50, tenant{}), asking(1, 100, tenant{MadeUp: true})),
	}
}

func (f *trio) play(t *testing.T, s fairsim.Scenario) {
	o := s.Run(f, 1)
	t.Logf("shortfall %.2f%%, use %.2f%%, %d round trips for %d requests", 100*o.Shortfall, 100*o.Use, f.trips.Load(), f.requests)
	assert.LessOrEqual(t, o.Shortfall, s.MostShortfall)
	assert.GreaterOrEqual(t, o.Use, s.LeastUse)
	var got float64
	for _, units := range o.Got {
		got += units
	}
	assert.LessOrEqual(t, got, float64(s.Burst)+float64(s.PerSecond)*(s.Length-s.Warm).Seconds())
}

func TestFairBucketFromThreeReplicas(t *testing.T) {
	t.Parallel()
	for _, s := range fairScenarios() {
		t.Run(s.Name, func(t *testing.T) {
			f := newTrio(t, oneServer(t), s.Policy(true))
			f.play(t, s)
			if s.Name == "flooder" {
				assert.Less(t, f.trips.Load(), f.requests/20, "the flood must stay off the server")
			}
		})
	}
}

func TestFairBucketOnACluster(t *testing.T) {
	t.Parallel()
	c, _ := threeNodes(t)
	s := tiny("flooder", asking(1, 1000, fairsim.Tenant{}), asking(5, 8, fairsim.Tenant{}))
	s.Length = 7 * time.Second
	p := s.Policy(true)
	p.Plans["weight1"] = []engine.Rule{{Name: "own", Limit: "1000/s"}}
	newTrio(t, c, p).play(t, s)
}

func TestFairBucketWithEstimates(t *testing.T) {
	t.Parallel()
	s := tiny("estimates", asking(3, 100, fairsim.Tenant{Cost: 10}), asking(1, 5, fairsim.Tenant{Cost: 10}))
	s.PerSecond, s.Burst = 1000, 1000
	f := newTrio(t, oneServer(t), s.Policy(true))
	guesses := map[string]int64{fairsim.ID(0): 1, fairsim.ID(1): 20, fairsim.ID(2): 10, fairsim.ID(3): 15}
	f.estimate = func(r engine.Request) int64 { return guesses[r.Tenant] }
	f.play(t, s)
}

func TestNewFlooderIsSettledInHalfASecond(t *testing.T) {
	t.Parallel()
	s := tiny("late", asking(1, 5000, fairsim.Tenant{}), asking(1, 5000, fairsim.Tenant{From: time.Second}), asking(5, 20, fairsim.Tenant{}))
	s.PerSecond, s.Burst = 500, 500
	s.Warm, s.Length = 1500*time.Millisecond, 2500*time.Millisecond
	newTrio(t, oneServer(t), s.Policy(true)).play(t, s)
}

// The clock moves only after a round trip, so the bucket is contended however slow the machine is.
func TestFairBucketWithWait(t *testing.T) {
	t.Parallel()
	s := tiny("waiters", asking(1, 0, fairsim.Tenant{Weight: 3}), asking(1, 0, fairsim.Tenant{}))
	s.PerSecond, s.Burst = 1000, 100
	f := newTrio(t, oneServer(t), s.Policy(true))
	const warm, judged = 200, 400
	ctx, stop := context.WithCancel(t.Context())
	defer stop()
	var all, few atomic.Int64
	var waiters sync.WaitGroup
	for i := range 3 * 12 {
		tenant := min(i/3/2, 1) // tenant 0 has 2 waiters on each replica, and tenant 1 has 10
		waiters.Go(func() {
			for ctx.Err() == nil {
				res, _ := f.replicas[i%3].Wait(ctx, s.Request(tenant))
				if !res.Allowed {
					continue
				}
				if n := all.Add(1); n > warm+judged {
					stop()
				} else if n > warm && tenant == 0 {
					few.Add(1)
				}
			}
		})
	}
	for ctx.Err() == nil {
		_, err := f.replicas[0].Usage(t.Context(), fairsim.ID(0))
		require.NoError(t, err)
		time.Sleep(time.Millisecond)
		f.clock.pass(500 * time.Microsecond)
	}
	waiters.Wait()
	t.Logf("the tenant with weight 3 and a sixth of the waiters got %d of %d", few.Load(), judged)
	assert.InDelta(t, 0.75, float64(few.Load())/judged, 0.05)
}

func TestFairSlotsFromThreeReplicas(t *testing.T) {
	t.Parallel()
	const slots, meanHold, warm = 100, 100 * time.Millisecond, 500 * time.Millisecond
	// A flooder asks for 20 times the limit, and 99 others for half of it together. Their denials then
	// come in clumps, which a short run cannot average. So in that, they ask for a quarter.
	length, modestRate := 1500*time.Millisecond, 250
	if *fairSize != "" {
		length, modestRate = 8*time.Second, 500
	}
	rate := 20000 + modestRate
	f := newTrio(t, oneServer(t), policy(t, "global: [{name: busy, limit: in-flight 100, fair: true}]\nplans: {p: []}"))
	var held []estimated
	var used time.Duration
	var modest, modestDenied float64
	for at := time.Duration(0); at < length; at += time.Duration(f.random.ExpFloat64() / float64(rate) * float64(time.Second)) {
		for len(held) > 0 && held[0].due <= at {
			require.NoError(t, held[0].by.Finish(t.Context(), &held[0].res))
			held = held[1:]
		}
		tenant := 0
		if f.random.IntN(rate) < modestRate {
			tenant = 1 + f.random.IntN(99)
		}
		e, res := f.decide(at, engine.Request{Tenant: fairsim.ID(tenant)})
		if res.Allowed {
			due := at + time.Duration(f.random.ExpFloat64()*float64(meanHold))
			i, _ := slices.BinarySearchFunc(held, due, func(h estimated, due time.Duration) int { return int(h.due - due) })
			held = slices.Insert(held, i, estimated{by: e, res: res, due: due})
			used += max(min(due, length)-max(at, warm), 0)
			require.LessOrEqual(t, len(held), slots)
		}
		if tenant > 0 && at > warm {
			modest++
			if !res.Allowed {
				modestDenied++
			}
		}
	}
	for i := range held {
		require.NoError(t, held[i].by.Finish(t.Context(), &held[i].res))
	}
	use := float64(used) / float64(slots*(length-warm))
	t.Logf("use %.1f%%, modest denied %.2f%%, %d round trips for %d requests", 100*use, 100*modestDenied/modest, f.trips.Load(), f.requests)
	assert.GreaterOrEqual(t, use, 0.94)
	assert.Less(t, modestDenied/modest, 0.02)
}
