package bench

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/weir/weir/engine"
)

// snapPolicy's limits are slow, so that no key goes idle and is left out of a save.
func snapPolicy() *engine.Policy {
	return &engine.Policy{DefaultPlan: "free", Plans: map[string][]engine.Rule{"free": {
		{Name: "burst", Limit: "token-bucket 1/d burst=20"},
		{Name: "user", Limit: "sliding-window 100/d", Per: "subject"},
		{Name: "month", Limit: "calendar 10000/month"},
	}}}
}

func snapRequest(i int) engine.Request {
	return engine.Request{Tenant: "tenant-" + strconv.Itoa(i), Subject: "user"}
}

func snapHeap() float64 {
	var m runtime.MemStats
	runtime.GC()
	runtime.ReadMemStats(&m)
	return float64(m.HeapAlloc)
}

// snapLongestTake returns the longest Take on a present key while f runs.
func snapLongestTake(e *engine.Engine, f func()) (longest time.Duration) {
	requests := make([]engine.Request, 1000)
	for i := range requests {
		requests[i] = snapRequest(i + 1)
	}
	var stop atomic.Bool
	var caller sync.WaitGroup
	caller.Go(func() {
		for i := 0; !stop.Load(); i++ {
			start := time.Now()
			_, _ = e.Take(context.Background(), requests[i%len(requests)])
			longest = max(longest, time.Since(start))
		}
	})
	f()
	stop.Store(true)
	caller.Wait()
	return longest
}

// BenchmarkSnapshot saves and restores tenants that each have usage on three
// limits. They are on the default plan, or were each given to SetTenant.
func BenchmarkSnapshot(b *testing.B) {
	sizes := []int{1_000_000, 10_000_000}
	if testing.Short() {
		sizes = []int{10_000}
	}
	for _, n := range sizes {
		for _, plan := range []string{"default", "set"} {
			b.Run(fmt.Sprintf("tenants=%d/plan=%s", n, plan), func(b *testing.B) {
				sums := map[string]float64{"ns/op": 0}
				for range b.N {
					snapRound(b, n, plan == "set", sums)
				}
				for unit, sum := range sums {
					b.ReportMetric(sum/float64(b.N), unit)
				}
			})
		}
	}
}

func snapRound(b *testing.B, n int, set bool, sums map[string]float64) {
	ctx, path, empty := b.Context(), filepath.Join(b.TempDir(), "usage.snap"), snapHeap()
	e, err := engine.New(snapPolicy(), engine.WithSnapshot(path, 0))
	require.NoError(b, err)
	for i := range n {
		r := snapRequest(i)
		if set {
			require.NoError(b, e.SetTenant(r.Tenant, engine.Tenant{Plan: "free"}))
		}
		if res, err := e.Take(ctx, r); err != nil || !res.Allowed {
			b.Fatal(res, err)
		}
	}
	sums["live-B/tenant"] += (snapHeap() - empty) / float64(n)

	var took time.Duration
	sums["stall-ms"] += snapLongestTake(e, func() {
		start := time.Now()
		err = e.Close()
		took = time.Since(start)
	}).Seconds() * 1000
	require.NoError(b, err)
	sums["save-s"] += took.Seconds()
	// The machine's own stalls, over as long a time.
	sums["idle-stall-ms"] += snapLongestTake(e, func() { time.Sleep(took) }).Seconds() * 1000
	info, err := os.Stat(path)
	require.NoError(b, err)
	sums["file-B/tenant"] += float64(info.Size()) / float64(n)

	runtime.GC()
	start := time.Now()
	restored, err := engine.New(snapPolicy(), engine.WithSnapshot(path, 0))
	sums["restore-s"] += time.Since(start).Seconds()
	require.NoError(b, err)
	sums["restored-B/tenant"] += (snapHeap() - empty) / float64(n)
	for i := n - 1; i > 1000; i -= 997 {
		usage, err := restored.Usage(ctx, snapRequest(i).Tenant)
		require.NoError(b, err)
		require.EqualValues(b, 19, usage[0].Remaining)
	}
}
