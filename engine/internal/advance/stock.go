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

// Stock is a busy key's blocks. Its methods take no lock, but to wake its keeper when a draw may be due.
type Stock struct {
	key    Key
	blocks [2]atomic.Pointer[Block] // the older first
	// Until these times, the store need not be asked again: after a denial, and after a draw
	// that got too little. The next draw is due at drawAt.
	deniedUntil, shortUntil, drawAt atomic.Int64
	asked                           atomic.Bool // for a draw
	woken                           chan struct{}
	lot                             atomic.Int64 // a recent grant's cost

	_ [64]byte // grants read what precedes, and denials write what follows
	// What the blocks did not serve, since the keeper last looked.
	requests, granted, denied atomic.Int64
}

// Take returns a block that has room for cost, or nil. It charges the block, unless it is a peek.
func (s *Stock) Take(now clock.Reading, cost int64, peek bool) (*Block, state.Outcome) {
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
			return b, state.Outcome{Status: state.Granted, Remaining: b.remaining + left, ResetAfter: state.Until(b.resetAt, now.Steady)}
		}
	}
	return nil, state.Outcome{}
}

// Short reports whether the store has just found the key short of units. After a draw, it also
// returns the wait for the next. Requests should wait for that one, since a flood that went to the
// store would never leave enough for a block.
func (s *Stock) Short(now int64) (short bool, untilDraw int64) {
	if now < s.shortUntil.Load() {
		return true, max(s.drawAt.Load()-now, 1)
	}
	return now < s.deniedUntil.Load(), 0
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

// NoteDenial makes s Short for half a hold.
func (a *Stocks) NoteDenial(s *Stock) {
	now := a.clock.Exact()
	s.deniedUntil.Store(now + int64(a.holdFor(s.key.Meter, now)/2))
}

// Refilled is for a key that has got units back in the store.
func (s *Stock) Refilled(reset bool) {
	s.deniedUntil.Store(0)
	s.shortUntil.Store(0)
	for i := range s.blocks {
		if b := s.blocks[i].Load(); b != nil && reset {
			b.reset.Store(true)
		}
	}
}

func after(now, wait int64) int64 { return now + min(wait, state.Horizon+1) }
