package table

import (
	"fmt"
	"math"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/weir/weir/internal/state"
)

func TestLogSurvivesTheLifeCounterWrapping(t *testing.T) {
	f := newFixture(t, "sliding-log 1/m", 1)
	f.shards[0].lives = math.MaxUint32 - 8
	for range 16 {
		require.Equal(t, state.Granted, f.take("a", 1).Status)
		require.Equal(t, state.Limited, f.take("a", 1).Status)
		f.delete("a")
	}
}

func TestPeekIsNotShutOutByItsOwnKey(t *testing.T) {
	f := newFixture(t, "fixed-window 5/m", 1)
	require.True(t, f.sweepIfDue())
	k := f.Key("a")
	missed := f.Find(k)
	f.take("a", 1)
	missed.a = f.array(k.class(), k.shard())
	out, _ := f.absent(k, missed, state.Op{Cost: 1, Mode: state.Peek})
	require.Equal(t, state.Retry, out.Status)
}

func TestLongerLogMustFitTheBytes(t *testing.T) {
	f := newFixture(t, "sliding-log 10/m", 0)
	f.maxBytes = 1 << 20
	for i := range 100 {
		f.take(fmt.Sprint(i), 1)
	}
	require.True(t, f.Holds(f.ruleFor(t, 1000)))
	require.False(t, f.Holds(f.ruleFor(t, 10000)))
	f.time.now += time.Minute
	require.True(t, f.Holds(f.ruleFor(t, 10000)), "idle keys do not count")
}
