package linear

import (
	"math/rand/v2"
	"runtime"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/weir/weir"
	"github.com/weir/weir/internal/testing/model"
	"github.com/weir/weir/verify/internal/pry"
)

// Many short histories are checked far sooner than one long one.
const (
	clients = 4
	hotKeys = 2
	hands   = 2  // open grants of a client on a key
	turns   = 40 // for each client
)

// neighbours returns keys of one length and one shard, which share an array:
// first the hot keys, then enough fillers for every turn.
var neighbours = sync.OnceValue(func() (keys []string) {
	shardOf := pry.Shards()
	for i := 1_000_000; len(keys) < hotKeys+clients*turns; i++ {
		if key := strconv.Itoa(i); shardOf(key) == 0 {
			keys = append(keys, key)
		}
	}
	return keys
})

func randomLimit(algorithm model.Algorithm, random *rand.Rand) limit {
	rates := []int64{0, 1, 2, 2, 5, 5, 5, 10, 10, 10}
	l := limit{algorithm: algorithm, n: rates[random.IntN(len(rates))]}
	if l.isBucket() {
		l.burst = 2 + random.Int64N(5)
	}
	return l
}

func (l limit) build() weir.Limit {
	const per = time.Duration(period) * time.Millisecond
	switch l.algorithm {
	case model.TokenBucket:
		return weir.TokenBucket(l.n, per, l.burst)
	case model.LeakyBucket:
		return weir.LeakyBucket(l.n, per, l.burst)
	case model.FixedWindow:
		return weir.FixedWindow(l.n, per)
	case model.SlidingWindow:
		return weir.SlidingWindow(l.n, per, slots)
	}
	return weir.SlidingLog(l.n, per)
}

// run is what the clients of one history share.
type run struct {
	t         *testing.T
	algorithm model.Algorithm
	limiter   *weir.Limiter[string]
	clock     yieldingClock
	order     atomic.Int64
	fillers   atomic.Int64
}

// record runs so many clients at once. The seed fixes their choices, but not
// how they interleave.
func record(t *testing.T, algorithm model.Algorithm, seed uint64, callers int) history {
	h := history{first: randomLimit(algorithm, rand.New(rand.NewPCG(seed, clients)))}
	r := &run{t: t, algorithm: algorithm}
	var err error
	r.limiter, err = weir.New[string](h.first.build(), weir.WithClock(&r.clock))
	require.NoError(t, err)
	r.clock.unclamp(r.limiter)
	pry.Pin(r.limiter)
	if seed%2 == 0 {
		pry.Enlarge(r.limiter)
	}

	all := make([]client, callers)
	var done sync.WaitGroup
	for id := range all {
		c := &all[id]
		*c = client{run: r, id: id, random: rand.New(rand.NewPCG(seed, uint64(id)))}
		done.Go(func() {
			r.clock.watch(&c.reads)
			for range turns {
				c.turn()
			}
		})
	}
	done.Wait()
	for _, c := range all {
		h.ops = append(h.ops, c.ops...)
	}
	return h
}

type client struct {
	*run
	id     int
	random *rand.Rand
	reads  reads
	ops    []op
	grants [hotKeys][hands]*grant // the newest in each hand that is not settled
}

type grant struct {
	decision weir.Decision
	index    int // in ops
}

// timed returns o with the span of call.
func (c *client) timed(o op, call func()) op {
	c.reads = reads{}
	o.client, o.from, o.call = c.id, c.clock.now.Load(), c.order.Add(1)
	call()
	o.back, o.to, o.reads = c.order.Add(1), c.clock.now.Load(), c.reads
	return o
}

func (c *client) do(o op, call func()) { c.ops = append(c.ops, c.timed(o, call)) }

func (c *client) turn() {
	if c.random.IntN(4) == 0 {
		c.clock.now.Add(tick)
	}
	if c.random.IntN(4) == 0 {
		runtime.Gosched() // Or the clients would fall into step.
	}
	key := c.random.IntN(3) % hotKeys // The first is twice as hot.
	hand := c.random.IntN(4) / 3      // The second keeps its grant for longer.
	l, name := c.limiter, neighbours()[key]
	switch roll := c.random.IntN(100); {
	case roll < 20 && c.grants[key][hand] != nil:
		c.settle(key, hand)
	case roll < 48:
		if d := c.decide(take, key, 1+c.random.Int64N(4)/3, l.Take); d.Allowed {
			c.grants[key][hand], c.ops[len(c.ops)-1].hand = &grant{d, len(c.ops) - 1}, hand
		}
	case roll < 60:
		c.decide(peek, key, c.random.Int64N(4), l.Peek)
	case roll < 66:
		c.ask(take, []int{key}, func(keys []string, ok []bool) { ok[0] = l.Allow(keys[0]) })
	case roll < 69:
		c.ask(take, []int{key, 1 - key, key}, l.AllowBatch)
	case roll < 71:
		c.ask(peek, []int{key, 1 - key}, l.PeekBatch)
	case roll < 75:
		c.do(op{kind: reset, key: key}, func() { l.Reset(name) })
	case roll < 80:
		c.do(op{kind: sweep}, l.Sweep)
	case roll < 83:
		next := randomLimit(c.algorithm, c.random)
		c.do(op{kind: setLimit, limit: next}, func() { assert.NoError(c.t, l.SetLimit(next.build())) })
	default:
		filler := neighbours()[hotKeys+c.fillers.Add(1)-1]
		c.do(op{kind: fill}, func() { assert.NoError(c.t, l.Charge(filler, 2)) })
	}
}

func (c *client) decide(k kind, key int, cost int64, call func(string, int64) weir.Decision) (d weir.Decision) {
	o := c.timed(op{kind: k, key: key, units: cost}, func() { d = call(neighbours()[key], cost) })
	o.got = answer{d.Err(), d.Remaining, d.RetryAfter, d.ResetAfter}
	c.ops = append(c.ops, o)
	return d
}

// ask records one brief op for each key of a call.
func (c *client) ask(k kind, keys []int, call func([]string, []bool)) {
	names, ok := make([]string, len(keys)), make([]bool, len(keys))
	for i, key := range keys {
		names[i] = neighbours()[key]
	}
	whole := c.timed(op{kind: k, units: 1, brief: true}, func() { call(names, ok) })
	for i, key := range keys {
		o := whole
		if o.key = key; !ok[i] {
			o.got.err = weir.ErrLimited
		}
		c.ops = append(c.ops, o)
	}
}

func (c *client) settle(key, hand int) {
	g := c.grants[key][hand]
	c.grants[key][hand] = nil
	cost := c.ops[g.index].units
	o, actual := op{kind: charge, key: key, hand: hand, units: 1}, cost+1
	if c.random.IntN(4) > 0 {
		actual = c.random.Int64N(cost)
		o.kind, o.units, c.ops[g.index].refunded = refund, cost-actual, true
	}
	o.grantedAt, o.grantedBy = c.ops[g.index].to, c.ops[g.index].back
	c.do(o, func() { assert.NoError(c.t, c.limiter.Settle(neighbours()[key], &g.decision, actual)) })
}
