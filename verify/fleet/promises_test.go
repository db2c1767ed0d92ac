package fleet

import (
	"context"
	"errors"
	"runtime"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/weir/weir/engine"
)

// lone is one replica with advances, an hour before midnight.
type lone struct {
	*replica
	drawn, draws int64
}

type counts struct {
	calls                 int
	drawn, draws, charged int64 // the last is of the global limit
}

func (l *lone) counts() counts {
	l.w.mu.Lock()
	defer l.w.mu.Unlock()
	c := counts{calls: l.w.calls, drawn: l.drawn, draws: l.draws}
	if a := l.w.model["global"]; a != nil {
		c.charged = a.net
	}
	return c
}

func bubble(t *testing.T, name string, p *engine.Policy, f func(*testing.T, *lone), opts ...engine.Option) {
	t.Run(name, func(t *testing.T) {
		synctest.Test(t, func(t *testing.T) {
			w := newWorld(t, network{delay: ms / 4}, time.Hour)
			l := &lone{replica: w.add(new(replica), 1, p, append(opts, engine.WithAdvance(0))...)}
			w.onCall = func(_ *replica, call *engine.Call, _ *trip) {
				if call.Op == engine.OpDraw {
					l.drawn, l.draws = l.drawn+call.Drawn, l.draws+1
				}
			}
			f(t, l)
		})
	})
}

func global(limit string, plan ...engine.Rule) *engine.Policy {
	return policy([]engine.Rule{{Name: "global", Limit: limit, Weighted: true}}, plan...)
}

// send makes n requests, one in each gap, and returns how many each tenant was granted.
func (r *replica) send(n int, gap time.Duration, request func(i int) engine.Request) map[string]int {
	granted, start, i := map[string]int{}, r.w.elapsed(), -1
	r.w.drive(func() (time.Duration, arrival) {
		if i++; i == n {
			return 0, nil
		}
		req := request(i)
		return start + time.Duration(i)*gap, func(ctx context.Context, _ *trip) {
			if res, err := r.Take(ctx, req); assert.NoError(r.w.t, err) && res.Allowed {
				r.w.locked(func() { granted[req.Tenant]++ })
				assert.NoError(r.w.t, r.Finish(context.Background(), &res))
			}
		}
	})
	synctest.Wait()
	return granted
}

func plain(int) engine.Request { return engine.Request{} }

func keepers() int {
	synctest.Wait()
	stacks := make([]byte, 1<<20)
	return strings.Count(string(stacks[:runtime.Stack(stacks, true)]), "advance.(*keeper).run(")
}

func TestAFloodOnAnExhaustedKeyStaysHere(t *testing.T) {
	for _, limit := range []string{"1000/s burst=100", "3/s", "fixed-window 5/m", "fixed-window 0/m", "sliding-window 200/s", "calendar 500/day"} {
		bubble(t, limit, global(limit), func(t *testing.T, l *lone) {
			l.send(2000, ms/10, plain)
			calls, local := l.counts().calls, l.Stats().Local
			l.send(5000, ms/10, plain)
			assert.Less(t, l.counts().calls-calls, 100)
			assert.Greater(t, l.Stats().Local-local, int64(4900))
		})
	}
}

func TestAnOverloadOnAFastBucketSettlesIntoBlocks(t *testing.T) {
	bubble(t, "", global("20000/s burst=4000"), func(t *testing.T, l *lone) {
		// It starts on an empty bucket, with denials of the store's on their way.
		res, err := l.Take(t.Context(), engine.Request{Cost: 4000})
		require.True(t, res.Allowed, err)
		assert.Greater(t, l.send(20_000, ms/40, plain)[""], 7500)
		assert.Less(t, l.counts().calls, 1000)
	})
}

func TestABlockGrantsWithNoAllocationOrWait(t *testing.T) {
	bubble(t, "", global("1000000/s"), func(t *testing.T, l *lone) {
		l.send(2000, ms/10, plain)
		start, local, ctx := time.Now(), l.Stats().Local, t.Context()
		assert.Zero(t, testing.AllocsPerRun(19, func() { _, _ = l.Take(ctx, engine.Request{}) }))
		assert.Zero(t, time.Since(start))
		assert.Equal(t, local+20, l.Stats().Local)
	})
}

func TestOnlyABusyKeyHasAKeeper(t *testing.T) {
	p := policy(nil, engine.Rule{Name: "user", Limit: "100000/s", Per: "subject"})
	bubble(t, "quiet", p, func(t *testing.T, l *lone) {
		l.send(3000, ms/10, func(i int) engine.Request { return engine.Request{Subject: strconv.Itoa(i % 200)} })
		assert.Zero(t, keepers())
		assert.Zero(t, l.Stats().Local)
		assert.Equal(t, 3000, l.counts().calls)
	})
	busy := func(t *testing.T, l *lone) {
		l.send(1000, ms/10, plain)
		assert.Equal(t, 1, keepers())
		time.Sleep(300 * ms)
		assert.Zero(t, keepers())
	}
	bubble(t, "busy", p, busy)
	bubble(t, "on a clock that stands still", p, busy, engine.WithClock(stopped{}))
}

type stopped struct{}

func (stopped) Now() time.Time { return midnight }

func TestIneligibleLimitsGoDirect(t *testing.T) {
	for name, rule := range map[string]engine.Rule{
		"log":       {Limit: "sliding-log 1000/s"},
		"leaky":     {Limit: "leaky-bucket 100000/s"},
		"in-flight": {Limit: "in-flight 1000"},
		"lockout":   {Limit: "100000/s", Lockout: "1m"},
		"alert":     {Limit: "calendar 100000/day", AlertAt: []int{80}},
		"shadow":    {Limit: "100000/s", Shadow: true},
	} {
		rule.Name = name
		bubble(t, name, policy(nil, rule), func(t *testing.T, l *lone) {
			assert.Equal(t, 300, l.send(300, ms/10, plain)[""])
			calls := 300
			if name == "in-flight" {
				calls *= 2 // each is finished
			}
			assert.Equal(t, calls, l.counts().calls)
			assert.Zero(t, l.counts().draws+l.Stats().Local)
		})
	}
}

func TestCloseHandsBack(t *testing.T) {
	bubble(t, "", global("calendar 100000/day"), func(t *testing.T, l *lone) {
		l.send(1000, ms/10, plain)
		assert.Greater(t, l.counts().charged, int64(1000))
		require.NoError(t, l.Close())
		assert.EqualValues(t, 1000, l.counts().charged)
		draws := l.counts().draws
		assert.Equal(t, 500, l.send(500, ms/10, plain)[""])
		assert.Equal(t, draws, l.counts().draws)
		assert.Zero(t, keepers())
	})
}

// Grants, refunds and the keeper's seals all fall on the same instants here, and so truly race.
func TestRacingCallersLoseNoUnit(t *testing.T) {
	bubble(t, "", global("calendar 9000/day"), func(t *testing.T, l *lone) {
		l.w.net.delay = 0
		var kept atomic.Int64
		var callers sync.WaitGroup
		for range 16 {
			callers.Go(func() {
				for i := range 1500 {
					if res, _ := l.Take(t.Context(), engine.Request{}); i%3 == 0 {
						assert.NoError(t, l.Cancel(t.Context(), &res))
					} else if res.Allowed {
						kept.Add(1)
					}
					if i%50 == 0 {
						time.Sleep(25 * ms)
					}
				}
			})
		}
		callers.Wait()
		require.NoError(t, l.Close())
		assert.Positive(t, l.counts().drawn)
		assert.LessOrEqual(t, kept.Load(), int64(9000))
		assert.Equal(t, kept.Load(), l.counts().charged)
	})
}

func TestPeeksAgreeWithTake(t *testing.T) {
	for name, p := range map[string]*engine.Policy{
		"blocks": global("calendar 600/day"),
		"mixed":  global("calendar 600/day", engine.Rule{Name: "log", Limit: "sliding-log 700/h"}),
	} {
		bubble(t, name, p, func(t *testing.T, l *lone) {
			l.w.net.delay = 0
			granted, ok := 0, make([]bool, 1)
			for i := range 1000 {
				time.Sleep(ms / 5)
				synctest.Wait()
				peek, err := l.Peek(t.Context(), engine.Request{})
				require.NoError(t, errors.Join(err, l.PeekBatch(t.Context(), []engine.Request{{}}, ok)))
				res, err := l.Take(t.Context(), engine.Request{})
				require.NoError(t, err)
				require.Equal(t, [2]bool{res.Allowed, res.Allowed}, [2]bool{peek.Allowed, ok[0]}, i)
				if res.Allowed {
					granted++
				}
			}
			assert.Equal(t, 600, granted)
			assert.Greater(t, l.Stats().Local, int64(300))
		})
	}
}

func TestWaitKeepsPace(t *testing.T) {
	for _, limit := range []string{"1000/s burst=200", "fixed-window 200/200ms", "sliding-window 200/200ms slots=4"} {
		bubble(t, limit, global(limit), func(t *testing.T, l *lone) {
			for range 2000 {
				res, err := l.Wait(t.Context(), engine.Request{})
				require.NoError(t, err)
				require.True(t, res.Allowed)
			}
			assert.InDelta(t, 2.2, l.w.elapsed().Seconds(), 0.4)
			assert.Positive(t, l.Stats().Local)
		})
	}
}

func TestReloadThatDropsABusyLimit(t *testing.T) {
	for name, next := range map[string]*engine.Policy{"no limits": policy(nil), "no plan": {Plans: map[string][]engine.Rule{"q": nil}}} {
		bubble(t, name, global("calendar 100000/day", engine.Rule{Name: "own", Limit: "fixed-window 100000/m"}), func(t *testing.T, l *lone) {
			l.w.net.delay = 20 * ms // so that a draw is due when the policy changes
			l.send(3000, ms/10, func(i int) engine.Request {
				if i == 2000 {
					assert.NoError(t, l.Reload(next))
				}
				return engine.Request{}
			})
			time.Sleep(time.Second)
			assert.Positive(t, l.counts().drawn)
			assert.Zero(t, keepers())
		})
	}
}

func TestATenantsDenialsDoNotWasteWhatOthersShare(t *testing.T) {
	p := global("10000/s burst=2000", engine.Rule{Name: "log", Limit: "sliding-log 1/h", Routes: []string{"/log"}})
	for name, flood := range map[string]engine.Request{
		"over a limit of its own in the store": {Tenant: "flood", Route: "/log", Cost: 50},
		"too costly":                           {Tenant: "flood", Cost: 1 << 50},
	} {
		bubble(t, name, p, func(t *testing.T, l *lone) {
			l.w.net.delay = 2 * ms
			granted := l.send(10_000, ms/10, func(i int) engine.Request {
				if i%2 == 0 {
					return engine.Request{Tenant: "fair"}
				}
				return flood
			})
			assert.GreaterOrEqual(t, granted["fair"], 4995)
			assert.Less(t, l.counts().drawn, int64(6000))
		})
	}
	bubble(t, "one large grant, and then costs that never fit", p, func(t *testing.T, l *lone) {
		l.send(10_000, ms/10, func(i int) engine.Request {
			if i == 100 {
				return engine.Request{Cost: 120}
			}
			return engine.Request{Cost: 1 << 50}
		})
		assert.Less(t, l.counts().drawn, int64(1000))
	})
}

func TestATenantThatWasDeniedStillGetsItsLimits(t *testing.T) {
	// Its requests are judged whole by the store, so no block must be drawn for them.
	bubble(t, "with a direct limit", global("5000/s burst=1000", engine.Rule{Name: "log", Limit: "sliding-log 400/100ms"}), func(t *testing.T, l *lone) {
		l.send(3000, ms/10, plain)
		drawn := l.counts().drawn
		assert.Greater(t, l.send(10_000, ms/10, plain)[""], 3900)
		assert.Equal(t, drawn, l.counts().drawn)
	})
	bubble(t, "with blocks for all", global("50000/s", engine.Rule{Name: "own", Limit: "5000/s burst=1000"}), func(t *testing.T, l *lone) {
		l.send(10_000, ms/10, plain)
		calls := l.counts().calls
		assert.Greater(t, l.send(20_000, ms/10, plain)[""], 9800)
		assert.Less(t, l.counts().calls-calls, 1000)
	})
}

type drawless struct{}

func (drawless) Do(context.Context, *engine.Call) error { return nil }

func TestOptionErrors(t *testing.T) {
	_, err := engine.New(policy(nil), engine.WithAdvance(0))
	require.ErrorContains(t, err, "needs WithStore")
	_, err = engine.New(policy(nil), engine.WithAdvance(0), engine.WithStore(drawless{}))
	require.ErrorIs(t, err, errors.ErrUnsupported)
	for _, hold := range []time.Duration{-1, ms - 1, time.Minute + 1} {
		_, err = engine.New(policy(nil), engine.WithAdvance(hold), engine.WithStore(drawless{}))
		require.ErrorContains(t, err, "from 1ms to 1m")
	}
}
