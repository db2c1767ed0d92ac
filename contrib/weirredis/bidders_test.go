package weirredis_test

import (
	"context"
	"errors"
	"math/rand/v2"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/weir/weir/contrib/weirredis"
	"github.com/weir/weir/engine"
)

// bidder is a replica with advances, whose batches are watched.
type bidder struct {
	replica
	*batchWatcher
}

// batchWatcher is a store that counts the requests of batches. Only the test's goroutine makes
// batches and Takes, so it needs no lock.
type batchWatcher struct {
	engine.Store
	asked      int
	down       bool
	afterBatch func() // runs once, before the engine has the reply
}

func (s *batchWatcher) Do(ctx context.Context, call *engine.Call) error {
	if (call.Op == engine.OpTake || call.Op == engine.OpPeekBatch) && s.down {
		return errors.New("the store is down")
	}
	err := s.Store.Do(ctx, call)
	if call.Op != engine.OpPeekBatch {
		return err
	}
	s.asked += len(call.Batch)
	if f := s.afterBatch; f != nil {
		s.afterBatch = nil
		f()
	}
	return err
}

func newBidder(t *testing.T, c redis.UniversalClient, p *engine.Policy, opts ...engine.Option) bidder {
	store, err := weirredis.NewStore(c, weirredis.WithTimeout(patience))
	require.NoError(t, err)
	watcher := &batchWatcher{Store: store}
	return bidder{newReplica(t, p, append(opts, engine.WithStore(watcher))...), watcher}
}

// hears requires an answer that comes from the store.
func (b bidder) hears(want bool, cost int64) {
	b.t.Helper()
	b.answers(want, cost, 1)
}

// recalls requires an answer that does not.
func (b bidder) recalls(want bool, cost int64) {
	b.t.Helper()
	b.answers(want, cost, 0)
}

func (b bidder) answers(want bool, cost int64, asks int) {
	b.t.Helper()
	ok, before := []bool{!want}, b.asked
	require.NoError(b.t, b.PeekBatch(b.t.Context(), []engine.Request{costing(cost)}, ok))
	require.Equal(b.t, want, ok[0], "the answer")
	require.Equal(b.t, asks, b.asked-before, "requests to the store")
}

func TestPeekBatchUnderAdvances(t *testing.T) {
	t.Parallel()
	server := oneServer(t)
	// Each of these grants 100 at once, and then nothing for a long time.
	budgets := []string{"total 100", "calendar 100/day", "paced 100/day ahead=1d", "fixed-window 100/h", "sliding-log 100/h", "token-bucket 100/24h burst=100"}
	// other is a replica without advances.
	run := func(name string, limits []string, test func(t *testing.T, b, other bidder, now *clock)) {
		for _, limit := range limits {
			t.Run(name+"/"+limit, func(t *testing.T) {
				require.NoError(t, server.FlushAll(t.Context()).Err())
				now := newClock()
				p := plan(t, "name: n, weighted: true, limit: "+limit, "name: roomy, limit: calendar 1000/day", "name: trial, shadow: true, limit: 1/h")
				test(t, newBidder(t, server, p, engine.WithClock(now), engine.WithAdvance(0)), newBidder(t, server, p, engine.WithClock(now)), now)
			})
		}
	}
	run("a yes lasts 10 s and a no 1 s", budgets, func(t *testing.T, b, other bidder, now *clock) {
		b.hears(true, 50)
		other.hears(true, 50)
		require.True(t, other.take(costing(100)).Allowed)
		other.hears(false, 50)
		other.hears(false, 50)
		now.pass(10*time.Second - time.Microsecond)
		b.recalls(true, 100)
		now.pass(time.Microsecond)
		b.hears(false, 50)
		require.NoError(t, other.Credit(t.Context(), acme, "n", 100))
		now.pass(time.Second - time.Microsecond)
		b.recalls(false, 60)
		now.pass(time.Microsecond)
		b.hears(true, 50)
	})
	run("Peek is exact", budgets[:1], func(t *testing.T, b, other bidder, _ *clock) {
		b.hears(true, 50)
		other.take(costing(100))
		res, err := b.Peek(t.Context(), costing(50))
		require.NoError(t, err)
		require.False(t, res.Allowed)
	})
	run("a denied Take ends a yes", budgets, func(t *testing.T, b, other bidder, _ *clock) {
		b.hears(true, 50)
		other.take(costing(70))
		b.recalls(true, 50)
		require.False(t, b.take(costing(50)).Allowed)
		b.recalls(false, 50)
		b.recalls(true, 30)
	})
	run("a Take that is denied in an outage ends a yes", budgets[:1], func(t *testing.T, b, _ bidder, _ *clock) {
		b.hears(true, 50)
		b.down = true
		require.False(t, b.try(costing(50)).Allowed)
		b.down = false
		b.hears(true, 50)
		b.recalls(true, 50)
	})
	run("a no ends when units are due", []string{"paced 576000/day ahead=0", "leaky-bucket 10/s", "token-bucket 10/s burst=5"}, func(t *testing.T, b, _ bidder, now *clock) {
		require.True(t, b.take(costing(5)).Allowed)
		b.take(costing(5))
		wait := b.take(costing(5)).RetryAfter
		require.Positive(t, wait)
		require.Less(t, wait, time.Second)
		now.pass(wait - time.Microsecond)
		b.recalls(false, 5)
		now.pass(time.Microsecond)
		b.hears(true, 5)
	})
	run("a grant that uses up the pace ends a yes", []string{"paced 1000/day ahead=0"}, func(t *testing.T, b, _ bidder, _ *clock) {
		b.hears(true, 5)
		b.recalls(true, 5)
		require.True(t, b.take(costing(5)).Allowed)
		b.hears(false, 5)
		b.recalls(false, 1)
	})
	run("a lockout is a no", []string{"calendar 100/day, lockout: 1h"}, func(_ *testing.T, b, other bidder, _ *clock) {
		other.take(costing(70))
		other.take(costing(70))
		b.hears(false, 1)
		b.recalls(false, 1)
	})
	refills := map[string]func(b bidder, grant *engine.Result) error{
		"Credit": func(b bidder, _ *engine.Result) error { return b.Credit(b.t.Context(), acme, "n", 100) },
		"Reset":  func(b bidder, _ *engine.Result) error { return b.Reset(b.t.Context(), acme, "n") },
		"refund": func(b bidder, grant *engine.Result) error { return b.Settle(b.t.Context(), grant, 10) },
		"new limit": func(b bidder, _ *engine.Result) error {
			return b.SetTenant("acme", engine.Tenant{Overrides: map[string]string{"n": "paced 900/day ahead=1d"}})
		},
	}
	for name, refill := range refills {
		run(name+" ends a no", budgets[:3], func(t *testing.T, b, _ bidder, _ *clock) {
			grant := b.take(costing(100))
			require.False(t, b.take(costing(50)).Allowed)
			b.recalls(false, 50)
			require.NoError(t, refill(b, &grant))
			b.hears(true, 50)
		})
	}
	run("a Credit ends a no that is on its way", budgets[:3], func(t *testing.T, b, other bidder, _ *clock) {
		other.take(costing(100))
		b.afterBatch = func() { require.NoError(t, b.Credit(t.Context(), acme, "n", 100)) }
		b.hears(false, 50)
		b.hears(true, 50)
	})
}

func TestPeekBatchAsksAboutFairLimitsAndFullSlots(t *testing.T) {
	t.Parallel()
	server, now := oneServer(t), newClock()
	p := policy(t, "global: [{name: g, limit: 1000/s, fair: true}]\nplans: {p: [{name: n, limit: 10/s}]}")
	b := newBidder(t, server, p, engine.WithClock(now), engine.WithAdvance(0))
	b.hears(true, 1)
	b.hears(true, 1)

	b = newBidder(t, server, plan(t, "name: slots, limit: in-flight 1"), engine.WithClock(now), engine.WithAdvance(0))
	grant := b.take(acme)
	b.hears(false, 1)
	b.hears(false, 1)
	require.NoError(t, b.Finish(t.Context(), &grant))
}

// auction gives the impression to the first candidate that passes both PeekBatch and Take, and
// returns its index, or -1.
func auction(tb testing.TB, e *engine.Engine, bids []engine.Request) (winner int, grant engine.Result) {
	ok := make([]bool, len(bids))
	require.NoError(tb, e.PeekBatch(tb.Context(), bids, ok))
	for i, bid := range bids {
		if !ok[i] {
			continue
		}
		res, err := e.Take(tb.Context(), bid)
		require.NoError(tb, errors.Join(err, res.StoreErr))
		if res.Allowed {
			return i, res
		}
	}
	return -1, grant
}

func TestThreeBiddersDeliverEachBudgetAndPassNone(t *testing.T) {
	t.Parallel()
	const budget = 10_000
	p := policy(t, `
plans:
  p: [{name: pace, weighted: true, limit: paced 10000/day ahead=3s}, {name: all, weighted: true, limit: total 90000}]
  prepaid: [{name: pace, weighted: true, limit: paced 20000/day ahead=3s}, {name: all, weighted: true, limit: total 10000}]
  daily: [{name: day, weighted: true, limit: calendar 10000/day}]
  sold: [{name: flight, weighted: true, limit: paced 10000/flight ahead=3s}]
tenants:
  sale: {plan: sold, start: "2027-01-15 23:00", end: "2027-01-15", hours: ["23:57-23:58", "23:59-00:00 weight=2"]}
  prepaid: {plan: prepaid}
  daily: {plan: daily}
`)
	campaigns := []string{"paced", "prepaid", "daily", "sale"}
	// The bidders start three minutes before the day ends.
	server, now := oneServer(t), newClock()
	end := time.Date(2027, time.January, 16, 0, 0, 0, 0, time.UTC)
	now.pass(end.Sub(now.Now()) - 3*time.Minute)
	var bidders []bidder
	for range 3 {
		bidders = append(bidders, newBidder(t, server, p, engine.WithClock(now), engine.WithAdvance(0)))
	}

	random := rand.New(rand.NewPCG(1, 2))
	spent := map[string]int64{}
	var candidates int
	for ; now.Now().Before(end); now.pass(125 * time.Millisecond) {
		b := bidders[random.IntN(len(bidders))]
		var bids []engine.Request
		for _, i := range random.Perm(len(campaigns)) {
			bids = append(bids, engine.Request{Tenant: campaigns[i], Cost: 70 + random.Int64N(30)})
		}
		candidates += len(bids)
		winner, grant := auction(t, b.Engine, bids)
		if winner < 0 {
			continue
		}
		name, price := bids[winner].Tenant, bids[winner].Cost
		require.LessOrEqual(t, spent[name]+price, int64(budget), name)
		if name == "sale" {
			require.NotEqual(t, 58, now.Now().UTC().Minute(), "a grant outside the hours")
		}
		if random.IntN(5) == 0 { // the exchange has chosen another bid
			require.NoError(t, b.Settle(t.Context(), &grant, 0))
			continue
		}
		spent[name] += price
	}

	for _, name := range campaigns {
		assert.GreaterOrEqual(t, spent[name], int64(budget*99/100), name)
	}
	asked := bidders[0].asked + bidders[1].asked + bidders[2].asked
	assert.Less(t, asked, candidates/2, "most answers come from memory")
	t.Log(spent, asked, "of", candidates, "candidates went to the store")
}
