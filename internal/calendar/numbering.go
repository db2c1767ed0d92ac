package calendar

import "math"

// numbering turns a period's ordinal, which is its place on the wall clock, into its number,
// which usage is counted under. A step of the wall clock changes it so that numbers never
// move back, and move on by one at most.
//
// After a step back into an earlier period, the latest number covers that period and the next.
// Say that on Monday the clock jumps a year ahead, which starts a new number, and comes back.
// That number then lasts until Tuesday ends, so the two days grant two quotas in all.
type numbering struct {
	shift  int64 // number minus ordinal, after joined
	joined int64 // the ordinal that shares its number with the next, or none
	left   int64 // the highest ordinal that their number had before the step back
}

const none = math.MinInt64

func plainNumbering(ordinal, number int64) numbering {
	return numbering{shift: number - ordinal, joined: none, left: none}
}

func (n numbering) numberOf(ordinal int64) int64 {
	if ordinal <= n.joined {
		ordinal++
	}
	return ordinal + n.shift
}

// firstOrdinal returns the lowest ordinal that has this number.
func (n numbering) firstOrdinal(number int64) int64 {
	ordinal := number - n.shift
	if ordinal <= n.joined+1 {
		ordinal--
	}
	return ordinal
}

// afterStep returns the numbering for a wall clock that has stepped, and now shows ordinal.
// latest is the highest number in use.
func (n numbering) afterStep(latest, ordinal int64) numbering {
	left := latest - n.shift
	if left == n.joined+1 {
		left = n.left
	}
	switch number := n.numberOf(ordinal); {
	case number == latest:
		return n
	case ordinal == left:
		// The step back was the wrong one, and has been undone.
		return plainNumbering(ordinal, latest)
	case number > latest:
		return plainNumbering(ordinal, latest+1)
	}
	return numbering{shift: latest - (ordinal + 1), joined: ordinal, left: left}
}
