package engine_test

import (
	"path/filepath"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/weir/weir"
	"github.com/weir/weir/engine"
)

func TestUnlimitedKeepsEarlierUsage(t *testing.T) {
	for _, rule := range []engine.Rule{
		{Name: "r", Limit: "2.5/h"},
		{Name: "r", Limit: "sliding-log 3/h", Per: "subject", Routes: []string{"/a"}, Lockout: "1m"},
		{Name: "r", Limit: "calendar 3/month", Keep: true, AlertAt: []int{50}},
	} {
		synctest.Test(t, func(t *testing.T) { switchOffAndOn(t, rule) })
	}
}

func switchOffAndOn(t *testing.T, rule engine.Rule) {
	policy := func(limit string) *engine.Policy {
		r := rule
		r.Limit = limit
		return &engine.Policy{DefaultPlan: "p", Global: []engine.Rule{{Name: "g", Limit: "unlimited"}}, Plans: map[string][]engine.Rule{"p": {r}}}
	}
	e, err := engine.New(policy(rule.Limit))
	require.NoError(t, err)
	ctx := t.Context()
	passed := func(tenant string) (n int) {
		for range 5 {
			res, err := e.Take(ctx, engine.Request{Tenant: tenant, Subject: "s", Route: "/a"})
			require.NoError(t, err)
			require.NoError(t, res.StoreErr)
			if res.Allowed {
				n++
			}
		}
		return n
	}
	require.Equal(t, 3, passed("a"))

	require.NoError(t, e.SetTenant("a", engine.Tenant{Overrides: map[string]string{"r": "unlimited"}}))
	assert.Equal(t, 5, passed("a"))
	assert.Equal(t, 3, passed("b"))
	usage, err := e.Inspect(ctx, engine.Request{Tenant: "a"})
	require.NoError(t, err)
	assert.Empty(t, usage)
	assert.ErrorIs(t, e.Reset(ctx, engine.Request{Tenant: "a"}, "r"), weir.ErrInvalid)
	require.NoError(t, e.SetTenant("a", engine.Tenant{}))
	assert.Zero(t, passed("a"))

	require.NoError(t, e.Reload(policy("unlimited")))
	assert.Equal(t, 5, passed("b"))
	require.NoError(t, e.SetTenant("c", engine.Tenant{Overrides: map[string]string{"r": rule.Limit}}))
	assert.Equal(t, 3, passed("c"))
	require.NoError(t, e.Reload(policy(rule.Limit)))
	assert.Zero(t, passed("b"))
}

func TestUsageOutlastsARestartWhileUnlimited(t *testing.T) {
	p := &engine.Policy{DefaultPlan: "p", Plans: map[string][]engine.Rule{"p": {{Name: "r", Limit: "total 1"}}}}
	snapshot := engine.WithSnapshot(filepath.Join(t.TempDir(), "usage"), time.Hour)
	allowed := func(e *engine.Engine) bool {
		res, err := e.Take(t.Context(), engine.Request{Tenant: "a"})
		require.NoError(t, err)
		return res.Allowed
	}
	e, err := engine.New(p, snapshot)
	require.NoError(t, err)
	require.True(t, allowed(e))
	require.NoError(t, e.SetTenant("a", engine.Tenant{Overrides: map[string]string{"r": "unlimited"}}))
	require.NoError(t, e.Close())

	e, err = engine.New(p, snapshot)
	require.NoError(t, err)
	assert.True(t, allowed(e))
	require.NoError(t, e.SetTenant("a", engine.Tenant{}))
	assert.False(t, allowed(e))
	require.NoError(t, e.Close())
}
