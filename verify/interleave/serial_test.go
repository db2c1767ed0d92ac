package interleave

import (
	"fmt"
	"slices"
	"time"

	"github.com/weir/weir"
)

// The clock moves in whole seconds, and these limits are exact in them.
type algorithm string

const (
	bucket  algorithm = "bucket"  // n every 4 s, burst n
	fixed   algorithm = "fixed"   // n every 2 s
	sliding algorithm = "sliding" // n in 2 s, in 2 slots
	log     algorithm = "log"     // n in 2 s

	// Only an engine has these, and their units outlast every scenario.
	daily  algorithm = "calendar %d/day"
	flight algorithm = "in-flight %d"
)

const (
	quarters = 4
	// lifetime is the seconds after which nothing counts any more.
	lifetime = 4
)

func (a algorithm) limit(n int) weir.Limit {
	switch a {
	case bucket:
		return weir.TokenBucket(int64(n), quarters*time.Second, int64(n))
	case fixed:
		return weir.FixedWindow(int64(n), 2*time.Second)
	case sliding:
		return weir.SlidingWindow(int64(n), 2*time.Second, 2)
	}
	return weir.SlidingLog(int64(n), 2*time.Second)
}

func (a algorithm) text(n int) string {
	if a == daily || a == flight {
		return fmt.Sprintf(string(a), n)
	}
	return a.limit(n).String()
}

// account is the sequential specification of one key. It shares no code with weir.
type account struct {
	algorithm algorithm
	n         int
	changed   int      // the time of the last grant or new limit
	drained   int      // bucket: its level in quarters, plus n for each second so far
	granted   [144]int // the others: units by second

	// bucket: the level and the n of the first call, which is at time 0 and is the one to refund
	firstLevel, firstN int
	settled            bool // that refund has been made, or a Reset has voided it
}

// used returns the usage in quarters of a unit.
func (a *account) used(now int) (used int) {
	var oldest int
	switch a.algorithm {
	case bucket:
		return max(a.drained-a.n*now, 0)
	case fixed:
		oldest = now - now%2
	case sliding:
		oldest = now - 2
	case log:
		oldest = now - 1
	}
	for _, units := range a.granted[max(oldest, 0) : now+1] {
		used += units * quarters
	}
	return used
}

// apply runs e at the given time, and reports whether it gets the answer recorded.
func (a *account) apply(e *event, now int) bool {
	used := a.used(now)
	room := max(a.n*quarters-used, 0) / quarters
	switch e.verb {
	case "Reset":
		a.drained, a.granted = 0, [144]int{}
		a.settled = true
	case "SetLimit":
		a.n, a.drained, a.changed = e.n, e.n*now+used, now
	case "Refund":
		if a.settled {
			break
		}
		a.settled = true
		a.drained -= min(quarters, used, max(a.firstLevel-max(a.firstN, a.n)*now, 0))
		a.granted[0] = max(a.granted[0]-1, 0)
	case "Credit":
		a.drained -= min(e.n*quarters, used)
		for at, left := now, e.n; at >= 0; at-- {
			units := min(left, a.granted[at])
			a.granted[at], left = a.granted[at]-units, left-units
		}
	case "Charge":
		a.drained, a.changed = a.n*now+used+e.n*quarters, now
		a.granted[now] += e.n
	default:
		if e.full {
			return used == 0
		}
		allowed := e.n <= room
		if allowed {
			room -= e.n
		}
		if allowed && e.verb != "Peek" {
			a.drained, a.changed = a.n*now+used+e.n*quarters, now
			a.granted[now] += e.n
		}
		if a.firstLevel == 0 {
			a.firstLevel, a.firstN = a.drained, a.n
		}
		return e.allowed == allowed && (e.verb == "Allow" || e.verb == "Batch" || e.remaining == room || e.low && e.remaining < room)
	}
	return true
}

// explains reports whether the events have a serial order that gives their
// answers. The order must keep calls that did not overlap as they were. Each call
// uses a time between its start and its return, and none older than the last
// grant before it.
func (a account) explains(events []*event) bool {
	for i, e := range events {
		if slices.ContainsFunc(events, e.follows) {
			continue
		}
		rest := slices.Delete(slices.Clone(events), i, i+1)
		for now := max(seconds(e.From), a.changed); now <= seconds(e.To); now++ {
			if next := a; next.apply(e, now) && next.explains(rest) {
				return true
			}
		}
	}
	return len(events) == 0
}

func seconds(d time.Duration) int { return int(d / time.Second) }
