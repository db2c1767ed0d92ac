package clock

import (
	"math"
	"sync"
	"sync/atomic"
	"time"
)

// The bounds on the error of Source.Now, in nanoseconds.
const (
	// Lag is the most that it is behind the system's clock, if the processor's counter is sound.
	Lag = int64(time.Microsecond)
	// Reach is how long it counts on from one reading of the system's clock. So it is also the
	// error of a counter that jumps, or that differs between cores.
	Reach = int64(250 * time.Microsecond)
)

// Over one Reach, these add up to less than Lag: widest is 300 ns, slowBy 325 ns and precision
// 61 ns. That leaves 250 ns for a time daemon that changes the system's rate by 0.1%.
const (
	widest    = 300        // nanoseconds that a reading may take, to be counted from
	slowBy    = 0.0013     // how much too slowly the counter counts
	precision = 1.0 / 4096 // of a rate that has been learned
)

const (
	// widestTicks rejects a reading that was interrupted, even before the rate is known.
	widestTicks = 4096
	// jitter is the nanoseconds by which two sound readings may disagree, since the processor
	// can read its counter out of order.
	jitter = 100
	// rest is the least time between two readings that are kept. It bounds the shared writes.
	rest = Reach * 99 / 100
	// retry is the rest after a reading that took too long.
	retry = 10 * Lag
	// noAnchor is a tick that is centuries away from any real one.
	noAnchor = 1 << 63
	// fractionBits is the binary point of counter.step.
	fractionBits = 32
)

// reading is a time by the system's clock, and the ticks just before and after it was read.
type reading struct {
	before, after uint64
	time          int64
}

func (r reading) width() uint64 { return r.after - r.before }

// counter turns the ticks of the processor's counter into the system's time. It counts on from
// a recent reading, the anchor, at a rate that is a little too slow. It reads no clock itself.
// The zero counter has no anchor.
type counter struct {
	// The anchor. from is noAnchor while the others change, so that nobody mixes two anchors.
	from atomic.Uint64 // its tick
	base atomic.Int64  // its time
	step atomic.Uint64 // nanoseconds in a tick, with fractionBits
	span atomic.Uint64 // ticks in a Reach

	due atomic.Int64 // the time from which a reading is wanted, or MaxInt64 once stopped

	mu    sync.Mutex // guards what follows, and orders the changes of anchor
	rate  float64    // nanoseconds in a tick, or 0 until that is learned
	first reading    // where the next rate is measured from
	last  reading
}

// at returns the time of a tick, if that is within reach of the anchor.
func (c *counter) at(tick uint64) (now int64, ok bool) {
	from := c.from.Load()
	ticks := tick - from // huge for a tick before the anchor
	now = c.base.Load() + int64(ticks*c.step.Load()>>fractionBits)
	return now, ticks < c.span.Load() && c.from.Load() == from
}

// resync returns the system's time, for a tick that at has refused. If a reading is due, it
// learns from this one. It never waits.
func (c *counter) resync(tick uint64, ticks func() uint64, system func() int64) int64 {
	now := system()
	// The time is 0 in a testing/synctest bubble, whose clock the counter does not follow.
	if now < c.due.Load() && (now > 0 || c.stopped()) {
		return now
	}
	r := reading{before: tick, time: now, after: ticks()}
	if now > 0 && r.width() > widestTicks || !c.mu.TryLock() {
		return now
	}
	defer c.mu.Unlock()
	switch {
	case now == 0:
		c.stop()
	case now < c.due.Load(): // another caller came first
	case c.rate == 0:
		c.learn(r)
	case c.contradicts(r):
		c.stop()
	case float64(r.width())*c.rate <= widest:
		c.learn(r)
		c.anchor(r)
	default:
		c.due.Store(now + retry)
	}
	return now
}

// contradicts reports whether the ticks since the last reading do not fit the time since then.
func (c *counter) contradicts(r reading) bool {
	passed := float64(r.time - c.last.time)
	least := float64(int64(r.before-c.last.after)) * c.rate * (1 - slowBy)
	most := float64(int64(r.after-c.last.before)) * c.rate * (1 + slowBy)
	return passed < least-jitter || passed > most+jitter
}

// learn keeps r, and measures the rate afresh if enough ticks have passed to do that precisely.
func (c *counter) learn(r reading) {
	ticks := float64(int64(r.after - c.first.before))
	switch {
	case c.first.time == 0, ticks < 0:
		c.first = r
	case ticks*precision > float64(c.first.width()+r.width()):
		c.rate = float64(r.time-c.first.time) / ticks
		c.first = r
	}
	c.last = r
	c.due.Store(r.time + rest)
}

// anchor counts from the tick after r's time, so that the count is never ahead.
func (c *counter) anchor(r reading) {
	c.from.Store(noAnchor)
	c.base.Store(r.time)
	c.step.Store(uint64(c.rate * (1 - slowBy) * (1 << fractionBits)))
	c.span.Store(uint64(float64(Reach-Lag) / c.rate))
	c.from.Store(r.after)
}

// stop gives up the counter for good.
func (c *counter) stop() {
	c.span.Store(0)
	c.due.Store(math.MaxInt64)
}

func (c *counter) stopped() bool { return c.due.Load() == math.MaxInt64 }
