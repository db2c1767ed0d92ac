package main

import (
	"math"
	"slices"
	"time"

	"github.com/weir/weir/bench/cmd/fleet/trace"
)

// bucket is a limit, in nanoseconds for each unit and in units.
type bucket struct{ interval, burst int64 }

// peak returns the most by which the grants in any span outran the rate. The bound holds if
// that is within the burst. A grant is in a span if the whole of its Take is.
func (b bucket) peak(requests []trace.Request) (units int64) {
	var began, ended []int64
	for _, r := range requests {
		if r.Allowed {
			began, ended = append(began, r.Began), append(ended, r.Ended)
		}
	}
	slices.Sort(began)
	slices.Sort(ended)
	// From the jth beginning to the ith end there are at least i-j+1 whole grants.
	best, most := int64(math.MinInt64), int64(0)
	for i := range began {
		best = max(best, began[i]-int64(i)*b.interval)
		most = max(most, best+int64(i+1)*b.interval-ended[i])
	}
	return (most + b.interval - 1) / b.interval
}

// exact returns how many of the requests one bucket would have granted.
func (b bucket) exact(requests []trace.Request) (granted int) {
	times := make([]int64, len(requests))
	for i, r := range requests {
		times[i] = r.Began
	}
	slices.Sort(times)
	var fullAt int64
	for _, now := range times {
		if next := max(fullAt, now) + b.interval; next-now <= b.burst*b.interval {
			fullAt, granted = next, granted+1
		}
	}
	return granted
}

// recovery returns the time from since to the end of the first whole window after it in which
// the grants reach percent of the rate.
func (b bucket) recovery(requests []trace.Request, since int64, window time.Duration, percent int64) (time.Duration, bool) {
	var times []int64
	for _, r := range requests {
		if r.Allowed && r.Began >= since {
			times = append(times, r.Ended)
		}
	}
	slices.Sort(times)
	need := int(int64(window) / b.interval * percent / 100)
	for i := need - 1; i < len(times); i++ {
		if times[i]-times[i-need+1] <= int64(window) {
			return max(time.Duration(times[i]-since), window), true
		}
	}
	return 0, false
}
