package weirredis_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/weir/weir/engine"
)

func TestPacedGoesDirectUnderAdvances(t *testing.T) {
	t.Parallel()
	clock, p := newClock(), plan(t, "name: n, weighted: true, limit: paced 1000000/day ahead=31d")
	e := newReplica(t, p, engine.WithClock(clock), withStore(t, oneServer(t)), engine.WithAdvance(0))
	for i := range int64(300) {
		require.Equal(t, 999_999-i, e.take(costing(1)).Remaining)
		clock.pass(100 * time.Microsecond)
	}
	require.Zero(t, e.Stats().Local)
}

// With more units than microseconds, the rounding of a step is at its largest.
func TestPacedAgreesOnHugeBudgets(t *testing.T) {
	t.Parallel()
	const n = 1_000_000_000_000
	clock, p := newClock(), plan(t, "name: n, weighted: true, limit: paced 1000000000000/day ahead=0")
	here, there := newReplica(t, p, engine.WithClock(clock)), newReplica(t, p, engine.WithClock(clock), withStore(t, oneServer(t)))
	h := &history{t: t}
	for _, cost := range []int64{n / 2, n - 1000, n - 2, n - 1} {
		for _, e := range []replica{here, there} {
			require.NoError(t, e.Reset(t.Context(), costing(0), "n"))
			res := e.take(costing(cost))
			require.NoError(t, e.Settle(t.Context(), &res, n/100))
		}
		for range 2 {
			h.agree(here.take(costing(n/3)), there.take(costing(n/3)))
		}
	}
}
