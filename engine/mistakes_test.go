package engine_test

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/weir/weir"
	"github.com/weir/weir/engine"
)

func TestANearMissOfADeclaredNameIsRefused(t *testing.T) {
	p := onePlan(engine.Rule{Name: "out", Limit: "100/h", Cost: "output", Per: "ip"})
	p.Labels, p.Costs = []string{"ip"}, []string{"output"}
	s, ctx := newScene(t, p), t.Context()
	for _, name := range []string{"Output", "ouptut", "outpu", "outputs", "outpot"} {
		_, err := s.Take(ctx, acme(1).WithCost(name, 5))
		require.ErrorIs(t, err, weir.ErrInvalid, name)
		assert.ErrorContains(t, err, `did you mean "output"`)
	}
	_, err := s.Take(ctx, acme(1).With("IP", "192.0.2.1"))
	require.ErrorIs(t, err, weir.ErrInvalid)

	res := s.allow(acme(1))
	require.ErrorIs(t, s.SettleCost(ctx, res, "ouptut", 7), weir.ErrInvalid)
	require.NoError(t, s.SettleCost(ctx, res, "images", 9))
	require.NoError(t, s.SettleCost(ctx, res, "output", 7))
	assert.EqualValues(t, 7, s.used(acme(1)), "the slips charged nothing, and left the grant open")

	s.allow(acme(1).With("region", "eu").WithCost("images", 500))
	s.allow(acme(1).WithCost("output", 1).WithCost("outputs", 500))
	assert.EqualValues(t, 8, s.used(acme(1)))
}

func TestChargeForAnUnknownTenantIsAnError(t *testing.T) {
	s := newScene(t, &engine.Policy{Plans: plans{"pro": {rule("n", "1/s")}}})
	res, err := s.Charge(t.Context(), acme(1))
	require.ErrorContains(t, err, `tenant "acme" is not listed`)
	assert.False(t, res.Allowed)
}

func TestAnInvalidCallNamesOnlyItsOwnCause(t *testing.T) {
	s, ctx := newScene(t, onePlan(weighted("n", "9/s"), rule("busy", "in-flight 1"))), t.Context()
	long := strings.Repeat("x", 4097)
	take := func(r engine.Request) error {
		_, err := s.Take(ctx, r)
		return err
	}
	causes := map[string]error{
		"the cost is -1":             take(acme(-1)),
		"the tenant has 4097 bytes":  take(engine.Request{Tenant: long}),
		"the subject has 4097 bytes": take(user(long)),
		`the label "ip" has 4097`:    take(acme(1).With("ip", long)),
		`the cost "out" is -2`:       take(acme(1).WithCost("out", -2)),
		"the actual cost is -3":      s.Settle(ctx, s.allow(acme(1)), -3),
		"the Result is nil":          s.Finish(ctx, nil),
		"from another Engine":        s.Cancel(ctx, &engine.Result{Allowed: true}),
		"the credit is -4":           s.Credit(ctx, acme(1), "n", -4),
		"holds slots":                s.Credit(ctx, acme(1), "busy", 1),
		`no limit "missing"`:         s.Reset(ctx, acme(1), "missing"),
		"room for 0 answers":         s.PeekBatch(ctx, []engine.Request{acme(1)}, nil),
	}
	for cause, err := range causes {
		require.ErrorIs(t, err, weir.ErrInvalid, cause)
		assert.ErrorContains(t, err, cause)
		assert.NotRegexp(t, "negative|key over", err.Error())
	}
}
