package spec

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/weir/weir/internal/calendar"
	"github.com/weir/weir/internal/clock"
	"github.com/weir/weir/internal/state"
)

func meterAtMidnight(t *testing.T, limit Limit) *Meter {
	t.Helper()
	b := Builder{Wall: clock.FixedWall(time.Date(2030, 1, 1, 0, 0, 0, 0, time.UTC))}
	r, err := b.Meter(limit, Cycle{})
	require.NoError(t, err)
	return r
}

// Each key is charged at one instant, and then asked at times around it and around those at which
// its answers change. Wherever a time that is behind is not doubted, it must give the true answer.
func TestATimeThatIsNotDoubtedGivesTheTrueAnswer(t *testing.T) {
	for name, limit := range map[string]Limit{
		"token":    {Algorithm: TokenBucket, N: 4, Period: day, Burst: 4},
		"leaky":    {Algorithm: LeakyBucket, N: 4, Period: day, Burst: 4},
		"fixed":    {Algorithm: FixedWindow, N: 4, Period: day},
		"sliding":  {Algorithm: SlidingWindow, N: 4, Period: day, Slots: 4},
		"calendar": {Algorithm: Calendar, N: 4, Unit: calendar.Day},
	} {
		t.Run(name, func(t *testing.T) {
			for used := uint64(1); used <= 4; used++ {
				for cost := range int64(5) {
					checkDoubts(t, meterAtMidnight(t, limit), used, state.Op{Cost: cost, Mode: state.Peek})
					checkDoubts(t, meterAtMidnight(t, limit), used, state.Op{Cost: cost, Mode: state.Peek, MaxWait: 1})
				}
			}
		})
	}
}

func checkDoubts(t *testing.T, r *Meter, used uint64, op state.Op) {
	t.Helper()
	const charged = int64(day)
	s := state.State{Head: new(uint64), Cells: make([]uint64, r.Shape().Cells)}
	*s.Head = r.Import(s.Cells, charged, []state.Entry{{At: charged, Num: used, Den: 1}})
	for turn := charged; turn <= 3*charged; turn += charged / 4 {
		for _, after := range []int64{0, 1, clock.Lag - 1, clock.Reach - 1, int64(time.Hour)} {
			now := turn + after
			want, _ := r.Take(s, *s.Head, now, op)
			for _, behind := range []int64{1, clock.Lag, clock.Reach} {
				doubted := r.Doubts(*s.Head, now-behind, op)
				if after == int64(time.Hour) && op.MaxWait == 0 {
					require.False(t, doubted, "nothing changes near %v", time.Duration(now))
				}
				if doubted {
					continue
				}
				got, _ := r.Take(s, *s.Head, now-behind, op)
				where := []any{"%d used, cost %d, at %v less %d ns", used, op.Cost, time.Duration(now), behind}
				require.Equal(t, want.Status == state.Granted, got.Status == state.Granted, where...)
				if op.MaxWait > 0 && r.IsBucket() {
					require.Equal(t, want.Status, got.Status, where...) // a full queue fails a Wait
				}
				if behind <= clock.Lag {
					require.Equal(t, want.Remaining, got.Remaining, where...)
				}
			}
		}
	}
}

func TestAlgorithmsThatStoreTimesDoubtEveryTime(t *testing.T) {
	for _, limit := range []Limit{
		{Algorithm: SlidingLog, N: 4, Period: day},
		{Algorithm: Paced, N: 4, Unit: calendar.Day},
	} {
		assert.True(t, meterAtMidnight(t, limit).Doubts(state.First, int64(time.Hour), state.Op{Cost: 1}))
	}
}
