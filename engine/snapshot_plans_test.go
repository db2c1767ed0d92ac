package engine

import (
	"os"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// These files must open for ever, and never be rewritten. Each was saved at 30 minutes.
const (
	// The first release saved this one, under snapTwoPlans. The tenant "acme" changed plans every
	// 10 minutes: its subject "ann" took 3 on free, 5 on pro, 7 on free, and 2 on pro with an override.
	snapFormat1Plans = "testdata/format1-plans.snap"
	// The second release saved this one, under snapMorePlans. Besides the same use by "ann":
	//   - "bob" of "site" was locked out on one plan at 0, and on the other at 10 minutes.
	//   - At 0, "to paced" and "to calendar" each took 1,700 of the calendar, and then 100 under a
	//     paced override, which only the first kept. "only paced" took 600 under that override.
	snapFormat1PlansPaced = "testdata/format1-plans-paced.snap"
	// This is snapFormat1PlansPaced, opened and saved again.
	snapFormat2 = "testdata/format2.snap"

	snapPlansSaved = 30 * time.Minute
)

// snapTwoPlans has two plans whose limits differ only in size.
func snapTwoPlans() *Policy {
	p := &Policy{DefaultPlan: "free", Plans: map[string][]Rule{}}
	for plan, n := range map[string]string{"free": "30", "pro": "60"} {
		p.Plans[plan] = []Rule{
			{Name: "month", Limit: "calendar " + n + "/month", Per: "subject", Weighted: true},
			{Name: "log", Limit: "sliding-log " + n + "/h", Per: "subject", Weighted: true},
			{Name: "window", Limit: "sliding-window " + n + "/h slots=60", Per: "subject", Weighted: true},
			{Name: "fixed", Limit: "fixed-window " + n + "/h", Per: "subject"},
			{Name: "bucket", Limit: "1/d burst=" + n, Per: "subject", Weighted: true},
			{Name: "tenant", Limit: "calendar " + n + "/day"},
		}
	}
	return p
}

// snapMorePlans adds labels, lockouts and a budget to snapTwoPlans.
func snapMorePlans() *Policy {
	p := snapTwoPlans()
	p.Labels = []string{"ip"}
	p.Plans["ads"] = []Rule{{Name: "budget", Limit: "calendar 2400/day", Weighted: true}}
	for _, plan := range []string{"guard", "guard: too"} {
		p.Plans[plan] = []Rule{
			{Name: "address", Limit: "calendar 100/day", Per: "ip"},
			{Name: "login", Limit: "sliding-log 2/m", Per: "subject,ip", Lockout: "1h"},
		}
	}
	return p
}

// snapEachOpening runs check on an engine that has opened a copy of file, and on one that has
// opened what such an engine saves.
func snapEachOpening(t *testing.T, file string, p *Policy, check func(*testing.T, *Engine, *snapDial)) {
	for name, savedAgain := range map[string]bool{"as it is": false, "saved again": true} {
		t.Run(file+" "+name, func(t *testing.T) {
			path := snapPath(t)
			require.NoError(t, os.WriteFile(path, snapBytes(t, file), 0o600))
			if savedAgain {
				require.NoError(t, snapOpen(t, p, path, snapPlansSaved).Close())
			}
			dial := new(snapDial)
			dial.Store(int64(snapPlansSaved))
			onError := func(err error) { assert.NoError(t, err) }
			check(t, snapOpen(t, p, path, 0, WithClock(dial), WithErrorHandler(onError)), dial)
		})
	}
}

func TestSnapshotAddsUpUsageUnderTwoPlans(t *testing.T) {
	check := func(t *testing.T, e *Engine, dial *snapDial) {
		ann := Request{Tenant: "acme", Subject: "ann"}
		all, err := e.Inspect(t.Context(), ann)
		require.NoError(t, err)
		assert.EqualValues(t, 500, all[0].Quota)
		// The grants leave the log and the window in the order in which they were made.
		for _, step := range []struct {
			at   time.Duration
			used []int64 // of month, log, window, fixed, bucket and tenant
		}{
			{snapPlansSaved, []int64{17, 17, 17, 4, 17, 4}},
			{time.Hour - 1, []int64{17, 17, 17, 4, 17, 4}},
			{time.Hour, []int64{17, 14, 17, 0, 17, 4}},
			{70 * time.Minute, []int64{17, 9, 14, 0, 17, 4}},
			{80 * time.Minute, []int64{17, 2, 9, 0, 17, 4}},
			{90 * time.Minute, []int64{17, 0, 2, 0, 17, 4}},
			{25 * time.Hour, []int64{17, 0, 0, 0, 16, 0}},
		} {
			dial.Store(int64(step.at))
			used, _ := snapInspect(t, e, ann)
			assert.Equal(t, step.used, used, step.at)
		}
	}
	snapEachOpening(t, snapFormat1Plans, snapTwoPlans(), check)
	snapEachOpening(t, snapFormat1PlansPaced, snapMorePlans(), check)
	snapEachOpening(t, snapFormat2, snapMorePlans(), check)
}

func TestSnapshotKeepsTheLongerLockoutOfTwoPlans(t *testing.T) {
	for _, file := range []string{snapFormat1PlansPaced, snapFormat2} {
		snapEachOpening(t, file, snapMorePlans(), func(t *testing.T, e *Engine, _ *snapDial) {
			for _, plan := range []string{"guard: too", "guard"} {
				require.NoError(t, e.SetTenant("site", Tenant{Plan: plan}))
				used, lockout := snapInspect(t, e, Request{Tenant: "site", Subject: "bob"}.With("ip", "10.0.0.1"))
				assert.Equal(t, []int64{4, 0}, used)
				assert.Equal(t, 40*time.Minute, lockout)
			}
		})
	}
}

func TestSnapshotAddsUpCalendarAndPacedUsage(t *testing.T) {
	for _, file := range []string{snapFormat1PlansPaced, snapFormat2} {
		snapEachOpening(t, file, snapMorePlans(), func(t *testing.T, e *Engine, _ *snapDial) {
			// It is 12:30, and the paced limit may run an hour ahead.
			for tenant, want := range map[string]struct {
				used  int64
				retry time.Duration
			}{
				"to calendar": {1800, 0},
				"to paced":    {1800, 270 * time.Minute}, // the even line reaches 1,800 at 18:00
				"only paced":  {600, 90 * time.Minute},   // it has paid until 15:00
			} {
				assert.Equal(t, want.used, snapUsage(t, e, tenant).Used, tenant)
				res, err := e.Peek(t.Context(), Request{Tenant: tenant})
				require.NoError(t, err)
				assert.Equal(t, want.retry, res.RetryAfter, tenant)
			}
		})
	}
}
