package admit

import (
	"context"
	"fmt"
	"time"

	"github.com/weir/weir"
	"github.com/weir/weir/internal/pace"
	"github.com/weir/weir/internal/verdict"
)

// NewGate returns the gate of a client's calls, which are charged to l unless that is nil.
// With firstAlone, a new key's first call goes alone, to hear the server's advice.
func NewGate(l *weir.Limiter[string], maxWait time.Duration, firstAlone bool) *pace.Gate {
	c := pace.Config{MaxWait: maxWait, FirstAlone: firstAlone, ErrLimited: weir.ErrLimited, ErrInvalid: weir.ErrInvalid}
	if l != nil {
		c.Limiter = clientLimiter{l}
	}
	return pace.New(c)
}

// clientLimiter implements pace.Limiter.
type clientLimiter struct{ limiter *weir.Limiter[string] }

func (c clientLimiter) Wait(ctx context.Context, key string) (refund func() error, err error) {
	d, err := c.limiter.Wait(ctx, key, 1)
	return func() error { return c.limiter.Settle(key, &d, 0) }, err
}

func (c clientLimiter) Delay(key string, ahead int64) (time.Duration, error) {
	limit := c.limiter.Limit()
	if limit.N() == 0 {
		return 0, nil
	}
	d := c.limiter.Peek(key, 1)
	step := int64(1) // the units that come back together
	switch limit.Algorithm() {
	case verdict.TokenBucket:
	case verdict.LeakyBucket:
		if ahead >= limit.Burst() {
			return 0, fmt.Errorf("%w: the leaky bucket's queue is full", weir.ErrLimited)
		}
		d.Remaining = 0
	default:
		step = limit.N()
	}
	if d.RetryAfter == weir.Never {
		return 0, nil
	}
	// The head of the line may have booked its unit already.
	missing := max(ahead-1-d.Remaining, 0) / step * step
	wait := float64(d.RetryAfter) + float64(missing)*float64(limit.Period())/float64(limit.N())
	return time.Duration(min(wait, 1<<62)), nil
}
