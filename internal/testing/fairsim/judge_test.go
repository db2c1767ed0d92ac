package fairsim

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
)

func TestJudge(t *testing.T) {
	s := Scenario{PerSecond: 100, Length: time.Second, Tenants: []Tenant{{Priority: 1}, {Priority: 1, Weight: 3}, {Priority: 1}, {}, {Priority: 1, MadeUp: true}}}
	o := s.Judge([]float64{500, 500, 10, 10, 500}, []float64{40, 30, 10, 10, 5})
	assert.Equal(t, []float64{20, 60, 10, 10, 0}, o.Owed)
	assert.InDelta(t, 0.3, o.Shortfall, 1e-9)
	assert.InDelta(t, 0.95, o.Use, 1e-9)
}
