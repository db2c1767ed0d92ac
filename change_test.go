package weir_test

import (
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/weir/weir"
)

func TestSetLimitKeepsTheUnitsUsed(t *testing.T) {
	onEach(t, algorithms(10, time.Minute), func(_ *testing.T, s scene) {
		s.book(10)
		s.resize(20)
		s.has(10)
	})
	for _, low := range []int64{4, 0} {
		for _, used := range []int64{6, 10} {
			onEach(t, algorithms(10, time.Minute), func(t *testing.T, s scene) {
				s.book(used)
				s.resize(low)
				assert.ErrorIs(t, s.Take(1).Err(), weir.ErrLimited)
				s.has(0)
				s.resize(12)
				s.has(12 - used)
			})
		}
	}
}

func TestSetLimitKeepsFractions(t *testing.T) {
	for _, bucket := range []func(int64, time.Duration, int64) weir.Limit{weir.TokenBucket, weir.LeakyBucket} {
		onBoth(t, bucket(1, sec, 1), func(t *testing.T, s scene) {
			s.book(1)
			s.at(250 * ms)
			s.change(bucket(1, time.Minute, 1))
			assert.Equal(t, 45*sec, s.Take(1).RetryAfter)
			s.change(bucket(0, sec, 1))
			s.at(year)
			s.change(bucket(1, sec, 1))
			assert.Equal(t, 750*ms, s.Take(1).RetryAfter, "nothing drains at rate 0")
		})
	}
}

func TestNewRateAppliesFromTheChangeOn(t *testing.T) {
	onBoth(t, weir.TokenBucket(1, sec, 10), func(_ *testing.T, s scene) {
		s.book(10)
		s.at(4 * sec)
		s.change(weir.TokenBucket(5, sec, 10))
		s.has(4)
		s.at(5 * sec)
		s.has(9)
	})
}

func TestRaisingRateZeroFindsTheBurstWhole(t *testing.T) {
	onBoth(t, weir.TokenBucket(0, sec, 2), func(t *testing.T, s scene) {
		for _, at := range []time.Duration{0, 0, 0, year} {
			s.at(at)
			assert.Equal(t, answer{err: weir.ErrLimited, retry: weir.Never}, visible(s.Take(1)))
		}
		s.change(weir.TokenBucket(1, sec, 2))
		assert.True(t, s.AllowN(2))
		assert.False(t, s.Allow())
	})
}

func TestDelaysAlreadyGivenStand(t *testing.T) {
	for _, n := range []int64{0, 2} {
		onEach(t, pacers(), func(t *testing.T, s scene) {
			s.book(1)
			a, b := s.waiter(), s.waiter()
			s.resize(n)
			assert.Equal(t, ending{at: sec}, <-a.ended)
			assert.Equal(t, ending{at: 2 * sec}, <-b.ended)
		})
	}
	onBoth(t, weir.TokenBucket(1, sec, 1), func(t *testing.T, s scene) {
		assert.Equal(t, []time.Duration{0, sec, 2 * sec, 3 * sec}, []time.Duration{s.turn(), s.turn(), s.turn(), s.turn()})
		s.change(weir.TokenBucket(2, sec, 1))
		assert.Equal(t, 2*sec, s.turn(), "four units at the new rate: a turn already given")
	})
}

func TestLoweredLogKeepsItsEntries(t *testing.T) {
	onBoth(t, weir.SlidingLog(5, 10*sec), func(t *testing.T, s scene) {
		for i := range time.Duration(5) {
			s.at(i * sec)
			s.book(1)
		}
		s.resize(2)
		assert.Equal(t, 9*sec, s.Take(1).RetryAfter, "until the grant at 3 s expires")
		s.at(11 * sec)
		s.resize(5)
		s.has(2)
		s.at(12 * sec)
		s.has(3)
	})
}

func TestGrantIsSettledAcrossAChange(t *testing.T) {
	onEach(t, append(windows(10, time.Minute), weir.TokenBucket(10, time.Minute, 10)), func(_ *testing.T, s scene) {
		d := s.book(6)
		s.resize(20)
		s.settle(d, 2)
		s.has(18)
	})
}

func TestRefusedChangeLeavesEverythingAsItWas(t *testing.T) {
	onEach(t, algorithms(10, time.Minute), func(t *testing.T, s scene) {
		old := s.Limit()
		s.book(3)
		refused := func(cause string, limit weir.Limit) {
			assert.ErrorContains(t, s.SetLimit(limit), cause, limit)
			assert.Equal(t, old, s.Limit())
			s.has(7)
		}
		refused("zero Limit", weir.Limit{})
		refused("another algorithm", weir.WarmUp(10, time.Minute, sec))
		for i, limit := range algorithms(10, time.Hour) {
			if limit.Algorithm() != old.Algorithm() {
				refused("another algorithm", limit)
				continue
			}
			refused("negative", algorithms(-1, time.Minute)[i])
			if limit.Algorithm() != "token-bucket" && limit.Algorithm() != "leaky-bucket" {
				refused("another period", limit)
			}
		}
		if old.Slots() > 0 {
			refused("slot count", weir.SlidingWindow(10, time.Minute, 5))
		}
	})
}

func TestSetLimitReachesEveryKey(t *testing.T) {
	for i, limit := range algorithms(10, time.Minute) {
		l, _ := newKeyed[int64](t, limit)
		for key := range int64(1000) {
			require.True(t, l.AllowN(key, key%11))
		}
		require.NoError(t, l.SetLimit(algorithms(20, time.Minute)[i]))
		for key := range int64(1000) {
			require.Equal(t, 20-key%11, l.Peek(key, 0).Remaining, limit)
		}
	}
}

func TestChangesUnderRacingCallersLoseNoCharge(t *testing.T) {
	for i, limit := range algorithms(200, 200*sec) {
		onBoth(t, limit, func(t *testing.T, s scene) {
			var granted atomic.Int64
			race(func(g int) {
				for range 5 {
					if g%8 == 0 {
						assert.NoError(t, s.SetLimit(algorithms(int64(100+g%16/8*100), 200*sec)[i]))
					} else if s.spend() {
						granted.Add(1)
					}
				}
			})
			assert.GreaterOrEqual(t, granted.Load(), int64(100))
			assert.LessOrEqual(t, granted.Load(), int64(200))
			s.resize(400)
			s.has(400 - granted.Load())
		})
	}
}

func TestASlidingWindowKeepsItsCountsAsItsCellsChangeWidth(t *testing.T) {
	l, clock := newKeyed[string](t, weir.SlidingWindow(10, 10*sec, 10))
	used := int64(0)
	for i, n := range []int64{10, 100, 1000, 1e6, 1e8} {
		require.NoError(t, l.SetLimit(weir.SlidingWindow(n, 10*sec, 10)))
		clock.set(time.Duration(i) * sec)
		require.True(t, l.AllowN("k", n-used))
		used = n
		require.NoError(t, l.SetLimit(weir.SlidingWindow(1, 10*sec, 10)))
	}
	require.NoError(t, l.SetLimit(weir.SlidingWindow(1e8, 10*sec, 10)))
	for i, left := range []int64{0, 10, 100, 1000, 1e6, 1e8} {
		clock.set(time.Duration(10+i) * sec)
		require.Equal(t, left, l.Peek("k", 0).Remaining)
	}
}
