package weirredis_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/weir/weir/contrib/weirredis"
	"github.com/weir/weir/engine"
)

const ms = time.Millisecond

func drawOf(c engine.Check, at time.Duration, most, lot int64) *engine.Call {
	c.ID, c.Cost = c.Algorithm, most
	return &engine.Call{Op: engine.OpDraw, Now: newClock().Now().Add(at), Checks: []engine.Check{c}, Lot: lot, Hold: 100 * ms}
}

func TestDraw(t *testing.T) {
	t.Parallel()
	type step struct {
		at               time.Duration
		most, lot        int64
		drawn, remaining int64
		lasts, retry     time.Duration
		back             int64 // handed back afterwards, one at a time
	}
	second := func(t time.Time) (start, end time.Time) {
		return t.Truncate(time.Second), t.Truncate(time.Second).Add(time.Second)
	}
	windowSteps := []step{
		{0, 40, 1, 40, 60, 100 * ms, 0, 0},
		{950*ms + 1, 90, 7, 56, 4, 50*ms - 1, 50 * ms, 3},
		{960 * ms, 90, 8, 0, 7, 0, 40 * ms, 0},
		{1000 * ms, 200, 1, 100, 0, 100 * ms, time.Second, 0},
	}
	store, err := weirredis.NewStore(oneServer(t), weirredis.WithTimeout(patience))
	require.NoError(t, err)
	for _, tc := range []struct {
		check engine.Check
		steps []step
	}{
		{engine.Check{Algorithm: "token-bucket"}, []step{
			{0, 95, 95, 0, 100, 0, 0, 0},       // 10 drain in the hold, and are not charged without a draw
			{0, 20, 1, 20, 70, 100 * ms, 0, 0}, // raised to 10
			{0, 20, 1, 20, 50, 100 * ms, 0, 0}, // already above it
			{0, 90, 8, 48, 2, 100 * ms, 60 * ms, 0},
			{10 * ms, 90, 8, 0, 3, 0, 50 * ms, 0},
			{950 * ms, 200, 1, 90, 0, 100 * ms, 10 * ms, 0},
			{time.Minute + 1, 200, 1, 89, 0, 100 * ms, time.Microsecond, 0}, // the hold ends in a later microsecond
		}},
		{engine.Check{Algorithm: "fixed-window"}, windowSteps},
		{engine.Check{Algorithm: "calendar", Calendar: second}, windowSteps},
		{engine.Check{Algorithm: "sliding-window", Slots: 3}, []step{
			{0, 40, 1, 40, 60, 100 * ms, 0, 0},
			{600 * ms, 90, 7, 56, 4, 66666 * time.Microsecond, 733334 * time.Microsecond, 3},
			{1400 * ms, 90, 1, 47, 0, 100 * ms, 266667 * time.Microsecond, 0},
		}},
	} {
		tc.check.N, tc.check.Burst, tc.check.Period = 100, 100, time.Second
		for i, want := range tc.steps {
			call := drawOf(tc.check, want.at, want.most, want.lot)
			require.NoError(t, store.Do(t.Context(), call))
			c := &call.Checks[0]
			got := step{want.at, want.most, want.lot, call.Drawn, c.Remaining, call.Lasts, c.RetryAfter, want.back}
			require.Equal(t, want, got, "%s, step %d", c.Algorithm, i)
			for range want.back {
				back := *c
				back.Cost = -1
				require.NoError(t, store.Do(t.Context(), &engine.Call{Op: engine.OpSettle, Now: call.Now, Checks: []engine.Check{back}}))
			}
		}
	}
}

func TestDrawFailsWithoutAVerdict(t *testing.T) {
	t.Parallel()
	client := oneServer(t)
	store, err := weirredis.NewStore(client, weirredis.WithTimeout(patience))
	require.NoError(t, err)
	bucket := engine.Check{Algorithm: "token-bucket", N: 100, Burst: 100, Period: time.Second}
	require.ErrorContains(t, store.Do(t.Context(), drawOf(bucket, 0, 10, 0)), "positive lot")
	require.ErrorContains(t, store.Do(t.Context(), drawOf(engine.Check{Algorithm: "sliding-log"}, 0, 10, 1)), "cannot be drawn from")
	require.NoError(t, store.Do(t.Context(), drawOf(bucket, 0, 200, 1)))

	require.NoError(t, client.Close())
	call := drawOf(bucket, 0, 200, 1)
	require.Error(t, store.Do(t.Context(), call))
	require.Zero(t, call.Drawn)
}
