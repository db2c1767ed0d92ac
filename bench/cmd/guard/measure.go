package main

import (
	"fmt"
	"runtime"
	"slices"
	"time"

	"github.com/weir/weir"
	"github.com/weir/weir/bench/internal/impl"
)

const (
	// passes is how often each workload is set up anew. That spreads its slices
	// over the run, and over several hash seeds and places in memory.
	passes = 3
	// sliceKeys take a few milliseconds at most, so both slices of a pair meet
	// much the same load on the machine.
	sliceKeys = 16 * impl.Chunk
)

type workload struct {
	name   string
	impl   impl.Impl[string]
	limit  weir.Limit
	keys   int
	key    func(int) string
	denied bool
}

func workloads() []workload {
	one, batch, grant := impl.Weir[string](), impl.WeirBatch[string](), impl.Granting()
	return []workload{
		{"allow/1k", one, grant, 1000, impl.Key16, false},
		{"allow/1M", one, grant, 1e6, impl.Key16, false},
		{"allow/1M/36-byte", one, grant, 1e6, impl.Key36, false},
		{"batch/1k", batch, grant, 1000, impl.Key16, false},
		{"batch/1M", batch, grant, 1e6, impl.Key16, false},
		{"sliding-window/1M", one, weir.SlidingWindow(1e9, impl.Day, 10), 1e6, impl.Key16, false},
		{"deny/1k", one, impl.Denying(), 1000, impl.Key16, true},
		{"single", impl.Impl[string]{New: newSingle}, grant, 1, impl.Key16, false},
	}
}

// single ignores its keys.
type single struct{ limiter *weir.Single }

func newSingle(limit weir.Limit, _ int) impl.Limiter[string] {
	l, err := weir.NewSingle(limit)
	if err != nil {
		panic(err) // the limit is a constant
	}
	return single{l}
}

func (s single) Allow(string) bool { return s.limiter.Allow() }
func (single) Close()              {}

// pair is the nanoseconds a key of two adjacent slices.
type pair struct{ weir, floor float64 }

// result holds medians over a workload's pairs, so that an interrupted slice
// counts for nothing.
type result struct {
	name               string
	weir, floor, ratio float64
}

func measureAll(budget time.Duration) ([]result, error) {
	all := workloads()
	pairs := make([][]pair, len(all))
	for range passes {
		for i, w := range all {
			more, err := w.measure(budget / time.Duration(passes*len(all)))
			if err != nil {
				return nil, fmt.Errorf("%s: %w", w.name, err)
			}
			pairs[i] = append(pairs[i], more...)
		}
	}
	results := make([]result, len(all))
	for i, w := range all {
		results[i] = summarize(w.name, pairs[i])
	}
	return results, nil
}

func summarize(name string, pairs []pair) result {
	median := func(of func(pair) float64) float64 {
		values := make([]float64, len(pairs))
		for i, p := range pairs {
			values[i] = of(p)
		}
		slices.Sort(values)
		return values[len(values)/2]
	}
	return result{
		name:  name,
		weir:  median(func(p pair) float64 { return p.weir }),
		floor: median(func(p pair) float64 { return p.floor }),
		ratio: median(func(p pair) float64 { return p.weir / p.floor }),
	}
}

// measure alternates slices of the workload and of the floor on the same keys.
func (w workload) measure(budget time.Duration) ([]pair, error) {
	ours, floor := w.impl.New(w.limit, w.keys), impl.Floor().New(impl.Granting(), w.keys)
	defer ours.Close()
	defer floor.Close()
	for _, l := range []impl.Limiter[string]{ours, floor} {
		if err := impl.Fill(l, w.keys, w.key); err != nil {
			return nil, err
		}
	}
	keys := impl.Lookups(impl.Uniform(w.keys), w.key)
	runtime.GC()

	want := sliceKeys
	if w.denied {
		want = 0
	}
	var pairs []pair
	count := len(keys) / sliceKeys
	slice := func(i int) []string { return keys[i%count*sliceKeys:][:sliceKeys] }
	for start := time.Now(); len(pairs) == 0 || time.Since(start) < budget; {
		// Half a lap apart, so that neither brings the other's keys into the cache.
		oursNs, granted := timed(ours, slice(len(pairs)))
		floorNs, floorGranted := timed(floor, slice(len(pairs)+count/2))
		if granted != want || floorGranted != sliceKeys {
			return nil, fmt.Errorf("weir granted %d for %d, and the floor %d for %d", granted, want, floorGranted, sliceKeys)
		}
		pairs = append(pairs, pair{oursNs, floorNs})
	}
	return pairs, nil
}

func timed(l impl.Limiter[string], keys []string) (nsPerKey float64, granted int) {
	start := time.Now()
	granted = impl.Run(l, keys)
	return float64(time.Since(start)) / float64(len(keys)), granted
}
