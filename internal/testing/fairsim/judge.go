package fairsim

import (
	"cmp"
	"slices"
)

// Outcome is what a run gave, from Warm on.
type Outcome struct {
	Asked, Owed, Got []float64 // units, by tenant
	// Shortfall is the part of all that was owed which its tenants did not get.
	Shortfall float64
	// Use is all that was got, over all that was owed.
	Use float64
}

// Judge compares what each tenant got with its exact share of what the bucket gained.
func (s *Scenario) Judge(asked, got []float64) Outcome {
	o := Outcome{Asked: asked, Got: got, Owed: MaxMin(s.Tenants, asked, float64(s.PerSecond)*(s.Length-s.Warm).Seconds())}
	var allOwed float64
	for i, owed := range o.Owed {
		allOwed += owed
		o.Use += got[i]
		o.Shortfall += max(owed-got[i], 0)
	}
	o.Use /= allOwed
	o.Shortfall /= allOwed
	return o
}

// MaxMin shares a supply by weighted max-min fairness. Each priority has what those before it leave,
// and within one, made-up tenants have what the listed ones leave.
func MaxMin(tenants []Tenant, asked []float64, supply float64) []float64 {
	ranks := make([]int, len(tenants))
	order := make([]int, len(tenants))
	unserved := map[int]float64{} // the weights, by rank
	for i, t := range tenants {
		ranks[i] = 2 * t.Priority
		if t.MadeUp {
			ranks[i]++
		}
		order[i] = i
		unserved[ranks[i]] += float64(t.weight())
	}
	need := func(i int) float64 { return asked[i] / float64(tenants[i].weight()) }
	slices.SortFunc(order, func(a, b int) int { return cmp.Or(ranks[a]-ranks[b], cmp.Compare(need(a), need(b))) })
	owed := make([]float64, len(tenants))
	for _, i := range order {
		weight := float64(tenants[i].weight())
		owed[i] = min(asked[i], supply*weight/unserved[ranks[i]])
		supply -= owed[i]
		unserved[ranks[i]] -= weight
	}
	return owed
}
