// Command soak runs every algorithm on the real clock under key churn, Sweep and
// SetLimit. It fails if a grant exceeds its bound or the heap grows.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"log"
	"math/rand/v2"
	"runtime"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/weir/weir"
)

const (
	goroutines = 64
	watched    = 8 // keys whose grants are tallied
	period     = 200 * time.Millisecond
	high, low  = 40, 20 // units a period; SetLimit moves between them
	samples    = 30
)

// subject is one algorithm under test.
type subject struct {
	limit   func(n int64) weir.Limit
	limiter *weir.Limiter[uint64]
	tallies [watched]tally
}

func subjects() []*subject {
	return []*subject{
		{limit: func(n int64) weir.Limit { return weir.TokenBucket(n, period, n) }},
		{limit: func(n int64) weir.Limit { return weir.LeakyBucket(n, period, n) }},
		{limit: func(n int64) weir.Limit { return weir.FixedWindow(n, period) }},
		{limit: func(n int64) weir.Limit { return weir.SlidingWindow(n, period, 10) }},
		{limit: func(n int64) weir.Limit { return weir.SlidingLog(n, period) }},
	}
}

func main() {
	length := flag.Duration("for", 5*time.Minute, "how long to run")
	flag.Parse()
	if err := soak(*length); err != nil {
		log.Fatal(err)
	}
}

func soak(length time.Duration) error {
	now := time.Now()
	// Ticks start just after a window's edge, since each reading pairs the wall
	// clock with the monotonic one a little differently.
	start := now.Add(100*time.Microsecond - period - time.Duration(now.UnixNano()%int64(period)))
	all := subjects()
	for _, s := range all {
		var err error
		if s.limiter, err = weir.New[uint64](s.limit(high), weir.WithMaxKeys(200_000)); err != nil {
			return err
		}
		for i := range s.tallies {
			s.tallies[i] = make(tally, (length+2*period)/tick)
		}
	}

	ctx, cancel := context.WithTimeout(context.Background(), length)
	defer cancel()
	var wg sync.WaitGroup
	var calls atomic.Int64
	for g := range uint64(goroutines) {
		wg.Go(func() { calls.Add(call(ctx, all, g, start)) })
	}
	var changes int
	var changeErr error
	wg.Go(func() { changes, changeErr = disturb(ctx, all) })
	heap := sampleHeap(ctx, length/samples)
	wg.Wait()

	fmt.Printf("%v, %d goroutines, %d calls, %d rounds of Sweep and SetLimit\n", length, goroutines, calls.Load(), changes)
	errs := []error{changeErr, checkHeap(heap)}
	for _, s := range all {
		errs = append(errs, s.check())
	}
	return errors.Join(errs...)
}

// call alternates keys that are never seen again with the watched ones. Those
// take turns, so that each goes idle, is swept, and comes back.
func call(ctx context.Context, all []*subject, g uint64, start time.Time) (calls int64) {
	rng := rand.New(rand.NewPCG(g, 1))
	for ; ctx.Err() == nil; calls += 2 {
		s := all[rng.IntN(len(all))]
		s.limiter.Allow(rng.Uint64() | 1<<63)

		before := time.Since(start)
		key := (uint64(before/period) + rng.Uint64N(watched/2)) % watched
		var ok [1]bool
		switch rng.IntN(3) {
		case 0:
			ok[0] = s.limiter.Allow(key)
		case 1:
			ok[0] = s.limiter.Take(key, 1).Allowed
		default:
			s.limiter.AllowBatch([]uint64{key}, ok[:])
		}
		if ok[0] {
			s.tallies[key].add(before, time.Since(start))
		}
		if rng.IntN(64) == 0 {
			runtime.Gosched()
		}
	}
	return calls
}

func disturb(ctx context.Context, all []*subject) (rounds int, err error) {
	for ; ctx.Err() == nil; rounds++ {
		for _, s := range all {
			s.limiter.Sweep()
			if err := s.limiter.SetLimit(s.limit([]int64{low, high, high}[rounds%3])); err != nil {
				return rounds, err
			}
		}
		time.Sleep(period)
	}
	return rounds, nil
}

func sampleHeap(ctx context.Context, every time.Duration) (megabytes []float64) {
	for {
		select {
		case <-ctx.Done():
			return megabytes
		case <-time.After(every):
			runtime.GC()
			var m runtime.MemStats
			runtime.ReadMemStats(&m)
			megabytes = append(megabytes, float64(m.HeapAlloc)/1e6)
		}
	}
}

// checkHeap compares medians, since a sample may catch rebuilds half done.
func checkHeap(megabytes []float64) error {
	third := len(megabytes) / 3
	if third == 0 {
		return errors.New("too few samples of the heap")
	}
	median := func(s []float64) float64 { return slices.Sorted(slices.Values(s))[len(s)/2] }
	first, last := median(megabytes[:third]), median(megabytes[len(megabytes)-third:])
	fmt.Printf("heap: %.1f MB in the first third, %.1f MB in the last\n", first, last)
	if last > first*1.5 {
		return errors.New("the heap grew")
	}
	return nil
}

func (s *subject) check() error {
	limit := s.limit(high)
	var peak, bound int64
	for _, t := range s.tallies {
		p, b := t.peak(limit)
		peak, bound = max(peak, p), b
	}
	fmt.Printf("%-40s peak %d, bound %d\n", limit, peak, bound)
	switch {
	case peak > bound:
		return fmt.Errorf("%v granted more than its bound", limit)
	case peak < bound/2:
		return fmt.Errorf("%v was never pushed near its bound, so the run shows nothing", limit)
	}
	return nil
}
