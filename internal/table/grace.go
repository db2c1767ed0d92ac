package table

import "time"

// A key that stays under its limit is idle between its calls. If a full array dropped it, its
// next call would take the lock to add it again. So a full array keeps the keys that became
// idle only a short time ago, and grows instead. That time is the grace.
const (
	maxGrace = int64(10 * time.Second)
	// graceBudget is the most that a shard's keys times their grace may be. A table of
	// 100,000 keys gives 10 seconds, and one of a million gives 1. So the idle keys that a
	// flood leaves grow only with the square root of its rate.
	graceBudget = int64(1 << 20 / Shards * time.Second)
)

// grace returns the grace for a locked shard's keys.
func (sh *Shard) grace() int64 {
	keys := int64(1)
	for c := range class(classes) {
		if a := sh.table.array(c, sh.number); a != nil {
			keys += int64(a.live)
		}
	}
	return min(graceBudget/keys, maxGrace)
}

// IdleSince returns the time at which a word of b must have been idle, for a sweep of p at now
// to drop it. There is no grace once b is Crowded: idle keys would fill it, and new ones
// would be refused.
func (p Piece) IdleSince(now int64, b *Bound) int64 {
	if p.grace == 0 || b.Crowded() {
		return now
	}
	return max(now-p.grace, 0)
}
