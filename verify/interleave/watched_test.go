package interleave

import (
	"context"
	"fmt"
	"testing"

	"github.com/weir/weir/engine"
)

// In these stories a Take charges its tenant's limit x, and may then lose the last unit of the
// global limit. Both limits have alerts or a lockout, so neither can be kept for last.
var watched = []story{
	{name: "a lockout before the undo", plans: []plan{{{"x", daily, 2}, {"g", daily, 3}}}, collides: true,
		watch: withLockout, verdict: lockedOutOnlyIfSpent,
		setup: ops{take(0, 1), take(1, 1)}, threads: []ops{once, {take(1, 1), take(0, 1)}}},
	{name: "an alert hidden by an undone charge", plans: []plan{{{"x", daily, 4}, {"g", daily, 2}}}, collides: true,
		watch: withAlert, verdict: alertedOnce, setup: once, threads: twoTakes},
}

func withAlert(r *engine.Rule) { r.AlertAt = []int{50} }

func withLockout(r *engine.Rule) {
	if r.Name == "g" {
		withAlert(r)
		return
	}
	r.Lockout = "48h" // longer than any other wait, so that it is the reason of a denial
}

// lockedOutOnlyIfSpent requires that tenant 0 has no lockout if x has room.
func lockedOutOnlyIfSpent(t *telling) error {
	used := 0
	for _, e := range t.events {
		if e.key == 0 && e.grants() {
			used++
		}
	}
	res, err := t.engine.Peek(context.Background(), request(0, 1))
	must(err)
	if used < 2 && res.Reason() == engine.LockedOut {
		return fmt.Errorf("locked out at %d of 2 used\n%s", used, &t.history)
	}
	return nil
}

// alertedOnce requires one alert for x, which always ends at its mark.
func alertedOnce(t *telling) error {
	must(t.engine.Close()) // waits for the alerts
	count := 0
	for _, a := range t.alerts {
		if a.Name == "x" {
			count++
		}
	}
	if count != 1 {
		return fmt.Errorf("x had %d alerts\n%s", count, &t.history)
	}
	return nil
}

func TestRecordsThatAreWatched(t *testing.T) { exploreStories(t, watched) }
