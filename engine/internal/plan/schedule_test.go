package plan

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestTenantsShareTheirHours(t *testing.T) {
	p, err := new(Catalog).Compile(Source{Plans: map[string][]Entry{"p": {{Name: "b", Limit: "paced 9/flight"}}}}, nil)
	require.NoError(t, err)
	terms := func(end, limit string) *Terms {
		s := Settings{Plan: "p", Zone: "Europe/Vienna", Start: "2027-03-01", End: end, Hours: []string{"09:00-17:00"}, Overrides: map[string]string{"b": limit}}
		terms, err := p.Terms("c", s, BySetTenant, nil)
		require.NoError(t, err)
		return terms
	}
	short, long := terms("2027-03-02", "paced 5/flight"), terms("2036-03-02", "paced 7/flight")
	assert.Same(t, short.Step(0).Meter.Schedule().Hours(), long.Step(0).Meter.Schedule().Hours())
}
