package bench

import (
	"fmt"
	"runtime"
	"sync/atomic"
	"testing"
	"time"

	"github.com/weir/weir"
	"github.com/weir/weir/bench/internal/impl"
	"github.com/stretchr/testify/require"
)

// keyCount is a number of keys, as it stands in a benchmark's name.
type keyCount int

func (n keyCount) String() string {
	switch {
	case n%1e6 == 0:
		return fmt.Sprintf("%dM", n/1e6)
	case n%1e3 == 0:
		return fmt.Sprintf("%dK", n/1e3)
	}
	return fmt.Sprint(int(n))
}

// millions returns n million, or a hundredth of that under -short.
func millions(n keyCount) keyCount {
	if testing.Short() {
		return n * 1e4
	}
	return n * 1e6
}

// workload is one cell of the matrix, apart from the implementation.
type workload[K weir.Key] struct {
	keys    keyCount
	keyName string
	key     func(int) K
	zipf    bool
	deny    bool
	limit   weir.Limit

	// afterFill, if set, replaces limit once the keys are in.
	afterFill weir.Limit
	// passes, if set, is how often the order can be run before a key is used up.
	passes int
}

// grantsOn is the workload that the others vary: uniform, and always granted.
func grantsOn[K weir.Key](keys keyCount, keyName string, key func(int) K) workload[K] {
	return workload[K]{keys: keys, keyName: keyName, key: key, limit: impl.Granting()}
}

func baseWorkload(keys keyCount) workload[string] { return grantsOn(keys, "16B", impl.Key16) }

func (w workload[K]) denied() workload[K] {
	w.deny, w.limit = true, impl.Denying()
	return w
}

func (w workload[K]) name(im impl.Impl[K]) string {
	dist := "uniform"
	if w.zipf {
		dist = "zipf"
	}
	return fmt.Sprintf("impl=%s/keys=%s/key=%s/dist=%s/path=%s", im.Name, w.keys, w.keyName, dist, pathName(w.deny))
}

func pathName(deny bool) string {
	if deny {
		return "deny"
	}
	return "grant"
}

// filled is a limiter that holds a workload's keys, and what they cost.
type filled[K weir.Key] struct {
	workload[K]
	limiter impl.Limiter[K]
	lookups []K
	bytes   float64
	gc      time.Duration
}

func (w workload[K]) fill(b *testing.B, im impl.Impl[K]) *filled[K] {
	f := &filled[K]{workload: w}
	heapBefore, gcBefore := heapAndCollection()
	f.limiter = im.New(w.limit, int(w.keys))
	require.NoError(b, impl.Fill(f.limiter, int(w.keys), w.key))
	if w.afterFill != (weir.Limit{}) {
		require.NoError(b, impl.Unwrap(f.limiter).SetLimit(w.afterFill))
	}
	heap, gc := heapAndCollection()
	f.bytes, f.gc = heap-heapBefore, max(0, gc-gcBefore)

	// The lookups come last: they are full of pointers, which would swamp the GC time.
	order := impl.Uniform
	if w.zipf {
		order = impl.Zipf
	}
	f.lookups = impl.Lookups(order(int(w.keys)), w.key)
	return f
}

// heapAndCollection returns the live bytes, and the time of a forced collection:
// the best of three, unless one is slow enough to stand clear of the noise.
func heapAndCollection() (bytes float64, best time.Duration) {
	runtime.GC()
	best = time.Hour
	for range 3 {
		start := time.Now()
		runtime.GC()
		if best = min(best, time.Since(start)); best > 20*time.Millisecond {
			break
		}
	}
	var stats runtime.MemStats
	runtime.ReadMemStats(&stats)
	return float64(stats.HeapAlloc), best
}

// step looks up the chunk of keys at the cursor, and moves the cursor on.
func (f *filled[K]) step(cursor *int) (granted int) {
	granted = impl.Run(f.limiter, f.lookups[*cursor:*cursor+impl.Chunk])
	if *cursor += impl.Chunk; *cursor == len(f.lookups) {
		*cursor = 0
	}
	return granted
}

func (f *filled[K]) report(b *testing.B, granted int) {
	reportCalls(b, b.N*impl.Chunk, granted, f.deny)
	if w := impl.Unwrap(f.limiter); w != nil {
		require.Equal(b, int(f.keys), w.Len(), "keys held after the run")
	}
	if f.keys >= millions(1) { // with fewer, fixed costs and noise would be the figure
		b.ReportMetric(f.bytes/float64(f.keys), "B/key")
		b.ReportMetric(f.gc.Seconds()*1e3, "gc-ms")
	}
}

// reportCalls makes ns/op the time for one key, although an iteration decides
// many, and fails unless every verdict was the one that the name promises.
func reportCalls(b *testing.B, calls, granted int, deny bool) {
	b.ReportMetric(float64(b.Elapsed())/float64(calls), "ns/op")
	b.ReportMetric(float64(granted)/float64(calls), "granted")
	want := calls
	if deny {
		want = 0
	}
	require.Equal(b, want, granted, "grants in %d calls", calls)
}

func mallocs() uint64 {
	var m runtime.MemStats
	runtime.ReadMemStats(&m)
	return m.Mallocs
}

// reportAllocations reports those for one call, since mallocs returned before.
func reportAllocations(b *testing.B, calls int, before uint64) {
	b.ReportMetric(float64(mallocs()-before)/float64(calls), "allocs/call")
}

// serial measures each implementation on one goroutine.
func (w workload[K]) serial(b *testing.B, impls ...impl.Impl[K]) {
	for _, im := range impls {
		b.Run(w.name(im), func(b *testing.B) {
			f := w.fill(b, im)
			defer func() { f.limiter.Close() }()
			var cursor, granted, passes int
			for b.Loop() {
				granted += f.step(&cursor)
				if cursor != 0 {
					continue
				}
				if passes++; passes == w.passes {
					b.StopTimer()
					f.limiter.Close()
					f, passes = w.fill(b, im), 0
					b.StartTimer()
				}
			}
			f.report(b, granted)
		})
	}
}

// parallel measures each implementation on GOMAXPROCS goroutines, which start
// evenly spread over the order. One fill serves every b.N and -cpu.
func (w workload[K]) parallel(b *testing.B, impls ...impl.Impl[K]) {
	for _, im := range impls {
		var f *filled[K]
		done := 0 // chunks so far: a run does not start on keys that the last one left in cache
		b.Run(w.name(im), func(b *testing.B) {
			if f == nil {
				f = w.fill(b, im)
			}
			var started, granted atomic.Int64
			b.ResetTimer()
			b.RunParallel(func(pb *testing.PB) {
				chunks, n := len(f.lookups)/impl.Chunk, 0
				cursor := (done + int(started.Add(1)-1)*chunks/runtime.GOMAXPROCS(0)) % chunks * impl.Chunk
				for pb.Next() {
					n += f.step(&cursor)
				}
				granted.Add(int64(n))
			})
			b.StopTimer()
			done += b.N
			f.report(b, int(granted.Load()))
		})
		if f != nil {
			f.limiter.Close()
		}
	}
}
