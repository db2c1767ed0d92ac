package remote_test

import (
	"context"
	"errors"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/weir/weir/engine"
)

// downStore serves two replicas, and fails every call but a reset.
type downStore struct{}

func (downStore) Do(_ context.Context, call *engine.Call) error {
	if call.Op == engine.OpValidate || call.Op == engine.OpReset {
		call.Replicas = 2
		call.Features = engine.FeatureAdmin
		return nil
	}
	call.Fallback = engine.FallbackLocal
	return errors.New("the store is down")
}

// onShare returns an engine whose share is 5 units a minute.
func onShare(t *testing.T) *engine.Engine {
	rule := engine.Rule{Name: "x", Limit: "fixed-window 10/1m", Weighted: true}
	policy := &engine.Policy{DefaultPlan: "p", Plans: map[string][]engine.Rule{"p": {rule}}}
	e, err := engine.New(policy, engine.WithStore(downStore{}), engine.WithErrorHandler(func(error) {}))
	require.NoError(t, err)
	return e
}

func take(t *testing.T, e *engine.Engine, cost int64) *engine.Result {
	res, err := e.Take(t.Context(), engine.Request{Tenant: "a", Cost: cost})
	require.NoError(t, err)
	return &res
}

func TestAResetVoidsOnlyTheEarlierRefundsOfAShare(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		e := onShare(t)
		earlier := take(t, e, 5)
		require.NoError(t, e.Reset(t.Context(), engine.Request{Tenant: "a"}, "x"))
		later := take(t, e, 5)
		require.True(t, later.Allowed)

		require.NoError(t, e.Settle(t.Context(), earlier, 0))
		assert.False(t, take(t, e, 1).Allowed)
		require.NoError(t, e.Settle(t.Context(), later, 0))
		assert.True(t, take(t, e, 5).Allowed)
	})
}

func TestACostPastTheShareIsOwedToLaterWindows(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		e := onShare(t)
		assert.False(t, take(t, e, 11).Allowed, "more than the whole limit")
		require.True(t, take(t, e, 10).Allowed)
		time.Sleep(2*time.Minute - time.Millisecond)
		assert.False(t, take(t, e, 1).Allowed)
		time.Sleep(time.Millisecond)
		assert.True(t, take(t, e, 1).Allowed)
	})
}
