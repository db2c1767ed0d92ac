package bench

import (
	"testing"
	"time"

	juju "github.com/juju/ratelimit"
	"github.com/weir/weir"
	"github.com/weir/weir/bench/internal/impl"
	"github.com/stretchr/testify/require"
	uber "go.uber.org/ratelimit"
)

// BenchmarkSingle measures limiters with no key, each through one func value.
func BenchmarkSingle(b *testing.B) {
	run := func(name string, deny bool, allow func() bool) {
		b.Run("impl="+name+"/path="+pathName(deny), func(b *testing.B) {
			allow() // uses up a denying limit
			granted := 0
			for b.Loop() {
				if allow() {
					granted++
				}
			}
			reportCalls(b, b.N, granted, deny)
		})
	}
	single := func(limit weir.Limit, opts ...weir.Option) func() bool {
		s, err := weir.NewSingle(limit, opts...)
		require.NoError(b, err)
		return s.Allow
	}

	for _, limit := range []weir.Limit{impl.Granting(), impl.Denying()} {
		deny := limit == impl.Denying()
		run("weir", deny, single(limit))

		clock := weir.NewCoarseClock(time.Millisecond)
		run("weir-coarse", deny, single(limit, weir.WithClock(clock)))
		clock.Stop()

		run("xrate", deny, impl.NewXRate(limit).Allow)

		bucket := juju.NewBucket(limit.Period()/time.Duration(limit.N()), limit.Burst())
		run("juju", deny, func() bool { return bucket.TakeAvailable(1) == 1 })
	}

	// uber's limiter sleeps instead of denying; at this rate it never has to.
	pacer := uber.New(1e9)
	run("uber", false, func() bool { return !pacer.Take().IsZero() })

	// A warm-up has no burst, so two calls in one tick of the clock must queue.
	warm, err := weir.NewSingle(weir.WarmUp(1e9, time.Second, time.Millisecond))
	require.NoError(b, err)
	run("weir-warm-up", false, func() bool { return warm.Reserve(1, time.Hour).Allowed })
}
