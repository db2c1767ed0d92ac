package weir

import (
	"context"
	"fmt"
	"math"
	"sync/atomic"
	"time"

	"github.com/weir/weir/atomicbucket"
	"github.com/weir/weir/internal/sleep"
	"github.com/weir/weir/internal/spec"
	"github.com/weir/weir/internal/state"
)

// This file is a Single under a token or leaky bucket. Its state is one word, so it needs no table.

// loneBucket is a Single's state under one limit. It has 96 bytes.
type loneBucket struct {
	head      uint64                 // state.Moved once SetLimit has replaced this bucket
	algorithm state.Algorithm        // that of small, or nil under Unlimited
	small     atomicbucket.Small     // what counts the usage. It is zero if there has never been a limit.
	vacant    atomic.Pointer[vacant] // nil unless a waiter has given up. Single.mu guards what it points to.
}

// needsTable reports whether a loneBucket cannot stand for limit.
func needsTable(limit Limit) bool {
	return limit.spec.Algorithm != spec.TokenBucket && limit.spec.Algorithm != spec.LeakyBucket && limit != Unlimited()
}

// newLoneBucket takes a limit that needs no table.
func newLoneBucket(limit Limit) (*loneBucket, error) {
	b := new(loneBucket)
	if limit == Unlimited() {
		return b, nil
	}
	s := limit.spec
	if err := b.small.Init(s.N, s.Period, s.Burst, s.Algorithm == spec.LeakyBucket); err != nil {
		return nil, fmt.Errorf("weir: limit %q: %w", limit, err)
	}
	b.algorithm = b.small.Algorithm()
	return b, nil
}

func (b *loneBucket) unlimited() bool { return b.algorithm == nil }

// gated reports whether small's Gate decides.
func (b *loneBucket) gated() bool { return !b.unlimited() && b.small.Refills() }

// countedUnder returns the last limit that was not Unlimited, or Unlimited if there has been none.
func (b *loneBucket) countedUnder() Limit {
	n, per, size, leaky := b.small.Numbers()
	switch {
	case per == 0:
		return Unlimited()
	case leaky:
		return LeakyBucket(n, per, size)
	}
	return TokenBucket(n, per, size)
}

func (b *loneBucket) limit() Limit {
	if b.unlimited() {
		return Unlimited()
	}
	return b.countedUnder()
}

func (b *loneBucket) state() state.State { return state.State{Head: &b.head} }

// load returns the bucket in force, and its head.
func (s *Single) load() (b *loneBucket, seen uint64) {
	for {
		b = s.bucket.Load()
		seen = atomic.LoadUint64(&b.head)
		if seen != state.Moved {
			return b, seen
		}
		// Finish the change, so as not to wait for a SetLimit that has stalled. If next is
		// already that of a later change, this one is finished, and the swap fails.
		s.bucket.CompareAndSwap(b, s.next.Load())
	}
}

// changeBucket is SetLimit for a Single with no table. It needs s.mu.
func (s *Single) changeBucket(limit Limit) error {
	old := s.bucket.Load()
	if old.limit() == limit {
		return nil
	}
	if limit == Unlimited() {
		s.replace(old, &loneBucket{small: old.small})
		return nil
	}
	if _, err := new(spec.Builder).Meter(limit.spec, spec.Cycle{}); err != nil {
		return fmt.Errorf("weir: %w", err)
	}
	if err := checkChange(old.countedUnder(), limit); err != nil {
		return err
	}
	if needsTable(limit) {
		// There has never been a limit, so no usage is left behind.
		return s.startTable(limit, s.home.Load().windowClock())
	}
	next, err := newLoneBucket(limit)
	if err != nil {
		return err
	}
	s.replace(old, next)
	return nil
}

// replace carries the usage in old to next, and puts next in force. It needs s.mu.
func (s *Single) replace(old, next *loneBucket) {
	// Set before the head says Moved, so that callers can always follow.
	s.next.Store(next)
	// A grant made during the copy fails the swap, and the copy is made again.
	for moved := false; !moved; {
		seen := atomic.LoadUint64(&old.head)
		now := s.clock().Exact()
		usage := old.small.Algorithm().Export(old.state(), seen, now, nil)
		atomic.StoreUint64(&next.head, next.small.Algorithm().Import(nil, now, usage))
		moved = atomic.CompareAndSwapUint64(&old.head, seen, state.Moved) // the change takes effect here
	}
	s.bucket.Store(next)
}

// allow is the usual case of do, for one unit.
func (s *Single) allow() bool {
	one := state.Op{Cost: 1, Brief: true}
	b, seen := s.load()
	if b.gated() {
		now := s.clock().Now()
		var g state.Gate
		b.small.FillGate(&g)
		floor := g.GridFloor(now)
		next, ok := g.Pass(seen, floor)
		if ok && atomic.CompareAndSwapUint64(&b.head, seen, next) { // the grant takes effect here
			return true
		}
		if !ok && !spec.DoubtsBucket(&g, seen, floor, one) {
			return false
		}
	}
	out, _, _ := s.do(one)
	return out.Status == state.Granted
}

// take is the usual case of decide, for Take. It fills in *d, which is zero.
func (s *Single) take(d *Decision, cost int64) {
	if h := s.home.Load(); h.table != nil {
		h.table.take(d, h.key, cost)
		return
	}
	op := state.Op{Cost: cost}
	b, seen := s.load()
	if cost < 1 || !b.gated() {
		s.decide(d, op)
		return
	}
	now := s.clock().Now()
	var g state.Gate
	b.small.FillGate(&g)
	floor := g.GridFloor(now)
	if s.clock().Rough() && spec.DoubtsBucket(&g, seen, floor, op) {
		now = s.clock().Exact()
		floor = g.GridFloor(now)
	}
	if next, ok := g.Pass(g.Raise(seen, floor, uint64(cost-1)), floor); ok {
		// The divisions come first, so that they overlap the swap.
		out := state.Outcome{Status: state.Granted, Remaining: int64(g.Remaining(next, floor)), ResetAfter: state.Until(g.Drained(next), now)}
		if atomic.CompareAndSwapUint64(&b.head, seen, next) { // the grant takes effect here
			d.setOutcome(out)
			d.setGrant(&b.algorithm, cost, state.Receipt{At: now, Mark: next}, 0)
			return
		}
	} else if denial, known := g.Deny(seen, floor, uint64(cost), now); known {
		d.setOutcome(denial)
		return
	}
	s.decide(d, op)
}

// now returns a time by which to decide op on the head seen, as spec.Meter.Now does.
func (s *Single) now(b *loneBucket, seen uint64, op state.Op) int64 {
	c := s.clock()
	if !c.Rough() || !b.gated() {
		return c.Exact()
	}
	now := c.Now()
	var g state.Gate
	b.small.FillGate(&g)
	if spec.DoubtsBucket(&g, seen, g.GridFloor(now), op) {
		return c.Exact()
	}
	return now
}

// do runs op. It also returns the bucket that decided.
func (s *Single) do(op state.Op) (state.Outcome, state.Receipt, *loneBucket) {
	for {
		// The clock is read after the head, on every attempt.
		b, seen := s.load()
		if b.unlimited() {
			return s.grantFreely(b, seen, op), state.Receipt{}, b
		}
		out, receipt := b.algorithm.Take(b.state(), seen, s.now(b, seen, op), op)
		if out.Status != state.Retry {
			return out, receipt, b
		}
	}
}

// grantFreely answers op under Unlimited.
func (s *Single) grantFreely(b *loneBucket, seen uint64, op state.Op) state.Outcome {
	out := state.Outcome{Status: state.Granted}
	if op.Cost == 0 { // a balance says for how long the earlier usage counts
		out, _ = b.small.Algorithm().Take(b.state(), seen, s.clock().Exact(), op)
	}
	out.Remaining = math.MaxInt64
	return out
}

// decide fills in *d, which is zero, with the answer to any op.
func (s *Single) decide(d *Decision, op state.Op) {
	if h := s.home.Load(); h.table != nil {
		h.table.decideKey(d, h.key, op)
		return
	}
	if op.Cost < 0 {
		balance, _, _ := s.do(state.Op{Mode: state.Peek})
		d.setInvalid(balance)
		return
	}
	out, receipt, b := s.do(op)
	d.setOutcome(out)
	d.Delay = time.Duration(receipt.Delay)
	if d.Allowed && op.Mode == state.Take && !b.unlimited() {
		d.setGrant(&b.algorithm, op.Cost, receipt, 0)
	}
}

// refund gives units back. It returns false for a turn that stays booked.
func (s *Single) refund(r state.Refund) bool {
	for {
		b, seen := s.load()
		if status := b.small.Algorithm().Refund(b.state(), seen, s.clock().Exact(), r); status != state.Retry {
			return status == state.Granted
		}
	}
}

func (s *Single) wait(ctx context.Context, n int64) (Decision, error) {
	if err := ctx.Err(); err != nil {
		return Decision{}, err
	}
	left := sleep.Left(ctx)
	d := s.book(n, left)
	switch table := s.home.Load().table; {
	case table != nil && !d.Allowed: // Unlimited has given way to a window meanwhile, which books nothing
		return table.wait(ctx, "", n)
	case d.Allowed:
		return awaitTurn(ctx, d, s.vacate, func() Decision { return s.Peek(0) })
	case d.status != state.Limited || d.RetryAfter == Never:
		return d, d.Err()
	}
	return bookedTooLate(d, left)
}

// book is Reserve, but takes a vacant turn if that comes sooner.
func (s *Single) book(n int64, maxWait time.Duration) Decision {
	if s.bucket.Load().vacant.Load() == nil {
		return s.Reserve(n, maxWait)
	}
	d := s.Reserve(n, 0)
	if d.Allowed || d.RetryAfter != Never && s.rebook(n, min(maxWait, d.RetryAfter), &d) {
		return d
	}
	return s.Reserve(n, maxWait)
}

// rebook makes d a grant, if a vacant turn is long enough and due within maxWait.
func (s *Single) rebook(n int64, maxWait time.Duration, d *Decision) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	b := s.bucket.Load()
	v := b.vacant.Load()
	if v == nil {
		return false
	}
	now := s.clock().Exact()
	taken := v.take(n, now, maxWait, d)
	b.keepVacant(v, now)
	return taken
}

// vacate gives up the turn that d booked.
func (s *Single) vacate(d Decision) {
	s.mu.Lock()
	defer s.mu.Unlock()
	b := s.bucket.Load()
	if d.under != &b.algorithm {
		// No waiter can take a turn of an earlier limit.
		s.refund(d.refund(d.charged, state.Cancelled))
		return
	}
	v := b.vacant.Load()
	if v == nil {
		v = &vacant{under: d.under}
	}
	v.giveUp(&d, s.refund)
	b.keepVacant(v, s.clock().Exact())
}

func (b *loneBucket) keepVacant(v *vacant, now int64) {
	if v.prune(now) {
		v = nil
	}
	b.vacant.Store(v)
}
