// Package adapt finds an in-flight limit from the time that requests take.
package adapt

import "sync/atomic"

// Cap is a limit that moves.
type Cap struct{ limit atomic.Int64 }

// Start is the limit of a Cap that knows nothing yet.
const Start = 100

// New returns a Cap that starts near start.
func New(start, least, most int64) *Cap {
	c := new(Cap)
	c.limit.Store(min(max(start, least), most))
	return c
}

// Limit returns the present limit.
func (c *Cap) Limit() int64 { return c.limit.Load() }

// Refused notes a request that the limit has turned away.
func (c *Cap) Refused() {}

// Done notes a request that has finished at now, and leaves so many slots in use.
func (c *Cap) Done(_, _, _ int64, _ bool) {}
