// Package fairsim plays seeded traffic against a fair token bucket, and judges what each tenant got
// against exact weighted max-min fairness.
package fairsim

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strconv"
	"time"

	"github.com/weir/weir/engine"
)

// Driver is the limiter under test.
type Driver interface {
	// Take decides a request at a time after the start. Times never go back.
	Take(at time.Duration, r engine.Request) (allowed bool, retryAfter time.Duration)
}

// Tenant is one source of requests, which come at random times.
type Tenant struct {
	PerSecond float64 // requests
	Cost      int64   // 0 means 1
	Weight    int     // 0 means 1
	Priority  int     // 0 is served first
	MadeUp    bool    // it is not listed, and has a new id for each request
	Obeys     bool    // it sends nothing until a RetryAfter has passed
	From      time.Duration
}

// Scenario is a limit and its traffic.
type Scenario struct {
	Name             string
	PerSecond, Burst int64
	Tenants          []Tenant
	Warm, Length     time.Duration // what comes before Warm is not judged
	// The run must have at most this Shortfall, and at least this Use.
	MostShortfall, LeastUse float64
}

func (t Tenant) weight() int { return max(t.Weight, 1) }

// Policy returns the policy for s. Its one limit is named "shared".
func (s *Scenario) Policy(fair bool) *engine.Policy {
	p := &engine.Policy{Plans: map[string][]engine.Rule{}, Tenants: map[string]engine.Tenant{}, Labels: []string{"class"}}
	weights, classes := map[string]int{}, []string{"0"}
	for i, t := range s.Tenants {
		for len(classes) <= t.Priority {
			classes = append(classes, strconv.Itoa(len(classes)))
		}
		if t.MadeUp {
			p.DefaultPlan = "unlisted"
			p.Plans[p.DefaultPlan] = nil
			continue
		}
		plan := fmt.Sprint("weight", t.weight())
		p.Plans[plan] = nil
		weights[plan] = t.weight()
		p.Tenants[ID(i)] = engine.Tenant{Plan: plan}
	}
	rule := engine.Rule{Name: "shared", Limit: fmt.Sprintf("%d/s burst=%d", s.PerSecond, s.Burst), Weighted: true, Fair: fair}
	if fair {
		rule.Weights = weights
	}
	if fair && len(classes) > 1 {
		rule.Priority = map[string][]string{"class": classes}
	}
	p.Global = []engine.Rule{rule}
	return p
}

// ID returns the id of the listed tenant with this index.
func ID(tenant int) string { return "t" + strconv.Itoa(tenant) }

// Request returns what the tenant with this index sends.
func (s *Scenario) Request(tenant int) engine.Request {
	t := s.Tenants[tenant]
	return engine.Request{Tenant: ID(tenant), Cost: max(t.Cost, 1)}.With("class", strconv.Itoa(t.Priority))
}

// Run plays s against d.
func (s *Scenario) Run(d Driver, seed uint64) Outcome {
	count := len(s.Tenants)
	requests, upTo := make([]engine.Request, count), make([]float64, count)
	var total float64
	for i, t := range s.Tenants {
		requests[i] = s.Request(i)
		total += t.PerSecond
		upTo[i] = total
	}
	random := rand.New(rand.NewPCG(seed, seed))
	asked, got := make([]float64, count), make([]float64, count)
	silentUntil := make([]time.Duration, count)
	for at, serial := time.Duration(0), 0; ; serial++ {
		at += time.Duration(random.ExpFloat64() / total * float64(time.Second))
		if at >= s.Length {
			return s.Judge(asked, got)
		}
		i, _ := slices.BinarySearch(upTo, random.Float64()*total)
		t, r := &s.Tenants[i], requests[i]
		if at < t.From {
			continue
		}
		if at >= s.Warm {
			asked[i] += float64(r.Cost)
		}
		if at < silentUntil[i] {
			continue
		}
		if t.MadeUp {
			r.Tenant = "made-up-" + strconv.Itoa(serial)
		}
		allowed, retryAfter := d.Take(at, r)
		if allowed && at >= s.Warm {
			got[i] += float64(r.Cost)
		}
		if !allowed && t.Obeys {
			silentUntil[i] = at + retryAfter
		}
	}
}
