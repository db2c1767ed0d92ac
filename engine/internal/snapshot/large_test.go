package snapshot_test

import (
	"os"
	"path/filepath"
	"strconv"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/weir/weir/engine"
)

// The file is large enough that the tables are resized by a sample, part of the way through.
func TestALargeSnapshotKeepsEveryKey(t *testing.T) {
	const tenants = 12_000
	path := filepath.Join(t.TempDir(), "usage.snap")
	open := func() *engine.Engine {
		e, err := engine.New(&engine.Policy{DefaultPlan: "p", Plans: map[string][]engine.Rule{"p": {
			{Name: "tenant", Limit: "token-bucket 1/d burst=20", Weighted: true},
			{Name: "user", Limit: "token-bucket 1/d burst=10", Weighted: true, Per: "subject"},
		}}}, engine.WithSnapshot(path, 0))
		require.NoError(t, err)
		return e
	}
	request := func(i int) engine.Request {
		return engine.Request{Tenant: "a-tenant-with-a-long-name-" + strconv.Itoa(i), Subject: "user", Cost: int64(1 + i%7)}
	}

	e := open()
	for i := range tenants {
		res, err := e.Take(t.Context(), request(i))
		require.True(t, err == nil && res.Allowed)
	}
	require.NoError(t, e.Close())
	info, err := os.Stat(path)
	require.NoError(t, err)
	require.Greater(t, info.Size(), int64(1<<20))

	restored := open()
	defer func() { require.NoError(t, restored.Close()) }()
	for i := range tenants {
		r := request(i)
		usage, err := restored.Inspect(t.Context(), r)
		require.NoError(t, err)
		require.Equal(t, 20-r.Cost, usage[0].Remaining)
		require.Equal(t, 10-r.Cost, usage[1].Remaining)
	}
}
