package weirhttp

import (
	"time"

	"github.com/weir/weir"
	"github.com/weir/weir/internal/ratio"
)

// The algorithms that need their own advice, as policies name them.
const (
	tokenBucket   = "token-bucket"
	leakyBucket   = "leaky-bucket"
	fixedWindow   = "fixed-window"
	slidingWindow = "sliding-window"
	slidingLog    = "sliding-log"
	paced         = "paced"
)

// verdict is what a Limiter or an Engine said of the limit that binds.
type verdict struct {
	allowed          bool
	storeFailed      bool
	name, algorithm  string
	quota, remaining int64
	// window is the time that quota is for, and 0 for in-flight.
	window, retryAfter, resetAfter time.Duration
}

// needsPeek reports a grant of the last unit where only a Peek can tell when the
// next comes back. The caller then puts that wait in retryAfter.
func (v *verdict) needsPeek() bool {
	return v.allowed && v.remaining == 0 && (v.algorithm == slidingWindow || v.algorithm == slidingLog)
}

// atOnce returns the units that would pass now. A leaky bucket's Remaining is room
// in its queue, which the middleware never joins, and a paced limit's is for the rest of its period.
func (v *verdict) atOnce() int64 {
	if v.algorithm == leakyBucket || v.algorithm == paced && !v.allowed {
		return 0
	}
	return v.remaining
}

// wait returns how long a client with no units left must wait.
func (v *verdict) wait() time.Duration {
	switch {
	case !v.allowed:
		return max(v.retryAfter, time.Second)
	case v.needsPeek():
		return v.retryAfter
	case v.algorithm == tokenBucket && !v.storeFailed:
		return v.resetAfter - v.window + v.worth(1)
	}
	return v.resetAfter
}

// advice is the values of the RateLimit fields. A time is in seconds, or absent.
type advice struct {
	quota, quotaWindow int64
	available, window  int64
}

const absent = -1

// advise returns values for a client that waits window/(available+1) seconds before
// its next request. That wait never ends before the next unit is there, and wastes
// at most a tenth of the rate where whole seconds allow it. available is more than
// atOnce only if the limit is too quick for whole seconds.
func (v *verdict) advise() advice {
	left := v.atOnce()
	a := advice{quota: v.quota, quotaWindow: absent, available: left, window: absent}
	switch wait := v.wait(); {
	case wait == weir.Never, v.allowed && v.window == 0:
	case v.allowed && left > 0:
		a.window = max(seconds(v.resetAfter), 1)
	default:
		a.window = max(seconds(wait), 1)
	}
	if v.window == 0 {
		return a
	}
	a.quotaWindow = seconds(v.window)
	if v.quota == 0 {
		return a
	}

	var units, span int64 // the rate, if the limit is too quick for whole seconds
	if v.tooQuick() {
		if units, span = v.rate(); units > v.quota {
			a.quota, a.quotaWindow = units, span
		}
	}
	// A local fallback enforces a share of the rate, which the verdict does not give.
	if !v.allowed || v.storeFailed || a.window == absent {
		return a
	}
	switch v.algorithm {
	case tokenBucket, leakyBucket:
		if v.algorithm == leakyBucket || v.quota == 1 {
			if units > 1 {
				a.available, a.window = units-1, span
			}
		} else if units > 0 && left > 0 {
			a.available, a.window = max(left, units-(v.quota-left)), span
		}
	case fixedWindow:
		// Rounding the window up would leave units unspent at its end.
		if v.window < shortWindow && (left > 0 || v.resetAfter <= v.worth(1)) {
			a.window = max(a.window, span)
			a.available = max(left, min(fit(a.window, left+1, v.resetAfter), fit(a.window, v.quota, v.window))-1)
		}
	case slidingWindow, slidingLog:
		switch {
		case units > 0 && left > 0:
			a.available, a.window = max(left, units-1), span
		case units > 0 && (v.quota == 1 || v.retryAfter <= v.window*3/4):
			// The client has spread its requests, or the next unit would be further off.
			if n := min(units, fit(span, 1, v.retryAfter)); n > 1 {
				a.available, a.window = n-1, span
			}
		case left > 0:
			// resetAfter starts anew with each grant: pacing by it gets half the rate.
			a.window = max(int64(v.worth(left+1)/time.Second), 1)
		}
	}
	return a
}

// shortWindow is the least of which a second is at most a tenth.
const shortWindow = 10 * time.Second

// tooQuick reports whether units can go to waste while a client waits out a second.
func (v *verdict) tooQuick() bool {
	switch v.algorithm {
	case leakyBucket:
		return v.worth(1) < shortWindow
	case tokenBucket:
		return v.worth(1) < shortWindow && v.worth(v.quota-1) < time.Second*9/10
	}
	return v.window < time.Second
}

// rate returns the limit's rate as units in the fewest whole seconds that lose
// under a tenth of it. It takes at most ten steps.
func (v *verdict) rate() (units, span int64) {
	for {
		span = seconds(v.worth(units + 1))
		units = max(fit(span, v.quota, v.window), units+1)
		if units >= 10 || v.worth(units) > time.Duration(span)*time.Second*9/10 {
			return units, span
		}
	}
}

// worth returns the time in which the limit grants n units.
func (v *verdict) worth(n int64) time.Duration {
	return time.Duration(min(ratio.Ceil(uint64(n), uint64(v.window), uint64(v.quota)), uint64(weir.Never)))
}

// fit returns the whole units in span seconds, at n in every d. It allows for d
// having been rounded up to a nanosecond, so that 3/s gives 3.
func fit(span, n int64, d time.Duration) int64 {
	return int64(min(ratio.Ceil(uint64(span)*uint64(time.Second), uint64(n), uint64(max(d-1, 1))), maxInteger+1)) - 1
}

// seconds rounds up, or clients would come back early.
func seconds(d time.Duration) int64 { return int64(d/time.Second + min(d%time.Second, 1)) }
