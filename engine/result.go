package engine

import (
	"fmt"
	"math/bits"
	"time"

	"github.com/weir/weir"
	"github.com/weir/weir/engine/internal/plan"
	"github.com/weir/weir/engine/internal/usage"
	"github.com/weir/weir/internal/spec"
	"github.com/weir/weir/internal/state"
	"github.com/weir/weir/internal/table"
)

// inFlightHint is the RetryAfter of a full in-flight limit, which cannot know
// when a request will finish.
const inFlightHint = 100 * time.Millisecond

// Request is one call to be decided.
type Request struct {
	// Subject is a user, API key or address within the tenant. The empty Subject
	// is one like any other. Tenant and Subject may each be up to 4,096 bytes.
	Tenant, Subject, Route string
	// Cost is charged to the weighted limits. 0 means 1.
	Cost int64
}

func (r *Request) valid() bool {
	return r.Cost >= 0 && max(len(r.Tenant), len(r.Subject)) <= table.MaxKeyLen
}

func checkRequest(r *Request) error {
	switch {
	case r.valid():
		return nil
	case r.Cost < 0:
		return fmt.Errorf("engine: the cost is %d: %w", r.Cost, weir.ErrInvalid)
	}
	return fmt.Errorf("engine: the tenant has %d bytes and the subject %d: %w", len(r.Tenant), len(r.Subject), weir.ErrInvalid)
}

// Result is the verdict on a Request, and the state of the limit that binds. For
// a denial that is the limit with the longest wait, and for a grant the enforced
// one with the lowest Remaining/Quota. Ties go by policy order, global first.
type Result struct {
	Allowed bool
	// Of the limit that binds.
	status    state.Status
	algorithm spec.Algorithm
	// Name is empty if no limit applied, if the tenant is unknown, or if the store
	// failed and its fallback has no limits of its own.
	Name string
	// Quota is n, or a bucket's burst.
	Quota, Remaining int64
	// Window is the time that Quota is for: burst/rate for a bucket, the present
	// period for a calendar, and 0 for in-flight. RetryAfter is weir.Never if
	// waiting will not help, and 100 ms for in-flight.
	Window, RetryAfter, ResetAfter time.Duration
	// Shadow names the first shadow limit that would have denied the request.
	Shadow string
	// StoreErr is set if the store did not decide. Allowed is then false, or in an
	// outage its fallback's verdict, and under a local fallback Remaining is of this replica's share of Quota.
	StoreErr error

	grant grant
}

// Algorithm returns that of the limit that binds, as a policy names it, or "" if Name is empty.
func (res Result) Algorithm() string { return res.algorithm.String() }

// grant is what Settle and Finish need to know.
type grant struct {
	engine  *Engine // set for an allowed Peek too
	terms   *plan.Terms
	request Request
	call    *Call // if the store made the grant
	at      int64
	// The receipts' marks, by limit or, if there are too many, in the order of those to settle.
	marks [plan.MaxPlain]uint64
	// A bit for each limit that applied, set until it is settled or finished.
	unsettled, unfinished uint32
}

// mark returns the mark of limit i of n, given the limits that can be settled.
func (g *grant) mark(i, n int, settles uint32) *uint64 {
	if n > len(g.marks) {
		i = bits.OnesCount32(settles & (1<<i - 1))
	}
	return &g.marks[i]
}

// report fills in res from the checks' outcomes, and returns the check that binds, if any.
func (res *Result) report(checks []usage.Check) (binds *usage.Check) {
	g := &res.grant
	// The binding limit's Remaining and Quota, which start at an infinite ratio.
	remaining, quota := uint64(1), uint64(0)
	for i := range checks {
		c := &checks[i]
		if c.Charged && res.Allowed {
			if c.Rule.Spec.Holds() {
				g.unfinished |= 1 << (i & 31)
			} else if c.Limit.Weighted {
				g.unsettled |= 1 << (i & 31)
				*g.mark(i, len(checks), g.unsettled) = c.Mark
			}
		}
		switch {
		case c.Limit.Shadow:
			if !c.Passed() && res.Shadow == "" {
				res.Shadow = c.Limit.Name
			}
		case res.Allowed:
			if r, q := uint64(c.Out.Remaining), uint64(c.Judge().Spec.Quota()); usage.Tighter(r, q, remaining, quota) {
				binds, remaining, quota = c, r, q
			}
		case !c.Passed():
			if c.Rule.Spec.Holds() && c.Out.Status == state.Limited && c.Judge().Spec.N >= c.Cost {
				c.Out.RetryAfter = int64(inFlightHint)
			}
			if binds == nil || c.Out.RetryAfter > binds.Out.RetryAfter {
				binds = c
			}
		}
	}
	if binds != nil {
		rule := binds.Judge()
		res.Name, res.status, res.algorithm = binds.Limit.Name, binds.Out.Status, rule.Spec.Algorithm
		res.Quota, res.Remaining, res.Window = rule.Spec.Quota(), binds.Out.Remaining, rule.Window(g.at)
		res.RetryAfter, res.ResetAfter = time.Duration(binds.Out.RetryAfter), time.Duration(binds.ResetAfter(g.at))
	}
	return binds
}
