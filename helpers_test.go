package weir_test

import (
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/weir/weir"
)

const (
	ms   = time.Millisecond
	sec  = time.Second
	day  = 24 * time.Hour
	year = 365 * day
)

// testClock starts at the Unix epoch, where every window begins, and moves only when set.
type testClock struct{ nanos atomic.Int64 }

func (c *testClock) Now() time.Time       { return time.Unix(0, c.nanos.Load()) }
func (c *testClock) set(at time.Duration) { c.nanos.Store(int64(at)) }

func newKeyed[K weir.Key](tb testing.TB, limit weir.Limit, opts ...weir.Option) (*weir.Limiter[K], *testClock) {
	tb.Helper()
	clock := new(testClock)
	l, err := weir.New[K](limit, append([]weir.Option{weir.WithClock(clock)}, opts...)...)
	require.NoError(tb, err)
	return l, clock
}

// algorithms returns a limit of each kind with room for n, refilled in per.
func algorithms(n int64, per time.Duration) []weir.Limit {
	return []weir.Limit{
		weir.TokenBucket(n, per, n),
		weir.LeakyBucket(n, per, n),
		weir.FixedWindow(n, per),
		weir.SlidingWindow(n, per, 10),
		weir.SlidingLog(n, per),
	}
}

func eachAlgorithm(t *testing.T, n int64, per time.Duration, test func(*testing.T, weir.Limit)) {
	t.Helper()
	for _, limit := range algorithms(n, per) {
		t.Run(limit.Algorithm(), func(t *testing.T) { test(t, limit) })
	}
}

// spend uses n of a key's room. A leaky bucket's room is its queue, which only Reserve can fill.
func spend[K weir.Key](l *weir.Limiter[K], key K, n int64) weir.Decision {
	if l.Limit().Algorithm() == "leaky-bucket" {
		return l.Reserve(key, n, weir.Never)
	}
	return l.Take(key, n)
}

// step is one request of a timeline, and its answer. A nil err is a grant.
type step struct {
	at    time.Duration
	cost  int64
	err   error
	left  int64
	retry time.Duration
}

// play runs a timeline on one key, and checks that Peek foretells each Take.
func play(t *testing.T, limit weir.Limit, steps []step) {
	t.Helper()
	l, clock := newKeyed[string](t, limit)
	for i, s := range steps {
		clock.set(s.at)
		peeked := l.Peek("k", s.cost)
		d := l.Take("k", s.cost)
		assert.Equal(t, s, step{s.at, s.cost, d.Err(), d.Remaining, d.RetryAfter}, "step %d", i)
		assert.Equal(t, s.err == nil, d.Allowed, "step %d", i)
		assert.Equal(t, visible(d), visible(peeked), "Peek before step %d", i)
	}
}

// answer is the part of a Decision that a caller can see.
type answer struct {
	allowed             bool
	err                 error
	left                int64
	retry, reset, delay time.Duration
}

func visible(d weir.Decision) answer {
	return answer{d.Allowed, d.Err(), d.Remaining, d.RetryAfter, d.ResetAfter, d.Delay}
}

func name(prefix string, i int) string { return prefix + strconv.Itoa(i) }

const goroutines = 64

// race releases all the goroutines at once, and waits for them.
func race(work func(g int)) {
	var wg sync.WaitGroup
	start := make(chan struct{})
	for g := range goroutines {
		wg.Go(func() {
			<-start
			work(g)
		})
	}
	close(start)
	wg.Wait()
}
