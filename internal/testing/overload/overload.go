// Package overload simulates a server behind a limit on requests in flight, event by event. Its
// time is not real, and a seed fixes its arrivals and the work that they bring.
package overload

import (
	"container/heap"
	"math"
	"math/rand/v2"
	"strconv"
	"time"
)

// Limiter is what guards the server. The times that it is given never go back.
type Limiter interface {
	// Acquire returns nil if it refuses the request.
	Acquire(now time.Duration, tenant, priority string) Permit
	Limit() int
}

// Permit is the slot of one request.
type Permit interface {
	Release(now time.Duration, timedOut bool)
}

// Scenario is a server and its traffic. Its times are in seconds.
type Scenario struct {
	Name string
	Work Work
	// Phases are in order, and the first is from 0.
	Phases []Phase
	// Groups split the traffic. Without any, it all comes from one tenant.
	Groups []Group
	// From and Until are the span that is measured.
	From, Until float64
}

// Work is how long requests take with no queue.
type Work struct {
	Mean float64
	Draw func(*rand.Rand) float64
}

// Phase is the state of the server and its traffic, from some time on. Requests arrive at random,
// and wait in one queue for a worker.
type Phase struct {
	From     float64
	Workers  int
	Rate     float64 // requests a second
	Slowdown float64 // multiplies the work; 0 stands for 1
}

func (p Phase) slowdown() float64 {
	if p.Slowdown == 0 {
		return 1
	}
	return p.Slowdown
}

// Group is some tenants that behave alike. Their ids are Name and a number from 0.
type Group struct {
	Name     string
	Tenants  int
	Share    float64 // of the traffic, relative to the other groups
	Priority string
}

// deadlineFactor is a request's deadline, over the p99 with no queue.
const deadlineFactor = 5

type request struct {
	arrives, ends float64
	work          float64
	slowdown      float64
	group         int
	permit        Permit
}

// running is a heap of the requests that have a worker, by their end.
type running []*request

func (h running) Len() int           { return len(h) }
func (h running) Less(i, j int) bool { return h[i].ends < h[j].ends }
func (h running) Swap(i, j int)      { h[i], h[j] = h[j], h[i] }
func (h *running) Push(r any)        { *h = append(*h, r.(*request)) }
func (h *running) Pop() any {
	last := (*h)[len(*h)-1]
	*h = (*h)[:len(*h)-1]
	return last
}

type simulation struct {
	Scenario
	limiter Limiter
	// Arrivals and work have their own sources, so that every limiter meets the same arrivals.
	arrivals, work *rand.Rand
	tally          *tally

	now     float64
	phase   Phase
	queue   []*request
	running running
}

// Run puts l in front of the server of s.
func Run(s Scenario, l Limiter, seed uint64) Result {
	if len(s.Groups) == 0 {
		s.Groups = []Group{{Name: "tenant", Tenants: 1, Share: 1}}
	}
	sim := &simulation{Scenario: s, limiter: l, tally: newTally(s)}
	sim.arrivals = rand.New(rand.NewPCG(seed, 1))
	sim.work = rand.New(rand.NewPCG(seed, 2))
	for i, phase := range s.Phases {
		until := s.Until
		if i+1 < len(s.Phases) {
			until = s.Phases[i+1].From
		}
		sim.phase = phase
		sim.runUntil(until)
	}
	for _, r := range append(sim.queue, sim.running...) {
		r.permit.Release(sim.clock(), false)
	}
	return sim.tally.result()
}

func (s *simulation) clock() time.Duration { return time.Duration(s.now * float64(time.Second)) }

func (s *simulation) nextArrival() float64 { return s.now + s.arrivals.ExpFloat64()/s.phase.Rate }

func (s *simulation) runUntil(until float64) {
	arrival := s.nextArrival()
	for {
		s.startWork()
		end := math.Inf(1)
		if len(s.running) > 0 {
			end = s.running[0].ends
		}
		s.now = min(arrival, end, until)
		switch s.now {
		case until:
			return
		case end:
			s.finish(heap.Pop(&s.running).(*request))
		default:
			s.arrive()
			arrival = s.nextArrival()
		}
	}
}

func (s *simulation) arrive() {
	group := s.pickGroup()
	g := &s.Groups[group]
	tenant := g.Name + strconv.Itoa(s.arrivals.IntN(g.Tenants))
	permit := s.limiter.Acquire(s.clock(), tenant, g.Priority)
	s.tally.arrived(s.now, group, permit != nil, s.limiter)
	if permit != nil {
		s.queue = append(s.queue, &request{arrives: s.now, group: group, permit: permit})
	}
}

func (s *simulation) pickGroup() int {
	var total float64
	for i := range s.Groups {
		total += s.Groups[i].Share
	}
	left := s.arrivals.Float64() * total
	for i := range s.Groups {
		left -= s.Groups[i].Share
		if left < 0 {
			return i
		}
	}
	return 0
}

func (s *simulation) startWork() {
	for len(s.queue) > 0 && len(s.running) < s.phase.Workers {
		r := s.queue[0]
		s.queue = s.queue[1:]
		r.slowdown = s.phase.slowdown()
		r.work = s.Work.Draw(s.work) * r.slowdown
		r.ends = s.now + r.work
		heap.Push(&s.running, r)
	}
}

func (s *simulation) finish(r *request) {
	timedOut := s.now-r.arrives > deadlineFactor*s.tally.unloadedP99*r.slowdown
	r.permit.Release(s.clock(), timedOut)
	s.tally.finished(r, timedOut)
}
