package engine

import (
	"math"
	"slices"
	"time"

	"github.com/weir/weir/engine/internal/advance"
	"github.com/weir/weir/engine/internal/plan"
	"github.com/weir/weir/engine/internal/usage"
	"github.com/weir/weir/internal/spec"
	"github.com/weir/weir/internal/state"
)

// inFlightHint is the RetryAfter of a full in-flight limit, which cannot know
// when a request will finish.
const inFlightHint = 100 * time.Millisecond

// Result is the verdict on a Request, and the state of the limit that binds. For
// a denial that is the limit with the longest wait, and for a grant the enforced
// one with the lowest Remaining/Quota. Ties go by policy order, global first.
type Result struct {
	Allowed bool
	// Of the limit that binds.
	status    state.Status
	algorithm spec.Algorithm
	lockedOut bool
	local     bool // it was decided from advances alone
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

// Reason says why the request was granted or denied.
func (res Result) Reason() Reason {
	switch {
	case res.Allowed:
		return Granted
	case res.Name == "" && res.StoreErr != nil:
		return Unavailable
	case res.Name == "":
		return UnknownTenant
	case res.status == state.TooCostly:
		return TooCostly
	case res.status == state.Full:
		return Full
	case res.lockedOut:
		return LockedOut
	}
	return Limited
}

// Available returns the units that the limit which binds would pass now. That is Remaining,
// except for a leaky bucket that is still draining and a paced limit that is ahead of its line.
func (res Result) Available() int64 {
	if res.algorithm == spec.LeakyBucket && res.ResetAfter > 0 || res.algorithm == spec.Paced && !res.Allowed {
		return 0
	}
	return res.Remaining
}

// grant is what Settle, Finish and Cancel need to know.
type grant struct {
	engine  *Engine // set for an allowed Peek too
	terms   *plan.Terms
	request Request
	rare    *rareGrant
	blocks  [4]*advance.Block // that it was charged to
	at      int64
	open    plan.Part              // what has not been settled or finished
	marks   [plan.MaxChecks]uint64 // of the receipts, for the limits that applied
}

type rareGrant struct {
	call *Call // if the store made the grant
	// Those that do not fit in the grant.
	marks  []uint64
	blocks []*advance.Block
}

func (g *grant) unusual() *rareGrant {
	if g.rare == nil {
		g.rare = new(rareGrant)
	}
	return g.rare
}

func (g *grant) addBlock(b *advance.Block) {
	if i := slices.Index(g.blocks[:], nil); i >= 0 {
		g.blocks[i] = b
	} else {
		rare := g.unusual()
		rare.blocks = append(rare.blocks, b)
	}
}

// block returns the one that a ledger was charged to, or nil.
func (g *grant) block(l *plan.Ledger) *advance.Block {
	all := [...][]*advance.Block{g.blocks[:], nil}
	if g.rare != nil {
		all[1] = g.rare.blocks
	}
	for _, blocks := range all {
		for _, b := range blocks {
			if b != nil && b.Ledger == l {
				return b
			}
		}
	}
	return nil
}

// receipt returns the store's for a ledger, and whether it has given one.
func (g *grant) receipt(l *plan.Ledger) (string, bool) {
	if b := g.block(l); b != nil {
		return b.Receipt, true
	}
	for i := 0; g.rare != nil && g.rare.call != nil && i < len(g.rare.call.Checks); i++ {
		if c := &g.rare.call.Checks[i]; c.ID == l.ID {
			return c.Receipt, true
		}
	}
	return "", false
}

// uncharged is the mark of a shadow limit that had no room.
const uncharged = math.MaxUint64

func (g *grant) mark(i int) *uint64 {
	if i < len(g.marks) {
		return &g.marks[i]
	}
	return &g.rare.marks[i-len(g.marks)]
}

// note makes g the grant of checks that have been charged.
func (g *grant) note(checks []usage.Check) {
	n := 0 // locks have no mark
	for i := range checks {
		c := &checks[i]
		if c.Limit.IsLock {
			continue
		}
		if n == len(g.marks) {
			g.unusual().marks = make([]uint64, len(checks)-i)
		}
		if c.Charged || c.Probe && !c.Rule.Spec.Holds() && (c.Passed() || c.Rule.Spec.Tallies()) {
			g.open |= c.Limit.PartUnder(c.Column)
			*g.mark(n) = c.Mark
		} else {
			*g.mark(n) = uncharged
		}
		n++
	}
}

// report fills in res from the checks' outcomes, and returns the check that binds, if any.
func (res *Result) report(checks []usage.Check) (binds *usage.Check) {
	g := &res.grant
	// The binding limit's Remaining and Quota, which start at an infinite ratio.
	remaining, quota := uint64(1), uint64(0)
	for i := range checks {
		c := &checks[i]
		switch {
		case c.Limit.IsLock:
		case c.Limit.Shadow:
			if !c.Passed() && res.Shadow == "" {
				res.Shadow = c.Limit.Name
			}
		case res.Allowed:
			if r, q := uint64(c.Out.Remaining), uint64(c.Judge().Spec.Quota()); usage.Tighter(r, q, remaining, quota) {
				binds, remaining, quota = c, r, q
			}
		default:
			if c.Rule.Spec.Holds() && c.Out.Status == state.Limited && c.Judge().Spec.N >= c.Cost {
				c.Out.RetryAfter = int64(inFlightHint)
			}
			if c.Limit.HasLock {
				c.Lock(&checks[i+1], g.at)
			}
			if c.Passed() {
				continue
			}
			if binds == nil || c.Out.RetryAfter > binds.Out.RetryAfter {
				binds = c
				res.lockedOut = c.Limit.HasLock && !checks[i+1].Passed()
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
