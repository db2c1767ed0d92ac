package advance

import (
	"time"

	"github.com/weir/weir/engine/internal/usage"
	"github.com/weir/weir/internal/clock"
	"github.com/weir/weir/internal/ratio"
)

const (
	// A block ends this part of its time early, for clocks whose rates differ.
	driftParts = 1000
	// maxPause is in holds, after draws that fail or come too late to be of use.
	maxPause = 16
)

// keeper is the goroutine that draws, seals and hands back one Stock's blocks, for as long
// as the key is busy. Its fields are its own.
type keeper struct {
	*Stock
	all    *Stocks
	source Source
	hold   time.Duration

	size      int64 // of the next block: the demand over half a hold
	notBefore int64 // of the next draw
	pause     time.Duration
	stale     bool // the present ask came before notBefore
	// When the newest block lapses with its window, a draw between then and edge might still
	// fall in that window.
	lapse, edge int64

	// Of the present measure of demand, which lasts half a hold.
	elapsed time.Duration
	spent   int64 // from sealed blocks, less what had been spent from live ones at its start
	wasted  bool  // a block was sealed with a lot or more in it
}

func (k *keeper) run() {
	timer := time.NewTimer(k.hold)
	defer timer.Stop()
	defer k.retire()
	for last := k.all.clock.Exact(); ; {
		now := k.all.clock.Read()
		for i := range k.blocks {
			if b := k.blocks[i].Load(); b != nil && b.lapsed(now) {
				k.seal(i)
			}
		}
		k.elapsed, last = k.elapsed+time.Duration(max(now.Steady-last, 0)), max(last, now.Steady)
		if k.elapsed >= k.hold/2 && !k.measure() {
			return
		}
		k.answer(now.Steady)
		start, sleep := k.all.clock.Exact(), k.sleep()
		timer.Reset(sleep)
		select {
		case <-k.woken:
		case <-timer.C:
			// A clock that stands still must not keep an unused key for good.
			if k.all.clock.Exact() == start {
				k.elapsed += sleep
			}
		case <-k.all.closed:
			return
		}
	}
}

// answer draws, if it has been asked to and may. What a bucket does not spend is lost, so an
// ask that had to wait must be made again: the demand may have moved to another replica.
func (k *keeper) answer(now int64) {
	switch {
	case !k.asked.Load():
	case now < k.nextDraw(now):
		k.stale = k.key.Meter.Limit.Books()
	default:
		k.asked.Store(false)
		if !k.stale {
			k.restock()
		}
		k.stale = false
	}
}

func (k *keeper) nextDraw(now int64) int64 {
	if max(now, k.notBefore) >= k.lapse {
		return max(k.notBefore, k.edge)
	}
	return k.notBefore
}

// sleep returns the time until a block lapses or a draw is due, and at most half a hold.
func (k *keeper) sleep() time.Duration {
	now := k.all.clock.Exact()
	until := now + int64(k.hold/2)
	if k.asked.Load() {
		until = min(until, k.nextDraw(now))
	}
	for i := range k.blocks {
		if b := k.blocks[i].Load(); b != nil {
			until = min(until, b.until.Steady)
		}
	}
	return max(time.Duration(until-now), k.hold/500)
}

func (k *keeper) spentLive() (units int64) {
	for i := range k.blocks {
		if b := k.blocks[i].Load(); b != nil {
			units += b.units - b.left.Load()
		}
	}
	return units
}

// measure sizes the next blocks, and reports whether the key is still worth keeping.
func (k *keeper) measure() bool {
	live, lot := k.spentLive(), k.lot.Load()
	scale := func(n int64) int64 {
		return times(int64(ratio.Ceil(uint64(max(n, 0)), uint64(k.hold/2), uint64(k.elapsed))), 1)
	}
	requests := scale((k.spent+live)/lot + k.requests.Swap(0))
	granted, denied := scale(k.spent+live+k.granted.Swap(0)), scale(k.denied.Swap(0))
	// Denials may be of requests that would not take the units, so they can at most double a
	// block, or keep up one that was all spent.
	most := max(2*granted, times(lot, busyRequests))
	if !k.wasted {
		most = max(most, k.size)
	}
	k.size = min(granted+denied, most)
	k.elapsed = 0
	k.spent = -live
	k.wasted = false
	return requests >= busyRequests/2 || requests > 0 && k.blocks[1].Load() != nil
}

// restock draws a block, unless the newest has enough or the demand is too small for one.
func (k *keeper) restock() {
	lot := k.lot.Load()
	// If there is no draw, this keeps each request of a flood from waking the keeper.
	k.notBefore = k.all.clock.Exact() + int64(k.hold/100)
	if b := k.blocks[1].Load(); b != nil && b.left.Load() >= max(b.low.Load(), lot) {
		return
	}
	most := min(max(k.size, k.spent+k.spentLive()+k.granted.Load()), k.key.Meter.Limit.Quota())
	if most < times(lot, busyRequests) {
		return
	}
	k.seal(0)
	if k.all.isClosed() {
		return
	}
	sent := k.all.clock.Read()
	if left := k.lapse - sent.Steady; left > 0 && left < int64(k.hold/2) {
		// What this window leaves no time to spend would only be kept from the other replicas.
		most = max(int64(ratio.Ceil(uint64(most), uint64(left), uint64(k.hold/2))), times(lot, busyRequests))
	}
	most -= most % lot
	drawn, err := k.source.Draw(most, lot, k.hold)
	now := k.all.clock.Exact()
	k.shortUntil.Store(0)
	k.deniedUntil.Store(0)
	if err != nil || time.Duration(now-sent.Steady) > k.hold*3/4 {
		k.pause = min(max(2*k.pause, k.hold/2), maxPause*k.hold)
	} else {
		k.pause = 0
	}
	k.notBefore = now + int64(k.pause)
	if err != nil {
		return
	}
	if drawn.Units > 0 {
		k.add(drawn, sent, now)
	}
	if drawn.Units < most {
		// It outlasts the wait for the next draw, whose answer replaces it.
		wait := k.hold / 2
		if !k.key.Meter.Limit.Books() {
			// A window's room comes all at once.
			wait = min(wait, max(drawn.RetryAfter, k.hold/20))
		}
		k.notBefore = max(k.notBefore, now+int64(wait))
		k.drawAt.Store(now + int64(wait))
		k.shortUntil.Store(now + int64(wait+k.hold/2))
	}
}

func (k *keeper) add(drawn Drawn, sent clock.Reading, now int64) {
	lasts := int64(min(drawn.Lasts, k.hold))
	early := lasts - (lasts+driftParts-1)/driftParts
	b := &Block{
		from: now, until: clock.Reading{Steady: sent.Steady + early, Wall: sent.Wall + early},
		units: drawn.Units, remaining: drawn.Remaining, resetAt: after(now, int64(drawn.ResetAfter)),
	}
	b.Stored = usage.Stored{Text: drawn.Receipt, Block: b}
	b.left.Store(drawn.Units)
	b.low.Store(drawn.Units/4 + 1)
	if drawn.Lasts < k.hold {
		k.lapse, k.edge = b.until.Steady, now+lasts+lasts/driftParts
	}
	if old := k.blocks[1].Load(); old != nil {
		old.low.Store(0)
		k.blocks[0].Store(old)
	}
	k.blocks[1].Store(b)
}

// seal ends a block. A bucket's units are not handed back: a later draw may have absorbed their debt.
func (k *keeper) seal(i int) {
	b := k.blocks[i].Swap(nil)
	if b == nil {
		return
	}
	left := b.left.Swap(sealed)
	k.spent, k.wasted = k.spent+b.units-left, k.wasted || left >= k.lot.Load()
	if left > 0 && !k.key.Meter.Limit.Books() {
		k.source.HandBack(b.Stored.Text, left)
	}
}

func (k *keeper) retire() {
	k.all.remove(k.Stock)
	k.seal(0)
	k.seal(1)
}
