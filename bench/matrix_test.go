package bench

import (
	"fmt"
	"runtime"
	"slices"
	"testing"
	"time"

	"github.com/weir/weir"
	"github.com/weir/weir/bench/internal/impl"
	"github.com/stretchr/testify/require"
)

// allButFloor is for workloads in which keys must not share an allowance.
func allButFloor() []impl.Impl[string] {
	return slices.DeleteFunc(impl.All(), func(im impl.Impl[string]) bool { return im.Name == impl.Floor().Name })
}

// BenchmarkKeyed varies the token bucket's workload, one dimension at a time.
func BenchmarkKeyed(b *testing.B) {
	million := millions(1)
	for _, keys := range []keyCount{1, 1000, million} {
		baseWorkload(keys).serial(b, impl.All()...)
	}
	baseWorkload(millions(10)).serial(b, impl.Weir[string](), impl.WeirBatch[string](), impl.Floor(), impl.Sethvargo(), impl.Throttled())

	grantsOn(million, "36B", impl.Key36).serial(b, impl.All()...)
	grantsOn(million, "int", impl.KeyInt).serial(b,
		impl.Weir[uint64](), impl.WeirCoarse[uint64](), impl.WeirBatch[uint64](),
		impl.XRateSyncMap[uint64](), impl.XRateMutex[uint64](),
		impl.Formatted(impl.Sethvargo()), impl.Formatted(impl.Throttled()), impl.Formatted(impl.Ulule()))

	zipf := baseWorkload(million)
	zipf.zipf = true
	zipf.serial(b, impl.All()...)

	baseWorkload(1).denied().serial(b, impl.All()...)
	baseWorkload(million).denied().serial(b, allButFloor()...)
}

// BenchmarkRefilled is BenchmarkKeyed for keys that have their whole burst back before each
// call, as keys under their limit do. Nothing holds them in the table but their calls.
func BenchmarkRefilled(b *testing.B) {
	const burst = 1000
	w := baseWorkload(1000)
	im := impl.Weir[string]()
	b.Run(w.name(im), func(b *testing.B) {
		f := filled[string]{
			limiter: im.New(weir.TokenBucket(1e9, time.Second, burst), int(w.keys)),
			lookups: impl.Lookups(impl.Uniform(int(w.keys)), w.key),
		}
		for range 10 {
			impl.Run(f.limiter, f.lookups) // the table finds its size
		}
		var cursor, granted int
		before := mallocs()
		for b.Loop() {
			granted += f.step(&cursor)
		}
		reportAllocations(b, b.N*impl.Chunk, before)
		reportCalls(b, b.N*impl.Chunk, granted, false)
		require.EqualValues(b, burst-1, impl.Unwrap(f.limiter).Take(f.lookups[0], 1).Remaining)
	})
}

// BenchmarkNewKeys fills an empty limiter, so growth is part of the time. Peers
// keep the caller's string, and are not charged for making it.
func BenchmarkNewKeys(b *testing.B) {
	w := baseWorkload(millions(1))
	for _, im := range allButFloor() {
		b.Run(fmt.Sprintf("impl=%s/keys=%s/key=%s/path=new", im.Name, w.keys, w.keyName), func(b *testing.B) {
			order := make([]int, w.keys)
			for i := range order {
				order[i] = i
			}
			keys, granted := impl.Lookups(order, w.key), 0
			runtime.GC()
			for b.Loop() {
				// A key that came twice would be denied.
				l := im.New(impl.Denying(), len(keys))
				granted += impl.Run(l, keys)
				l.Close()
			}
			reportCalls(b, b.N*len(keys), granted, false)
		})
	}
}

// BenchmarkAlgorithm measures each algorithm, and httprate beside the sliding window.
func BenchmarkAlgorithm(b *testing.B) {
	const logSize = 16
	for _, c := range []struct {
		limit, afterFill weir.Limit
		passes           int
		peers            []impl.Impl[string]
	}{
		{limit: impl.Granting()},
		// A leaky bucket grants only to an idle key. Keys go in under a slow
		// limit, and then stay because no new key pushes them out.
		{limit: weir.LeakyBucket(1, impl.Day, 1), afterFill: weir.LeakyBucket(1e9, time.Second, 1)},
		{limit: weir.FixedWindow(1e6, impl.Day)},
		// The fill takes four units, and a pass takes up to two.
		{limit: weir.SlidingWindow(100, impl.Day, 10), passes: 48, peers: []impl.Impl[string]{impl.HTTPRate()}},
		// The fill takes one entry, and a pass takes up to two.
		{limit: weir.SlidingLog(logSize, impl.Day), passes: (logSize - 1) / 2},
	} {
		b.Run("alg="+c.limit.Algorithm(), func(b *testing.B) {
			w := baseWorkload(millions(1))
			w.limit, w.afterFill, w.passes = c.limit, c.afterFill, c.passes
			w.serial(b, append([]impl.Impl[string]{impl.Weir[string](), impl.WeirBatch[string]()}, c.peers...)...)
		})
	}
	b.Run("alg=sliding-window-of-1M", func(b *testing.B) {
		w := baseWorkload(1000)
		w.limit = weir.SlidingWindow(1e6, impl.Day, 10)
		w.passes = 50_000 // a pass takes up to 17 units
		w.serial(b, impl.Weir[string]())
	})
}

// BenchmarkParallel is for -cpu 1,2,4,8. Its ns/op is wall time over all goroutines' calls.
func BenchmarkParallel(b *testing.B) {
	baseWorkload(millions(1)).parallel(b, impl.All()...)
	baseWorkload(1).parallel(b, impl.All()...)
	baseWorkload(1).denied().parallel(b, impl.All()...)
}

// BenchmarkParallelOwnKeys gives each goroutine 1,000 keys that no other uses. They stay in
// its cache, so a word that all callers write would show.
func BenchmarkParallelOwnKeys(b *testing.B) {
	const each = 1000
	run := func(name string, build func(b *testing.B, keys int) func(string) bool) {
		b.Run("impl="+name+"/keys=1K-each", func(b *testing.B) {
			goroutines := runtime.GOMAXPROCS(0)
			var lookups [][]string
			for g := range goroutines {
				lookups = append(lookups, impl.Lookups(impl.Uniform(each), func(i int) string { return impl.Key16(g*each + i) }))
			}
			inChunks(b, build(b, goroutines*each), false, lookups...)
		})
	}
	run("weir", func(b *testing.B, keys int) func(string) bool {
		l := impl.Weir[string]().New(impl.Granting(), keys)
		require.NoError(b, impl.Fill(l, keys, impl.Key16))
		return l.Allow
	})
	run("weir-engine", func(b *testing.B, keys int) func(string) bool {
		return takeOn(tenantPlan().engine(b, keyCount(keys), true))
	})
	// What the machine allows. So many slots leave few on a cache line with another goroutine's.
	run("floor", func(*testing.B, int) func(string) bool { return impl.Floor().New(impl.Granting(), 1<<18).Allow })
}

// An adapter that limited nothing, or mixed keys up, would only look fast.
func TestAdaptersGrantEachKeyItsBurst(t *testing.T) {
	const keys, burst = 128, 3
	for _, im := range allButFloor() {
		t.Run(im.Name, func(t *testing.T) {
			l := im.New(weir.TokenBucket(1, 366*impl.Day, burst), keys)
			defer l.Close()
			require.Equal(t, keys*burst, impl.Run(l, impl.Lookups(impl.Uniform(keys), impl.Key36)))
		})
	}
}
