package adapt

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// shedding is a window in which half of the requests were refused.
func shedding(latency float64) window {
	return window{length: 1, samples: 1000, latency: latency, refused: 0.5}
}

// steady is a search that has found a baseline of 40 ms, at a limit of 100.
func steady() search {
	return search{limit: 100, least: 1, most: 1000, baseline: 0.04, trusted: true, dipGap: maxDipGap, untilDip: maxDipGap}
}

func TestADipTellsAQueueFromASlowerService(t *testing.T) {
	dipped := steady().after(shedding(0.12))
	require.InDelta(t, 60, dipped.limit, 0)

	queue := dipped.after(shedding(0.072))
	assert.InDelta(t, 36, queue.limit, 0)
	assert.InDelta(t, 0.04, queue.baseline, 0)

	slower := dipped.after(shedding(0.12))
	assert.InDelta(t, 127, slower.limit, 1e-9)
	assert.InDelta(t, 0.12, slower.baseline, 0)
}

func TestACalmWindowNeverLowersTheLimit(t *testing.T) {
	assert.InDelta(t, 100, steady().after(window{length: 1, samples: 100, latency: 0.4}).limit, 0)
}

func TestOnlySlowTimeoutsLowerTheLimit(t *testing.T) {
	w := window{length: 1, samples: 100, latency: 0.04, timedOut: 0.9}
	assert.InDelta(t, 100, steady().after(w).limit, 0)
	w.latency = 0.06
	assert.InDelta(t, 60, steady().after(w).limit, 1e-9)
}

func TestTheLimitStaysInItsBounds(t *testing.T) {
	s := steady()
	s.least = 90
	s.most = 110
	assert.InDelta(t, 90, s.after(shedding(1)).limit, 0)
	assert.InDelta(t, 110, s.after(shedding(0.04)).limit, 0)
	assert.InDelta(t, 110, s.unblock(500).limit, 0)
}

func TestADipEndsIfItsSlotsNeverDrain(t *testing.T) {
	c := New(100, 1, 1000)
	c.control.search = steady().after(shedding(0.12))
	c.Refused(0, 80, 1)
	c.Refused(int64(time.Second), 80, 1)
	require.EqualValues(t, 60, c.Limit())
	c.Refused(int64(time.Second)+reviewEvery, 80, 1)
	assert.EqualValues(t, 100, c.Limit())
}

func TestTotalsMayWrapAround(t *testing.T) {
	const last = 1<<64 - 1
	from := reading{totals: totals{finished: last, nanos: last, refused: last}}
	to := reading{totals: totals{finished: 1, nanos: 4e9 - 1, refused: 1}, now: 1e9}
	assert.Equal(t, window{length: 1, samples: 2, latency: 2, refused: 0.5}, between(from, to))
}
