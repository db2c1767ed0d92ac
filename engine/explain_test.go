package engine_test

import (
	"context"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/weir/weir"
	"github.com/weir/weir/engine"
)

func engineToExplain(t *testing.T, policy string, opts ...engine.Option) *engine.Engine {
	p, err := engine.ParsePolicy([]byte(policy))
	require.NoError(t, err)
	e, err := engine.New(p, opts...)
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, e.Close()) })
	return e
}

// roomyStore grants everything, and leaves 7 of each limit.
type roomyStore struct{}

func (roomyStore) Do(_ context.Context, call *engine.Call) error {
	call.Replicas = 1
	for i := range call.Checks {
		call.Checks[i].Allowed, call.Checks[i].Remaining = true, 7
	}
	return nil
}

func TestExplainMarksALimitThatWasNotAsked(t *testing.T) {
	e := engineToExplain(t, `
default_plan: p
global: [{name: load, limit: in-flight auto min=1 max=1}]
plans: {p: [{name: rate, limit: 10/h}]}
`, engine.WithStore(roomyStore{}))
	held, limits, err := e.Explain(t.Context(), engine.OpTake, engine.Request{})
	require.NoError(t, err)
	require.True(t, held.HoldsSlots())
	assert.Equal(t, engine.Applied{Name: "rate", Algorithm: "token-bucket", Reason: engine.Granted, Quota: 10, Remaining: 7}, limits[1])

	res, limits, err := e.Explain(t.Context(), engine.OpTake, engine.Request{})
	require.NoError(t, err)
	assert.Equal(t, engine.Overloaded, res.Reason())
	assert.Equal(t, engine.Overloaded, limits[0].Reason)
	assert.Equal(t, engine.Applied{Name: "rate", Algorithm: "token-bucket", Skipped: true, Reason: engine.Granted, Quota: 10}, limits[1])
	require.NoError(t, e.Finish(t.Context(), &held))

	_, _, err = e.Explain(t.Context(), engine.OpReset, engine.Request{})
	assert.ErrorIs(t, err, weir.ErrInvalid)
}

func TestConcludeLeavesNothingToRefund(t *testing.T) {
	ctx := t.Context()
	e := engineToExplain(t, `
default_plan: p
plans: {p: [{name: units, limit: total 100, weighted: true}, {name: calls, limit: total 100}, {name: slots, limit: in-flight 1}]}
`)
	for _, detach := range []bool{false, true} {
		res, err := e.Take(ctx, engine.Request{Cost: 10})
		require.NoError(t, err)
		var id string
		if detach {
			id, err = e.Detach(ctx, &res, time.Hour, engine.RefundCharge)
			require.NoError(t, err)
			res, err = e.Attach(ctx, id)
			require.NoError(t, err)
		}
		require.NoError(t, e.Conclude(ctx, &res))
		require.NoError(t, e.Cancel(ctx, &res))
		_, err = e.Attach(ctx, id)
		require.ErrorIs(t, err, engine.ErrUnknownGrant)
	}
	all, err := e.Usage(ctx, "")
	require.NoError(t, err)
	assert.Equal(t, []int64{20, 2, 0}, []int64{all[0].Used, all[1].Used, all[2].Used})
}
