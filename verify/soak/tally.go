package main

import (
	"sync/atomic"
	"time"

	"github.com/weir/weir"
)

// tick is the time in which a bucket at the high limit regains one unit.
const tick = period / high

// tally counts one key's grants in each tick, without the limiter's help.
type tally []atomic.Int32

// add counts a grant made between two times. One that straddles ticks cannot be
// placed and is left out, so the tally errs low.
func (t tally) add(from, to time.Duration) {
	if i := int(from / tick); i == int(to/tick) && i < len(t) {
		t[i].Add(1)
	}
}

// peak returns the worst that the tally shows, and the most that limit allows.
// For a bucket, that is the units granted in any span beyond what its rate gives.
func (t tally) peak(limit weir.Limit) (peak, bound int64) {
	const span = int(period / tick)
	var sum int64
	bound = limit.N()
	for i := range t {
		count := int64(t[i].Load())
		switch limit.Algorithm() {
		case "leaky-bucket":
			bound = 1
			fallthrough
		case "token-bucket":
			sum = max(sum+count-1, 0)
		case "fixed-window":
			// The last tick reaches into the next window, and is skipped.
			if sum += count; i%span == span-1 {
				sum = 0
			}
		default:
			if sum += count; i >= span {
				sum -= int64(t[i-span].Load())
			}
		}
		peak = max(peak, sum)
	}
	return peak, bound
}
