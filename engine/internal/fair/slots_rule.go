package fair

import (
	"math"

	"github.com/weir/weir/internal/ratio"
)

// unitGain is a gain of 1.
const unitGain = 1 << 32

// slotRule is the arithmetic of Slots, for one limit.
//
// A tenant may take a slot while it holds fewer than gain × weight × free slots. Each finish moves
// the gain a little, so that about margin slots stay free. With a limit of 100 the margin is 5. One
// flooder then holds 95 at a gain of 19, and ten hold 9 or 10 each at a gain of 1.9.
type slotRule struct{ limit, margin int64 }

func newSlotRule(limit int64) slotRule {
	limit = min(max(limit, 1), math.MaxInt32) // which keeps gains in range
	return slotRule{limit: limit, margin: max(1, int64(math.Sqrt(float64(limit)))/2)}
}

// bound keeps a gain from 1/(16 × limit) to limit/margin. It turns 0 into the highest.
func (r slotRule) bound(gain int64) int64 {
	highest := r.limit * unitGain / r.margin
	if gain == 0 {
		return highest
	}
	return min(max(gain, unitGain/16/r.limit), highest)
}

// crowded reports whether a gain is too low to give any tenant of weight 1 a second slot.
func (r slotRule) crowded(gain int64) bool { return gain <= unitGain/r.limit }

// reserve returns the slots to leave free for so many higher classes.
func (r slotRule) reserve(classes int64) int64 { return min(classes*r.margin, r.limit/2) }

// admits reports whether a tenant may have some of room, which is positive. While over half of the
// slots are free, anyone may: a gain that is left from a flood rises only as requests finish.
func (r slotRule) admits(held, weight, room, gain int64) bool {
	share := ratio.Mul(ratio.Mul(uint64(gain), uint64(weight)), uint64(room))
	return room > r.limit/2 || ratio.Mul(uint64(held), unitGain) < share
}

// adjust returns the gain after a finish that found so much room. It moves by 2/limit of itself at most.
func (r slotRule) adjust(gain, room int64) int64 {
	excess := min(max(room-r.margin, -r.margin), r.margin)
	step := gain / r.margin * excess / max(r.limit/2, 8)
	if step == 0 && excess > 0 {
		step = 1
	}
	return r.bound(max(gain+step, 1))
}
