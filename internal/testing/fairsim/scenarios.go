package fairsim

import (
	"slices"
	"time"
)

// Scenarios returns the traffic that a fair bucket must share well. Unless full is set, they are
// shorter, and most have a tenth of the rate.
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
	flood.Warm, flood.Length = length/10, length/4

	weights := usual("weights")
	for i := range 10 {
		weights.Tenants = append(weights.Tenants, asks(1, 0.3*float64(1+i*7%10), Tenant{Weight: 1 + i%4})...)
	}

	zipf := usual("zipf", zipfTenants(10000, 30000))
	zipf.PerSecond, zipf.Burst = 10000, 10000
	zipf.Warm, zipf.Length = 5*time.Second, 25*time.Second // it takes 10 s to settle, so it cannot be shorter
	zipf.MostShortfall = 0.02

	costs := usual("costs", []Tenant{{PerSecond: 10000}, {PerSecond: 2000, Cost: 10}, {PerSecond: 1000, Cost: 100},
		{PerSecond: 500, Cost: 1000}, {PerSecond: 1, Cost: 500}}, slices.Repeat([]Tenant{{PerSecond: 5, Cost: 20}}, 20))
	costs.PerSecond, costs.Burst = 10000, 10000
	costs.Warm, costs.Length = 5*time.Second, 25*time.Second

	slow := usual("600 a minute", []Tenant{{PerSecond: 100}}, slices.Repeat([]Tenant{{PerSecond: 0.2}}, 20))
	slow.PerSecond, slow.Burst = 10, 600
	slow.Warm, slow.Length = 5*time.Minute, 15*time.Minute
	if full {
		costs.Length, slow.Length = 105*time.Second, 65*time.Minute
	}

	classes := usual("classes", asks(2, 0.2, Tenant{}), asks(1, 3, Tenant{Priority: 1}), asks(1, 1, Tenant{Priority: 1, Weight: 2}),
		asks(5, 0.02, Tenant{Priority: 1}), asks(1, 5, Tenant{Priority: 2}))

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
