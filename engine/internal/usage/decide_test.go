package usage

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/weir/weir/engine/internal/plan"
	"github.com/weir/weir/internal/calendar"
	"github.com/weir/weir/internal/clock"
	"github.com/weir/weir/internal/spec"
	"github.com/weir/weir/internal/state"
	"github.com/weir/weir/internal/table"
)

// A key is asked at times just before those at which its answer changes.
func TestPassStopsWhereTheClockIsDoubted(t *testing.T) {
	const day = 24 * time.Hour
	for name, limit := range map[string]spec.Limit{
		"bucket":   {Algorithm: spec.TokenBucket, N: 1, Period: day, Burst: 4},
		"window":   {Algorithm: spec.FixedWindow, N: 4, Period: day},
		"calendar": {Algorithm: spec.Calendar, N: 4, Unit: calendar.Day},
	} {
		t.Run(name, func(t *testing.T) {
			builder := spec.Builder{Wall: clock.FixedWall(time.Date(2030, 1, 1, 0, 0, 0, 0, time.UTC))}
			meter, err := builder.Meter(limit, spec.Cycle{})
			require.NoError(t, err)
			head := meter.Import(nil, int64(day), []state.Entry{{At: int64(day), Num: 2, Den: 1}})
			passes := func(now, reach int64) bool {
				k := Check{Step: &plan.Step{Simple: true}, Cost: 1, word: table.Word{Meter: meter, Seen: head}}
				return pass([]Check{k}, now, reach) == 1
			}
			doubts := 0
			for _, before := range []int64{int64(time.Hour), 2 * clock.Reach, clock.Reach, clock.Lag, 1} {
				now := int64(2*day) - before
				doubted := meter.Doubts(head, now, state.Op{Cost: 1})
				if doubted {
					doubts++
				}
				assert.Equal(t, !doubted, passes(now, clock.Reach), "%d ns before", before)
				assert.True(t, passes(now, 0), "by an exact clock, %d ns before", before)
			}
			assert.Positive(t, doubts)
		})
	}
}
