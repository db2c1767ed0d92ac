package replay

import (
	"errors"

	"github.com/weir/weir"
)

// limitJudge is a Limiter.
type limitJudge struct {
	limiter *weir.Limiter[int] // by the keys' numbers
	period  int64

	queue                *Queue  // nil unless it is a leaky bucket
	waited               float64 // seconds, in all
	tooCostly, tableFull int64

	recent queue[grant] // those of the last period
	units  []int64      // each key's in recent
	peak   int64
}

type grant struct {
	time int64
	key  int
	cost int64
}

func newLimitJudge(limit weir.Limit, c weir.Clock) (*limitJudge, error) {
	limiter, err := weir.New[int](limit, weir.WithClock(c))
	j := &limitJudge{limiter: limiter, period: int64(limit.Period())}
	if limit.Algorithm() == "leaky-bucket" {
		j.queue = new(Queue)
	}
	return j, err
}

func (j *limitJudge) allows(req *request) bool {
	var d weir.Decision
	if j.queue != nil {
		d = j.limiter.Reserve(int(req.key), req.cost, weir.Never)
	} else {
		d = j.limiter.Take(int(req.key), req.cost)
	}
	switch {
	case d.Allowed:
		if d.Delay > 0 {
			j.queue.Delayed++
			j.queue.MaxDelay = max(j.queue.MaxDelay, d.Delay.Seconds())
			j.waited += d.Delay.Seconds()
		}
		j.trackPeak(grant{req.time, int(req.key), req.cost})
	case errors.Is(d.Err(), weir.ErrTooCostly):
		j.tooCostly++
	case errors.Is(d.Err(), weir.ErrTableFull):
		j.tableFull++
	}
	return d.Allowed
}

// trackPeak counts the span (now - period, now]. The fullest span ends with a
// grant, so no other needs counting.
func (j *limitJudge) trackPeak(g grant) {
	for j.recent.size > 0 && j.recent.at(0).time <= g.time-j.period {
		old := j.recent.pop()
		j.units[old.key] -= old.cost
	}
	if g.cost > 0 {
		j.recent.push(g)
		units := entry(&j.units, g.key)
		*units += g.cost
		j.peak = max(j.peak, *units)
	}
}

func (j *limitJudge) describe(o *Outcome) {
	limit := j.limiter.Limit()
	o.Limit = limit.String()
	o.N = limit.N()
	o.Period = limit.Period()
	o.Peak = &j.peak
	o.TooCostly = j.tooCostly
	o.TableFull = j.tableFull
	o.Queue = j.queue
	if q := j.queue; q != nil && q.Delayed > 0 {
		q.MeanDelay = j.waited / float64(q.Delayed)
	}
}
