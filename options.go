package weir

import (
	"fmt"

	"github.com/weir/weir/internal/clock"
)

// Option configures a limiter.
type Option func(*config) error

type config struct {
	clock         clock.Clock
	maxKeys       int
	allowWhenFull bool
}

func newConfig(opts []Option) (config, error) {
	var cfg config
	for _, opt := range opts {
		if opt == nil {
			continue
		}
		if err := opt(&cfg); err != nil {
			return cfg, fmt.Errorf("weir: %w", err)
		}
	}
	return cfg, nil
}

// WithClock sets the source of time. The default is the wall time at New plus
// the monotonic time since. After a Clock steps back, time stands still until
// it has caught up. Time ends 40 years after what the Clock says at New, so a Clock
// that reads the zero time.Time is an error. One that reads Unix time 0 may be set
// to the present later.
func WithClock(c Clock) Option {
	return func(cfg *config) error {
		if err := clock.Check(c); err != nil {
			return err
		}
		cfg.clock = c
		return nil
	}
}

// WithMaxKeys bounds the keys held at once. The default is 1<<24 keys or about
// 2 GiB, whichever comes first. No key is evicted while its usage counts, so at
// the bound a new key is denied with ErrTableFull.
func WithMaxKeys(n int) Option {
	return func(cfg *config) error {
		if n < 1 {
			return fmt.Errorf("WithMaxKeys needs at least 1 key, got %d", n)
		}
		cfg.maxKeys = n
		return nil
	}
}

// WithAllowWhenFull lets new keys that do not fit pass untracked, and so
// unlimited, instead of denying them.
func WithAllowWhenFull() Option {
	return func(cfg *config) error {
		cfg.allowWhenFull = true
		return nil
	}
}
