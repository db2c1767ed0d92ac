package weir_test

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/weir/weir"
)

func TestADeferredCancelKeepsTheLimit(t *testing.T) {
	onBoth(t, weir.TokenBucket(10, sec, 5), func(t *testing.T, s scene) {
		passed := 0
		for s.now() < sec {
			d := s.Reserve(1, weir.Never)
			time.Sleep(d.Delay)
			passed++
			s.Cancel(&d)
			time.Sleep(ms)
		}
		assert.Equal(t, 15, passed, "the burst, and ten in the second")
	})
}

func TestCancelGivesBackOnlyTheNewestTurnBeforeItIsDue(t *testing.T) {
	onEach(t, pacers(), func(t *testing.T, s scene) {
		reserve := func() weir.Decision { return s.Reserve(1, weir.Never) }
		next := func() time.Duration { return s.now() + s.Peek(1).RetryAfter }
		now, first, second := reserve(), reserve(), reserve()
		s.Cancel(nil)
		s.Cancel(&now)
		s.Cancel(&first)
		require.Equal(t, 3*sec, next(), "one is due, and one has another behind it")

		s.at(2*sec - 1)
		s.Cancel(&second)
		require.Equal(t, 2*sec, next())
		third := reserve()
		s.Cancel(&second)
		require.Equal(t, 3*sec, next(), "a second Cancel does nothing")

		s.at(2 * sec)
		s.Cancel(&third)
		require.Equal(t, 3*sec, next(), "the turn is due")
		require.NoError(t, s.Settle(&third, 2))
		assert.Equal(t, 4*sec, next(), "and can still be settled")
	})
}

func TestCancelIsNotMisledByACoarseClock(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		clock := weir.NewCoarseClock(sec)
		defer clock.Stop()
		s, err := weir.NewSingle(weir.TokenBucket(10, sec, 1), weir.WithClock(clock))
		require.NoError(t, err)
		require.True(t, s.Allow())
		d := s.Reserve(1, weir.Never)
		time.Sleep(d.Delay)
		s.Cancel(&d)
		assert.Equal(t, 200*ms, s.Reserve(1, weir.Never).Delay)
	})
}

func TestCancelDoesNothingAfterAReset(t *testing.T) {
	l, _ := newKeyed[string](t, weir.TokenBucket(1, sec, 1))
	l.Allow("k")
	d := l.Reserve("k", 1, weir.Never)
	l.Reset("k")
	l.Allow("k")
	l.Reserve("k", 1, weir.Never)
	l.Cancel("k", &d)
	assert.Equal(t, 2*sec, l.Peek("k", 1).RetryAfter)
}
