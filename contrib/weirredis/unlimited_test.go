package weirredis_test

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/weir/weir/engine"
)

func TestUnlimitedKeepsEarlierUsage(t *testing.T) {
	p := &engine.Policy{
		DefaultPlan: "p", Global: []engine.Rule{{Name: "g", Limit: "unlimited"}},
		Plans: map[string][]engine.Rule{"p": {{Name: "r", Limit: "2.5/h"}}},
	}
	e, err := engine.New(p, withStore(t, oneServer(t)))
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, e.Close()) })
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
	require.NoError(t, e.SetTenant("a", engine.Tenant{}))
	assert.Zero(t, passed("a"))
}
