package weir

import (
	"time"

	"github.com/weir/weir/internal/clock"
)

// Clock is a source of time. It must be safe for concurrent use, and must not
// call the limiter that reads it.
type Clock interface{ Now() time.Time }

// coarse is embedded so that internal/clock recognises a CoarseClock, and reads
// its counter without making a time.Time.
type coarse = clock.Coarse

// CoarseClock is a Clock that a goroutine keeps cached, which makes reading it
// nearly free. It lags by its resolution, or by more when that goroutine is
// kept waiting, and a limiter's guarantees then hold in its time. Any number of
// limiters may share one.
type CoarseClock struct{ coarse }

// NewCoarseClock starts a clock that is refreshed every resolution, or every
// millisecond if that is not positive. Stop it when it is no longer needed.
func NewCoarseClock(resolution time.Duration) *CoarseClock {
	if resolution <= 0 {
		resolution = time.Millisecond
	}
	c := new(CoarseClock)
	clock.Start(&c.coarse, c, resolution)
	return c
}

// Now returns the cached time.
func (c *CoarseClock) Now() time.Time { return c.coarse.Now() }

// Stop ends the clock's goroutine. Now reads the system's clock from then on, so
// limiters that still use c keep working. Stop may be called more than once.
func (c *CoarseClock) Stop() { c.coarse.Stop() }
