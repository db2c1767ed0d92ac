// Package clock turns any clock into nanoseconds since an origin.
package clock

import (
	"errors"
	"math"
	"reflect"
	"sync/atomic"
	"time"

	"github.com/weir/weir/internal/state"
)

// Clock is a source of time that may step back.
type Clock interface{ Now() time.Time }

// Check returns an error for a Clock that a Source cannot count from.
func Check(c Clock) error {
	_, isCoarse := c.(coarseOwner)
	if v := reflect.ValueOf(c); c == nil || isCoarse && v.Kind() == reflect.Pointer && v.IsNil() {
		return errors.New("WithClock needs a clock, got nil")
	}
	// A Source ends 40 years after its origin, so real times would all be past its end.
	if c.Now().IsZero() {
		return errors.New("WithClock needs a clock that is set, got one that reads the zero time")
	}
	return nil
}

// coarseOwner is a type that embeds a Coarse.
type coarseOwner interface{ self() *Coarse }

// Source counts nanoseconds from its origin, up to state.Horizon.
type Source struct {
	rough   bool // Now goes by the counter
	counter counter

	origin time.Time
	custom Clock   // nil for the system's clock
	coarse *Coarse // set if custom is a Coarse
	offset int64   // coarse's reading at the origin
	latest atomic.Int64
	// unset marks a custom clock that read Unix time 0 at the origin, and may be set later.
	unset   bool
	skipped atomic.Int64 // from 1970 to the week in which it was set
	wall    Wall
}

// New returns a Source whose origin is c's present time. A nil c is the system's clock.
func New(c Clock) *Source {
	s := newSource(c)
	s.wall.origin = s.origin
	switch {
	case s.origin == s.origin.Round(0): //nolint:staticcheck // only == sees a monotonic reading
		s.wall.due.Store(math.MaxInt64)
		s.unset = s.origin.Equal(time.Unix(0, 0))
	case s.custom == nil:
		// A testing/synctest bubble has no monotonic readings, and so does not get here.
		s.rough = kernelTrustsTicks()
		s.wall.read = time.Now
	case s.coarse != nil:
		s.wall.read = time.Now
	default:
		s.wall.read = s.custom.Now
	}
	return s
}

// Monotonic reports whether the system's clock has monotonic readings for this goroutine. In a
// testing/synctest bubble it has none, and a Source that was made outside would stand still.
func Monotonic() bool {
	now := time.Now()
	return now != now.Round(0) // only == and != see a monotonic reading
}

func newSource(c Clock) *Source {
	if c == nil {
		return &Source{origin: time.Now()}
	}
	// A type that embeds a CoarseClock may have a Now of its own, so the clock
	// must be the Coarse's direct owner.
	if owner, ok := c.(coarseOwner); ok && owner.self().owner == c {
		coarse := owner.self()
		offset := coarse.elapsed()
		return &Source{origin: coarse.start.Add(time.Duration(offset)), custom: c, coarse: coarse, offset: offset}
	}
	return &Source{origin: c.Now(), custom: c}
}

// Wall relates s's times to the wall clock.
func (s *Source) Wall() *Wall { return &s.wall }

// Now is Exact at less than half the cost. The price is that, if s is Rough, the time may be up to
// Lag behind, and so before one that another call has had. Meter.Doubts in package spec says when
// a decision cannot bear that.
func (s *Source) Now() int64 {
	if !s.rough || s.counter.stopped() {
		return s.Exact()
	}
	tick := ticks()
	if now, ok := s.counter.at(tick); ok {
		return now
	}
	return s.counter.resync(tick, ticks, s.Exact)
}

// Rough reports whether Now may differ from Exact.
func (s *Source) Rough() bool { return s.rough }

// Reach returns how far Now may be behind Exact, at the very worst.
func (s *Source) Reach() int64 {
	if s.rough {
		return Reach
	}
	return 0
}

// Exact returns a time no earlier than any that it has returned before.
func (s *Source) Exact() int64 {
	if s.custom == nil {
		// Inside a testing/synctest bubble, the system's clock is decades before an origin outside it.
		return min(max(int64(time.Since(s.origin)), 0), state.Horizon)
	}
	if s.coarse != nil {
		return min(max(s.coarse.elapsed()-s.offset, 0), state.Horizon)
	}
	return s.customNow()
}

// Uncached is Exact, except that it does not lag with a Coarse. It may be later than the next Exact.
func (s *Source) Uncached() int64 {
	if s.coarse != nil {
		return max(int64(time.Since(s.origin)), s.Exact())
	}
	return s.Exact()
}

func (s *Source) customNow() int64 {
	now := int64(s.custom.Now().Sub(s.origin))
	if s.unset && now > state.Horizon {
		now = s.sinceSet(now)
	}
	now = min(now, state.Horizon)
	for {
		latest := s.latest.Load()
		if now <= latest {
			return latest
		}
		if s.latest.CompareAndSwap(latest, now) {
			return now
		}
	}
}

// sinceSet handles a reading past the Horizon from a clock that began at Unix time 0. If it is
// the clock's first move, the clock has just been set, and the years between are skipped.
// Whole weeks are skipped, so that windows which divide a week keep their edges.
func (s *Source) sinceSet(reading int64) int64 {
	const week = int64(7 * 24 * time.Hour)
	if s.latest.Load() == 0 && reading < int64(maxGap) {
		s.skipped.CompareAndSwap(0, reading-reading%week)
		skipped := s.skipped.Load()
		s.wall.skip(skipped, reading-skipped)
	}
	return reading - s.skipped.Load()
}

// Reading is one instant by a Source, and by the wall clock, which also counts a machine's sleep.
type Reading struct{ Steady, Wall int64 }

// Read is Exact, with the wall clock. Its Wall means something only beside another Reading's.
func (s *Source) Read() Reading {
	if s.custom == nil {
		t := time.Now()
		return Reading{min(max(int64(t.Sub(s.origin)), 0), state.Horizon), t.UnixNano()}
	}
	now := s.Exact()
	if s.wall.read == nil {
		return Reading{now, now}
	}
	return Reading{now, s.wall.read().UnixNano()}
}
