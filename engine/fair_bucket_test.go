package engine_test

import (
	"flag"
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/weir/weir/engine"
	"github.com/weir/weir/internal/testing/fairsim"
)

var fairFull = flag.Bool("fair-full", false, "run the fair bucket's scenarios at full size, on three seeds, and also without fair")

// shareDriver plays a scenario against an Engine.
type shareDriver struct {
	*scene
	at time.Duration
}

func newShareDriver(t *testing.T, p *engine.Policy) *shareDriver {
	t.Helper()
	return &shareDriver{scene: newScene(t, p)}
}

func (d *shareDriver) moveTo(at time.Duration) {
	d.pass(at - d.at)
	d.at = at
}

func (d *shareDriver) Take(at time.Duration, r engine.Request) (bool, time.Duration) {
	d.moveTo(at)
	res, err := d.Engine.Take(d.t.Context(), r)
	if err != nil {
		d.t.Fatal(err)
	}
	return res.Allowed, res.RetryAfter
}

func describeShares(o fairsim.Outcome) string {
	return fmt.Sprintf("shortfall %.2f%%, use %.2f%%", 100*o.Shortfall, 100*o.Use)
}

func requireShares(t *testing.T, s *fairsim.Scenario, o fairsim.Outcome) {
	t.Helper()
	t.Log(describeShares(o))
	assert.LessOrEqual(t, o.Shortfall, s.MostShortfall, "shortfall")
	assert.GreaterOrEqual(t, o.Use, s.LeastUse, "use")
}

func TestFairBucketIsMaxMin(t *testing.T) {
	seeds := uint64(1)
	if *fairFull {
		seeds = 3
	}
	for _, s := range fairsim.Scenarios(*fairFull) {
		t.Run(s.Name, func(t *testing.T) {
			for seed := range seeds {
				o := s.Run(newShareDriver(t, s.Policy(true)), seed)
				requireShares(t, &s, o)
				for i, tenant := range s.Tenants {
					if s.Name == "made-up" && !tenant.MadeUp {
						assert.InDelta(t, o.Asked[i], o.Got[i], 0, "a listed tenant was denied")
					}
				}
			}
			if *fairFull {
				t.Log("without fair:", describeShares(s.Run(newShareDriver(t, s.Policy(false)), 0)))
			}
		})
	}
}
