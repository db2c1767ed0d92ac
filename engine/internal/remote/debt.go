package remote

import (
	"context"
	"errors"
	"math"
	"strings"
	"sync"
	"time"

	"github.com/weir/weir/engine/internal/plan"
	"github.com/weir/weir/engine/internal/usage"
	"github.com/weir/weir/internal/ratio"
	"github.com/weir/weir/internal/spec"
	"github.com/weir/weir/internal/state"
)

// debt is something that the store has yet to hear: a whole call, a task, or the units that one key
// has spent in one period, which are merged until they are sent.
type debt struct {
	all  *owed
	id   debtID
	who  usage.Caller
	step *plan.Step // nil for a whole call
	keys []*knownKey

	target Target

	mu        sync.Mutex
	call      *Call       // to be sent again, as it is
	task      func() bool // in place of a call: see Later
	callUnits int64       // the size of that call
	units     int64       // in no call yet; negative for a refund
	at        int64       // when those were spent
	ends      int64       // when nothing of it counts any more
	receipt   string      // the store's, once some units are paid
	queued    bool
	counted   int64 // its part of owed.units
}

type debtID struct{ key, period uint64 }

const (
	// logPeriods is how many periods a sliding log's window has. Each one's units count from the last of them.
	logPeriods = 256
	// longestLease is how long slots may be left in a store.
	longestLease = int64(24 * time.Hour)
)

// periodOf returns which of its limit's periods now is in, and when units spent now stop counting.
// A bucket has one period.
func (r *Remote) periodOf(s *plan.Step, units, now int64) (period uint64, ends int64) {
	limit := &s.Meter.Limit
	switch {
	case s.Holds:
		return 0, now + longestLease
	case limit.Algorithm == spec.Total:
		return 0, state.Horizon + 1
	case limit.Keep:
		period = s.Meter.Calendar.Index(now)
		return period, s.Meter.Calendar.Start(period + 2)
	case s.Meter.Calendar != nil:
		period = s.Meter.Calendar.Index(now)
		return period, s.Meter.Calendar.Start(period + 1)
	case limit.Algorithm == spec.FixedWindow:
		period = s.Meter.Gate.Index(now)
		return period, s.Meter.Gate.Start(period + 1)
	case limit.Books():
		return 0, after(now, int64(min(ratio.Ceil(uint64(units), uint64(limit.Period), uint64(limit.N)), math.MaxInt64)))
	}
	parts := uint64(limit.Slots)
	if parts == 0 {
		parts = logPeriods
	}
	period = ratio.Floor(uint64(r.clock.Wall().Time(now).UnixNano()), parts, uint64(limit.Period))
	return period, now + int64(limit.Period) + int64(limit.Period)/int64(parts)
}

func ownCopy(who *usage.Caller) usage.Caller {
	return usage.Caller{Tenant: strings.Clone(who.Tenant), Subject: strings.Clone(who.Subject), Extras: who.Extras.Clone(), Terms: who.Terms}
}

// owe makes a debt of k's cost, and returns what takes its corrections.
func (r *Remote) owe(c *usage.Call, k *usage.Check) interface{ Add(units int64) bool } {
	d := r.oweLimit(c, k)
	if !k.Guard.Fair() {
		return d
	}
	if share := r.oweShare(c, k); share != nil {
		return fairDebt{d, share}
	}
	return d
}

// oweLimit adds k's cost to the debt of its key and period, and returns that.
func (r *Remote) oweLimit(c *usage.Call, k *usage.Check) *debt {
	now := r.clock.Exact()
	period, ends := r.periodOf(k.Step, k.Cost, now)
	id := debtID{r.Records.Hash(k.Ledger, &c.Caller), period}
	key := r.keyOf(c, k)
	d, _ := r.owed.open.LoadOrCompute(id, func() *debt {
		return &debt{all: r.owed, id: id, who: ownCopy(&c.Caller), step: k.Step, keys: []*knownKey{key}, target: LimitOnly}
	})
	d.mu.Lock()
	defer d.mu.Unlock()
	books := k.Meter.Limit.Books()
	if now >= d.ends {
		d.units = 0 // they have stopped counting
	} else if books {
		ends = after(d.ends, ends-now) // these drain after the earlier ones
	}
	// A bucket's debt drains from its first unit on. A window's counts until its last one has expired.
	if d.units <= 0 || !books {
		d.at = now
	}
	d.ends = min(ends, state.Horizon+1)
	d.units += min(k.Cost, 1<<62-d.units)
	r.owed.note(d)
	return d
}

// Add takes a refund of a grant that is in d, before or after that has been paid. It refuses a
// further cost, which belongs to the present period, unless closed periods are kept.
func (d *debt) Add(units int64) bool {
	if units < 0 && !d.step.Meter.Limit.Keep {
		return false
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	d.units -= units
	d.all.note(d)
	return true
}

// oweGrant follows a grant by the fallback. Its slots are never the store's.
func (r *Remote) oweGrant(c *Call) {
	checks := c.Checks()
	for i := range checks {
		k := &checks[i]
		if c.Unjudged {
			k.Charged = k.Purpose <= usage.Observe
			k.Stored = &usage.Stored{Unsent: true}
		}
		switch {
		case !r.Once || k.Holds:
		case k.Charged:
			k.Stored.Block = r.owe(c.Call, k)
		default:
			k.Stored.Unsent = false // a named cost that is settled later goes to the store
		}
	}
}

var errOwesTooMuch = errors.New("too much is owed to the store already")

// postpone makes a debt of a Charge, a Settle or a Finish that has failed, if it can.
func (r *Remote) postpone(c *Call) {
	booking := c.Op == usage.Charge && c.Follows // nothing has been spent yet
	refusal := r.Refusal(c.StoreErr, c.Pending != nil)
	switch {
	case booking:
		r.void(c)
	case !r.Once:
	case refusal != nil:
		c.StoreErr = refusal
	default:
		r.oweCall(c)
		return
	}
	leaveUnjudged(c.Call, false)
}

func (r *Remote) oweCall(c *Call) {
	whole := *c
	whole.Call = c.Rest()
	if c.Op == usage.Charge {
		// It tells whether there was room, as the fallback sees it.
		err := c.StoreErr
		c.Op, c.Strict = usage.Peek, false
		r.fallBack(c)
		c.StoreErr = err
	}
	r.CountOwed(c, whole.Checks())
	// Only charges that have never been sent, and have no id, can be merged.
	merges := c.Pending == nil && whole.ID() == ""
	checks := whole.Checks()
	for i := range checks {
		k := &checks[i]
		spends := k.Cost > 0 && k.Purpose != usage.Require
		// With keep, a settlement needs its receipt, which says what period it corrects.
		merged := merges && (c.Op != usage.Settle || !k.Meter.Limit.Keep)
		if spends && merged {
			r.owe(c.Call, k)
		}
		if k.Cost > 0 && merged {
			k.Cost = 0
		}
	}
	whole.DropFree()
	r.repeat(&whole)
	c.Owed = true
}

// void has the store undo whatever is Pending of a call whose outcome does not count on it.
// A timer that may have started is left to run.
func (r *Remote) void(c *Call) {
	if c.Pending != nil && !c.Checks()[0].Timer {
		undo := &Call{Call: c.Rest(), Pending: c.Pending, Void: true}
		undo.Op = usage.Take
		r.repeat(undo)
	}
}

// repeat makes a debt of a whole call, which it keeps.
func (r *Remote) repeat(c *Call) {
	checks := c.Checks()
	if len(checks) == 0 {
		return
	}
	now := r.clock.Exact()
	c.Caller = ownCopy(&c.Caller)
	c.SpentAt = r.clock.Wall().Time(now)
	d := &debt{all: r.owed, who: c.Caller, call: c}
	for i := range checks {
		k := &checks[i]
		_, ends := r.periodOf(k.Step, max(k.Cost, k.Meter.Quota), now)
		d.ends = max(d.ends, ends)
		d.callUnits += min(max(k.Cost, -k.Cost), 1<<50)
		if k.Cost > 0 && !c.Void {
			d.keys = append(d.keys, r.keyOf(c.Call, k))
		}
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	r.owed.note(d)
}

// pay makes one try at d, and reports whether the store has answered.
func (r *Remote) pay(d *debt) bool {
	if d.task != nil {
		return r.doTask(d)
	}
	c, at := r.nextCall(d)
	if c == nil {
		return true
	}
	ctx := context.Background()
	r.send(ctx, c)
	paid := c.StoreErr == nil && c.Pending == nil || c.Void && c.Pending == nil
	if c.StoreErr == nil {
		r.Observe(ctx, c.Call)
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	switch k := &c.Checks()[0]; {
	case paid:
		d.call = nil
		if d.step != nil && k.Cost > 0 {
			d.receipt = k.Stored.Text
			r.owed.close(d)
		}
	case c.Pending == nil && d.step != nil: // nothing was sent, so it can go on merging
		d.call = nil
		d.units += k.Cost
		if k.Meter.Limit.Books() || d.units == k.Cost {
			d.at = at
		}
	}
	return paid
}

// renewSteps gives a Charge that has never been sent the limits that hold now, so that it does not
// put an old rate back.
func (r *Remote) renewSteps(c *Call) {
	if c.Op != usage.Charge || c.Pending != nil {
		return
	}
	terms, checks := r.Records.Terms(c.Tenant), c.Checks()
	for i := range checks {
		checks[i].Step = terms.Current(checks[i].Step)
	}
}

// nextCall returns what to send for d, or nil, and the time of the units in it.
func (r *Remote) nextCall(d *debt) (_ *Call, at int64) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if r.clock.Exact() >= d.ends {
		d.call, d.units = nil, 0
	}
	if d.call != nil {
		r.renewSteps(d.call)
		return d.call, d.at
	}
	if d.units == 0 || d.units < 0 && d.receipt == "" {
		d.units = 0
		return nil, 0
	}
	// The limit may have changed since, and an old rate must not be put back.
	step := r.Records.Terms(d.who.Tenant).Current(d.step)
	if d.target == ShareOnly && !step.Guard.Fair() {
		d.units = 0
		return nil, 0
	}
	call := d.who.Aside(usage.Charge, step, usage.Spend, d.units)
	if d.units < 0 {
		call.Op = usage.Settle
		call.Checks()[0].Stored = &usage.Stored{Text: d.receipt}
	}
	d.call = &Call{Call: &call, SpentAt: r.clock.Wall().Time(d.at), Target: d.target}
	d.callUnits, d.units = d.units, 0
	return d.call, d.at
}
