// Package spec describes a limit, reads and writes its text form, and builds its rule.
package spec

import (
	"errors"
	"fmt"
	"math"
	"time"

	"github.com/weir/weir/atomicbucket"
	"github.com/weir/weir/internal/state"
	"github.com/weir/weir/ring"
)

// Algorithm names a kind of limit, as the text form does.
type Algorithm string

// The algorithms.
const (
	TokenBucket   Algorithm = "token-bucket"
	LeakyBucket   Algorithm = "leaky-bucket"
	FixedWindow   Algorithm = "fixed-window"
	SlidingWindow Algorithm = "sliding-window"
	SlidingLog    Algorithm = "sliding-log"
	WarmUp        Algorithm = "warm-up"
)

// Spec is a limit's parameters. It may be invalid: Rule finds out.
type Spec struct {
	Algorithm Algorithm
	N         int64
	Period    time.Duration
	// Option is the burst, the capacity, the slots or the warm-up in
	// nanoseconds, and 0 for the algorithms that have none.
	Option int64
}

// Books reports whether the algorithm can grant a turn in the future.
func (s Spec) Books() bool {
	return s.Algorithm == TokenBucket || s.Algorithm == LeakyBucket || s.Algorithm == WarmUp
}

// Largest returns the most that an unused key has room for.
func (s Spec) Largest() int64 {
	if s.Algorithm == TokenBucket || s.Algorithm == LeakyBucket {
		return s.Option
	}
	return s.N
}

// Family returns what may not change if usage is to be kept. Usage converts
// between any two limits of one family.
func (s Spec) Family() Spec {
	if s.Books() {
		return Spec{Algorithm: s.Algorithm}
	}
	s.N = 0
	return s
}

// Rule builds the limit's arithmetic, for times counted from origin.
func (s Spec) Rule(origin time.Time) (rule state.Rule, err error) {
	switch s.Algorithm {
	case TokenBucket:
		rule, err = atomicbucket.Token(s.N, s.Period, s.Option)
	case LeakyBucket:
		rule, err = atomicbucket.Leaky(s.N, s.Period, s.Option)
	case FixedWindow:
		rule, err = ring.Fixed(s.N, s.Period, origin)
	case SlidingWindow:
		// Clamped, so that a huge count cannot wrap into range in a 32-bit int.
		rule, err = ring.Sliding(s.N, s.Period, int(min(max(s.Option, math.MinInt32), math.MaxInt32)), origin)
	case SlidingLog:
		rule, err = ring.Log(s.N, s.Period)
	case WarmUp:
		rule, err = atomicbucket.WarmUp(s.N, s.Period, time.Duration(s.Option))
	default:
		return nil, errors.New("the zero Limit is invalid: use ParseLimit, TokenBucket or another constructor")
	}
	if err != nil {
		return nil, fmt.Errorf("limit %q: %w", s, err)
	}
	return rule, nil
}
