package engine_test

import (
	"context"
	"errors"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/weir/weir"
	"github.com/weir/weir/engine"
)

func nextBillingDay(t *engine.Tenant) error {
	t.BillingDay = max(t.BillingDay, 1) + 1
	return nil
}

func TestUpdateTenantKeepsEveryUpdate(t *testing.T) {
	e, err := engine.New(onePlan(rule("n", "1/s")))
	require.NoError(t, err)
	require.NoError(t, e.SetTenant("acme", engine.Tenant{Zone: "Asia/Tokyo"}))
	// All read the tenant before any writes it.
	var read, done sync.WaitGroup
	read.Add(20)
	for range 20 {
		arrive := sync.OnceFunc(read.Done)
		done.Go(func() {
			assert.NoError(t, e.UpdateTenant(t.Context(), "acme", func(settings *engine.Tenant) error {
				arrive()
				read.Wait()
				return nextBillingDay(settings)
			}))
		})
	}
	done.Wait()
	got, _ := e.Tenant("acme")
	assert.Equal(t, engine.Tenant{Zone: "Asia/Tokyo", BillingDay: 21}, got)
}

func TestFailedUpdateChangesNothing(t *testing.T) {
	p := onePlan(rule("n", "1/s"))
	e, err := engine.New(p)
	require.NoError(t, err)
	refusal := errors.New("no")
	assert.Equal(t, refusal, e.UpdateTenant(t.Context(), "acme", func(settings *engine.Tenant) error {
		settings.Overrides["n"] = "2/s"
		require.NoError(t, e.Reload(p), "f may call the engine")
		return refusal
	}))
	assert.ErrorContains(t, e.UpdateTenant(t.Context(), "acme", func(settings *engine.Tenant) error {
		settings.Plan = "gold"
		return nil
	}), "gold")
	assert.ErrorIs(t, e.UpdateTenant(t.Context(), "acme", nil), weir.ErrInvalid)
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	assert.ErrorIs(t, e.UpdateTenant(ctx, "acme", nextBillingDay), context.Canceled)
	_, found := e.Tenant("acme")
	assert.False(t, found)
}

func TestTenantsStayHereWithAStoreThatLacksThem(t *testing.T) {
	var told []error
	e, err := engine.New(onePlan(rule("n", "1/s")), engine.WithStore(new(recorder)), engine.WithErrorHandler(func(err error) { told = append(told, err) }))
	require.NoError(t, err)
	require.NoError(t, e.SetTenant("acme", engine.Tenant{BillingDay: 5}))
	require.NoError(t, e.UpdateTenant(t.Context(), "acme", nextBillingDay))
	got, _ := e.Tenant("acme")
	assert.Equal(t, 6, got.BillingDay)
	require.Len(t, told, 1)
	assert.ErrorIs(t, told[0], errors.ErrUnsupported)
}
