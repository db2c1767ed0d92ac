package fairsim

import (
	"slices"
	"time"
)

// Scenarios returns the traffic that a fair bucket must share well. Unless full is set, they are
// smaller, and most have a tenth of the rate.
func Scenarios(full bool) []Scenario {
	rate, length := 1000.0, 10*time.Second
	if full {
		rate, length = 10000, 25*time.Second
	}
	// asks returns tenants that each ask for a multiple of the limit.
	asks := func(count int, times float64, t Tenant) []Tenant {
		t.PerSecond = times * rate
		return slices.Repeat([]Tenant{t}, count)
	}
	usual := func(name string, tenants ...[]Tenant) Scenario {
		return Scenario{Name: name, PerSecond: int64(rate), Burst: int64(rate), Tenants: slices.Concat(tenants...),
			Warm: length / 5, Length: length, MostShortfall: 0.01, LeastUse: 0.98}
	}
	modest := asks(99, 0.005, Tenant{})

	flood := usual("flooder", asks(1, 100, Tenant{}), modest)
	flood.Warm, flood.Length = length/20, length/8

	weights := usual("weights")
	weights.Warm, weights.Length = length/10, length/3
	for i := range 10 {
		weights.Tenants = append(weights.Tenants, asks(1, 0.3*float64(1+i*7%10), Tenant{Weight: 1 + i%4})...)
	}

	zipf := usual("zipf", zipfTenants(int(rate), 3*rate))
	zipf.Warm, zipf.Length = 5*time.Second, 25*time.Second
	zipf.MostShortfall = 0.02

	costs := usual("costs", []Tenant{{PerSecond: 10000}, {PerSecond: 2000, Cost: 10}, {PerSecond: 1000, Cost: 100},
		{PerSecond: 500, Cost: 1000}, {PerSecond: 1, Cost: 500}}, slices.Repeat([]Tenant{{PerSecond: 5, Cost: 20}}, 20))
	costs.PerSecond, costs.Burst = 10000, 10000
	costs.Warm, costs.Length = 5*time.Second, 25*time.Second

	slow := usual("600 a minute", []Tenant{{PerSecond: 100}}, slices.Repeat([]Tenant{{PerSecond: 0.2}}, 20))
	slow.PerSecond, slow.Burst = 10, 600
	slow.Warm, slow.Length = 2*time.Minute, 6*time.Minute
	if full {
		costs.Length, slow.Length = 105*time.Second, 65*time.Minute
		slow.Warm = 5 * time.Minute
		flood.Warm, flood.Length = length/10, length/4
		weights.Warm, weights.Length = length/5, length
	} else {
		// These still ask for far more than their shares.
		for i, perSecond := range []float64{3000, 400, 100, 50} {
			costs.Tenants[i].PerSecond = perSecond
		}
	}

	classes := usual("classes", asks(2, 0.2, Tenant{}), asks(1, 3, Tenant{Priority: 1}), asks(1, 1, Tenant{Priority: 1, Weight: 2}),
		asks(5, 0.02, Tenant{Priority: 1}), asks(1, 5, Tenant{Priority: 2}))

	if !full {
		classes.Length = length / 2
		zipf.Warm, zipf.Length = 15*time.Second, 45*time.Second // it is slow to settle
	}

	lone := usual("lone", asks(1, 2, Tenant{}))
	lone.LeastUse = 0.999

	return []Scenario{flood, weights, zipf, costs, slow, classes, lone,
		usual("made-up", asks(20, 0.005, Tenant{}), asks(1, 0.6, Tenant{}), asks(1, 3, Tenant{MadeUp: true})),
		usual("obeys", asks(1, 5, Tenant{}), asks(1, 1, Tenant{Obeys: true}), modest),
	}
}

// zipfTenants returns tenants of which the nth asks for 1/n as much as the first.
func zipfTenants(count int, allPerSecond float64) []Tenant {
	var sum float64
	for n := 1; n <= count; n++ {
		sum += 1 / float64(n)
	}
	tenants := make([]Tenant, count)
	for i := range tenants {
		tenants[i].PerSecond = allPerSecond / sum / float64(i+1)
	}
	return tenants
}
