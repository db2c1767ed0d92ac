package fleet

import (
	"cmp"
	"fmt"
	"slices"
	"time"
)

var algorithms = []string{"token-bucket", "fixed-window", "sliding-window", "calendar"}

// limit is n units in each period. The tally knows a limit only by its published bound.
type limit struct {
	algorithm string
	n, burst  int64
	period    time.Duration
}

func (l limit) String() string {
	switch l.algorithm {
	case "token-bucket":
		return fmt.Sprintf("token-bucket %d/%v burst=%d", l.n, l.period, l.burst)
	case "calendar":
		return fmt.Sprintf("calendar %d/day", l.n)
	default:
		return fmt.Sprintf("%s %d/%v", l.algorithm, l.n, l.period)
	}
}

// event is units at a true time.
type event struct{ at, units int64 }

func inOrder(a, b event) int { return cmp.Compare(a.at, b.at) }

// excess returns the most by which grants, which are in order, pass a window's bound.
func (l limit) excess(grants []event) int64 {
	period := int64(l.period)
	if l.algorithm == "calendar" {
		period = int64(24 * time.Hour)
	}
	together := func(a, b int64) bool { return a/period == b/period }
	if l.algorithm == "sliding-window" || l.algorithm == "sliding-log" {
		together = func(a, b int64) bool { return b-a < period }
	}
	var sum, most int64
	first := 0
	for _, g := range grants {
		for sum += g.units; !together(grants[first].at, g.at); first++ {
			sum -= grants[first].units
		}
		most = max(most, sum)
	}
	return most - l.n
}

// bucketExcess is excess for a bucket, rounded up. A span is allowed the refunds that callers
// sent to the store in it, or within a hold before it.
func (l limit) bucketExcess(grants, refunds []event, hold time.Duration) int64 {
	slices.SortFunc(refunds, inOrder)
	refunded := func(until int64) (sum int64) {
		for i := 0; i < len(refunds) && refunds[i].at <= until; i++ {
			sum += refunds[i].units
		}
		return sum
	}
	period := int64(l.period)
	var sum, most int64
	lowest := int64(1 << 62)
	for _, g := range grants {
		earned := (g.at - grants[0].at) * l.n
		lowest = min(lowest, (sum-refunded(g.at-int64(hold)-1))*period-earned)
		sum += g.units
		most = max(most, (sum-refunded(g.at))*period-earned-lowest)
	}
	return ceil(most, period) - l.burst
}
