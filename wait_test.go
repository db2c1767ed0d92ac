package weir_test

import (
	"context"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/weir/weir"
)

func TestWaitWithRoomDoesNotSleep(t *testing.T) {
	onEach(t, algorithms(7, time.Minute), func(t *testing.T, s scene) {
		d, err := s.Wait(t.Context(), 2)
		require.NoError(t, err)
		assert.Equal(t, visible(s.Peek(0)), visible(d))
		assert.Zero(t, s.now())
		s.has(5)
	})
}

func TestBucketsServeWaitersInOrder(t *testing.T) {
	onEach(t, pacers(), func(t *testing.T, s scene) {
		s.book(1)
		queue := []waiter{s.waiter(), s.waiter(), s.waiter()}
		s.at(sec)
		assert.False(t, s.Allow(), "a newcomer cannot take a booked turn")
		for i, w := range queue {
			assert.Equal(t, ending{at: time.Duration(i+1) * sec}, <-w.ended)
		}
	})
}

func TestSmallWaiterDoesNotOvertakeALargeOne(t *testing.T) {
	onBoth(t, weir.TokenBucket(1, sec, 5), func(t *testing.T, s scene) {
		s.book(5)
		assert.Equal(t, 5*sec, s.book(5).Delay)
		assert.Equal(t, ending{at: 6 * sec}, <-s.waiter().ended)
	})
}

func TestWaitReturnsAGrantThatIsDueAndCanBeSettled(t *testing.T) {
	onEach(t, pacers(), func(t *testing.T, s scene) {
		s.book(1)
		d, err := s.Wait(t.Context(), 1)
		require.NoError(t, err)
		assert.Equal(t, visible(s.Peek(0)), visible(d), "the Decision describes the end of the wait")
		s.settle(&d, 0)
		assert.Equal(t, sec, s.turn())
	})
}

func TestWaitReportsTheBalanceAtItsEnd(t *testing.T) {
	onBoth(t, weir.LeakyBucket(1, sec, 10), func(t *testing.T, s scene) {
		s.book(1)
		time.AfterFunc(500*ms, func() { s.Reserve(3, weir.Never) })
		d, err := s.Wait(t.Context(), 1)
		require.NoError(t, err)
		assert.Equal(t, answer{allowed: true, left: 6, reset: 4 * sec}, visible(d))
	})
}

func TestWindowWaitersSleepAndTryAgain(t *testing.T) {
	for limit, want := range map[weir.Limit][]time.Duration{
		weir.FixedWindow(1, 10*sec):       {10 * sec, 20 * sec},
		weir.SlidingWindow(1, 10*sec, 10): {14 * sec, 25 * sec},
		weir.SlidingLog(1, 10*sec):        {13 * sec, 23 * sec},
	} {
		onBoth(t, limit, func(t *testing.T, s scene) {
			s.at(3 * sec)
			s.book(1)
			a, b := s.waiter(), s.waiter()
			assert.Equal(t, want[0]-3*sec, s.Peek(1).RetryAfter, "the waiters booked nothing")
			assert.Equal(t, visible(s.Take(1)), visible(s.Reserve(1, weir.Never)))
			assert.ElementsMatch(t, []ending{{at: want[0]}, {at: want[1]}}, []ending{<-a.ended, <-b.ended})
		})
	}
}

func TestWaitFailsAtOnceWhenWaitingCannotHelp(t *testing.T) {
	onEach(t, algorithms(7, time.Minute), func(t *testing.T, s scene) {
		s.book(2)
		for cost, want := range map[int64]error{8: weir.ErrTooCostly, 1<<63 - 1: weir.ErrTooCostly, -1: weir.ErrInvalid} {
			d, err := s.Wait(t.Context(), cost)
			require.Equal(t, want, err)
			assert.Equal(t, want, d.Err())
			assert.Equal(t, weir.Never, d.RetryAfter)
		}
		assert.Zero(t, s.now())
		s.has(5)
	})
	onEach(t, algorithms(0, time.Minute), func(t *testing.T, s scene) {
		assert.Equal(t, ending{0, weir.ErrLimited}, <-s.waiter().ended)
	})
}

func TestWaitFailsAtOnceOnOverflow(t *testing.T) {
	onBoth(t, weir.LeakyBucket(1, sec, 2), func(t *testing.T, s scene) {
		s.book(2)
		assert.Equal(t, ending{0, weir.ErrLimited}, <-s.waiter().ended)
		s.at(sec)
		assert.Equal(t, 2*sec, s.turn())
	})
}

func TestWaitFailsAtOnceOnAFullTable(t *testing.T) {
	eachAlgorithm(t, 1, time.Minute, func(t *testing.T, limit weir.Limit) {
		synctest.Test(t, func(t *testing.T) {
			l, err := weir.New[string](limit, weir.WithMaxKeys(1))
			require.NoError(t, err)
			require.True(t, l.Allow("a"))
			start := time.Now()
			_, err = l.Wait(t.Context(), "b", 1)
			assert.ErrorIs(t, err, weir.ErrTableFull)
			assert.Zero(t, time.Since(start))
			assert.Equal(t, 1, l.Len())
		})
	})
}

func TestWaitOnAFinishedContextChargesNothing(t *testing.T) {
	onEach(t, algorithms(3, time.Minute), func(t *testing.T, s scene) {
		cancelled, cancel := context.WithCancel(t.Context())
		cancel()
		expired, stop := context.WithTimeout(t.Context(), -1)
		defer stop()
		for _, ctx := range []context.Context{cancelled, expired} {
			d, err := s.Wait(ctx, 1)
			require.Error(t, err)
			assert.ErrorIs(t, err, ctx.Err())
			assert.False(t, d.Allowed)
		}
		s.has(3)
	})
}

func TestWaitThatWouldMissItsDeadlineNeitherSleepsNorCharges(t *testing.T) {
	// Each has room again at 10 s.
	limits := []weir.Limit{
		weir.TokenBucket(1, 10*sec, 1), weir.LeakyBucket(1, 10*sec, 5),
		weir.FixedWindow(1, 10*sec), weir.SlidingWindow(1, 8*sec, 4), weir.SlidingLog(1, 10*sec),
	}
	onEach(t, limits, func(t *testing.T, s scene) {
		s.book(1)
		s.at(sec)
		for _, deadline := range []time.Duration{3 * sec, 10*sec - 1} {
			ctx, cancel := context.WithDeadline(t.Context(), s.start.Add(deadline))
			d, err := s.Wait(ctx, 1)
			cancel()
			assert.ErrorIs(t, err, weir.ErrLimited)
			assert.ErrorIs(t, err, context.DeadlineExceeded)
			assert.False(t, d.Allowed)
			assert.Equal(t, 9*sec, d.RetryAfter)
			assert.Equal(t, sec, s.now())
		}
		s.at(10 * sec)
		assert.True(t, s.Allow())
	})
	onEach(t, limits, func(t *testing.T, s scene) {
		s.book(1)
		ctx, cancel := context.WithTimeout(t.Context(), 10*sec)
		defer cancel()
		_, err := s.Wait(ctx, 1)
		assert.Equal(t, ending{at: 10 * sec}, ending{s.now(), err}, "a deadline on the very instant is met")
	})
}

// queueThree takes the turn at 0, queues waiters for 1, 2 and 3 s, and cancels
// the given ones at 0.5 s.
func queueThree(s scene, cancelled ...int) []waiter {
	s.book(1)
	queue := []waiter{s.waiter(), s.waiter(), s.waiter()}
	s.at(500 * ms)
	for _, i := range cancelled {
		queue[i].cancel()
		require.Equal(s.t, ending{500 * ms, context.Canceled}, <-queue[i].ended)
	}
	return queue
}

func TestCancelledWaitersLeaveNoDebt(t *testing.T) {
	onEach(t, pacers(), func(t *testing.T, s scene) {
		queueThree(s, 2, 1, 0)
		assert.Equal(t, sec, s.turn())
	})
	onEach(t, pacers(), func(t *testing.T, s scene) {
		queueThree(s, 0, 1, 2)
		assert.Contains(t, []time.Duration{sec, 2 * sec, 3 * sec}, s.turn())
	})
}

func TestCancellingGivesAwayNoOtherWaitersTurn(t *testing.T) {
	onEach(t, pacers(), func(t *testing.T, s scene) {
		queue := queueThree(s, 0)
		queue[0].cancel()
		assert.Contains(t, [][2]time.Duration{{sec, 4 * sec}, {4 * sec, 5 * sec}}, [2]time.Duration{s.turn(), s.turn()})
		assert.Equal(t, ending{at: 2 * sec}, <-queue[1].ended)
		assert.Equal(t, ending{at: 3 * sec}, <-queue[2].ended)
	})
}

func TestCancelledWindowWaiterChangesNothing(t *testing.T) {
	onEach(t, windows(1, time.Minute), func(t *testing.T, s scene) {
		s.book(1)
		w := s.waiter()
		s.at(sec)
		before := s.Peek(1)
		w.cancel()
		assert.Equal(t, ending{sec, context.Canceled}, <-w.ended)
		assert.Equal(t, visible(before), visible(s.Peek(1)))
	})
}

func TestWaitSleepsOnPackageTimeWhateverTheClock(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l, _ := newKeyed[string](t, weir.TokenBucket(1, sec, 1))
		start := time.Now()
		for range 3 {
			_, err := l.Wait(t.Context(), "k", 1)
			require.NoError(t, err)
		}
		assert.Equal(t, (0+1+2)*sec, time.Since(start), "the delays of a clock that stands still")
	})
}
