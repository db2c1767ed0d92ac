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

func TestWaitBooksNothingAhead(t *testing.T) {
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
		l.expect("b 3s", "a 5s", "c 8s", "d 9s")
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

func TestAGlobalKeyHasALineForEachTenant(t *testing.T) {
	p := onePlan()
	p.Global = rules{weighted("site", "1/s burst=10")}
	inLobby(t, p, func(t *testing.T, l *lobby) {
		res := l.allow(engine.Request{Tenant: "third", Cost: 10})
		l.join("large", acme(10))
		l.join("small", acme(1))
		l.join("other", engine.Request{Tenant: "other"})
		time.Sleep(10 * milli)
		require.NoError(t, l.Settle(t.Context(), res, 9))
		l.expect("other 10ms", "large 10s", "small 11s")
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
