package engine_test

import (
	"flag"
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/weir/weir/engine"
	"github.com/weir/weir/internal/testing/fairsim"
)

var fairFull = flag.Bool("fair-full", false, "run the fair bucket's scenarios at full size, on three seeds, and also without fair")

// shareDriver plays a scenario against an Engine.
type shareDriver struct {
	*scene
	at time.Duration
}

func newShareDriver(t *testing.T, p *engine.Policy) *shareDriver {
	t.Helper()
	return &shareDriver{scene: newScene(t, p)}
}

func (d *shareDriver) moveTo(at time.Duration) {
	d.pass(at - d.at)
	d.at = at
}

func (d *shareDriver) Take(at time.Duration, r engine.Request) (bool, time.Duration) {
	d.moveTo(at)
	res, err := d.Engine.Take(d.t.Context(), r)
	if err != nil {
		d.t.Fatal(err)
	}
	return res.Allowed, res.RetryAfter
}

func describeShares(o fairsim.Outcome) string {
	return fmt.Sprintf("shortfall %.2f%%, use %.2f%%", 100*o.Shortfall, 100*o.Use)
}

func requireShares(t *testing.T, s *fairsim.Scenario, o fairsim.Outcome) {
	t.Helper()
	t.Log(describeShares(o))
	assert.LessOrEqual(t, o.Shortfall, s.MostShortfall, "shortfall")
	assert.GreaterOrEqual(t, o.Use, s.LeastUse, "use")
}

func TestFairBucketIsMaxMin(t *testing.T) {
	seeds := uint64(1)
	if *fairFull {
		seeds = 3
	}
	for _, s := range fairsim.Scenarios(*fairFull) {
		t.Run(s.Name, func(t *testing.T) {
			for seed := range seeds {
				o := s.Run(newShareDriver(t, s.Policy(true)), seed)
				requireShares(t, &s, o)
				for i, tenant := range s.Tenants {
					if s.Name == "made-up" && !tenant.MadeUp {
						assert.InDelta(t, o.Asked[i], o.Got[i], 0, "a listed tenant was denied")
					}
				}
			}
			if *fairFull {
				t.Log("without fair:", describeShares(s.Run(newShareDriver(t, s.Policy(false)), 0)))
			}
		})
	}
}

// sharing returns a scenario at 1,000 a second.
func sharing(length time.Duration, all ...[]fairsim.Tenant) *fairsim.Scenario {
	return &fairsim.Scenario{PerSecond: 1000, Burst: 1000, Tenants: slices.Concat(all...), Warm: length / 5, Length: length, MostShortfall: 0.01, LeastUse: 0.98}
}

func some(count int, t fairsim.Tenant) []fairsim.Tenant {
	return slices.Repeat([]fairsim.Tenant{t}, count)
}

func TestFairBucketSettlesANewFlooder(t *testing.T) {
	const start = 2 * time.Second
	modest, late := some(20, fairsim.Tenant{PerSecond: 10}), some(1, fairsim.Tenant{PerSecond: 10000, From: start})
	for name, s := range map[string]*fairsim.Scenario{
		"the first": sharing(0, late, modest),
		"a second":  sharing(0, late, some(1, fairsim.Tenant{PerSecond: 10000}), modest),
	} {
		s.Warm, s.Length = start+500*milli, start+750*milli
		o := s.Run(newShareDriver(t, s.Policy(true)), 1)
		t.Log(name, describeShares(o))
		assert.LessOrEqual(t, o.Shortfall, 0.03, name)
		assert.InEpsilon(t, o.Owed[0], o.Got[0], 0.1, name)
	}
}

func TestFairBucketServesALoneClientThatObeys(t *testing.T) {
	for _, burst := range []int64{10, 1000} {
		s := sharing(5*time.Second, some(1, fairsim.Tenant{PerSecond: 5000, Obeys: true}))
		s.Burst = burst
		requireShares(t, s, s.Run(newShareDriver(t, s.Policy(true)), 1))
	}
}

// settlingDriver takes an estimate in place of each cost, and settles it after a delay.
type settlingDriver struct {
	*shareDriver
	estimate func(r engine.Request) int64
	delay    time.Duration
	detaches bool
	open     []openGrant
}

type openGrant struct {
	res    *engine.Result
	due    time.Duration
	actual int64
}

func (d *settlingDriver) Take(at time.Duration, r engine.Request) (bool, time.Duration) {
	for ; len(d.open) > 0 && d.open[0].due <= at; d.open = d.open[1:] {
		g := d.open[0]
		d.moveTo(g.due)
		require.NoError(d.t, d.Settle(d.t.Context(), g.res, g.actual))
	}
	d.moveTo(at)
	actual := r.Cost
	r.Cost = d.estimate(r)
	res := d.take(r)
	if !res.Allowed {
		return false, res.RetryAfter
	}
	if d.detaches {
		id, err := d.Detach(d.t.Context(), &res, time.Hour, engine.KeepCharge)
		require.NoError(d.t, err)
		res = *d.attach(id)
	}
	d.open = append(d.open, openGrant{&res, at + d.delay, actual})
	return true, 0
}

func TestFairBucketSharesActualCosts(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 1))
	byFirst := func(estimate int64) func(engine.Request) int64 {
		return func(r engine.Request) int64 {
			if r.Tenant == fairsim.ID(0) {
				return estimate
			}
			return r.Cost
		}
	}
	for _, c := range []struct {
		name     string
		estimate func(engine.Request) int64
		detaches bool
	}{
		{"rough", func(r engine.Request) int64 { return 1 + random.Int64N(2*r.Cost) }, false},
		{"tiny", byFirst(1), false},
		{"large", byFirst(40), false},
		{"tiny and detached", byFirst(1), true},
	} {
		t.Run(c.name, func(t *testing.T) {
			s := sharing(30*time.Second, some(3, fairsim.Tenant{PerSecond: 100, Cost: 10}), some(10, fairsim.Tenant{PerSecond: 2, Cost: 10}),
				some(1, fairsim.Tenant{PerSecond: 10, Cost: 10, Priority: 1}))
			s.Burst = 5000
			d := &settlingDriver{shareDriver: newShareDriver(t, s.Policy(true)), estimate: c.estimate, delay: 100 * milli, detaches: c.detaches}
			requireShares(t, s, s.Run(d, 1))
		})
	}
}

// contended returns a fair bucket of 1,000 a second with two priorities, and its tenants' requests.
func contended() (*engine.Policy, func(tenant int, cost int64) engine.Request) {
	s := sharing(0, some(3, fairsim.Tenant{}), some(1, fairsim.Tenant{Priority: 1}))
	return s.Policy(true), func(tenant int, cost int64) engine.Request {
		r := s.Request(tenant)
		r.Cost = cost
		return r
	}
}

// owedMost reports whether a tenant may empty the bucket, which only one with no tag may.
func (s *scene) owedMost(r engine.Request) bool {
	s.t.Helper()
	usage, err := s.Usage(s.t.Context(), r.Tenant)
	require.NoError(s.t, err)
	r.Cost = usage[0].Remaining
	return s.peek(r).Allowed
}

func TestWhatMovesAFairTag(t *testing.T) {
	p, of := contended()
	ctx := t.Context()
	for name, c := range map[string]struct {
		do    func(s *scene) error
		moves bool
	}{
		"a Take":   {func(s *scene) error { s.allow(of(0, 100)); return nil }, true},
		"a Peek":   {func(s *scene) error { s.peek(of(0, 100)); return nil }, false},
		"a Charge": {func(s *scene) error { _, err := s.Charge(ctx, of(0, 100)); return err }, true},
		"a Cancel": {func(s *scene) error { return s.Cancel(ctx, s.allow(of(0, 100))) }, false},
		"a Cancel too late to refund": {func(s *scene) error {
			res := s.allow(of(0, 100))
			s.pass(900 * milli)
			_, err := s.Charge(ctx, of(1, 900))
			require.NoError(t, err)
			return s.Cancel(ctx, res)
		}, true},
		"a Cancel after a Reset": {func(s *scene) error {
			res := s.allow(of(0, 100))
			require.NoError(t, s.Reset(ctx, of(0, 0), "shared"))
			s.allow(of(2, 700))
			return s.Cancel(ctx, res)
		}, true},
		"a Take, then a Credit": {func(s *scene) error { s.allow(of(0, 100)); return s.Credit(ctx, of(0, 0), "shared", 100) }, true},
		"a Take, then a Reload": {func(s *scene) error { s.allow(of(0, 100)); return s.Reload(p) }, true},
		"a Take, then calm": {func(s *scene) error {
			s.allow(of(0, 100))
			s.pass(time.Minute)
			s.allow(of(2, 700))
			return nil
		}, false},
	} {
		s := newScene(t, p)
		s.allow(of(1, 700))
		require.NoError(t, c.do(s), name)
		assert.Equal(t, c.moves, !s.owedMost(of(0, 0)), name)
	}
}

func TestCancellingACalmGrantLowersNoTag(t *testing.T) {
	p, of := contended()
	s := newScene(t, p)
	calm := s.allow(of(0, 200))
	s.allow(of(1, 500))
	s.allow(of(0, 100))
	require.NoError(t, s.Cancel(t.Context(), calm))
	assert.False(t, s.owedMost(of(0, 0)))
}

func TestADetachedGrantKeepsItsPriorityOverARestart(t *testing.T) {
	p, of := contended()
	s := newSavedScene(t, p)
	id := s.detach(of(0, 1), time.Hour, engine.KeepCharge)
	s.restartAfter(0, p)
	s.settleByID(id, 700)
	assert.False(t, s.owedMost(of(0, 0)))
	assert.True(t, s.owedMost(of(1, 0)))
}

func TestALargeCostIsNotStarvedByALaterClass(t *testing.T) {
	s := sharing(30*time.Second, some(1, fairsim.Tenant{PerSecond: 50, Cost: 200}), some(1, fairsim.Tenant{PerSecond: 1200, MadeUp: true}))
	o := s.Run(newShareDriver(t, s.Policy(true)), 1)
	t.Log(describeShares(o))
	assert.Greater(t, o.Got[0], 0.8*o.Owed[0])
}
