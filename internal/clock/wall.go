package clock

import (
	"sync/atomic"
	"time"

	"github.com/weir/weir/internal/state"
)

// leastStep keeps the jitter between two readings from moving the calendars.
const leastStep = int64(100 * time.Millisecond)

// Wall knows how far the wall clock has run ahead of a Source, which neither counts a
// machine's sleep nor follows a step. It looks once a second, and never moves back.
type Wall struct {
	ahead, due atomic.Int64
	origin     time.Time
	read       func() time.Time // nil if the Source is itself the wall clock
}

// FixedWall returns a Wall that is never ahead.
func FixedWall(origin time.Time) *Wall { return &Wall{origin: origin} }

// Origin returns the time that the Source counts from.
func (w *Wall) Origin() time.Time { return w.origin }

// Cached is Ahead, and reports whether that is recent enough for now.
func (w *Wall) Cached(now int64) (ahead int64, fresh bool) {
	return w.ahead.Load(), w.read == nil || now < w.due.Load()
}

// Ahead returns what to add to a Source's time to get the wall clock's.
func (w *Wall) Ahead(now int64) int64 {
	if ahead, fresh := w.Cached(now); fresh {
		return ahead
	}
	defer w.due.Store(now + int64(time.Second))
	t := w.read()
	gap := min(int64(t.Round(0).Sub(w.origin)-t.Sub(w.origin)), state.Horizon-now)
	for {
		if ahead := w.ahead.Load(); gap < ahead+leastStep {
			return ahead
		} else if w.ahead.CompareAndSwap(ahead, gap) {
			return gap
		}
	}
}

// Time returns what the wall clock shows at now.
func (w *Wall) Time(now int64) time.Time {
	return w.origin.Round(0).Add(time.Duration(now + w.Ahead(now)))
}
