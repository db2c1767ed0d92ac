package overload

import (
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
)

// Result is what a Run has measured.
type Result struct {
	// Goodput is the work that was done within its deadline, as a part of what the workers could
	// have done. If less than that was offered, it is the part of the requests that were served in time.
	Goodput float64
	// P99 is that of the latency, over the p99 with no queue.
	P99 float64
	// Refused is a part of the requests.
	Refused float64
	// Settled is the number of seconds from the last phase's start to the first five good ones in a
	// row. A good second has 85% goodput, at under twice the mean latency with no queue. It is +Inf
	// if there are none.
	Settled float64
	Groups  []GroupResult
	// Seconds covers the whole run, from 0.
	Seconds []Second
}

// GroupResult is what a Group got.
type GroupResult struct {
	Served float64 // as a part of its requests
	Slots  float64 // the mean number of workers that it kept busy
}

// Second is one second of a run.
type Second struct {
	Limit   int     // at its start
	Goodput float64 // as in Result
	Latency float64 // the mean, over that with no queue
}

func (r Result) String() string {
	return fmt.Sprintf("goodput %.1f%%, p99 %.2fx, refused %.3f%%, settled in %.0f s, groups %.3f",
		100*r.Goodput, r.P99, 100*r.Refused, r.Settled, r.Groups)
}

// sums adds up some requests.
type sums struct {
	arrived, refused, finished, inTime float64
	goodWork, latency                  float64
}

func (s *sums) arrive(granted bool) {
	s.arrived++
	if !granted {
		s.refused++
	}
}

func (s *sums) finish(work, latency float64, timedOut bool) {
	s.finished++
	s.latency += latency
	if !timedOut {
		s.inTime++
		s.goodWork += work
	}
}

type tally struct {
	Scenario
	unloadedP99 float64

	measured  sums
	groups    []sums
	seconds   []sums
	limits    []int
	latencies []float64 // as if there were no slowdown
}

func newTally(s Scenario) *tally {
	random := rand.New(rand.NewPCG(0, 0))
	unloaded := make([]float64, 50_000)
	for i := range unloaded {
		unloaded[i] = s.Work.Draw(random)
	}
	return &tally{
		Scenario:    s,
		unloadedP99: p99(unloaded),
		groups:      make([]sums, len(s.Groups)),
		seconds:     make([]sums, int(math.Ceil(s.Until))),
	}
}

func p99(all []float64) float64 {
	if len(all) == 0 {
		return math.Inf(1)
	}
	slices.Sort(all)
	return all[len(all)*99/100]
}

func (t *tally) arrived(now float64, group int, granted bool, l Limiter) {
	for len(t.limits) <= int(now) {
		t.limits = append(t.limits, l.Limit())
	}
	t.seconds[int(now)].arrive(granted)
	if now >= t.From {
		t.measured.arrive(granted)
		t.groups[group].arrive(granted)
	}
}

func (t *tally) finished(r *request, timedOut bool) {
	latency := (r.ends - r.arrives) / r.slowdown
	t.seconds[int(r.ends)].finish(r.work, latency, timedOut)
	if r.ends >= t.From {
		t.measured.finish(r.work, latency, timedOut)
		t.groups[r.group].finish(r.work, latency, timedOut)
		t.latencies = append(t.latencies, latency)
	}
}

func (t *tally) phaseAt(now float64) (phase Phase) {
	for _, p := range t.Phases {
		if p.From <= now {
			phase = p
		}
	}
	return phase
}

// goodput returns that of a span which is within one phase.
func (t *tally) goodput(s sums, from, until float64) float64 {
	p := t.phaseAt(from)
	if p.Rate*t.Work.Mean*p.slowdown() < float64(p.Workers) {
		return s.inTime / max(s.finished+s.refused, 1)
	}
	return s.goodWork / (float64(p.Workers) * (until - from))
}

func (t *tally) result() Result {
	r := Result{
		Goodput: t.goodput(t.measured, t.From, t.Until),
		P99:     p99(t.latencies) / t.unloadedP99,
		Refused: t.measured.refused / t.measured.arrived,
	}
	for _, g := range t.groups {
		r.Groups = append(r.Groups, GroupResult{Served: 1 - g.refused/g.arrived, Slots: g.goodWork / (t.Until - t.From)})
	}
	for i, limit := range t.limits {
		s := t.seconds[i]
		latency := s.latency / max(s.finished, 1) / t.Work.Mean
		r.Seconds = append(r.Seconds, Second{limit, t.goodput(s, float64(i), float64(i+1)), latency})
	}
	r.Settled = settled(r.Seconds[int(t.Phases[len(t.Phases)-1].From):])
	return r
}

func settled(seconds []Second) float64 {
	start := 0
	for i, s := range seconds {
		switch {
		case s.Goodput < 0.85 || s.Latency >= 2:
			start = i + 1
		case i+1-start == 5:
			return float64(start)
		}
	}
	return math.Inf(1)
}
