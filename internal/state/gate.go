package state

import "github.com/weir/weir/internal/ratio"

// Gated is a Rule whose whole state is a head that rises as it is charged.
type Gated interface{ Gate() Gate }

// Gate is a Gated rule's Take, for a cost of 1 and no wait, as plain data that
// the table can apply without a call. Given a time older than the head it may
// deny wrongly, but it never grants wrongly.
type Gate struct {
	PerNano     ratio.Ratio
	Shift       int64
	Scale, Base uint64
	Room        uint64 // a head less than this far above the floor has room
	Step        uint64 // what a unit adds to the head
}

// Floor returns the head of a key with no usage.
func (g *Gate) Floor(now int64) uint64 { return g.PerNano.Floor(uint64(now+g.Shift))*g.Scale + g.Base }

// Pass returns the head after a grant, and whether there is room for one.
func (g *Gate) Pass(seen, floor uint64) (next uint64, ok bool) {
	level := max(seen, floor)
	return level + g.Step, level-floor < g.Room
}
