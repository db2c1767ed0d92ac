package weir

import (
	"errors"
	"math"
	"time"

	"github.com/weir/weir/internal/spec"
	"github.com/weir/weir/internal/state"
)

// Never is the RetryAfter of a call that waiting will not help.
const Never = time.Duration(math.MaxInt64)

// The causes of a denial.
var (
	// ErrLimited means that the key has no room for the cost.
	ErrLimited = errors.New("weir: rate limit exceeded")
	// ErrTooCostly means that the cost is more than the limit ever grants at once.
	ErrTooCostly = errors.New("weir: cost is more than the limit grants at once")
	// ErrTableFull means that the key is new and the limiter holds all the keys it may.
	ErrTableFull = errors.New("weir: no room for a new key")
	// ErrInvalid means a bad argument, such as a negative cost or a key over 4,096 bytes.
	// Only a Decision gives it bare. Other errors wrap it and name the cause: use errors.Is.
	ErrInvalid = errors.New("weir: invalid argument")
)

// Decision is a limiter's answer.
type Decision struct {
	Allowed bool
	status  state.Status
	// open marks a grant that Settle has yet to see.
	open bool
	// stamp is the low half of the grant's resets.Stamp. That fits in padding, and a
	// larger Decision makes Take slower.
	stamp uint32

	// Remaining is the whole units left, after the charge if there was one.
	Remaining int64
	// RetryAfter is, for a denial, the shortest wait after which the same call
	// passes if nothing else is granted meanwhile, or Never.
	RetryAfter time.Duration
	// ResetAfter is the time until nothing counts against the key any more.
	ResetAfter time.Duration
	// Delay is how long the caller of Reserve must wait before it acts.
	Delay time.Duration

	charged int64
	receipt state.Receipt
	meter   *spec.Meter
}

// Err returns nil for a grant, and otherwise ErrLimited, ErrTooCostly,
// ErrTableFull or ErrInvalid.
func (d Decision) Err() error {
	switch {
	case d.Allowed:
		return nil
	case d.status == state.TooCostly:
		return ErrTooCostly
	case d.status == state.Full:
		return ErrTableFull
	case d.status == state.Invalid:
		return ErrInvalid
	}
	return ErrLimited
}

func (s *shards) decide(key string, op state.Op) (d Decision) {
	if len(key) > maxKeyLen {
		return Decision{status: state.Invalid, RetryAfter: Never}
	}
	k := s.table.Key(key)
	if op.Cost < 0 {
		balance, _, _ := s.do(k, state.Op{Mode: state.Peek})
		return Decision{
			status: state.Invalid, RetryAfter: Never,
			Remaining: balance.Remaining, ResetAfter: time.Duration(balance.ResetAfter),
		}
	}
	stamp := s.resets.Now()
	out, receipt, r := s.do(k, op)
	if out.Status == state.Full && s.allowWhenFull {
		return Decision{Allowed: true}
	}
	d.Allowed = out.Status == state.Granted
	d.Remaining = out.Remaining
	d.RetryAfter = time.Duration(out.RetryAfter)
	d.ResetAfter = time.Duration(out.ResetAfter)
	d.Delay = time.Duration(receipt.Delay)
	d.status = out.Status
	if d.Allowed && op.Mode == state.Take {
		d.open = true
		d.charged = op.Cost
		d.receipt = receipt
		d.meter = &r.Meter
		d.stamp = uint32(stamp)
	}
	return d
}

func (s *shards) reserve(key string, n int64, maxWait time.Duration) Decision {
	return s.decide(key, state.Op{Cost: n, MaxWait: int64(max(maxWait, 0))})
}
