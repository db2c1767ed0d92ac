package main

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/weir/weir/bench/cmd/fleet/trace"
)

func grantsAt(times ...int64) (all []trace.Request) {
	for _, at := range times {
		all = append(all, trace.Request{Began: at, Ended: at, Allowed: true})
	}
	return all
}

func TestPeakFindsTheWorstSpan(t *testing.T) {
	b := bucket{interval: 10, burst: 2}
	assert.EqualValues(t, 2, b.peak(grantsAt(0, 0, 10, 20)))
	assert.EqualValues(t, 3, b.peak(grantsAt(0, 0, 10, 19)), "1 ns early")
	assert.EqualValues(t, 3, b.peak(grantsAt(900, 500, 0, 500, 500)), "idle time earns nothing")
	assert.EqualValues(t, 2, b.peak(append(grantsAt(0, 0), trace.Request{Ended: 10, Allowed: true}, trace.Request{})), "a slow grant and a denial")
}

func TestExactReplaysEveryRequest(t *testing.T) {
	assert.Equal(t, 5, bucket{interval: 10, burst: 2}.exact(append(grantsAt(0, 0, 0, 9, 10, 99), trace.Request{}, trace.Request{Began: 99})))
}

func TestRecoveryWaitsForTheFullRate(t *testing.T) {
	b := bucket{interval: 10}
	took, ok := b.recovery(grantsAt(70, 80, 90, 100, 130, 160, 190, 200, 210, 220), 100, 40, 100)
	assert.True(t, ok)
	assert.Equal(t, time.Duration(120), took)
	_, ok = b.recovery(grantsAt(100, 120, 140, 160, 180), 100, 40, 100)
	assert.False(t, ok)
}

func TestATraceSurvivesATornWrite(t *testing.T) {
	r := trace.Request{Began: 1 << 60, Ended: 1<<60 + 1, Calls: 7, Allowed: true}
	log := r.Append(r.Append(nil))
	assert.Equal(t, []trace.Request{r}, trace.Parse(log[:len(log)-1]))
}
