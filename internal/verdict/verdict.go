// Package verdict turns a decision into the fields and problem bodies of an HTTP response, so
// that the middleware and the server say the same.
package verdict

import (
	"cmp"
	"context"
	"time"

	"github.com/weir/weir"
	"github.com/weir/weir/engine"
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

// Verdict is what a Limiter or an Engine said of the limit that binds.
type Verdict struct {
	Allowed          bool
	StoreFailed      bool
	Name, Algorithm  string
	Quota, Remaining int64
	// Window is the time that Quota is for, and 0 for in-flight.
	Window, RetryAfter, ResetAfter time.Duration
}

// Of returns an Engine's verdict.
func Of(res *engine.Result) Verdict {
	return Verdict{
		Allowed: res.Allowed, StoreFailed: res.StoreErr != nil,
		Name: res.Name, Algorithm: res.Algorithm(),
		Quota: res.Quota, Remaining: res.Remaining,
		Window: res.Window, RetryAfter: res.RetryAfter, ResetAfter: res.ResetAfter,
	}
}

// Outage reports whether a denial is that of a store that has failed closed.
func (v *Verdict) Outage() bool { return v.StoreFailed && v.Name == "" }

// Peek completes the verdict on a Take of r, if it NeedsPeek.
func (v *Verdict) Peek(ctx context.Context, e *engine.Engine, r engine.Request) {
	v.RetryAfter = v.ResetAfter
	if !v.StoreFailed {
		if again, err := e.Peek(ctx, r); cmp.Or(err, again.StoreErr) == nil {
			v.RetryAfter = again.RetryAfter
		}
	}
}

// NeedsPeek reports a grant of the last unit where only a Peek can tell when the
// next comes back. The caller then puts that wait in RetryAfter.
func (v *Verdict) NeedsPeek() bool {
	return v.Allowed && v.Remaining == 0 && (v.Algorithm == slidingWindow || v.Algorithm == slidingLog)
}

// atOnce returns the units that would pass now. A leaky bucket's Remaining is room
// in its queue, which the middleware never joins, and a paced limit's is for the rest of its period.
func (v *Verdict) atOnce() int64 {
	if v.Algorithm == leakyBucket || v.Algorithm == paced && !v.Allowed {
		return 0
	}
	return v.Remaining
}

// wait returns how long a client with no units left must wait.
func (v *Verdict) wait() time.Duration {
	switch {
	case !v.Allowed:
		return max(v.RetryAfter, time.Second)
	case v.NeedsPeek():
		return v.RetryAfter
	case v.Algorithm == tokenBucket && !v.StoreFailed:
		return v.ResetAfter - v.Window + v.worth(1)
	}
	return v.ResetAfter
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
func (v *Verdict) advise() advice {
	left := v.atOnce()
	a := advice{quota: v.Quota, quotaWindow: absent, available: left, window: absent}
	switch wait := v.wait(); {
	case wait == weir.Never, v.Allowed && v.Window == 0:
	case v.Allowed && left > 0:
		a.window = max(seconds(v.ResetAfter), 1)
	default:
		a.window = max(seconds(wait), 1)
	}
	if v.Window == 0 {
		return a
	}
	a.quotaWindow = seconds(v.Window)
	if v.Quota == 0 {
		return a
	}

	var units, span int64 // the rate, if the limit is too quick for whole seconds
	if v.tooQuick() {
		if units, span = v.rate(); units > v.Quota {
			a.quota, a.quotaWindow = units, span
		}
	}
	// A local fallback enforces a share of the rate, which the verdict does not give.
	if !v.Allowed || v.StoreFailed || a.window == absent {
		return a
	}
	switch v.Algorithm {
	case tokenBucket, leakyBucket:
		if v.Algorithm == leakyBucket || v.Quota == 1 {
			if units > 1 {
				a.available, a.window = units-1, span
			}
		} else if units > 0 && left > 0 {
			a.available, a.window = max(left, units-(v.Quota-left)), span
		}
	case fixedWindow:
		// Rounding the window up would leave units unspent at its end.
		if v.Window < shortWindow && (left > 0 || v.ResetAfter <= v.worth(1)) {
			a.window = max(a.window, span)
			a.available = max(left, min(fit(a.window, left+1, v.ResetAfter), fit(a.window, v.Quota, v.Window))-1)
		}
	case slidingWindow, slidingLog:
		switch {
		case units > 0 && left > 0:
			a.available, a.window = max(left, units-1), span
		case units > 0 && (v.Quota == 1 || v.RetryAfter <= v.Window*3/4):
			// The client has spread its requests, or the next unit would be further off.
			if n := min(units, fit(span, 1, v.RetryAfter)); n > 1 {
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
func (v *Verdict) tooQuick() bool {
	switch v.Algorithm {
	case leakyBucket:
		return v.worth(1) < shortWindow
	case tokenBucket:
		return v.worth(1) < shortWindow && v.worth(v.Quota-1) < time.Second*9/10
	}
	return v.Window < time.Second
}

// rate returns the limit's rate as units in the fewest whole seconds that lose
// under a tenth of it. It takes at most ten steps.
func (v *Verdict) rate() (units, span int64) {
	for {
		span = seconds(v.worth(units + 1))
		units = max(fit(span, v.Quota, v.Window), units+1)
		if units >= 10 || v.worth(units) > time.Duration(span)*time.Second*9/10 {
			return units, span
		}
	}
}

// worth returns the time in which the limit grants n units.
func (v *Verdict) worth(n int64) time.Duration {
	return time.Duration(min(ratio.Ceil(uint64(n), uint64(v.Window), uint64(v.Quota)), uint64(weir.Never)))
}

// fit returns the whole units in span seconds, at n in every d. It allows for d
// having been rounded up to a nanosecond, so that 3/s gives 3.
func fit(span, n int64, d time.Duration) int64 {
	return int64(min(ratio.Ceil(uint64(span)*uint64(time.Second), uint64(n), uint64(max(d-1, 1))), MaxInteger+1)) - 1
}

// seconds rounds up, or clients would come back early.
func seconds(d time.Duration) int64 { return int64(d/time.Second + min(d%time.Second, 1)) }
