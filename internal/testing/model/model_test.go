package model_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/weir/weir/internal/testing/model"
)

const (
	ms  = time.Millisecond
	sec = time.Second
)

func at(d time.Duration) time.Time { return time.Unix(0, int64(d)) }

func TestTimelinesWorkedByHand(t *testing.T) {
	type step struct {
		at      time.Duration
		cost    int64
		maxWait time.Duration
		want    model.Decision
	}
	grant := func(remaining int64, reset, delay time.Duration) model.Decision {
		return model.Decision{Verdict: model.Allowed, Remaining: remaining, ResetAfter: reset, Delay: delay}
	}
	deny := func(remaining int64, reset, retry time.Duration) model.Decision {
		return model.Decision{Verdict: model.Limited, Remaining: remaining, ResetAfter: reset, RetryAfter: retry}
	}
	for limit, steps := range map[model.Limit][]step{
		{Algorithm: model.TokenBucket, N: 3, Period: sec, Burst: 3}: {
			{0, 3, 0, grant(0, sec, 0)},
			{0, 1, 0, deny(0, sec, 333_333_334)},
			{-sec, 3, 400 * ms, deny(0, sec, 600*ms)},
			{0, 3, sec, grant(0, 2*sec, sec)},
		},
		{Algorithm: model.LeakyBucket, N: 2, Period: sec, Burst: 3}: {
			{0, 1, 0, grant(2, 500*ms, 0)},
			{0, 1, 0, deny(2, 500*ms, 500*ms)},
			{0, 2, model.Never, grant(0, 1500*ms, 500*ms)},
			{0, 1, model.Never, deny(0, 1500*ms, 500*ms)},
		},
		{Algorithm: model.FixedWindow, N: 10, Period: time.Minute}: {
			{-2 * sec, 7, 0, grant(3, 2*sec, 0)},
			{-1, 5, sec, deny(3, 1, 1)},
			{0, 5, 0, grant(5, time.Minute, 0)},
		},
		{Algorithm: model.SlidingWindow, N: 8, Period: 4 * sec, Slots: 4}: {
			{999 * ms, 8, 0, grant(0, 4001*ms, 0)},
			{4 * sec, 8, 0, deny(0, sec, sec)},
		},
		{Algorithm: model.SlidingLog, N: 2, Period: 10 * sec}: {
			{0, 1, 0, grant(1, 10*sec, 0)},
			{sec, 1, 0, grant(0, 10*sec, 0)},
			{2 * sec, 1, 0, deny(0, 9*sec, 8*sec)},
			{10 * sec, 1, 0, grant(0, 10*sec, 0)},
		},
	} {
		k := model.New(limit, at(-time.Hour))
		for i, s := range steps {
			got, _ := k.Reserve(at(s.at), s.cost, s.maxWait)
			assert.Equal(t, s.want, got, "%s, step %d", limit.Algorithm, i)
		}
	}
}

func TestClonesAreIndependent(t *testing.T) {
	for _, a := range algorithms {
		k := model.New(model.Limit{Algorithm: a, N: 5, Period: sec, Burst: 5, Slots: 2}, at(0))
		_, g := k.Take(at(0), 3)
		clone := k.Clone()
		clone.Settle(at(0), &g, 1)
		assert.EqualValues(t, 4, clone.Peek(at(0), 0).Remaining, a)
		assert.EqualValues(t, 2, k.Peek(at(0), 0).Remaining, a)
	}
}

func TestCheckAllowsOneNanosecondAndNoMore(t *testing.T) {
	k := model.New(model.Limit{Algorithm: model.TokenBucket, N: 7, Period: sec, Burst: 7}, at(0))
	k.Take(at(0), 7)
	for now, late := range []time.Duration{0, 1} { // Nothing has drained at 0.
		now := at(time.Duration(now) * ms)
		right := k.Peek(now, 1)
		for off := time.Duration(-2); off <= 2; off++ {
			retry, reset := right, right
			retry.RetryAfter += off
			reset.ResetAfter += off
			assert.Equal(t, -1 <= off && off <= late, k.Check(now, 1, 0, retry) == nil)
			assert.Equal(t, -1 <= off && off <= late, k.Check(now, 1, 0, reset) == nil)
		}
		right.Remaining++
		require.Error(t, k.Check(now, 1, 0, right))
		require.Error(t, k.CheckAllow(now, 1, true))
	}
}
