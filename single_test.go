package weir_test

import (
	"cmp"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/weir/weir"
)

func TestSingleAllocatesNothing(t *testing.T) {
	// Some limits grant most of the calls, and the others deny them.
	limits := append(algorithms(10_000, time.Hour), algorithms(1, time.Hour)...)
	for _, limit := range append(limits, weir.WarmUp(1e9, sec, ms), weir.WarmUp(1, time.Hour, time.Hour)) {
		single, err := weir.NewSingle(limit)
		require.NoError(t, err)
		var failed error
		assert.Zero(t, testing.AllocsPerRun(50, func() {
			single.Allow()
			single.AllowN(2)
			single.Peek(1)
			taken, booked := single.Take(1), single.Reserve(1, sec)
			_, err := single.Wait(t.Context(), 0)
			failed = cmp.Or(failed, err, single.Settle(&booked, 0), single.Settle(&taken, 2), single.Charge(1))
		}), limit)
		assert.NoError(t, failed)
	}
}

func TestSingleGivesRacingCallersExactlyTheLimit(t *testing.T) {
	for _, limit := range algorithms(100, time.Hour) {
		onSingle(t, limit, func(t *testing.T, s scene) {
			var granted atomic.Int64
			race(func(int) {
				for range 4 {
					if s.spend() {
						granted.Add(1)
					}
				}
			})
			assert.EqualValues(t, 100, granted.Load())
		})
	}
}

func TestNewSingleNamesTheCause(t *testing.T) {
	refused := func(cause string, limit weir.Limit, opts ...weir.Option) {
		t.Helper()
		single, err := weir.NewSingle(limit, opts...)
		assert.ErrorContains(t, err, cause, limit)
		assert.Nil(t, single)
	}
	refused("zero Limit", weir.Limit{})
	refused("period", weir.WarmUp(1, 0, sec))
	refused("negative", weir.WarmUp(-1, sec, sec))
	refused("warmup", weir.WarmUp(1, sec, -1))
	refused("WithClock", weir.FixedWindow(1, sec), weir.WithClock(nil))
}
