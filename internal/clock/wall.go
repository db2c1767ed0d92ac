package clock

import (
	"math"
	"sync"
	"sync/atomic"
	"time"

	"github.com/weir/weir/internal/state"
)

const (
	// leastStep keeps the jitter between two readings from moving the calendars.
	leastStep = int64(100 * time.Millisecond)
	// maxGap keeps sums of times in range.
	maxGap = 200 * state.Year
	// maxLead bounds Furthest at 100 years.
	maxLead = int64(100*state.Year) - state.Horizon
	// trustSaved is how long a saved time can overrule a wall clock that is behind it.
	trustSaved = int64(64 * 24 * time.Hour)
)

// Wall knows how far the wall clock is ahead of a Source, which neither counts a machine's
// sleep nor follows a step. It looks once a second, and follows steps in both directions.
type Wall struct {
	ahead     atomic.Int64
	due       atomic.Int64 // when to look again
	lead      atomic.Int64 // the most that ahead has been
	steppedAt atomic.Int64 // when ahead last changed
	origin    time.Time
	read      func() time.Time // nil if the Source is itself the wall clock

	mu      sync.Mutex // orders the looks, and guards what follows
	skipped int64      // what the Source leaves out of its clock's readings
	saved   *savedTime // set while it overrules the wall clock
}

// savedTime is a time that is known to have come, though the wall clock has not shown it.
type savedTime struct {
	sinceOrigin int64
	learnedAt   int64 // by the Source
}

// FixedWall returns a Wall that is never ahead.
func FixedWall(origin time.Time) *Wall {
	w := &Wall{origin: origin}
	w.due.Store(math.MaxInt64)
	return w
}

// Origin returns the time that the Source counts from.
func (w *Wall) Origin() time.Time { return w.origin }

// Cached is Ahead, and reports whether that is recent enough for now.
func (w *Wall) Cached(now int64) (ahead int64, fresh bool) {
	fresh = now < w.due.Load() // first, since a look stores it last
	return w.ahead.Load(), fresh
}

// Ahead returns what to add to a Source's time to get the wall clock's. It may be negative.
func (w *Wall) Ahead(now int64) int64 {
	if now >= w.due.Load() && w.mu.TryLock() {
		defer w.mu.Unlock()
		w.look(now)
	}
	return w.ahead.Load()
}

// SteppedAt returns when Ahead last changed, by the Source.
func (w *Wall) SteppedAt() int64 { return w.steppedAt.Load() }

// Furthest returns the wall clock's time since the origin as if it had never stepped back.
func (w *Wall) Furthest(now int64) int64 {
	if now >= w.due.Load() {
		w.Ahead(now)
	}
	return now + w.lead.Load()
}

// Time returns the time to give to others for now, such as a snapshot. That is the wall clock's,
// but never less than the Source's: usage that is dated too early would be forgotten too soon.
func (w *Wall) Time(now int64) time.Time {
	if w.due.Load() != math.MaxInt64 {
		w.mu.Lock()
		defer w.mu.Unlock()
		w.look(now)
	}
	return w.origin.Round(0).Add(time.Duration(now + max(w.ahead.Load(), 0)))
}

// NotBefore says that the time saved has already come. If the wall clock is behind it, the Wall
// runs on from saved until the clock shows that time, or for 64 days at most. So a clock that
// is corrected starts no new period, and under one that is not, periods still end.
func (w *Wall) NotBefore(saved time.Time, now int64) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.saved = &savedTime{sinceOrigin: w.sinceOrigin(saved), learnedAt: now}
	w.look(now)
}

// skip says that the Source leaves out so much of its clock's readings from now on.
func (w *Wall) skip(skipped, now int64) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.skipped = skipped
	w.look(now)
}

// look reads the wall clock. It needs mu.
func (w *Wall) look(now int64) {
	gap := w.skipped
	if w.read != nil {
		t := w.read()
		gap = w.sinceOrigin(t) - int64(t.Sub(w.origin))
	}
	wasOverruled := w.saved != nil
	if s := w.saved; s != nil && now+gap < s.sinceOrigin && now < s.learnedAt+trustSaved {
		gap = s.sinceOrigin - s.learnedAt
	} else {
		w.saved = nil
	}
	if step := gap - w.ahead.Load(); max(step, -step) >= leastStep || wasOverruled && step != 0 {
		w.steppedAt.Store(max(now, w.steppedAt.Load()))
		w.lead.Store(max(w.lead.Load(), min(gap, maxLead)))
		w.ahead.Store(gap)
	}
	if w.read == nil && w.saved == nil {
		w.due.Store(math.MaxInt64)
		return
	}
	w.due.Store(now + int64(time.Second))
}

// sinceOrigin goes by the wall clock, even if t has a monotonic reading.
func (w *Wall) sinceOrigin(t time.Time) int64 {
	return int64(min(max(t.Round(0).Sub(w.origin), -maxGap), maxGap))
}
