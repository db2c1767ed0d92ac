package replay

import (
	"math/rand/v2"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

func TestTimelineKeepsEveryRequestInItsStep(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	for gap := int64(1000); gap < int64(maxSpan/500); gap *= 3 {
		var line timeline
		times := []int64{1_700_000_000_123_456_789}
		for i := range 500 {
			line.at(times[i]).Allowed++
			times = append(times, times[i]+random.Int64N(gap))
		}
		got := line.finish()
		require.LessOrEqual(t, len(got.Steps), maxSteps)
		want := make([]Verdicts, len(got.Steps))
		for _, at := range times[:500] {
			want[time.Unix(0, at).Sub(got.Start)/got.Step].Allowed++
		}
		require.Equal(t, want, got.Steps)
	}
}

func TestTimelineIsNoFinerThanTheLog(t *testing.T) {
	var line timeline
	line.at(7e9).Allowed++
	line.at(9e9).Denied++
	require.Equal(t, Timeline{time.Unix(7, 0).UTC(), time.Second, []Verdicts{{1, 0}, {}, {0, 1}}}, line.finish())
}
