package engine_test

import (
	"context"
	"fmt"
	"math/rand/v2"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/weir/weir"
	"github.com/weir/weir/engine"
)

// inBubble runs f on the default clock, which synctest moves.
func inBubble(t *testing.T, p *engine.Policy, f func(t *testing.T, s *scene, start time.Time)) {
	synctest.Test(t, func(t *testing.T) {
		e, err := engine.New(p, engine.WithMaxKeys(1))
		require.NoError(t, err)
		f(t, &scene{Engine: e, t: t}, time.Now())
	})
}

func TestWaitSleepsForTheSlowestLimit(t *testing.T) {
	inBubble(t, onePlan(rule("fast", "1/s"), rule("slow", "fixed-window 2/m")), func(t *testing.T, s *scene, start time.Time) {
		for _, want := range []time.Duration{0, time.Second, time.Minute} {
			res, err := s.Wait(t.Context(), acme(1))
			require.NoError(t, err)
			assert.True(t, res.Allowed)
			assert.Equal(t, want, time.Since(start))
		}
		assert.EqualValues(t, 3, s.Stats().Plans[0].Allowed)
		assert.Zero(t, s.Stats().Plans[0].Denied)
	})
}

func TestWaitFailsAtOnce(t *testing.T) {
	p := &engine.Policy{Plans: plans{"free": {weighted("n", "1/10s"), perSubject("user", "9/h")}}, Tenants: tenants{"acme": {Plan: "free"}}}
	inBubble(t, p, func(t *testing.T, s *scene, start time.Time) {
		_, err := s.Wait(cancelled(t), acme(1))
		require.ErrorIs(t, err, context.Canceled)
		s.allow(acme(1))
		_, err = s.Wait(t.Context(), acme(2))
		require.ErrorIs(t, err, weir.ErrTooCostly)
		_, err = s.Wait(t.Context(), engine.Request{Tenant: "unknown"})
		require.ErrorIs(t, err, weir.ErrLimited)
		ctx, cancel := context.WithTimeout(t.Context(), 3*time.Second)
		defer cancel()
		_, err = s.Wait(ctx, acme(1))
		require.ErrorIs(t, err, weir.ErrLimited)
		require.ErrorIs(t, err, context.DeadlineExceeded)
		assert.Zero(t, time.Since(start))

		time.Sleep(10 * time.Second)
		_, err = s.Wait(t.Context(), user("one too many"))
		require.ErrorIs(t, err, weir.ErrTableFull)
		s.allow(acme(1))
	})
}

func TestWaitBooksNothingUntilItIsPassed(t *testing.T) {
	inBubble(t, onePlan(weighted("n", "1/s burst=5")), func(t *testing.T, s *scene, start time.Time) {
		s.allow(acme(5))
		ctx, cancel := context.WithCancel(t.Context())
		done := make(chan error)
		go func() {
			_, err := s.Wait(ctx, acme(5))
			done <- err
		}()
		time.Sleep(2 * time.Second)
		s.allow(acme(1))
		cancel()
		require.ErrorIs(t, <-done, context.Canceled)
		assert.Equal(t, 2*time.Second, time.Since(start))
		s.left(1)
	})
}

func TestFinishWakesAWaiterForItsSlot(t *testing.T) {
	inBubble(t, onePlan(rule("busy", "in-flight 1")), func(t *testing.T, s *scene, start time.Time) {
		held := s.allow(acme(1))
		time.AfterFunc(250*time.Millisecond, func() { assert.NoError(t, s.Finish(t.Context(), held)) })
		res, err := s.Wait(t.Context(), acme(1))
		require.NoError(t, err)
		assert.Equal(t, 250*time.Millisecond, time.Since(start))
		s.left(0)
		require.NoError(t, s.Finish(t.Context(), &res))
		s.left(1)
	})
}

const milli = time.Millisecond

// lobby starts waiters one after another, and notes how each ends.
type lobby struct {
	*scene
	start time.Time
	hold  time.Duration // from a grant to its Finish
	all   sync.WaitGroup
	mu    sync.Mutex
	ended []string
}

// inLobby fails, as any bubble does, if a goroutine is left behind.
func inLobby(t *testing.T, p *engine.Policy, f func(t *testing.T, l *lobby), opts ...engine.Option) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) {
		e, err := engine.New(p, opts...)
		require.NoError(t, err)
		l := &lobby{scene: &scene{Engine: e, t: t}, start: time.Now()}
		f(t, l)
		l.all.Wait()
		assert.False(t, e.AnyInLine(), "a waiter is left in a line")
	})
}

// join returns once the waiter is asleep, or has ended.
func (l *lobby) join(name string, r engine.Request) context.CancelFunc {
	ctx, cancel := context.WithCancel(l.t.Context())
	l.joinUntil(ctx, name, r)
	return cancel
}

func (l *lobby) joinUntil(ctx context.Context, name string, r engine.Request) {
	l.all.Go(func() {
		res, err := l.Wait(ctx, r)
		if assert.Equal(l.t, err == nil, res.Allowed); err != nil {
			name += " failed"
		}
		l.mu.Lock()
		l.ended = append(l.ended, fmt.Sprint(name, " ", time.Since(l.start)))
		l.mu.Unlock()
		time.Sleep(l.hold)
		assert.NoError(l.t, l.Finish(ctx, &res))
	})
	synctest.Wait()
}

// expect takes the ends in any order: their times give it.
func (l *lobby) expect(want ...string) {
	l.t.Helper()
	l.all.Wait()
	slices.Sort(want)
	slices.Sort(l.ended)
	assert.Equal(l.t, want, l.ended)
}

func TestWaitersAreServedInOrder(t *testing.T) {
	for limit, step := range map[string]time.Duration{
		"1/s": time.Second, "fixed-window 1/s": time.Second, "sliding-log 1/s": time.Second,
		"in-flight 1": 10 * milli,
	} {
		inLobby(t, onePlan(rule("n", limit)), func(_ *testing.T, l *lobby) {
			l.hold = 10 * milli
			var want []string
			for i := range 20 {
				l.join(fmt.Sprint(limit, " ", i), acme(1))
				want = append(want, fmt.Sprint(limit, " ", i, " ", time.Duration(i)*step))
			}
			l.expect(want...)
		})
	}
}

func TestALargeWaiterIsNotStarved(t *testing.T) {
	inLobby(t, onePlan(weighted("n", "1000/s")), func(_ *testing.T, l *lobby) {
		l.allow(acme(1000))
		l.join("large", acme(1000))
		want := []string{"large 1s"}
		for i := range 300 {
			l.join("small", user(fmt.Sprint(i)))
			want = append(want, fmt.Sprint("small ", max(time.Second+time.Duration(i+1)*milli, time.Since(l.start))))
			time.Sleep(5 * milli)
		}
		l.expect(want...)
	})
}

func TestAWaiterKeepsItsArrivalWhenItMoves(t *testing.T) {
	inLobby(t, onePlan(weighted("all", "1/s burst=3"), perSubject("own", "1/4s")), func(_ *testing.T, l *lobby) {
		l.allow(engine.Request{Tenant: "acme", Subject: "a", Cost: 3})
		l.join("a", engine.Request{Tenant: "acme", Subject: "a", Cost: 2})
		l.join("b", engine.Request{Tenant: "acme", Subject: "b", Cost: 3})
		l.join("c", engine.Request{Tenant: "acme", Subject: "c", Cost: 3})
		l.join("d", user("d"))
		l.expect("a 4s", "b 6s", "c 9s", "d 10s")
	})
}

func TestOneSubjectsLineDoesNotHoldUpAnothers(t *testing.T) {
	inLobby(t, onePlan(rule("all", "1/s"), perSubject("own", "1/m")), func(_ *testing.T, l *lobby) {
		l.allow(user("other"))
		// All start in the tenant's line, which a's have to leave.
		for _, name := range []string{"a1", "a2", "a3", "b1", "c1"} {
			l.join(name, user(name[:1]))
		}
		time.Sleep(10 * time.Second)
		l.join("d1", user("d"))
		l.expect("a1 1s", "b1 2s", "c1 3s", "d1 10s", "a2 1m1s", "a3 2m1s")
	})
}

func TestAGlobalKeyHasOneQueueForAllTenants(t *testing.T) {
	p := onePlan()
	p.Global = rules{weighted("site", "1/s burst=10")}
	inLobby(t, p, func(t *testing.T, l *lobby) {
		res := l.allow(engine.Request{Tenant: "third", Cost: 10})
		l.join("large", acme(10))
		l.join("small", acme(1))
		l.join("other", engine.Request{Tenant: "other"})
		time.Sleep(10 * milli)
		require.NoError(t, l.Settle(t.Context(), res, 9))
		l.expect("large 9s", "small 10s", "other 11s")
	})
}

func TestUnitsGivenBackWakeTheLine(t *testing.T) {
	ctx, r := t.Context(), acme(2).WithCost("out", 2)
	spent := weighted("n", "fixed-window 2/m")
	for name, c := range map[string]struct {
		rule engine.Rule
		give func(*lobby, *engine.Result) error
	}{
		"Cancel": {spent, func(l *lobby, res *engine.Result) error { return l.Cancel(ctx, res) }},
		"Settle": {spent, func(l *lobby, res *engine.Result) error { return l.Settle(ctx, res, 0) }},
		"Reset":  {spent, func(l *lobby, _ *engine.Result) error { return l.Reset(ctx, r, "n") }},
		"Credit": {spent, func(l *lobby, _ *engine.Result) error { return l.Credit(ctx, r, "n", 2) }},
		"SettleCost": {
			engine.Rule{Name: "n", Limit: "fixed-window 2/m", Cost: "out", Per: "subject"},
			func(l *lobby, res *engine.Result) error { return l.SettleCost(ctx, res, "out", 0) },
		},
	} {
		p := onePlan(c.rule)
		p.Costs = []string{"out"}
		inLobby(t, p, func(t *testing.T, l *lobby) {
			res := l.allow(r)
			for range 3 {
				l.join(name, acme(1).WithCost("out", 1))
			}
			time.Sleep(7 * milli)
			require.NoError(t, c.give(l, res))
			l.expect(name+" 7ms", name+" 7ms", name+" 1m0s")
		})
	}
}

func TestAShortDeadlineWaitsForASlot(t *testing.T) {
	inLobby(t, onePlan(rule("busy", "in-flight 1")), func(t *testing.T, l *lobby) {
		l.hold = 50 * milli
		ctx, cancel := context.WithTimeout(t.Context(), 80*milli)
		defer cancel()
		for _, name := range []string{"a", "b", "c"} {
			l.joinUntil(ctx, name, acme(1))
		}
		l.expect("a 0s", "b 50ms", "c failed 80ms")
	})
}

func TestAnyWaitersMayGiveUp(t *testing.T) {
	for leavers := range 1 << 5 {
		inLobby(t, onePlan(rule("n", "1/s")), func(_ *testing.T, l *lobby) {
			l.allow(acme(1))
			var want []string
			var turn time.Duration
			for i := range 5 {
				if cancel := l.join(fmt.Sprint(i), acme(1)); leavers>>i&1 != 0 {
					time.AfterFunc(300*milli, cancel)
					want = append(want, fmt.Sprint(i, " failed 300ms"))
				} else {
					turn += time.Second
					want = append(want, fmt.Sprint(i, " ", turn))
				}
			}
			l.expect(want...)
		})
	}
}

func TestWaitersMeetAChangeInOrder(t *testing.T) {
	faster := []string{"a 5ms", "b 15ms", "c 25ms", "d 35ms"}
	for _, c := range []struct {
		change func(*lobby)
		want   []string
	}{
		{func(l *lobby) { l.reload(onePlan(rule("renamed", "100/s burst=1"))) }, faster},
		{func(l *lobby) { l.set(engine.Tenant{Overrides: limits{"n": "100/s burst=1"}}) }, faster},
		{func(l *lobby) { l.reload(onePlan()) }, []string{"a 5ms", "b 5ms", "c 5ms", "d 5ms"}},
		{func(l *lobby) { l.reload(&engine.Policy{Plans: plans{"free": nil}}) }, []string{"a failed 5ms", "b failed 5ms", "c failed 5ms", "d failed 5ms"}},
		{func(l *lobby) { l.set(engine.Tenant{Overrides: limits{"n": "fixed-window 1/h"}}) }, []string{"a 1h0m0s", "b 2h0m0s", "c 3h0m0s", "d 4h0m0s"}},
	} {
		inLobby(t, onePlan(rule("n", "fixed-window 1/h")), func(_ *testing.T, l *lobby) {
			l.allow(acme(1))
			for _, name := range []string{"a", "b", "c", "d"} {
				l.join(name, acme(1))
			}
			time.Sleep(5 * milli)
			c.change(l)
			l.expect(c.want...)
		})
	}
}

func TestAChangeReachesTheMiddleOfALine(t *testing.T) {
	inLobby(t, onePlan(weighted("n", "fixed-window 5/h")), func(_ *testing.T, l *lobby) {
		l.allow(acme(5))
		for i, cost := range []int64{1, 1, 5, 1, 4} {
			l.join(fmt.Sprint(i), acme(cost))
		}
		l.set(engine.Tenant{Overrides: limits{"n": "fixed-window 2/h"}})
		l.expect("0 1h0m0s", "1 1h0m0s", "2 failed 0s", "3 2h0m0s", "4 failed 0s")
	})
}

// hookedClock is the bubble's clock, and calls its function first.
type hookedClock func()

func (c hookedClock) Now() time.Time {
	c()
	return time.Now()
}

// Two limits that hold the first waiter in turn must not make all the others look each time.
func TestALongLineLooksAFewTimesForEachWaiter(t *testing.T) {
	for n, plan := range map[int]rules{
		10_000: {rule("busy", "in-flight 1")},
		500:    {rule("busy", "in-flight 1"), rule("rate", "1/150ms"), perSubject("own", "9/s")},
	} {
		var reads atomic.Int64
		inLobby(t, onePlan(plan...), func(t *testing.T, l *lobby) {
			l.hold = 200 * milli
			for i := range n {
				l.join(fmt.Sprintf("%05d", i), user(fmt.Sprint(i)))
			}
			l.all.Wait()
			assert.Len(t, l.ended, n)
			assert.True(t, slices.IsSorted(l.ended))
			t.Log(reads.Load()/int64(n), "readings of the clock for each waiter")
			assert.Less(t, reads.Load(), int64(40*n))
		}, engine.WithClock(hookedClock(func() { reads.Add(1) })))
	}
}

// A Take that loses a race holds units for a moment, and tells nobody when it gives them back.
func TestAWaiterOutlivesAChargeThatIsUndone(t *testing.T) {
	var meanwhile atomic.Pointer[func()]
	clock := hookedClock(func() {
		if f := meanwhile.Swap(nil); f != nil {
			(*f)()
		}
	})
	p := onePlan(perSubject("own", "1/h"), engine.Rule{Name: "day", Limit: "calendar 2/day", Routes: []string{"/x"}})
	inLobby(t, p, func(t *testing.T, l *lobby) {
		l.allow(engine.Request{Tenant: "acme", Subject: "first", Route: "/x"})
		var race func()
		race = func() {
			if l.peek(engine.Request{Tenant: "acme", Subject: "w", Route: "/x"}).Allowed {
				meanwhile.Store(&race)
				return
			}
			l.allow(user("u"))
			l.join("w", engine.Request{Tenant: "acme", Subject: "w", Route: "/x"})
		}
		meanwhile.Store(&race)
		require.False(t, l.take(engine.Request{Tenant: "acme", Subject: "u", Route: "/x"}).Allowed)
		l.expect("w 1s")
	}, engine.WithClock(clock))
}

// Whatever moves, changes and cancellations there are, everyone ends, and like requests in order.
func TestRandomWaitersAllEndInOrder(t *testing.T) {
	policy := func() *engine.Policy {
		p := onePlan(weighted("all", "20/s burst=5"), perSubject("own", "4/s burst=1"), perSubject("busy", "in-flight 1"))
		p.Global = rules{rule("site", "in-flight 3")}
		return p
	}
	for seed := range uint64(30) {
		inLobby(t, policy(), func(t *testing.T, l *lobby) {
			random := rand.New(rand.NewPCG(seed, 0))
			last := map[[2]string]int{}
			for i := range 100 {
				r := engine.Request{Tenant: fmt.Sprint(random.IntN(2)), Subject: fmt.Sprint(random.IntN(3)), Cost: 1 + random.Int64N(5)}
				ctx, cancel := context.WithCancel(t.Context())
				leaves, hold := random.IntN(4) == 0, time.Duration(1+random.IntN(200))*milli
				if leaves {
					time.AfterFunc(10*hold, cancel)
				}
				l.all.Go(func() {
					defer cancel()
					res, err := l.Wait(ctx, r)
					if err != nil {
						assert.True(t, leaves, "seed %d: %v", seed, err)
						return
					}
					l.mu.Lock()
					who := [2]string{r.Tenant, r.Subject}
					assert.LessOrEqual(t, last[who], i, "seed %d", seed)
					last[who] = i
					l.mu.Unlock()
					time.Sleep(hold)
					assert.NoError(t, l.Finish(ctx, &res))
				})
				synctest.Wait()
				if time.Sleep(time.Duration(random.IntN(3)) * 25 * milli); random.IntN(10) == 0 {
					l.reload(policy())
				}
			}
		})
	}
}

// turnstile is a Store that lets a Take pass for each unit that it has been given.
type turnstile struct {
	units, calls atomic.Int64
	down         atomic.Bool
}

func (s *turnstile) Do(_ context.Context, call *engine.Call) error {
	if call.Op == engine.OpValidate {
		return nil
	}
	if s.calls.Add(1); s.down.Load() {
		return errStoreDown
	}
	switch c := &call.Checks[0]; {
	case call.Op == engine.OpSettle:
		s.units.Add(-c.Cost)
	case s.units.Load() < c.Cost:
		c.RetryAfter = time.Hour
	case call.Op == engine.OpTake:
		s.units.Add(-c.Cost)
		fallthrough
	default:
		c.Allowed = true
	}
	return nil
}

func TestOnlyTheFirstWaiterPollsAStore(t *testing.T) {
	store := new(turnstile)
	store.units.Store(1)
	inLobby(t, onePlan(rule("n", "1/h")), func(t *testing.T, l *lobby) {
		res := l.allow(acme(1))
		for _, name := range []string{"a", "b", "c", "d"} {
			l.join(name, acme(1))
		}
		store.calls.Store(0)
		time.Sleep(10*time.Second + milli)
		assert.EqualValues(t, 10, store.calls.Load())
		store.units.Add(1) // by another replica
		time.Sleep(1499 * milli)
		require.NoError(t, l.Cancel(t.Context(), res))
		synctest.Wait()

		store.down.Store(true)
		store.calls.Store(0)
		time.Sleep(5*time.Second + milli)
		assert.EqualValues(t, 5, store.calls.Load())
		store.units.Add(1)
		store.down.Store(false)
		time.Sleep(time.Second)
		store.units.Add(1)
		l.expect("a 11s", "b 11.5s", "c 17.5s", "d 18.5s")
	}, engine.WithStore(store))
}

func TestAWaiterWhoArrivesInAnOutageDoesNotPassTheLine(t *testing.T) {
	store := new(turnstile)
	inLobby(t, onePlan(rule("n", "1/h")), func(_ *testing.T, l *lobby) {
		l.join("a", acme(1))
		store.down.Store(true)
		time.Sleep(500 * milli)
		l.join("b", acme(1))
		time.Sleep(700 * milli)
		store.units.Add(1)
		store.down.Store(false)
		time.Sleep(time.Second)
		store.units.Add(1)
		l.expect("a 2s", "b 3s")
	}, engine.WithStore(store))
}

func TestNobodyQueuesBehindAWaiterForTheNextWindow(t *testing.T) {
	for _, limit := range []string{"calendar 1000000/day", "fixed-window 1000000/24h"} {
		inLobby(t, onePlan(weighted("n", limit)), func(_ *testing.T, l *lobby) {
			time.Sleep(23*time.Hour + 59*time.Minute)
			l.allow(acme(1))
			l.join("large", acme(1_000_000))
			l.join("small", acme(1))
			l.expect("small 23h59m0s", "large 24h0m0s")
		})
	}
}

// repeat calls Wait until ctx is done, or else Take every few milliseconds, and counts the grants.
func (l *lobby) repeat(ctx context.Context, r engine.Request, waits bool) *atomic.Int64 {
	var grants atomic.Int64
	l.all.Go(func() {
		for ctx.Err() == nil {
			var res engine.Result
			if waits {
				res, _ = l.Wait(ctx, r)
			} else {
				res = l.take(r)
				time.Sleep(7 * milli)
			}
			if res.Allowed {
				grants.Add(1)
			}
		}
	})
	synctest.Wait()
	return &grants
}

// during returns a context that is cancelled after d. It has no deadline for Wait to see.
func during(t *testing.T, d time.Duration) context.Context {
	ctx, cancel := context.WithCancel(t.Context())
	time.AfterFunc(d, cancel)
	return ctx
}

func TestSmallWaitersDoNotStarveALargeOneOfAWindow(t *testing.T) {
	inLobby(t, onePlan(weighted("n", "fixed-window 10/s")), func(t *testing.T, l *lobby) {
		ctx := during(t, 5*time.Second)
		l.allow(acme(1))
		l.joinUntil(ctx, "large", acme(10))
		l.repeat(ctx, acme(1), true)
		l.expect("large 1s")
	})
}

func TestAWaiterKeepsItsOrderOnTwoKeys(t *testing.T) {
	p := onePlan(
		engine.Rule{Name: "user", Limit: "100/s", Per: "subject", Weighted: true},
		engine.Rule{Name: "model", Limit: "100/s", Per: "model", Weighted: true})
	p.Labels = []string{"model"}
	ask := func(subject, model string, cost int64) engine.Request {
		return engine.Request{Tenant: "acme", Subject: subject, Cost: cost}.With("model", model)
	}
	inLobby(t, p, func(t *testing.T, l *lobby) {
		ctx := during(t, time.Minute)
		l.repeat(ctx, ask("alice", "small", 10), true)
		l.repeat(ctx, ask("bob", "large", 10), true)
		l.joinUntil(during(t, time.Second), "both", ask("alice", "large", 50))
		l.all.Wait()
		assert.NotContains(t, l.ended[0], "failed")
	})
}

func TestALargeWaiterSharesAGlobalBucket(t *testing.T) {
	p := onePlan()
	p.Global = rules{weighted("site", "10/s")}
	for _, cost := range []int64{5, 10} {
		for _, waits := range []bool{true, false} {
			inLobby(t, p, func(t *testing.T, l *lobby) {
				ctx := during(t, time.Minute)
				l.allow(acme(10))
				small := l.repeat(ctx, engine.Request{Tenant: "other"}, waits)
				large := l.repeat(ctx, acme(cost), true)
				l.all.Wait()
				assert.GreaterOrEqual(t, small.Load(), int64(50))
				assert.GreaterOrEqual(t, large.Load()*cost, int64(250))
				assert.InDelta(t, 595, small.Load()+large.Load()*cost, 5, "all units are used, and no more")
			})
		}
	}
}

// booked starts a waiter for 10 of 10/s, and passes it, so that at 1s it books a turn at 1.5s.
func (l *lobby) booked() context.CancelFunc {
	l.allow(acme(10))
	cancel := l.join("w", acme(10))
	time.Sleep(500 * milli)
	l.allow(acme(5))
	time.Sleep(600 * milli)
	return cancel
}

func TestABookingIsRefunded(t *testing.T) {
	for name, end := range map[string]func(*lobby, context.CancelFunc){
		"it gives up":          func(_ *lobby, cancel context.CancelFunc) { cancel() },
		"its limit is lowered": func(l *lobby, _ context.CancelFunc) { l.set(engine.Tenant{Overrides: limits{"other": "0/s"}}) },
	} {
		inLobby(t, onePlan(weighted("n", "10/s"), rule("other", "100/s")), func(t *testing.T, l *lobby) {
			cancel := l.booked()
			require.False(t, l.peek(acme(1)).Allowed, name)
			end(l, cancel)
			l.expect("w failed 1.1s")
			l.set(engine.Tenant{})
			assert.Equal(t, 100*milli, l.peek(acme(7)).RetryAfter, name)
		})
	}
}

func TestABookingEndsWhenAnotherLimitRunsOut(t *testing.T) {
	inLobby(t, onePlan(weighted("n", "10/s"), rule("other", "fixed-window 3/m")), func(t *testing.T, l *lobby) {
		l.booked()
		_, err := l.Charge(t.Context(), acme(1))
		require.NoError(t, err)
		time.Sleep(400*milli + 1)
		synctest.Wait()
		usage, err := l.Inspect(t.Context(), acme(1))
		require.NoError(t, err)
		assert.EqualValues(t, 9, usage[0].Remaining)
		l.expect("w 1m0s")
	})
}

func TestABookedGrantCanBeSettled(t *testing.T) {
	inLobby(t, onePlan(weighted("n", "10/s"), rule("other", "fixed-window 100/h")), func(t *testing.T, l *lobby) {
		l.allow(acme(10))
		l.repeat(during(t, 1500*milli), acme(1), false)
		res, err := l.Wait(t.Context(), acme(10))
		require.NoError(t, err)
		assert.Equal(t, 100*milli, l.peek(acme(1)).RetryAfter)
		require.NoError(t, l.Settle(t.Context(), &res, 4))
		assert.Equal(t, 100*milli, l.peek(acme(7)).RetryAfter)
	})
}

func TestAWaitThatNeedNotWaitDoesNotAllocate(t *testing.T) {
	s := newScene(t, onePlan(rule("n", "1000/s"), perSubject("own", "1000/s")))
	ctx, r := t.Context(), user("a")
	assert.Zero(t, testing.AllocsPerRun(100, func() {
		if _, err := s.Wait(ctx, r); err != nil {
			t.Error(err)
		}
	}))
}

// aheadClock is the bubble's clock, and more: sleepers that it runs ahead of are late.
type aheadClock struct{ atomic.Int64 }

func (c *aheadClock) Now() time.Time { return time.Now().Add(time.Duration(c.Load())) }

// A turn that others may have used is lost, with the part of its charge that has drained.
func TestALateWaiterDoesNotPassTheLimit(t *testing.T) {
	for late, want := range map[time.Duration]string{50 * milli: "w 1.5s", 500 * milli: "w 2s", time.Hour: "w 2.1s"} {
		clock := new(aheadClock)
		inLobby(t, onePlan(weighted("n", "10/s")), func(t *testing.T, l *lobby) {
			l.booked()
			if late > 100*milli {
				clock.Store(int64(400*milli + late))
				l.allow(acme(min(int64(late/(100*milli)), 10)))
			} else {
				clock.Store(int64(late))
			}
			l.expect(want)
			assert.Equal(t, 100*milli, l.peek(acme(1)).RetryAfter, "the bucket is just empty")
		}, engine.WithClock(clock))
	}
}

func TestAWaiterGetsNobodyLockedOut(t *testing.T) {
	inLobby(t, onePlan(engine.Rule{Name: "n", Limit: "10/s", Weighted: true, Lockout: "1h"}), func(_ *testing.T, l *lobby) {
		l.booked()
		l.allow(acme(1))
		l.expect("w 1.6s")
	})
}

func TestTriesForEachGrantDoNotGrowWithTheTenants(t *testing.T) {
	for _, limit := range []string{"10/s burst=3", "fixed-window 10/s", "sliding-log 10/s", "in-flight 3"} {
		readsEach := func(tenants int) float64 {
			var reads atomic.Int64
			p := onePlan(rule("own", "100/s"))
			p.Global = rules{weighted("site", limit)}
			p.Global[0].Weighted = limit != "in-flight 3"
			inLobby(t, p, func(_ *testing.T, l *lobby) {
				l.hold = 300 * milli
				for i := range tenants {
					l.join("", engine.Request{Tenant: fmt.Sprint(i), Cost: 3})
				}
			}, engine.WithClock(hookedClock(func() { reads.Add(1) })))
			return float64(reads.Load()) / float64(tenants)
		}
		few, many := readsEach(100), readsEach(1000)
		t.Logf("%s: %.1f and %.1f readings of the clock for each grant", limit, few, many)
		require.Less(t, many, 1.2*few, limit)
	}
}

// A unit is no whole number of nanoseconds here, so the two waits differ by their rounding.
func TestAWaiterKeepsItsBookingOnOneOfTwoLikeBuckets(t *testing.T) {
	for _, limit := range []string{"3/s burst=4", "7/s burst=5", "13/s burst=6"} {
		inLobby(t, onePlan(weighted("a", limit), weighted("b", limit)), func(t *testing.T, l *lobby) {
			ctx := during(t, 20*time.Second)
			l.repeat(ctx, acme(1), false)
			large := l.repeat(ctx, acme(3), true)
			l.all.Wait()
			assert.Greater(t, large.Load(), int64(5), limit)
		})
	}
}
