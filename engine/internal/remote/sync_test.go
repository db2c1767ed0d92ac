package remote_test

import (
	"context"
	"errors"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/weir/weir/engine"
)

// patchyStore is a slow store that fails for some tenants.
type patchyStore struct {
	down, charged sync.Map // by tenant
}

func (s *patchyStore) Do(_ context.Context, call *engine.Call) error {
	call.Features = engine.FeatureCharge | engine.FeatureOnce
	if call.Op != engine.OpTake && call.Op != engine.OpCharge {
		return nil
	}
	if call.Op == engine.OpCharge {
		time.Sleep(20 * time.Millisecond)
	}
	if _, down := s.down.Load(call.Tenant); down {
		call.Fallback = engine.FallbackAllow
		return errors.New("the store is down")
	}
	s.charged.Store(call.Tenant, true)
	return nil
}

func TestSyncWaitsForEarlierDebtsAndNoLaterOnes(t *testing.T) {
	// The Sync finds the first debt queued, being tried, and between tries.
	for _, age := range []time.Duration{0, 10 * time.Millisecond, 30 * time.Millisecond} {
		synctest.Test(t, func(t *testing.T) {
			s := new(patchyStore)
			policy := &engine.Policy{DefaultPlan: "p", Plans: map[string][]engine.Rule{"p": {{Name: "x", Limit: "calendar 9/month"}}}}
			e, err := engine.New(policy, engine.WithStore(s), engine.WithErrorHandler(func(error) {}))
			require.NoError(t, err)
			require.NoError(t, e.Sync(t.Context()))
			owe := func(tenant string) {
				s.down.Store(tenant, true)
				res, err := e.Take(t.Context(), engine.Request{Tenant: tenant})
				assert.True(t, err == nil && res.Allowed)
			}

			owe("earlier")
			time.Sleep(age)
			ctx, cancel := context.WithTimeout(t.Context(), time.Second)
			defer cancel()
			require.ErrorIs(t, e.Sync(ctx), context.DeadlineExceeded)

			time.AfterFunc(time.Millisecond, func() { owe("later") })
			time.AfterFunc(time.Second, func() { s.down.Delete("earlier") })
			ctx, cancel = context.WithTimeout(t.Context(), time.Minute)
			defer cancel()
			require.NoError(t, e.Sync(ctx))
			_, charged := s.charged.Load("earlier")
			assert.True(t, charged)
			assert.EqualValues(t, 1, e.Stats().Owed)
			s.down.Clear()
			require.NoError(t, e.Close())
		})
	}
}
