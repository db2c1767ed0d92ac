package state

import "github.com/weir/weir/internal/ratio"

// Grid numbers even spans of time.
type Grid struct {
	PerNano ratio.Ratio
	Shift   int64
}

// Index returns the number of the span that holds t, or 0 for the distant past.
func (g *Grid) Index(t int64) uint64 { return g.PerNano.Floor(uint64(max(t+g.Shift, 0))) }

// Start returns the first instant of span i.
func (g *Grid) Start(i uint64) int64 { return g.PerNano.Reach(i) - g.Shift }

// MaxTicksPerNano bounds the scale of a bucket's head. A nanosecond is more than half this many
// ticks, and at most this many.
const MaxTicksPerNano = 10

// Gated is an Algorithm whose whole state is a head that rises as it is charged. Its
// Receipt's Mark is the head that a grant left.
type Gated interface{ Gate() *Gate }

// Gate is a Gated algorithm's grant with no wait, as plain data that can be applied
// without a call. Given a time older than the head it may deny wrongly, but it
// never grants wrongly.
type Gate struct {
	Grid
	Scale, Base uint64
	Room        uint64  // a head less than this far above the floor has room for a unit
	Step        uint64  // what a unit adds to the head
	Span        uint64  // what the whole limit adds
	Window      int64   // that the whole limit is for, if its owner has worked that out
	Windows     Windows // if set, they replace the Grid
}

// Floor returns the head of a key with no usage.
func (g *Gate) Floor(now int64) uint64 {
	if g.Windows != nil {
		return g.Windows.Index(now) * g.Scale
	}
	return g.GridFloor(now)
}

// GridFloor is Floor for a Gate with no Windows, and small enough to be inlined.
func (g *Gate) GridFloor(now int64) uint64 {
	return g.PerNano.Floor(uint64(now+g.Shift))*g.Scale + g.Base
}

// Pass returns the head after a grant of one unit, and whether there is room for it.
func (g *Gate) Pass(seen, floor uint64) (next uint64, ok bool) {
	level := max(seen, floor)
	return level + g.Step, level-floor < g.Room
}

// Raise returns the head after so many more units, whether or not there is room. To Pass
// that is to pass them and one more, except that a leaky bucket then never passes.
func (g *Gate) Raise(seen, floor, units uint64) uint64 {
	return ratio.Add(max(seen, floor), ratio.Mul(units, g.Step))
}

// Deny returns the answer to a cost that has no room now, but will have. It reports false for any
// other cost, and for a leaky bucket.
func (g *Gate) Deny(seen, floor, cost uint64, now int64) (Outcome, bool) {
	need := ratio.Mul(cost, g.Step)
	level := max(seen, floor)
	if need > g.Span || level-floor <= g.Span-need || g.Room+g.Step-1 != g.Span {
		return Outcome{}, false
	}
	out := Outcome{Status: Limited, ResetAfter: Until(g.Drained(level), now)}
	out.RetryAfter = out.ResetAfter
	if g.Scale == 1 {
		out.RetryAfter = Until(g.Drained(level-(g.Span-need)), now)
	}
	if left := ratio.Sub(g.Span, level-floor); left >= g.Step {
		out.Remaining = int64(left / g.Step)
	}
	return out, true
}

// Drained returns when a head above the floor has sunk to it.
func (g *Gate) Drained(head uint64) int64 {
	switch {
	case g.Scale == 1:
		return g.Start(head - g.Base)
	case g.Windows != nil:
		return g.Windows.Start(head/g.Scale + 1)
	}
	return g.Start(head/g.Scale + 1)
}

// Remaining returns the whole units left after a grant of Pass.
func (g *Gate) Remaining(next, floor uint64) uint64 {
	units, _ := g.Left(next, floor)
	return units
}

// Left returns Remaining, and how much of a further Step has drained.
func (g *Gate) Left(next, floor uint64) (units, part uint64) {
	left := g.Span - (next - floor)
	if g.Step == 1 {
		return left, 0
	}
	return left / g.Step, left % g.Step
}
