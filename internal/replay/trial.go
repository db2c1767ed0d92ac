package replay

import (
	"cmp"
	"errors"
	"slices"

	"github.com/weir/weir"
	"github.com/weir/weir/internal/replay/safe"
)

const maxListed = 5 // most-denied keys of each limit

// trial is one limit, and what it has done to the traffic so far.
type trial struct {
	limiter *weir.Limiter[string]
	period  int64
	totals  Outcome
	waited  float64 // seconds, in all
	keys    []tally // by key number
	recent  []grant // those of the last period, oldest first
}

type tally struct {
	requests, denied int64
	recent           int64 // the key's units in trial.recent
}

type grant struct {
	time int64
	key  int
	cost int64
}

func newTrial(limit weir.Limit, c weir.Clock) (*trial, error) {
	limiter, err := weir.New[string](limit, weir.WithClock(c))
	if err != nil {
		return nil, err
	}
	t := &trial{limiter: limiter, period: int64(limit.Period()), totals: Outcome{Limit: limit.String(), MostDenied: []DeniedKey{}}}
	if limit.Algorithm() == "leaky-bucket" {
		t.totals.Queue = &Queue{}
	}
	return t, nil
}

func (t *trial) judge(now int64, key int, name string, cost int64) {
	for key >= len(t.keys) {
		t.keys = append(t.keys, tally{})
	}
	t.keys[key].requests++
	var d weir.Decision
	if t.totals.Queue != nil {
		d = t.limiter.Reserve(name, cost, weir.Never)
	} else {
		d = t.limiter.Take(name, cost)
	}
	if !d.Allowed {
		t.deny(key, d.Err())
		return
	}
	t.totals.Allowed++
	if d.Delay > 0 {
		t.totals.Queue.Delayed++
		t.totals.Queue.MaxDelay = max(t.totals.Queue.MaxDelay, d.Delay.Seconds())
		t.waited += d.Delay.Seconds()
	}
	if cost > 0 {
		t.trackPeak(grant{now, key, cost})
	}
}

func (t *trial) deny(key int, cause error) {
	t.totals.Denied++
	t.keys[key].denied++
	switch {
	case errors.Is(cause, weir.ErrTooCostly):
		t.totals.TooCostly++
	case errors.Is(cause, weir.ErrTableFull):
		t.totals.TableFull++
	}
}

// trackPeak counts the span (now - period, now]. The fullest span ends with a
// grant, so no other needs counting.
func (t *trial) trackPeak(g grant) {
	for len(t.recent) > 0 && t.recent[0].time <= g.time-t.period {
		t.keys[t.recent[0].key].recent -= t.recent[0].cost
		t.recent = t.recent[1:]
	}
	t.recent = append(t.recent, g)
	t.keys[g.key].recent += g.cost
	t.totals.Peak = max(t.totals.Peak, t.keys[g.key].recent)
}

func (t *trial) outcome(names []string) Outcome {
	out := t.totals
	if q := out.Queue; q != nil && q.Delayed > 0 {
		q.MeanDelay = t.waited / float64(q.Delayed)
	}
	var denied []int
	for key, k := range t.keys {
		if k.denied > 0 {
			denied = append(denied, key)
		}
	}
	out.DeniedKeys = int64(len(denied))
	slices.SortFunc(denied, func(a, b int) int {
		return cmp.Or(cmp.Compare(t.keys[b].denied, t.keys[a].denied), cmp.Compare(names[a], names[b]))
	})
	for _, key := range denied[:min(len(denied), maxListed)] {
		if names[key] != "" { // the one key of a replay without keys
			out.MostDenied = append(out.MostDenied, DeniedKey{safe.Text(names[key]), t.keys[key].requests, t.keys[key].denied})
		}
	}
	return out
}
