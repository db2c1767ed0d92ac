package overload

import (
	"context"
	"testing"
	"time"

	"github.com/failsafe-go/failsafe-go/adaptivelimiter"
	"github.com/platinummonkey/go-concurrency-limits/core"
	"github.com/platinummonkey/go-concurrency-limits/limit"
	"github.com/platinummonkey/go-concurrency-limits/limiter"
	"github.com/platinummonkey/go-concurrency-limits/strategy"
	"github.com/stretchr/testify/require"

	"github.com/weir/weir/engine"
	"github.com/weir/weir/internal/testing/overload"
)

// Every limiter has weir's default bounds and start. All else is its own default.
const least, start, most = 1, 100, 1000

type contender struct {
	name  string
	color string // in the plot, which leaves out those with none
	build func(*testing.T) overload.Limiter
}

var contenders = []contender{
	{"weir", "#0072b2", newWeir},
	{"failsafe-go", "#e69f00", newFailsafe},
	{"go-concurrency-limits, Gradient2", "#009e73", newGradient2},
	{"go-concurrency-limits, Vegas", "", newVegas},
}

func newWeir(t *testing.T) overload.Limiter {
	return overload.NewEngine(t, overload.Policy(engine.Rule{Limit: "in-flight auto"}))
}

// bubbleClock moves the clock of a synctest bubble.
type bubbleClock struct{ origin time.Time }

func (c bubbleClock) moveTo(now time.Duration) { time.Sleep(now - time.Since(c.origin)) }

type failsafe struct {
	adaptivelimiter.AdaptiveLimiter[any]
	clock bubbleClock
}

func newFailsafe(*testing.T) overload.Limiter {
	return failsafe{adaptivelimiter.NewBuilder[any]().WithLimits(least, most, start).Build(), bubbleClock{time.Now()}}
}

func (f failsafe) Acquire(now time.Duration, _, _ string) overload.Permit {
	f.clock.moveTo(now)
	permit, ok := f.TryAcquirePermit()
	if !ok {
		return nil
	}
	return failsafePermit{permit, f.clock}
}

type failsafePermit struct {
	permit adaptivelimiter.Permit
	clock  bubbleClock
}

// Release records a timeout too. Drop would hide its latency from the limiter.
func (p failsafePermit) Release(now time.Duration, _ bool) {
	p.clock.moveTo(now)
	p.permit.Record()
}

type netflix struct {
	limiter *limiter.DefaultLimiter
	clock   bubbleClock
}

func newGradient2(t *testing.T) overload.Limiter {
	queue := func(int) int { return 4 }
	rule, err := limit.NewGradient2Limit("", start, most, least, queue, 0.2, 600, limit.NoopLimitLogger{}, core.EmptyMetricRegistryInstance)
	require.NoError(t, err)
	return newNetflix(t, rule)
}

func newVegas(t *testing.T) overload.Limiter {
	return newNetflix(t, limit.NewDefaultVegasLimitWithLimit("", start, limit.NoopLimitLogger{}, core.EmptyMetricRegistryInstance))
}

// newNetflix has the windows of limiter.NewDefaultLimiterWithDefaults, which takes no rule.
func newNetflix(t *testing.T, rule core.Limit) overload.Limiter {
	l, err := limiter.NewDefaultLimiter(rule, 1e9, 1e9, 1e5, 100, strategy.NewSimpleStrategy(start), limit.NoopLimitLogger{}, core.EmptyMetricRegistryInstance)
	require.NoError(t, err)
	return netflix{l, bubbleClock{time.Now()}}
}

func (n netflix) Limit() int { return n.limiter.EstimatedLimit() }

func (n netflix) Acquire(now time.Duration, _, _ string) overload.Permit {
	n.clock.moveTo(now)
	listener, ok := n.limiter.Acquire(context.Background())
	if !ok {
		return nil
	}
	return netflixPermit{listener, n.clock}
}

type netflixPermit struct {
	listener core.Listener
	clock    bubbleClock
}

func (p netflixPermit) Release(now time.Duration, timedOut bool) {
	p.clock.moveTo(now)
	if timedOut {
		p.listener.OnDropped()
	} else {
		p.listener.OnSuccess()
	}
}
