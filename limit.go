package weir

import (
	"fmt"
	"math"
	"time"

	"github.com/weir/weir/internal/spec"
)

// Limit is an algorithm and its parameters. Limits are comparable, and the zero
// Limit is invalid. The constructors check nothing: New reports a limit that is
// out of range.
type Limit struct{ spec spec.Limit }

// TokenBucket grants at most burst + n*T/per units in any span T. A key starts
// with burst units, and regains them continuously.
func TokenBucket(n int64, per time.Duration, burst int64) Limit {
	return Limit{spec.Limit{Algorithm: spec.TokenBucket, N: n, Period: per, Burst: burst}}
}

// PerSecond is a TokenBucket that regains rate units a second. A fraction such as 2.5 or
// 1.0/3 is exact, and any other rate is kept to a part in a billion. A rate of 0 grants
// nothing. +Inf, and math.MaxFloat64 as in x/time/rate, give Unlimited. New refuses NaN, a
// negative rate, and one under a unit in 3,660 days or over 1e10.
func PerSecond(rate float64, burst int64) Limit { return Limit{spec.PerSecond(rate, burst)} }

// Unlimited grants any cost at once, charges nothing and adds no key. Its N and Burst, and
// every Remaining, are math.MaxInt64. SetLimit can change any limit to it. Earlier usage then
// runs out as usual, and what is left counts again when the limit comes back.
func Unlimited() Limit { return Limit{spec.NoLimit()} }

// LeakyBucket spaces grants evenly: one of cost c holds the outlet for c*per/n.
// Take passes only when the outlet is free. Reserve and Wait queue for it, up to
// capacity units with the one in service.
func LeakyBucket(n int64, per time.Duration, capacity int64) Limit {
	return Limit{spec.Limit{Algorithm: spec.LeakyBucket, N: n, Period: per, Burst: capacity}}
}

// FixedWindow grants at most n units in each window of length per, counted from
// the Unix epoch. Up to 2n can pass in a moment across the edge of a window.
func FixedWindow(n int64, per time.Duration) Limit {
	return Limit{spec.Limit{Algorithm: spec.FixedWindow, N: n, Period: per}}
}

// SlidingWindow grants at most n units in any span per. It counts in 1 to 64
// sub-windows, and so holds a unit for up to per/slots too long.
func SlidingWindow(n int64, per time.Duration, slots int) Limit {
	return Limit{spec.Limit{Algorithm: spec.SlidingWindow, N: n, Period: per, Slots: spec.Slots(int64(slots))}}
}

// SlidingLog grants exactly n units in any span per. It keeps 8 bytes for each unit
// that a key holds, and a brief lock on the key.
func SlidingLog(n int64, per time.Duration) Limit {
	return Limit{spec.Limit{Algorithm: spec.SlidingLog, N: n, Period: per}}
}

// WarmUp spaces grants evenly, at a third of the rate when cold and at n every
// per after warmup of steady use. Idle time cools it down. A grant's cost delays
// the caller after it, so any cost passes. It takes a lock, never refunds, and
// is for Single only.
func WarmUp(n int64, per, warmup time.Duration) Limit {
	return Limit{spec.Limit{Algorithm: spec.WarmUp, N: n, Period: per, Warmup: warmup}}
}

// ParseLimit reads "[algorithm] n/period [option=value]", in any letter case:
//
//	100/s
//	token-bucket 100/s burst=20
//	leaky-bucket 50/s capacity=10
//	fixed-window 1000/h
//	sliding-window 600/minute slots=12
//	sliding-log 2/10s
//	warm-up 100/s warmup=5s
//	2.5/s
//	unlimited
//
// A bucket or warm-up takes a decimal n, exactly: 2.5/s is 5/2s, with a default burst
// of 3. Windows and the log need a whole n.
//
// A period is a Go duration, or ms, s, m, h or d: bare, counted or spelt out.
// The defaults are the token bucket, a burst or capacity of n, and 10 slots. A
// limit that New would refuse for its range is an error here too.
func ParseLimit(text string) (Limit, error) {
	s, err := spec.Parse(text, spec.InLimiter)
	if err == nil {
		_, err = new(spec.Builder).Meter(s, spec.Cycle{})
	}
	if err != nil {
		return Limit{}, fmt.Errorf("weir: %w", err)
	}
	return Limit{s}, nil
}

// Algorithm returns the algorithm's name in the text form, such as "token-bucket".
func (l Limit) Algorithm() string { return l.spec.Algorithm.String() }

// N returns the units allowed in each Period.
func (l Limit) N() int64 {
	if l == Unlimited() {
		return math.MaxInt64
	}
	return l.spec.N
}

// Period returns the time over which N units are allowed.
func (l Limit) Period() time.Duration { return l.spec.Period }

// Burst returns a token bucket's burst, a leaky bucket's capacity, and N for the
// other algorithms.
func (l Limit) Burst() int64 {
	if l == Unlimited() {
		return math.MaxInt64
	}
	return l.spec.Quota()
}

// Slots returns a sliding window's number of sub-windows, and 0 for the other
// algorithms.
func (l Limit) Slots() int { return int(l.spec.Slots) }

// String returns the text form, with the algorithm and its option in full.
func (l Limit) String() string { return l.spec.String() }

// MarshalText returns the text form, or an error if the limit is invalid.
func (l Limit) MarshalText() ([]byte, error) {
	if _, err := new(spec.Builder).Meter(l.spec, spec.Cycle{}); err != nil {
		return nil, fmt.Errorf("weir: %w", err)
	}
	return []byte(l.String()), nil
}

// UnmarshalText is ParseLimit. On an error it leaves l as it was.
func (l *Limit) UnmarshalText(text []byte) error {
	parsed, err := ParseLimit(string(text))
	if err == nil {
		*l = parsed
	}
	return err
}
