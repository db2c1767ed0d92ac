package bench

import (
	"fmt"
	"strconv"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/weir/weir/engine"
)

func scaleEngine(b *testing.B, rules []engine.Rule) *engine.Engine {
	e, err := engine.New(&engine.Policy{DefaultPlan: "p", Labels: []string{"model"}, Plans: map[string][]engine.Rule{"p": rules}})
	require.NoError(b, err)
	return e
}

// BenchmarkEngineWhen has many limits with a `when`, of which one applies.
func BenchmarkEngineWhen(b *testing.B) {
	for _, limits := range []int{10, 100, 1000} {
		b.Run(fmt.Sprint("limits=", limits), func(b *testing.B) {
			var rules []engine.Rule
			for i := range limits {
				name := strconv.Itoa(i)
				rules = append(rules, engine.Rule{Name: name, Limit: "fixed-window 1500000000/d", When: map[string][]string{"model": {name}}})
			}
			e, ctx, r := scaleEngine(b, rules), b.Context(), engine.Request{Tenant: "acme"}.With("model", "7")
			b.ReportAllocs()
			for b.Loop() {
				if res, err := e.Take(ctx, r); err != nil || !res.Allowed || res.Name != "7" {
					b.Fatal(res.Name, err)
				}
			}
		})
	}
}

// moveZones gives one tenant another zone in each round. Its override of the limit "0" is new too,
// or the engine would reuse the terms of an earlier round.
func moveZones(b *testing.B, e *engine.Engine) {
	zones := [...]string{"Asia/Tokyo", "Europe/Berlin"}
	b.ReportAllocs()
	for i := 0; b.Loop(); i++ {
		overrides := map[string]string{"0": fmt.Sprintf("calendar %d/month", 11+i)}
		require.NoError(b, e.SetTenant("0", engine.Tenant{Zone: zones[i%2], Overrides: overrides}))
	}
}

// BenchmarkEngineSetTenant changes a zone among many keys, and in a plan with many calendars.
func BenchmarkEngineSetTenant(b *testing.B) {
	for _, tenants := range []int{1000, 10_000} {
		b.Run(fmt.Sprint("tenants=", tenants), func(b *testing.B) {
			e := scaleEngine(b, []engine.Rule{{Name: "0", Limit: "calendar 10/month", Per: "subject"}})
			for i := range 10 * tenants {
				res, err := e.Take(b.Context(), engine.Request{Tenant: strconv.Itoa(i / 10), Subject: strconv.Itoa(i % 10)})
				require.True(b, err == nil && res.Allowed)
			}
			moveZones(b, e)
		})
	}
	for _, calendars := range []int{20, 2000} {
		b.Run(fmt.Sprint("calendars=", calendars), func(b *testing.B) {
			var rules []engine.Rule
			for i := range calendars {
				rules = append(rules, engine.Rule{Name: strconv.Itoa(i), Limit: "calendar 10/month", Routes: []string{fmt.Sprint("/", i)}})
			}
			moveZones(b, scaleEngine(b, rules))
		})
	}
}
