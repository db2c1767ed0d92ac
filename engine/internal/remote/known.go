package remote

import (
	"sync"
	"sync/atomic"
	"time"

	"github.com/puzpuzpuz/xsync/v3"

	"github.com/weir/weir/engine/internal/usage"
	"github.com/weir/weir/internal/spec"
	"github.com/weir/weir/internal/state"
)

const (
	// maxKnown has room for 20,000 tenants with three limits each.
	maxKnown = 1 << 16
	// slotMemory is how long a full in-flight limit is taken to stay so.
	slotMemory = int64(time.Second)
)

// known is the one memory of what the store has said of keys. It denies those that are spent when
// the store gives no verdict, or should be spared a flood, and it sets the fallback's shares.
// With advances it also answers batches of Peeks: see recall.go.
type known struct {
	keys    *xsync.MapOf[uint64, *knownKey] // by usage.Records.Hash
	heard   atomic.Uint64                   // counts the balances, refills and denials, to put them in order
	pruning atomic.Bool
}

func newKnown() *known { return &known{keys: xsync.NewMapOf[uint64, *knownKey]()} }

type knownKey struct {
	balance atomic.Pointer[balance]
	unpaid  atomic.Int64 // debts that balance does not show
	// pausedUntil holds back a window that was granted more than its share, since a window
	// forgets its debt when it ends.
	pausedUntil atomic.Int64
	// These are by known.heard. An answer that was asked for before lastRefill gives a batch no "no",
	// and one from before lastDenial no "yes". They are not in balance, since a reply that is still
	// on its way would replace them.
	lastRefill, lastDenial atomic.Uint64

	mu     sync.Mutex
	seeded *balance // what the fallback's count started from
}

// balance is what one answer told of a key. It is immutable.
type balance struct {
	meter  *spec.Meter
	number uint64 // by known.heard
	at     int64
	used   int64
	credit int64 // of a total
	// No more than what is left is there until nextAt, and less than cost until retryAt.
	nextAt, cost, retryAt int64
	resetAt, lockedUntil  int64

	asked             uint64 // known.heard when the store was asked
	yesUntil, noUntil int64  // how long it may answer a batch; a correction does not move these
	paused            bool   // a paced limit had no room for any cost
}

func after(now, wait int64) int64 { return now + min(wait, state.Horizon+1) }

// newBalance reads k's answer.
func newBalance(k *usage.Check, now int64) *balance {
	limit, left := &k.Meter.Limit, k.Out.Remaining
	uncharged := k.Passed() && !k.Charged && k.Purpose <= usage.Observe
	if uncharged {
		left += k.Cost // the answer is for after a charge that was not made
	}
	b := &balance{meter: k.Meter, at: now, used: k.Meter.Quota + k.Credit - left, credit: k.Credit, resetAt: after(now, k.Out.ResetAfter), lockedUntil: after(now, k.LockedFor)}
	b.yesUntil, b.noUntil = now+yesLasts, now+noLasts
	b.paused = k.Paused && !uncharged
	if left == 0 {
		b.used = max(b.used, k.Used)
	}
	if !k.Passed() && !withheld(k) {
		b.cost, b.retryAt = k.Cost, after(now, k.Out.RetryAfter)
	}
	switch {
	case limit.Algorithm == spec.Total: // credit may come at any time, from any replica
		b.retryAt = 0
	case k.Holds:
		b.nextAt, b.retryAt = now+slotMemory, 0
	case limit.Algorithm == spec.Paced && !k.Passed() && k.Cost <= left: // it is too early for any cost
		b.nextAt, b.cost = b.resetAt, 1
	case limit.Unit != 0 || limit.Algorithm == spec.FixedWindow || limit.N == 0:
		b.nextAt = b.resetAt
	case limit.Algorithm == spec.LeakyBucket && !uncharged: // nothing fits until it is empty
		b.cost, b.retryAt = 1, b.resetAt
	case !k.Passed() && k.Cost == left+1:
		b.nextAt = b.retryAt
	default:
		b.nextAt = min(b.resetAt, now+int64(limit.Period)/limit.N)
	}
	return b
}

// usedAt returns the units that still count, if nobody has charged the key since.
func (b *balance) usedAt(now int64) int64 {
	switch {
	case b == nil || b.used <= 0 || now >= b.resetAt:
		return 0
	case b.meter.Limit.Books():
		return state.Units(b.meter.Age([]state.Entry{{At: b.at, Num: uint64(b.used), Den: 1}}, now))
	}
	return b.used
}

// left returns what k's key had left, under k's limit.
func (b *balance) left(k *usage.Check) int64 { return max(k.Meter.Quota+b.credit-b.used, 0) }

// wait returns how long k's cost is still known not to fit. b may be nil.
func (b *balance) wait(k *usage.Check, now int64) int64 {
	var until int64
	if b != nil && k.Cost > b.left(k) {
		until = b.nextAt
	}
	if b != nil && k.Cost >= b.cost && b.meter.Same(k.Meter) {
		until = max(until, b.retryAt)
	}
	return state.Until(until, now)
}

// deny answers k with a denial that lasts for wait.
func (b *balance) deny(k *usage.Check, wait, now int64) {
	out := state.Outcome{Remaining: b.left(k), RetryAfter: wait, ResetAfter: state.Until(b.resetAt, now)}
	if k.Meter.Limit.N > 0 && k.Cost > k.Meter.Quota {
		out.Status, out.RetryAfter = state.TooCostly, state.Never
	}
	k.Answer(out)
}

// balanceOf returns what is known of k's key, or nil.
func (r *Remote) balanceOf(c *usage.Call, k *usage.Check) *balance {
	if key := r.findKey(c, k); key != nil {
		return key.balance.Load()
	}
	return nil
}

// findKey returns k's key, or nil if it is not known.
func (r *Remote) findKey(c *usage.Call, k *usage.Check) *knownKey {
	key, _ := r.known.keys.Load(r.Records.Hash(k.Ledger, &c.Caller))
	return key
}

func (r *Remote) keyOf(c *usage.Call, k *usage.Check) *knownKey {
	key, found := r.known.keys.LoadOrCompute(r.Records.Hash(k.Ledger, &c.Caller), func() *knownKey { return new(knownKey) })
	if !found && r.known.keys.Size() > maxKnown && r.known.pruning.CompareAndSwap(false, true) {
		r.known.prune(r.clock.Exact())
		r.known.pruning.Store(false)
	}
	return key
}

// prune forgets a quarter of the keys, those with the least share of their quota used first.
func (m *known) prune(now int64) {
	for _, most := range [...]float64{0, 0.25, 0.5, 0.99, 1} {
		m.keys.Range(func(hash uint64, key *knownKey) bool {
			spent := 0.0
			if b := key.balance.Load(); b != nil && b.lockedUntil > now {
				spent = 1
			} else if b != nil && b.resetAt > now {
				spent = min(float64(b.used)/float64(max(b.meter.Quota+b.credit, 1)), 1)
			}
			if spent <= most && key.unpaid.Load() == 0 && key.pausedUntil.Load() <= now {
				m.keys.Delete(hash)
			}
			return m.keys.Size() > maxKnown*3/4
		})
		if m.keys.Size() <= maxKnown*3/4 {
			return
		}
	}
}

// learn takes in the store's answer to c, which was sent when known.heard was heard.
func (r *Remote) learn(c *usage.Call, heard uint64) {
	now := r.clock.Exact()
	checks := c.Checks()
	for i := range checks {
		k := &checks[i]
		if k.Timer || k.Shadow {
			continue
		}
		key := r.keyOf(c, k)
		if k.Cost < 0 || c.Op == usage.Credit || c.Op == usage.Reset {
			key.lastRefill.Store(r.known.heard.Add(1))
		}
		for {
			old := key.balance.Load()
			next := revise(old, c.Op, k, heard, now)
			if next == old {
				break
			}
			next.number = r.known.heard.Add(1)
			if key.balance.CompareAndSwap(old, next) {
				break
			}
		}
	}
}

// revise returns what is known of a key after an answer to k. old may be nil.
func revise(old *balance, op usage.Op, k *usage.Check, heard uint64, now int64) *balance {
	switch {
	case op == usage.Reset:
		return &balance{meter: k.Meter}
	case op <= usage.Charge:
		next := newBalance(k, now)
		next.asked = heard
		// Replies can be read out of order, so room disproves only what was known before the call.
		if old != nil && old.number > heard && old.usedAt(now)-old.credit > next.used-next.credit && old.credit >= next.credit {
			return old
		}
		return next
	case old == nil:
		return nil
	}
	next := *old
	next.at = now
	next.credit = max(old.credit, k.Credit)
	if op == usage.Credit && isTotal(k) {
		return &next
	}
	if op == usage.Settle && k.Cost > 0 {
		next.used = max(old.usedAt(now)+min(k.Cost, 1<<62-old.used), k.Used)
		next.resetAt = max(old.resetAt, after(now, k.Out.ResetAfter))
		return &next
	}
	next.used = max(old.usedAt(now)-max(k.Cost, -k.Cost), 0)
	next.retryAt = 0
	if k.Returned {
		next.lockedUntil = 0
	}
	return &next
}

func isTotal(k *usage.Check) bool { return k.Meter.Limit.Algorithm == spec.Total }

// lacksCredit reports whether a total of c's had no room when it was last heard of. That is no
// verdict, since another replica may have added credit.
func (r *Remote) lacksCredit(c *usage.Call) bool {
	checks := c.Checks()
	for i := range checks {
		k := &checks[i]
		if !isTotal(k) {
			continue
		}
		if b := r.balanceOf(c, k); b != nil && k.Cost > b.left(k) {
			return true
		}
	}
	return false
}

// denyKnown denies c if one of its keys is known to be out of units or locked out, and reports
// whether it has.
func (r *Remote) denyKnown(c *usage.Call) (denied bool) {
	now := r.clock.Exact()
	checks := c.Checks()
	for i := range checks {
		k := &checks[i]
		k.Skip()
		b := r.balanceOf(c, k)
		if wait := b.wait(k, now); wait > 0 {
			b.deny(k, wait, now)
		}
		if b != nil && k.Lock != nil {
			k.LockedFor = state.Until(b.lockedUntil, now)
		}
		denied = denied || k.Denies()
	}
	return denied
}
