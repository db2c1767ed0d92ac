package advance

import (
	"math"
	"sync/atomic"

	"github.com/weir/weir/engine/internal/usage"
	"github.com/weir/weir/internal/clock"
	"github.com/weir/weir/internal/ratio"
	"github.com/weir/weir/internal/state"
)

const (
	sealed = -1
	// maxCounted keeps sums of costs from overflowing.
	maxCounted = 1 << 40
)

func times(units, n int64) int64 {
	return int64(min(ratio.Mul(uint64(units), uint64(n)), math.MaxInt64/4))
}

// Block is units that the store has charged, and that this replica may grant for a while.
type Block struct {
	// left is sealed once the keeper has taken what remains. Every grant, refund and hand-back
	// goes through it, so no unit is had twice.
	left atomic.Int64
	low  atomic.Int64 // under this many, it is time for the next block

	from      int64
	until     clock.Reading
	units     int64
	remaining int64 // in the store
	resetAt   int64

	// reset is set once the key has been reset. A refund must not add to the block then.
	reset  atomic.Bool
	Stored usage.Stored
}

func (b *Block) lapsed(now clock.Reading) bool {
	return now.Steady >= b.until.Steady || now.Wall >= b.until.Wall
}

// Add puts units back, or takes more for what was spent already, and reports whether it could.
func (b *Block) Add(units int64) bool {
	for {
		left := b.left.Load()
		if left == sealed || units > 0 && b.reset.Load() || left+units < 0 {
			return false
		}
		if b.left.CompareAndSwap(left, left+units) {
			return true
		}
	}
}

// shortage says that the store has no room for a cost, or for any larger one. retryAt is for a lot.
type shortage struct {
	cost, lot, until, retryAt, resetAt int64
	ofDraw                             bool // it lasts until the next one
}

// Stock is a busy key's blocks. Its methods take no lock, but to wake its keeper when a draw may be due.
type Stock struct {
	key      Key
	blocks   [2]atomic.Pointer[Block] // the older first
	shortage atomic.Pointer[shortage]
	asked    atomic.Bool // for a draw
	woken    chan struct{}
	lot      atomic.Int64 // a recent grant's cost

	_ [64]byte // grants read what precedes, and denials write what follows
	// What the blocks did not serve, since the keeper last looked.
	requests, granted, denied atomic.Int64
}

// Take answers from this process if it can, and sets out. A grant comes with its block, which
// it has been charged to unless it is a peek.
func (s *Stock) Take(now clock.Reading, cost int64, peek bool, out *state.Outcome) (from *Block, answered bool) {
	for i := range s.blocks {
		b := s.blocks[i].Load()
		if b == nil || now.Steady < b.from || b.lapsed(now) {
			continue
		}
		for left := b.left.Load(); left >= cost; left = b.left.Load() {
			if !peek && !b.left.CompareAndSwap(left, left-cost) {
				continue
			}
			left -= cost
			if left < max(b.low.Load(), 0) && !peek {
				s.wake(cost)
			}
			*out = state.Outcome{Status: state.Granted, Remaining: b.remaining + left, ResetAfter: state.Until(b.resetAt, now.Steady)}
			return b, true
		}
	}
	short := s.shortage.Load()
	if short == nil || cost < short.cost || now.Steady >= short.until {
		return nil, false
	}
	retryAt := short.retryAt
	if cost < short.lot {
		retryAt = min(retryAt, short.until)
	}
	*out = state.Outcome{RetryAfter: max(state.Until(retryAt, now.Steady), int64(minHold)), ResetAfter: state.Until(short.resetAt, now.Steady)}
	if limit := &s.key.Meter.Limit; limit.N > 0 && cost > limit.Quota() {
		out.Status, out.RetryAfter = state.TooCostly, state.Never
	}
	return nil, true
}

// wake tells the keeper to check this key. A lot of 0 keeps the present one.
func (s *Stock) wake(lot int64) {
	if lot > 0 && s.lot.Load() != lot {
		s.lot.Store(lot)
	}
	if !s.asked.Load() && s.asked.CompareAndSwap(false, true) {
		select {
		case s.woken <- struct{}{}:
		default:
		}
	}
}

// Granted counts a request that the store itself has granted.
func (s *Stock) Granted(cost int64) {
	s.requests.Add(1)
	s.granted.Add(min(cost, maxCounted))
	s.wake(cost)
}

// Denied counts a request that this limit alone has denied. Were others counted, a tenant over
// its own limits could make a replica draw, and waste, what all tenants share. So could a cost
// that the least block has no room for.
func (s *Stock) Denied(cost int64) {
	s.requests.Add(1)
	if cost <= times(s.lot.Load(), busyRequests) {
		s.denied.Add(min(cost, maxCounted))
		s.wake(0)
	}
}

// Short repeats a denial of the store's, until its wait or half a hold is over.
func (a *Stocks) Short(s *Stock, cost int64, out state.Outcome) {
	now := a.clock.Now()
	wait := min(out.RetryAfter, int64(a.holdFor(s.key.Meter, now)/2))
	short := shortage{cost: cost, lot: cost, until: now + wait, retryAt: after(now, out.RetryAfter), resetAt: after(now, out.ResetAfter)}
	old := s.shortage.Load()
	if old != nil && old.ofDraw && now < old.until {
		// A fast bucket's wait is next to nothing. In place of a draw's, it would send the
		// flood to the store, which would then never have enough for a block.
		short = *old
		short.cost = min(cost, old.cost)
	}
	s.shortage.CompareAndSwap(old, &short)
}

// Refilled is for a key that has got units back in the store.
func (s *Stock) Refilled(reset bool) {
	s.shortage.Store(nil)
	for i := range s.blocks {
		if b := s.blocks[i].Load(); b != nil && reset {
			b.reset.Store(true)
		}
	}
}

func after(now, wait int64) int64 { return now + min(wait, state.Horizon+1) }
