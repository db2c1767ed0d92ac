package engine

import (
	"time"

	"github.com/weir/weir"
	"github.com/weir/weir/engine/internal/usage"
	"github.com/weir/weir/internal/spec"
	"github.com/weir/weir/internal/state"
)

// storeDownHint is the RetryAfter of a request denied because the store failed.
const storeDownHint = time.Second

// Result is the verdict on a Request, and the state of the limit that binds. For
// a denial that is the limit with the longest wait, and for a grant the enforced
// one with the lowest Remaining/Quota. Ties go by policy order, global first.
type Result struct {
	Allowed   bool
	reason    Reason // of a denial
	algorithm spec.Algorithm
	paused    bool // no cost would pass now, whatever is Remaining
	// Name is empty if no limit applied, if the tenant is unknown, or if the store
	// failed and its fallback has no limits of its own.
	Name string
	// Quota is n, a bucket's burst, a total's n and credit, or an auto limit's present cap.
	Quota, Remaining int64
	// Window is the time that Quota is for: burst/rate for a bucket, the present
	// period for a calendar, and 0 for in-flight and a total. RetryAfter is weir.Never if
	// waiting will not help, and 100 ms for in-flight.
	Window, RetryAfter, ResetAfter time.Duration
	// Shadow names the first shadow limit that would have denied the request.
	Shadow string
	// StoreErr is set if the store did not decide. Allowed is then false, or in an outage its
	// fallback's verdict. Under a local fallback, Remaining is of this replica's share of Quota.
	StoreErr error

	grant grant
}

// Algorithm returns that of the limit that binds, as a policy names it, or "" if Name is empty.
func (res Result) Algorithm() string { return res.algorithm.String() }

// Reason says why the request was granted or denied.
func (res Result) Reason() Reason {
	if res.Allowed {
		return Granted
	}
	return res.reason
}

// Available returns the units that the limit which binds would pass now. That is Remaining,
// except for a leaky bucket that is still draining and a paced limit that is ahead of its line.
func (res Result) Available() int64 {
	if res.paused || res.algorithm == spec.LeakyBucket && res.ResetAfter > 0 {
		return 0
	}
	return res.Remaining
}

// fill makes res the Result of c, which was prepared from r. It returns the check that binds, if any.
func (e *Engine) fill(res *Result, c *usage.Call, r *Request) *usage.Check {
	res.Allowed = c.Allowed
	res.StoreErr = c.StoreErr
	if c.Allowed {
		res.grant.engine = e
		if c.Op == usage.Take {
			res.grant.keep(c, r)
		}
	}
	if p := c.Terms.Plan; p != nil && p.Unusual {
		res.Shadow = firstShadow(c)
	}
	k := c.Binding()
	switch {
	case k != nil:
		res.describe(k, c.Now)
	case c.Terms.Plan == nil && e.tenants.loaded():
		res.reason, res.RetryAfter = UnknownTenant, weir.Never
	case !c.Allowed:
		res.reason, res.RetryAfter = Unavailable, storeDownHint
	}
	return k
}

func firstShadow(c *usage.Call) string {
	checks := c.Checks()
	for i := range checks {
		if k := &checks[i]; k.Shadow && !k.Passed() {
			return k.Name
		}
	}
	return ""
}

func (res *Result) describe(k *usage.Check, now int64) {
	meter := k.Judge()
	res.Name = k.Name
	res.algorithm = meter.Limit.Algorithm
	res.paused = k.Paused
	res.Quota = k.Quota()
	res.Remaining = k.Out.Remaining
	res.Window = meter.Window(now)
	res.ResetAfter = time.Duration(k.ResetAfter(now))
	if res.Allowed {
		return
	}
	res.RetryAfter = time.Duration(k.Wait())
	switch {
	case k.Guard.Auto() && k.Out.Status != state.TooCostly:
		res.reason = Overloaded
	case k.Out.Status == state.TooCostly:
		res.reason = TooCostly
	case k.LockedFor > 0:
		res.reason = LockedOut
	case k.Out.Status == state.Full:
		res.reason = Full
	}
	if k.LockedFor > 0 {
		if k.Passed() {
			res.ResetAfter = 0 // it was for after a charge that is not made
		}
		res.Remaining = 0
		res.ResetAfter = max(res.ResetAfter, time.Duration(k.LockedFor))
	}
}
