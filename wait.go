package weir

import (
	"context"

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
			return s.awaitTurn(ctx, key, d)
		case d.status != state.Limited || d.RetryAfter == Never:
			return d, d.Err()
		case s.limit.Load().spec.Books():
			// Reserve counted from the deadline. Report the wait from now.
			d.RetryAfter += left
			return d, sleep.TooLate(ErrLimited, d.RetryAfter, left)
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

// awaitTurn sleeps until a grant is due, or gives it back.
func (s *shards) awaitTurn(ctx context.Context, key string, d Decision) (Decision, error) {
	if d.Delay == 0 {
		return d, nil
	}
	if err := sleep.For(ctx, d.Delay); err != nil {
		s.vacate(key, &d)
		return Decision{}, err
	}
	// The balance at booking is stale: the queue has drained, and others may have joined it.
	balance := s.decide(key, state.Op{Mode: state.Peek})
	d.Remaining = balance.Remaining
	d.ResetAfter = balance.ResetAfter
	d.Delay = 0
	return d, nil
}
