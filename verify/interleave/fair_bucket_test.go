package interleave

import (
	"context"
	"fmt"
	"testing"
	"time"

	"github.com/weir/weir/engine"
	"github.com/weir/weir/verify/interleave/sched"
)

// In these stories the global bucket is fair. It holds 12 units, gains 3 a second, and is calm from 9 up.
var (
	fairPlans = []plan{{{"g", bucket, fairBurst}}}

	fairBuckets = []story{
		{name: "fair: the last units", plans: fairPlans, watch: withFairRate, collides: true, verdict: onlyTheWinnerPays,
			setup: ops{take(2, 10)}, threads: []ops{{take(0, 2)}, {take(1, 2)}}},
		{name: "fair: the first tags", plans: fairPlans, watch: withFairRate, collides: true, verdict: withinFairBurst,
			setup: ops{take(2, 1)}, threads: []ops{{take(0, 6)}, {take(1, 6)}}},
		{name: "fair: one tag", plans: fairPlans, watch: withFairRate, collides: true, verdict: tagHasThreeUnits,
			setup: ops{take(2, 5), take(0, 1)}, threads: []ops{{take(0, 1)}, {take(0, 1)}}},
		{name: "fair: a refund against a Take", plans: fairPlans, watch: withFairRate, collides: true, verdict: withinFairBurst,
			setup: ops{take(0, 10)}, threads: []ops{{take(1, 2), take(2, 2)}, {refund()}}},
		{name: "fair: two callers move lo", plans: fairPlans, watch: withFairRate, collides: true, verdict: withinFairBurst,
			setup: ops{take(2, 12), tick(2)}, threads: []ops{{take(0, 4)}, {take(1, 4)}}},
	}
)

const fairBurst, fairPerSecond = 12, 3

func withFairRate(r *engine.Rule) {
	r.Fair, r.Weighted = true, true
	r.Weights = map[string]int{"0": 1} // which makes one class of all tenants
}

// withinFairBurst requires that the bucket has lost exactly what was granted, and had that much.
func withinFairBurst(t *telling) error {
	left := fairBurst
	for _, e := range t.events {
		switch {
		case e.verb == "Take" && e.allowed:
			left -= e.n
		case e.verb == "Refund":
			left++
		case e.verb == "Tick":
			left += fairPerSecond * e.n
		}
	}
	balances, err := t.engine.Usage(context.Background(), "a")
	must(err)
	if balances[0].Remaining != int64(left) {
		return fmt.Errorf("the grants leave %d units, and the bucket has %d\n%s", left, balances[0].Remaining, &t.history)
	}
	return nil
}

func (t *telling) wouldPass(tenant, cost int) bool {
	res, err := t.engine.Peek(context.Background(), request(tenant, cost))
	must(err)
	return res.Allowed
}

// onlyTheWinnerPays also requires that a Take which lost has left its tag alone. Only a tenant
// whose tag is at lo may empty the bucket.
func onlyTheWinnerPays(t *telling) error {
	if err := withinFairBurst(t); err != nil {
		return err
	}
	sched.Advance(time.Second)
	for _, e := range t.events[t.before:] {
		if t.wouldPass(e.key, fairPerSecond) == e.allowed {
			return fmt.Errorf("the tag is wrong after %v\n%s", e.op, &t.history)
		}
	}
	return nil
}

// tagHasThreeUnits also requires that no charge of tenant 0's tag is lost. With 4 units in the
// bucket, a tag of 3 must leave 2 of them, and a tag of 2 only 1.
func tagHasThreeUnits(t *telling) error {
	if !t.wouldPass(0, 2) || t.wouldPass(0, 3) {
		return fmt.Errorf("the tag is not 3 units above lo\n%s", &t.history)
	}
	return withinFairBurst(t)
}

func TestRecordsOfAFairBucket(t *testing.T) { exploreStories(t, fairBuckets) }
