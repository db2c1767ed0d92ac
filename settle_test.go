package weir_test

import (
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/weir/weir"
)

func TestSettleCorrectsAGrantOnce(t *testing.T) {
	for _, actual := range []int64{0, 1, 4, 6} {
		onEach(t, algorithms(10, time.Minute), func(_ *testing.T, s scene) {
			s.book(2)
			d := s.book(4)
			s.settle(d, actual)
			s.has(8 - actual)
			for _, again := range []int64{0, actual, 7} {
				s.settle(d, again)
				s.has(8-actual, "settled already")
			}
		})
	}
}

func TestSettleIgnoresDenialsAndPeeks(t *testing.T) {
	onEach(t, algorithms(10, time.Minute), func(t *testing.T, s scene) {
		peeked := s.Peek(6)
		require.True(t, peeked.Allowed)
		s.book(6)
		for _, d := range []weir.Decision{peeked, s.Take(5), s.Take(11), s.Take(-1), {}} {
			for _, actual := range []int64{0, 9} {
				fresh := d
				s.settle(&fresh, actual)
				s.has(4)
			}
		}
	})
}

func TestBadSettleOrChargeLosesNothing(t *testing.T) {
	onEach(t, algorithms(10, time.Minute), func(t *testing.T, s scene) {
		d := s.book(4)
		assert.ErrorIs(t, s.Settle(d, -1), weir.ErrInvalid)
		assert.ErrorIs(t, s.Settle(nil, 1), weir.ErrInvalid)
		assert.ErrorIs(t, s.Charge(-1), weir.ErrInvalid)
		s.has(6)
		s.settle(d, 0)
		s.has(10)
	})
}

func TestChargeOnAFullTableCanBeRetried(t *testing.T) {
	eachAlgorithm(t, 10, time.Minute, func(t *testing.T, limit weir.Limit) {
		l, _ := newKeyed[string](t, limit, weir.WithMaxKeys(1))
		require.True(t, l.Allow("a"))
		d := l.Take("b", 0)
		assert.ErrorIs(t, l.Charge("b", 3), weir.ErrTableFull)
		assert.ErrorIs(t, l.Settle("b", &d, 3), weir.ErrTableFull)
		l.Reset("a")
		require.NoError(t, l.Settle("b", &d, 3))
		assert.EqualValues(t, 7, l.Peek("b", 0).Remaining)
	})
}

func TestExtraCostIsChargedNowAndMayLeaveDebt(t *testing.T) {
	// One unit is granted at 0, and 25 more are charged at 15 s.
	for limit, free := range map[weir.Limit]time.Duration{
		weir.TokenBucket(10, 10*sec, 10):   31 * sec,
		weir.LeakyBucket(10, 10*sec, 10):   40 * sec,
		weir.FixedWindow(10, 10*sec):       20 * sec,
		weir.SlidingWindow(10, 10*sec, 10): 26 * sec,
		weir.SlidingLog(10, 10*sec):        25 * sec,
	} {
		for _, charge := range []func(scene, *weir.Decision) error{
			func(s scene, d *weir.Decision) error { return s.Settle(d, 26) },
			func(s scene, _ *weir.Decision) error { return s.Charge(25) },
		} {
			onBoth(t, limit, func(t *testing.T, s scene) {
				d := s.book(1)
				s.at(15 * sec)
				require.NoError(t, charge(s, d))
				s.has(0)
				assert.Equal(t, free-15*sec, s.Take(1).RetryAfter)
				s.at(free - 1)
				assert.False(t, s.Allow())
				s.at(free)
				assert.True(t, s.Allow())
			})
		}
	}
}

func TestHugeChargesDoNotWrapRound(t *testing.T) {
	onEach(t, algorithms(10, time.Minute), func(t *testing.T, s scene) {
		for range 5 {
			require.NoError(t, s.Charge(1<<63-1))
			assert.False(t, s.Allow())
			s.has(0)
		}
	})
}

func TestRefundFillsABucketNoFurtherThanItsBurst(t *testing.T) {
	onBoth(t, weir.TokenBucket(1, sec, 5), func(t *testing.T, s scene) {
		d := s.book(4)
		s.at(3 * sec)
		s.settle(d, 0)
		assert.True(t, s.AllowN(5))
		assert.Equal(t, sec, s.Take(1).RetryAfter)
	})
}

func TestOlderGrantIsRefundedUnlessItIsATurn(t *testing.T) {
	onEach(t, append(windows(10, time.Hour), weir.TokenBucket(10, time.Hour, 10)), func(_ *testing.T, s scene) {
		older := s.book(4)
		s.at(sec)
		s.book(3)
		s.settle(older, 1)
		s.has(6)
	})
}

func TestRefundDoesNotLandInTheNextWindow(t *testing.T) {
	onBoth(t, weir.FixedWindow(2, 10*sec), func(t *testing.T, s scene) {
		s.at(9 * sec)
		d := s.book(1)
		s.at(10500 * ms)
		s.book(2)
		s.at(11 * sec)
		s.settle(d, 0)
		s.at(12 * sec)
		assert.Equal(t, answer{err: weir.ErrLimited, retry: 8 * sec, reset: 8 * sec}, visible(s.Take(1)))
	})
}

func TestRefundAppliesOnlyWhileTheChargeCounts(t *testing.T) {
	for limit, expiry := range map[weir.Limit]time.Duration{
		weir.FixedWindow(10, 10*sec):       10 * sec,
		weir.SlidingWindow(10, 10*sec, 10): 14 * sec,
		weir.SlidingLog(10, 10*sec):        13 * sec,
	} {
		for _, at := range []time.Duration{expiry - 1, expiry, expiry + 11*sec} {
			onBoth(t, limit, func(_ *testing.T, s scene) {
				s.at(3 * sec)
				d := s.book(4)
				s.at(at)
				s.book(5)
				s.settle(d, 0)
				s.has(5, "at %v only the later grant counts", at)
			})
		}
	}
}

func TestOnlyTheNewestTurnIsRefunded(t *testing.T) {
	onEach(t, pacers(), func(t *testing.T, s scene) {
		s.book(1)
		a, b, c := s.book(1), s.book(1), s.book(1)
		s.at(500 * ms)
		s.settle(a, 0)
		s.settle(a, 0)
		assert.Equal(t, 3500*ms, s.Peek(1).RetryAfter, "others are booked behind it")
		s.settle(c, 0)
		s.settle(b, 0)
		assert.Equal(t, 2*sec, s.turn(), "undoing the newest made the one before it the newest")
		assert.Equal(t, 3*sec, s.turn())
	})
}

func TestLeakyGrantInServiceIsNotRefundedUnderAQueue(t *testing.T) {
	onBoth(t, weir.LeakyBucket(1, sec, 10), func(t *testing.T, s scene) {
		first := s.book(2)
		s.book(1)
		s.settle(first, 0)
		assert.Equal(t, 3*sec, s.turn())
	})
}

func TestRacingSettlementsAddUp(t *testing.T) {
	onEach(t, append(windows(1000, time.Hour), weir.TokenBucket(1000, time.Hour, 1000)), func(t *testing.T, s scene) {
		race(func(g int) {
			d := s.Take(3)
			assert.NoError(t, s.Settle(&d, int64(g%2*5)))
		})
		s.has(1000 - goroutines/2*5)
	})
}

func TestAnInvalidArgumentNamesOnlyItsOwnCause(t *testing.T) {
	l, _ := newKeyed[string](t, weir.FixedWindow(10, sec))
	d := l.Take("k", 1)
	long := strings.Repeat("k", 4097)
	for cause, errs := range map[string][]error{
		"the cost is negative":             {l.Charge("k", -1), l.Settle("k", &d, -1)},
		"the key is over 4096 bytes":       {l.Charge(long, 1), l.Settle(long, &d, 0)},
		"Settle needs a Decision, got nil": {l.Settle("k", nil, 0)},
	} {
		for _, err := range errs {
			require.ErrorIs(t, err, weir.ErrInvalid)
			assert.EqualError(t, err, "weir: invalid argument: "+cause)
		}
	}
}
