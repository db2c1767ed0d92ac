package weir

import (
	"context"
	"time"

	"github.com/weir/weir/internal/sleep"
	"github.com/weir/weir/internal/state"
)

func (s *shards) wait(ctx context.Context, key string, n int64) (Decision, error) {
	if err := ctx.Err(); err != nil {
		return Decision{}, err
	}
	isFirst := false
	for {
		left := sleep.Left(ctx)
		d := s.book(key, n, left)
		switch {
		case d.Allowed:
			vacate := func(d Decision) { s.vacate(key, &d) }
			return awaitTurn(ctx, d, vacate, func() Decision { return s.decide(key, state.Op{Mode: state.Peek}) })
		case d.status != state.Limited || d.RetryAfter == Never:
			return d, d.Err()
		case s.limit.Load().spec.Books():
			return bookedTooLate(d, left)
		case d.RetryAfter > left:
			return d, sleep.TooLate(ErrLimited, d.RetryAfter, left)
		}
		if !isFirst {
			leave, err := s.lineUp(ctx, key, n)
			if err != nil {
				return Decision{}, err
			}
			defer leave()
			isFirst = true
			continue
		}
		if err := sleep.For(ctx, d.RetryAfter); err != nil {
			return Decision{}, err
		}
	}
}

// bookedTooLate is Wait's answer when a bucket has no turn within the time left.
func bookedTooLate(d Decision, left time.Duration) (Decision, error) {
	// Reserve counted from the deadline. Report the wait from now.
	d.RetryAfter += left
	return d, sleep.TooLate(ErrLimited, d.RetryAfter, left)
}

// awaitTurn sleeps until a grant is due, or gives it back.
func awaitTurn(ctx context.Context, d Decision, vacate func(Decision), peek func() Decision) (Decision, error) {
	if d.Delay == 0 {
		return d, nil
	}
	if err := sleep.For(ctx, d.Delay); err != nil {
		vacate(d)
		return Decision{}, err
	}
	// The balance at booking is stale: the queue has drained, and others may have joined it.
	balance := peek()
	d.Remaining = balance.Remaining
	d.ResetAfter = balance.ResetAfter
	d.Delay = 0
	return d, nil
}
