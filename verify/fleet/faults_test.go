package fleet

import (
	"context"
	"flag"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/weir/weir/engine"
)

var seeds = flag.Int("seeds", 64, "how many seeds of faults to run")

func TestFaultsNeverTakeAFleetOver(t *testing.T) {
	seen, ran := map[string]int{}, 0
	for seed := range *seeds {
		t.Run(fmt.Sprint("seed=", seed), func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				s := newScenario(t, uint64(seed))
				s.run()
				s.check()
				for what, n := range s.seen {
					seen[what] += n
				}
				ran++
			})
		})
	}
	if t.Log(seen); ran < 64 {
		return
	}
	want := []string{
		"long delay", "lost request", "lost reply", "pause", "sleep", "crash", "drift", "reload", "settle", "cancel", "weighted grant",
		"hand-back", "lapse", "block cut by its window", "mixed grant", "mixed denial", "grant without advances", "balanced window",
	}
	for _, a := range algorithms {
		want = append(want, "grant from a block of a "+a, "full "+a)
	}
	for _, what := range want {
		assert.Positive(t, seen[what], what)
	}
}

// rule is a limit of the scenario, before and after the Reload.
type rule struct {
	engine.Rule
	limits [2]limit
}

// book is what happened to one key.
type book struct {
	rule            *rule
	grants, refunds []event
	owed            int64 // the settled costs of the grants
	oldUntil        int64 // the last call under the first policy
}

type replicaKey struct {
	*replica
	key string
}

type scenario struct {
	*world
	rng             *rand.Rand
	hold, length    time.Duration
	rules           []*rule
	rate            float64 // of requests, for each second
	maxCost         int64
	settles, spiky  bool
	reloads, losses bool
	hot             int // how many replicas get most of the requests
	plain           map[*replica]bool
	books           map[string]*book
	paidUntil       map[replicaKey]int64
}

func oneOf[T any](rng *rand.Rand, of ...T) T { return of[rng.IntN(len(of))] }

func newScenario(t *testing.T, seed uint64) *scenario {
	rng := rand.New(rand.NewPCG(seed, 1<<32))
	chance := func(p float64) bool { return rng.Float64() < p }
	upTo := func(d time.Duration) time.Duration { return 1 + time.Duration(rng.Int64N(int64(d))) }
	s := &scenario{
		rng: rng, hold: oneOf(rng, 20*ms, 50*ms, 100*ms), maxCost: oneOf[int64](rng, 1, 1, 3, 9), hot: oneOf(rng, 1, 2, 4),
		settles: chance(0.3), spiky: chance(0.6), reloads: chance(0.25), losses: chance(0.4),
		plain: map[*replica]bool{}, books: map[string]*book{}, paidUntil: map[replicaKey]int64{},
	}
	s.length, s.rate = 10*s.hold, 250/s.hold.Seconds()
	net := network{delay: oneOf(rng, s.hold/1e5, s.hold/1e5, s.hold/200, s.hold/20), slow: oneOf(rng, 0, 0, 0.03)}
	if s.losses {
		net.lossy = oneOf(rng, 0.01, 0.1)
	}
	s.world = newWorld(t, net, s.length/4+upTo(s.length/2))
	s.onCall = s.observe

	add := func(name, algorithm string, share float64) {
		l := limit{algorithm: algorithm, period: oneOf[time.Duration](rng, 2, 4, 5) * s.hold}
		l.n = int64(share * s.rate * l.period.Seconds() * float64(1+s.maxCost) / 2)
		l.burst = l.n / oneOf[int64](rng, 1, 2, 4)
		r := &rule{engine.Rule{Name: name, Weighted: true}, [2]limit{l, l}}
		if s.reloads {
			r.limits[rng.IntN(2)].n /= 2
		}
		s.rules = append(s.rules, r)
	}
	add("global", algorithms[seed%4], oneOf(rng, 0.15, 0.4, 0.8))
	if chance(0.4) {
		add("tenant", oneOf(rng, algorithms...), oneOf(rng, 0.1, 0.4))
	}
	if chance(0.3) {
		add("log", "sliding-log", oneOf(rng, 0.05, 0.2))
	}
	for i := range oneOf(rng, 1, 2, 3, 4, 8, 16, 1+rng.IntN(64), 64) {
		r := &replica{offset: upTo(time.Hour) - time.Hour/2, ppm: oneOf[time.Duration](rng, -999, -999, 0, 999)}
		if chance(0.4) {
			r.pause.from, r.asleep = upTo(s.length), chance(0.5)
			r.pause.to = r.pause.from + upTo(3*s.hold)
		}
		if s.losses && chance(0.2) {
			r.crashAt = upTo(s.length)
		}
		opts := []engine.Option{engine.WithClock(r)}
		if s.plain[r] = i > 0 && chance(0.15); !s.plain[r] {
			opts = append(opts, engine.WithAdvance(s.hold))
		}
		s.add(r, seed, s.policy(0), opts...)
	}
	return s
}

func (s *scenario) policy(version int) *engine.Policy {
	var rules []engine.Rule
	for _, r := range s.rules {
		rules = append(rules, engine.Rule{Name: r.Name, Weighted: true, Limit: r.limits[version].String()})
	}
	return policy(rules[:1], rules[1:]...)
}

func (s *scenario) book(name, tenant string) (string, *book) {
	key := name
	if name != "global" {
		key += "/" + tenant
	}
	if s.books[key] == nil {
		s.books[key] = &book{rule: s.rules[slices.IndexFunc(s.rules, func(r *rule) bool { return r.Name == name })]}
	}
	return key, s.books[key]
}

func (s *scenario) observe(r *replica, call *engine.Call, trip *trip) {
	for _, c := range call.Checks {
		key, b := s.book(c.Name, call.Tenant)
		if c.N != b.rule.limits[1].n {
			b.oldUntil = s.now()
		}
		switch {
		case call.Op == engine.OpDraw && call.Drawn > 0:
			s.paidUntil[replicaKey{r, key}] = s.now() + int64(call.Lasts)
			if call.Lasts < call.Hold {
				s.seen["block cut by its window"]++
			}
		case call.Op != engine.OpSettle || c.Cost > 0:
		case trip != nil:
			b.refunds = append(b.refunds, event{s.now(), -c.Cost})
		default:
			if s.seen["hand-back"]++; s.now() >= s.paidUntil[replicaKey{r, key}] {
				s.seen["lapse"]++
			}
		}
	}
}

func (s *scenario) run() {
	var reloads sync.WaitGroup
	for i := 0; s.reloads && i < len(s.replicas); i++ {
		at := s.length/3 + time.Duration(s.rng.Int64N(int64(s.hold)))
		reloads.Go(func() {
			time.Sleep(at)
			assert.NoError(s.t, s.replicas[i].Reload(s.policy(1)))
			s.locked(func() { s.seen["reload"]++ })
		})
	}
	// In each phase the load has another height, and falls on other replicas.
	var at, phaseEnd time.Duration
	first, height := 0, 1.0
	s.drive(func() (time.Duration, arrival) {
		if at >= phaseEnd && s.spiky {
			phaseEnd = at + time.Duration(s.rng.Int64N(int64(2*s.hold)))
			first, height = oneOf(s.rng, first, s.rng.IntN(64)), oneOf(s.rng, 0.02, 0.02, 0.3, 1, 3)
		}
		if at += 1 + time.Duration(s.rng.ExpFloat64()/(s.rate*height)*1e9); at >= s.length {
			return 0, nil
		}
		r := s.replicas[(first+s.rng.IntN(oneOf(s.rng, s.hot, s.hot, s.hot, 64)))%len(s.replicas)]
		req := engine.Request{Tenant: oneOf(s.rng, "a", "a", "b"), Cost: 1 + s.rng.Int64N(s.maxCost)}
		actual, after := req.Cost, time.Duration(s.rng.Int64N(int64(oneOf(s.rng, s.hold/10, 2*s.hold))))
		if s.settles && s.rng.IntN(5) == 0 {
			actual = s.rng.Int64N(req.Cost + 3)
		}
		return at, func(ctx context.Context, trip *trip) { s.request(ctx, trip, r, req, actual, after) }
	})
	reloads.Wait()
	s.close()
}

// request takes, and some time after a grant settles it for its actual cost.
func (s *scenario) request(ctx context.Context, trip *trip, r *replica, req engine.Request, actual int64, after time.Duration) {
	if r.crashed() || r.pause.holds(s.elapsed()) {
		s.locked(func() {
			switch {
			case r.crashed():
				s.seen["crash"]++
			case r.asleep:
				s.seen["sleep"]++
			default:
				s.seen["pause"]++
			}
		})
		return
	}
	start := s.now()
	res, err := r.Take(ctx, req)
	assert.NoError(s.t, err)
	s.locked(func() { s.tally(r, req, res.Allowed, actual, start, trip) })
	if !res.Allowed || actual == req.Cost {
		return
	}
	trip.leaving()
	time.Sleep(after)
	what := "settle"
	if r.resume(); actual == 0 {
		what, err = "cancel", r.Cancel(ctx, &res)
	} else {
		err = r.Settle(ctx, &res, actual)
	}
	assert.True(s.t, err == nil || s.losses, err)
	s.locked(func() { s.seen[what]++ })
}

// tally dates a grant by when the store judged the limit, or else by when the request began.
func (s *scenario) tally(r *replica, req engine.Request, allowed bool, actual, start int64, trip *trip) {
	var sent []engine.Check
	if trip.call != nil {
		sent = trip.call.Checks
	}
	for what, happened := range map[string]bool{
		"mixed grant":            allowed && len(sent) > 0 && len(sent) < len(s.rules),
		"mixed denial":           !allowed && len(sent) > 0 && len(sent) < len(s.rules),
		"weighted grant":         allowed && len(sent) == 0 && req.Cost > 1,
		"drift":                  allowed && len(sent) == 0 && r.ppm != 0,
		"grant without advances": allowed && s.plain[r],
	} {
		if happened {
			s.seen[what]++
		}
	}
	for i := 0; allowed && i < len(s.rules); i++ {
		rule, at := s.rules[i], trip.at
		key, b := s.book(rule.Name, req.Tenant)
		if !slices.ContainsFunc(sent, func(c engine.Check) bool { return c.Name == rule.Name }) {
			at = start
			s.seen["grant from a block of a "+rule.limits[0].algorithm]++
			if start >= s.paidUntil[replicaKey{r, key}] {
				s.seen["unpaid"]++
			}
		}
		b.grants, b.owed = append(b.grants, event{at, min(req.Cost, actual)}), b.owed+actual
	}
}

func (s *scenario) check() {
	assert.Zero(s.t, s.seen["unpaid"], "grants after the time that the store charged for")
	for key, b := range s.books {
		slices.SortFunc(b.grants, inOrder)
		old, last := b.rule.limits[0], b.rule.limits[1]
		// While replicas disagree the higher limit holds. A block's hold may have been charged
		// at the lower rate, and drained at the higher.
		both := last
		both.n = max(old.n, last.n)
		both.burst += ceil((both.n-min(old.n, last.n))*int64(s.hold), int64(both.period))
		s.within(key, both, b.grants, b.refunds)
		if s.reloads {
			since, _ := slices.BinarySearchFunc(b.grants, event{at: b.oldUntil + int64(s.hold) + 1}, inOrder)
			s.within(key, last, b.grants[since:], b.refunds)
		}
		if !s.losses && !strings.HasSuffix(last.algorithm, "bucket") && s.model[key] != nil {
			assert.Equal(s.t, b.owed, s.model[key].net, "%s, %v: the store must have charged for the grants and nothing else", key, last)
			s.seen["balanced window"]++
		}
	}
}

func (s *scenario) within(key string, l limit, grants, refunds []event) {
	excess := l.excess(grants)
	if l.algorithm == "token-bucket" {
		excess = l.bucketExcess(grants, refunds, s.hold)
	}
	if assert.LessOrEqual(s.t, excess, int64(0), "%s is over %v", key, l); excess == 0 {
		s.seen["full "+l.algorithm]++
	}
}
