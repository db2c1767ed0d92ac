// Package sleep waits under a context's deadline.
package sleep

import (
	"context"
	"fmt"
	"math"
	"time"
)

// Left returns the time until ctx's deadline, or the longest Duration.
func Left(ctx context.Context) time.Duration {
	if deadline, ok := ctx.Deadline(); ok {
		return max(time.Until(deadline), 0)
	}
	return math.MaxInt64
}

// For sleeps for d, or returns ctx's error if that ends first. A sleep that ends
// just as ctx does has succeeded.
func For(ctx context.Context, d time.Duration) error {
	start := time.Now()
	timer := time.NewTimer(d)
	defer timer.Stop()
	select {
	case <-timer.C:
	case <-ctx.Done():
		if time.Since(start) < d {
			return ctx.Err()
		}
	}
	return nil
}

// TooLate returns the error for a wait that would outlast the deadline. It
// matches both limited and context.DeadlineExceeded.
func TooLate(limited error, wait, left time.Duration) error {
	return fmt.Errorf("%w: the wait is %v with %v left: %w", limited, wait, left, context.DeadlineExceeded)
}
