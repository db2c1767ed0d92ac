package weir_test

import (
	"context"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/weir/weir"
)

// allowance is a Single, or one key of a Limiter.
type allowance interface {
	Allow() bool
	AllowN(n int64) bool
	Take(n int64) weir.Decision
	Peek(n int64) weir.Decision
	Reserve(n int64, maxWait time.Duration) weir.Decision
	Wait(ctx context.Context, n int64) (weir.Decision, error)
	Charge(n int64) error
	Settle(d *weir.Decision, actual int64) error
	Cancel(d *weir.Decision)
	Limit() weir.Limit
	SetLimit(limit weir.Limit) error
}

type oneKey struct{ *weir.Limiter[string] }

func (k oneKey) Allow() bool                { return k.Limiter.Allow("k") }
func (k oneKey) AllowN(n int64) bool        { return k.Limiter.AllowN("k", n) }
func (k oneKey) Take(n int64) weir.Decision { return k.Limiter.Take("k", n) }
func (k oneKey) Peek(n int64) weir.Decision { return k.Limiter.Peek("k", n) }
func (k oneKey) Charge(n int64) error       { return k.Limiter.Charge("k", n) }

func (k oneKey) Reserve(n int64, maxWait time.Duration) weir.Decision {
	return k.Limiter.Reserve("k", n, maxWait)
}

func (k oneKey) Wait(ctx context.Context, n int64) (weir.Decision, error) {
	return k.Limiter.Wait(ctx, "k", n)
}

func (k oneKey) Settle(d *weir.Decision, actual int64) error { return k.Limiter.Settle("k", d, actual) }

func (k oneKey) Cancel(d *weir.Decision) { k.Limiter.Cancel("k", d) }

// scene is an allowance on the default clock, in a synctest bubble. A bubble
// starts at midnight UTC, and so at the start of a window.
type scene struct {
	allowance
	t     *testing.T
	start time.Time
}

func onSingle(t *testing.T, limit weir.Limit, test func(*testing.T, scene)) {
	t.Helper()
	t.Run("Single/"+limit.Algorithm(), func(t *testing.T) {
		synctest.Test(t, func(t *testing.T) {
			single, err := weir.NewSingle(limit)
			require.NoError(t, err)
			test(t, scene{single, t, time.Now()})
		})
	})
}

// onBoth runs test on a Limiter's key, and on a Single.
func onBoth(t *testing.T, limit weir.Limit, test func(*testing.T, scene)) {
	t.Helper()
	t.Run("Limiter/"+limit.Algorithm(), func(t *testing.T) {
		synctest.Test(t, func(t *testing.T) {
			l, err := weir.New[string](limit)
			require.NoError(t, err)
			test(t, scene{oneKey{l}, t, time.Now()})
		})
	})
	onSingle(t, limit, test)
}

func onEach(t *testing.T, limits []weir.Limit, test func(*testing.T, scene)) {
	t.Helper()
	for _, limit := range limits {
		onBoth(t, limit, test)
	}
}

// windows returns the limits that do not book ahead.
func windows(n int64, per time.Duration) []weir.Limit { return algorithms(n, per)[2:] }

// pacers returns the buckets that give one turn a second.
func pacers() []weir.Limit {
	return []weir.Limit{weir.TokenBucket(1, sec, 1), weir.LeakyBucket(1, sec, 100)}
}

func (s scene) now() time.Duration { return time.Since(s.start) }

// at moves the bubble's clock on, and lets the waiters that are due finish.
func (s scene) at(when time.Duration) {
	time.Sleep(when - s.now())
	synctest.Wait()
}

// book reserves n units, however far ahead.
func (s scene) book(n int64) *weir.Decision {
	s.t.Helper()
	d := s.Reserve(n, weir.Never)
	require.NoError(s.t, d.Err())
	return &d
}

// spend asks for one unit of room. A leaky bucket's room is its queue.
func (s scene) spend() bool {
	if s.Limit().Algorithm() == "leaky-bucket" {
		return s.Reserve(1, weir.Never).Allowed
	}
	return s.Allow()
}

// turn books one unit, and returns when it is due.
func (s scene) turn() time.Duration {
	s.t.Helper()
	return s.now() + s.book(1).Delay
}

func (s scene) settle(d *weir.Decision, actual int64) {
	s.t.Helper()
	require.NoError(s.t, s.Settle(d, actual))
}

func (s scene) change(limit weir.Limit) {
	s.t.Helper()
	require.NoError(s.t, s.SetLimit(limit))
	require.Equal(s.t, limit, s.Limit())
}

// resize changes n, and a bucket's size with it.
func (s scene) resize(n int64) {
	s.t.Helper()
	for _, limit := range algorithms(n, s.Limit().Period()) {
		if limit.Algorithm() == s.Limit().Algorithm() {
			s.change(limit)
		}
	}
}

func (s scene) has(left int64, why ...any) {
	s.t.Helper()
	require.Equal(s.t, left, s.Peek(0).Remaining, why...)
}

// ending is how and when a Wait returned.
type ending struct {
	at  time.Duration
	err error
}

type waiter struct {
	cancel context.CancelFunc
	ended  <-chan ending
}

// waiter starts a Wait for one unit, and returns once that is asleep or over.
func (s scene) waiter() waiter {
	ctx, cancel := context.WithCancel(s.t.Context())
	ended := make(chan ending, 1)
	go func() {
		_, err := s.Wait(ctx, 1)
		ended <- ending{s.now(), err}
	}()
	synctest.Wait()
	return waiter{cancel, ended}
}
