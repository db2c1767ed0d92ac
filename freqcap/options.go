package freqcap

import (
	"fmt"
	"time"

	"github.com/weir/weir"
	"github.com/weir/weir/internal/clock"
)

// Option configures a Capper.
type Option func(*options) error

type options struct {
	clock     weir.Clock
	maxUsers  int
	retention seconds // forever without one
}

func newOptions(opts []Option) (options, error) {
	o := options{retention: forever}
	for _, opt := range opts {
		if opt == nil {
			continue
		}
		if err := opt(&o); err != nil {
			return o, err
		}
	}
	return o, nil
}

// WithClock sets the source of time, as weir.WithClock does.
func WithClock(c weir.Clock) Option {
	return func(o *options) error {
		if err := clock.Check(c); err != nil {
			return err
		}
		o.clock = c
		return nil
	}
}

// WithMaxUsers bounds the users held at once. The default is 1<<24 users or about 2 GiB. At the
// bound, a new user is refused every item that has a cap on it or above it.
func WithMaxUsers(n int) Option {
	return func(o *options) error {
		o.maxUsers = n
		if n < 1 {
			return fmt.Errorf("WithMaxUsers needs at least 1 user, got %d", n)
		}
		return nil
	}
}

// WithRetention forgets a user who has had no impression for d. Without it, a lifetime cap holds
// its users for good. New, Update and Put refuse a cap whose Per is longer than d.
func WithRetention(d time.Duration) Option {
	return func(o *options) error {
		if d <= 0 {
			return fmt.Errorf("WithRetention needs a positive time, got %v", d)
		}
		o.retention = wholeSeconds(d)
		return nil
	}
}
