package engine

import (
	"fmt"
	"math/bits"
	"time"

	"github.com/weir/weir"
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

func checkRequest(r Request) error {
	switch {
	case r.Cost < 0:
		return fmt.Errorf("engine: the cost is %d: %w", r.Cost, weir.ErrInvalid)
	case len(r.Tenant) > table.MaxKeyLen || len(r.Subject) > table.MaxKeyLen:
		return fmt.Errorf("engine: the tenant has %d bytes and the subject %d: %w", len(r.Tenant), len(r.Subject), weir.ErrInvalid)
	}
	return nil
}

// Result is the verdict on a Request, and the state of the limit that binds. For
// a denial that is the limit with the longest wait, and for a grant the enforced
// one with the lowest Remaining/Quota. Ties go by policy order, global first.
type Result struct {
	Allowed bool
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
	// StoreErr is set if the store failed. Allowed is then its fallback's verdict,
	// and under a local fallback Remaining is of this replica's share of Quota.
	StoreErr error

	status state.Status // of the limit that binds
	grant  grant
}

// grant is what Settle and Finish need to know.
type grant struct {
	engine   *Engine
	binding  *binding
	request  Request
	call     *Call                      // if the store made the grant
	receipts [maxWeighted]state.Receipt // of the weighted limits, in order
	// A bit for each limit that applied, set until it is settled or finished.
	unsettled, unfinished uint16
}

// check is one limit's part in a decision.
type check struct {
	limit
	cost    int64
	slot    table.Slot
	out     state.Outcome
	receipt state.Receipt
}

func (c *check) passed() bool { return c.out.Status == state.Granted || c.out.Status == state.Gone }

// gather appends the limits that apply to r.
func (b *binding) gather(checks []check, r *Request) []check {
	for i := range b.plan.limits {
		if d := b.plan.limits[i].definition; d.applies(r.Route) {
			checks = checks[:len(checks)+1]
			c := &checks[len(checks)-1]
			if c.limit, c.cost = b.limit(i), 1; d.weighted {
				c.cost = r.Cost
			}
		}
	}
	return checks
}

// report fills in the public part of res from the checks' outcomes.
func (res *Result) report(checks []check, allowed bool, now int64) {
	var binds *check
	for i := range checks {
		c := &checks[i]
		if c.meter.inFlight() {
			c.out.ResetAfter = 0
			if c.out.Status == state.Limited && c.meter.quota() >= c.cost {
				c.out.RetryAfter = int64(inFlightHint)
			}
		}
		switch {
		case c.shadow:
			if !c.passed() && res.Shadow == "" {
				res.Shadow = c.name
			}
		case c.passed() != allowed || c.out.Status == state.Gone:
		case binds == nil, allowed && c.tighter(binds), !allowed && c.out.RetryAfter > binds.out.RetryAfter:
			binds = c
		}
	}
	if res.Allowed = allowed; binds != nil {
		res.Name, res.status = binds.name, binds.out.Status
		res.Quota, res.Remaining, res.Window = binds.meter.quota(), binds.remaining(), binds.meter.windowAt(now)
		res.RetryAfter, res.ResetAfter = time.Duration(binds.out.RetryAfter), time.Duration(binds.out.ResetAfter)
	}
}

// remaining is clamped, since during a change the key may still have its old meter.
func (c *check) remaining() int64 { return min(c.out.Remaining, c.meter.quota()) }

// tighter reports whether c has a lower Remaining/Quota than other.
func (c *check) tighter(other *check) bool {
	hi, lo := bits.Mul64(uint64(c.out.Remaining), uint64(other.meter.quota()))
	otherHi, otherLo := bits.Mul64(uint64(other.out.Remaining), uint64(c.meter.quota()))
	return hi < otherHi || hi == otherHi && lo < otherLo
}

// record keeps what is needed to settle and finish the charged checks.
func (g *grant) record(checks []check) {
	weighted := 0
	for i := range checks {
		switch c := &checks[i]; {
		case c.out.Status != state.Granted:
		case c.meter.inFlight():
			g.unfinished |= 1 << i
		case c.weighted:
			g.unsettled |= 1 << i
			g.receipts[weighted] = c.receipt
			weighted++
		}
	}
}
