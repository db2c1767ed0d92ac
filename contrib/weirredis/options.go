package weirredis

import (
	"fmt"
	"strings"
	"time"

	"github.com/weir/weir/engine"
)

// Option configures a Store. Of WithFailOpen, WithFailClosed and WithLocalFallback,
// the last one given holds. With none of them, each replica allows its share of what a key
// had left during an outage. Under all of them, what was granted is charged when the server returns.
type Option func(*options) error

type options struct {
	timeout, lease time.Duration
	prefix         string
	fallback       engine.Fallback
	replicas       int
}

func newOptions(opts []Option) (options, error) {
	o := options{timeout: 500 * time.Millisecond, lease: 30 * time.Second, prefix: "weir", fallback: engine.FallbackShare}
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

// WithTimeout sets the longest that a call waits for the server, whatever the
// client's own timeouts. The default is 500 ms.
func WithTimeout(d time.Duration) Option {
	return func(o *options) error {
		o.timeout = d
		if d <= 0 {
			return fmt.Errorf("WithTimeout needs a positive time, got %v", d)
		}
		return nil
	}
}

// WithPrefix sets what every key starts with. The default is "weir". Engines share
// usage if they share a prefix.
func WithPrefix(prefix string) Option {
	return func(o *options) error {
		o.prefix = prefix
		if strings.ContainsAny(prefix, "{}") {
			return fmt.Errorf("WithPrefix needs a prefix with no braces, which would pick the Cluster slot, got %q", prefix)
		}
		return nil
	}
}

// WithLease sets how long a dead replica's in-flight slots stay taken. A live one
// renews its slots three times in that span, until Finish. The default is 30 s.
func WithLease(d time.Duration) Option {
	return func(o *options) error {
		o.lease = d
		if d < 10*time.Millisecond || d > 24*time.Hour {
			return fmt.Errorf("WithLease needs a time from 10ms to 24h, got %v", d)
		}
		return nil
	}
}

// WithFailOpen allows requests during an outage of the server, but for keys known to be
// out of units. Overload and a caller's own deadline are no outage:
// under every fallback they end in a denial.
func WithFailOpen() Option { return withFallback(engine.FallbackAllow, 0) }

// WithFailClosed denies every request while the server fails.
func WithFailClosed() Option { return withFallback(engine.FallbackDeny, 0) }

// WithLocalFallback enforces 1/replicas of each limit in this process while the
// server fails.
func WithLocalFallback(replicas int) Option { return withFallback(engine.FallbackLocal, replicas) }

func withFallback(f engine.Fallback, replicas int) Option {
	return func(o *options) error {
		o.fallback, o.replicas = f, replicas
		if f == engine.FallbackLocal && replicas < 1 {
			return fmt.Errorf("WithLocalFallback needs at least 1 replica, got %d", replicas)
		}
		return nil
	}
}
