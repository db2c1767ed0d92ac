package overload

import (
	"fmt"
	"math"
	"math/rand/v2"
)

// LogNormal returns work with this mean, whose logarithm has this standard deviation.
func LogNormal(mean, spread float64) Work {
	draw := func(r *rand.Rand) float64 { return mean * math.Exp(spread*r.NormFloat64()-spread*spread/2) }
	return Work{mean, draw}
}

// Each scenario below is measured for the given number of seconds.

const workers = 32

// surge returns half of the server's capacity for 20 s, and then so many times all of it.
func surge(name string, work Work, times, seconds float64) Scenario {
	capacity := workers / work.Mean
	return Scenario{Name: name, Work: work, From: 20, Until: 20 + seconds, Phases: []Phase{
		{Workers: workers, Rate: capacity / 2},
		{From: 20, Workers: workers, Rate: times * capacity},
	}}
}

// Overload offers so many times the capacity of 32 workers, in requests of 200 ms.
func Overload(times, seconds float64) Scenario {
	return surge(fmt.Sprintf("%gx overload", times), LogNormal(0.2, 0.5), times, seconds)
}

// Mixed offers twice the capacity of 32 workers, in requests of which 90% take 5 ms and 10% take 500 ms.
func Mixed(seconds float64) Scenario {
	fast, slow := LogNormal(0.005, 0.1), LogNormal(0.5, 0.1)
	draw := func(r *rand.Rand) float64 {
		if r.IntN(10) == 0 {
			return slow.Draw(r)
		}
		return fast.Draw(r)
	}
	return surge("Fast and slow requests, 2x", Work{0.9*fast.Mean + 0.1*slow.Mean, draw}, 2, seconds)
}

// resize offers 2,400 requests of 40 ms a second, which is three times what 32 workers can do.
// After some seconds of that, their number changes.
func resize(name string, to int, before, seconds float64) Scenario {
	s := surge(name, LogNormal(0.04, 0.5), 3, before+seconds)
	s.From += before
	s.Phases = append(s.Phases, Phase{From: s.From, Workers: to, Rate: s.Phases[1].Rate})
	return s
}

// CapacityHalves takes half of the workers from a server that has been overloaded for some seconds.
func CapacityHalves(before, seconds float64) Scenario {
	return resize("Capacity halves", workers/2, before, seconds)
}

// CapacityDoubles doubles the workers of a server that has been overloaded for some seconds.
func CapacityDoubles(before, seconds float64) Scenario {
	return resize("Capacity doubles", 2*workers, before, seconds)
}

// ColdStart offers twice the capacity from the first instant, so that the latency with no queue is
// never seen unless the limiter looks for it. It is measured after a minute.
func ColdStart(workers int, seconds float64) Scenario {
	work := LogNormal(0.2, 0.5)
	phases := []Phase{{Workers: workers, Rate: 2 * float64(workers) / work.Mean}}
	return Scenario{Name: fmt.Sprintf("Starts at 2x, %d workers", workers), Work: work, Phases: phases, From: 60, Until: 60 + seconds}
}

// HalfLoad offers half of the capacity of 32 workers. Nothing need be refused.
func HalfLoad(seconds float64) Scenario {
	return Scenario{Name: "Half load", Work: LogNormal(0.04, 0.5), Phases: []Phase{{Workers: workers, Rate: 400}}, Until: seconds}
}

// LatencyDoubles makes requests take 80 ms in place of 40, after some seconds. They then keep 80 of
// 128 workers busy, so nothing need be refused.
func LatencyDoubles(before, seconds float64) Scenario {
	return Scenario{Name: "Latency doubles, no overload", Work: LogNormal(0.04, 0.5), From: before, Until: before + seconds, Phases: []Phase{
		{Workers: 128, Rate: 1000},
		{From: before, Workers: 128, Rate: 1000, Slowdown: 2},
	}}
}

// Competing has groups that compete for so many workers, with requests of 100 ms. The Share of each is
// the number of workers that it would keep busy. It is measured after two seconds.
func Competing(workers int, seconds float64, groups ...Group) Scenario {
	work := LogNormal(0.1, 0.7)
	phase := Phase{Workers: workers}
	for _, g := range groups {
		phase.Rate += g.Share / work.Mean
	}
	return Scenario{Work: work, Phases: []Phase{phase}, Groups: groups, From: 2, Until: 2 + seconds}
}
