// Package verdict works out what a decision means for a client: what would pass now, how long
// to wait, and the fields and problem bodies that say so in HTTP.
package verdict

import (
	"math"
	"time"

	"github.com/weir/weir/internal/ratio"
	"github.com/weir/weir/internal/reason"
)

// Never is the wait that does not end, as in package weir.
const Never = time.Duration(math.MaxInt64)

// The algorithms whose units come back in their own way, as policies name them.
const (
	TokenBucket   = "token-bucket"
	LeakyBucket   = "leaky-bucket"
	fixedWindow   = "fixed-window"
	slidingWindow = "sliding-window"
	slidingLog    = "sliding-log"
	paced         = "paced"
	total         = "total"
)

// Verdict is what a Limiter or an Engine said of the limit that binds.
type Verdict struct {
	Reason reason.Reason
	// ByFallback means that the store did not decide, so Remaining may be of one replica's share.
	ByFallback      bool
	Name, Algorithm string
	// Available is the part of Remaining that would pass now.
	Quota, Remaining, Available int64
	// Window is the time that Quota is for, and 0 for in-flight and a total.
	Window, RetryAfter, ResetAfter time.Duration
}

// Allowed reports whether the request was granted.
func (v *Verdict) Allowed() bool { return v.Reason == reason.Granted }

// ServersFault reports a denial that the client did not cause.
func (v *Verdict) ServersFault() bool {
	return v.Reason == reason.Full || v.Reason == reason.Unavailable || v.Reason == reason.Overloaded
}

// HasQuota reports whether the client is to be told about a limit.
func (v *Verdict) HasQuota() bool { return v.Name != "" && !v.ServersFault() }

// NeedsPeek reports a grant of the last available unit, where only a Peek can tell when the
// next one comes. The caller then puts that wait in RetryAfter.
func (v *Verdict) NeedsPeek() bool {
	return v.Allowed() && v.Available == 0 && (v.Algorithm == slidingWindow || v.Algorithm == slidingLog || v.heldToPace())
}

// heldToPace reports a paced limit with units that it does not release yet.
func (v *Verdict) heldToPace() bool { return v.Algorithm == paced && v.Available < v.Remaining }

// LongestWait stands in for the Peek of NeedsPeek, after a grant of this cost.
func (v *Verdict) LongestWait(cost int64) time.Duration {
	if v.heldToPace() {
		return min(v.timeFor(cost), v.ResetAfter)
	}
	return v.ResetAfter
}

// RetrySeconds returns the value of Retry-After, and false if none is to be sent.
func (v *Verdict) RetrySeconds() (int64, bool) {
	return max(seconds(v.RetryAfter), 1), !v.Allowed() && v.RetryAfter != Never
}

// Reset returns the time in a rate-limit reset field, which may be Never. A client with no
// units is told when it can call again, and any other when all its units are back.
func (v *Verdict) Reset() time.Duration {
	if !v.Allowed() || v.Available == 0 {
		return v.wait()
	}
	return v.ResetAfter
}

// wait returns how long a client with no units left must wait.
func (v *Verdict) wait() time.Duration {
	switch {
	case !v.Allowed():
		return max(v.RetryAfter, time.Second)
	case v.NeedsPeek():
		return v.RetryAfter
	case v.Algorithm == TokenBucket && !v.ByFallback:
		return v.ResetAfter - v.Window + v.timeFor(1)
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
// Available only if the limit is too quick for whole seconds.
func (v *Verdict) advise() advice {
	left := v.Available
	a := advice{quota: v.Quota, quotaWindow: absent, available: left, window: absent}
	switch wait := v.wait(); {
	case wait == Never, v.Allowed() && v.Window == 0:
	case v.Allowed() && left > 0:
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
		units, span = v.rate()
		if units > v.Quota {
			a.quota, a.quotaWindow = units, span
		}
	}
	// A local fallback enforces a share of the rate, which the verdict does not give.
	if !v.Allowed() || v.ByFallback || a.window == absent {
		return a
	}
	switch v.Algorithm {
	case TokenBucket, LeakyBucket:
		if v.Algorithm == LeakyBucket || v.Quota == 1 {
			if units > 1 {
				a.available, a.window = units-1, span
			}
		} else if units > 0 && left > 0 {
			a.available, a.window = max(left, units-(v.Quota-left)), span
		}
	case paced:
		if v.heldToPace() && left > 0 {
			// More units come all the time: the available ones need not last to the end of the period.
			a.window = min(a.window, seconds(v.timeFor(left+1)))
		}
	case fixedWindow:
		// Rounding the window up would leave units unspent at its end.
		if v.Window < shortWindow && (left > 0 || v.ResetAfter <= v.timeFor(1)) {
			a.window = max(a.window, span)
			a.available = max(left, min(unitsIn(a.window, left+1, v.ResetAfter), unitsIn(a.window, v.Quota, v.Window))-1)
		}
	case slidingWindow, slidingLog:
		switch {
		case units > 0 && left > 0:
			a.available, a.window = max(left, units-1), span
		case units > 0 && (v.Quota == 1 || v.RetryAfter <= v.Window*3/4):
			// The client has spread its requests, or the next unit would be further off.
			if n := min(units, unitsIn(span, 1, v.RetryAfter)); n > 1 {
				a.available, a.window = n-1, span
			}
		case left > 0:
			// resetAfter starts anew with each grant: pacing by it gets half the rate.
			a.window = max(int64(v.timeFor(left+1)/time.Second), 1)
		}
	}
	return a
}

// shortWindow is the least of which a second is at most a tenth.
const shortWindow = 10 * time.Second

// tooQuick reports whether units can go to waste while a client waits out a second.
func (v *Verdict) tooQuick() bool {
	switch v.Algorithm {
	case LeakyBucket:
		return v.timeFor(1) < shortWindow
	case TokenBucket:
		return v.timeFor(1) < shortWindow && v.timeFor(v.Quota-1) < time.Second*9/10
	}
	return v.Window < time.Second
}

// rate returns the limit's rate as units in the fewest whole seconds that lose
// under a tenth of it. It takes at most ten steps.
func (v *Verdict) rate() (units, span int64) {
	for {
		span = seconds(v.timeFor(units + 1))
		units = max(unitsIn(span, v.Quota, v.Window), units+1)
		if units >= 10 || v.timeFor(units) > time.Duration(span)*time.Second*9/10 {
			return units, span
		}
	}
}

// timeFor returns the time in which the limit grants n units.
func (v *Verdict) timeFor(n int64) time.Duration {
	return time.Duration(min(ratio.Ceil(uint64(n), uint64(v.Window), uint64(v.Quota)), uint64(Never)))
}

// unitsIn returns the whole units in span seconds, at n in every d. It allows for d
// having been rounded up to a nanosecond, so that 3/s gives 3.
func unitsIn(span, n int64, d time.Duration) int64 {
	return int64(min(ratio.Ceil(uint64(span)*uint64(time.Second), uint64(n), uint64(max(d-1, 1))), MaxInteger+1)) - 1
}

// RoundUp counts d in units. Rounding down would have clients come back early.
func RoundUp(d, unit time.Duration) int64 { return int64(d/unit + min(d%unit, 1)) }

func seconds(d time.Duration) int64 { return RoundUp(d, time.Second) }
