package engine

import (
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// snapClock stands still, this long after noon on 30 January 2026.
type snapClock time.Duration

func (c snapClock) Now() time.Time {
	return time.Date(2026, 1, 30, 12, 0, 0, 0, time.UTC).Add(time.Duration(c))
}

// snapDial is a snapClock that can be moved.
type snapDial struct{ atomic.Int64 }

func (d *snapDial) Now() time.Time { return snapClock(d.Load()).Now() }

func snapPath(t testing.TB) string { return filepath.Join(t.TempDir(), "usage.snap") }

// snapEngines has the last engine that snapOpen has opened at each path.
var snapEngines sync.Map

// snapOpen first crashes the engine that it has last opened at path. The journal is written only by Sync.
func snapOpen(t testing.TB, p *Policy, path string, at time.Duration, opts ...Option) *Engine {
	t.Helper()
	snapCrash(path)
	e, err := New(p, append([]Option{WithSnapshot(path, 0), WithClock(snapClock(at)), JournalOnlyInSync()}, opts...)...)
	require.NoError(t, err)
	snapEngines.Store(path, e)
	t.Cleanup(func() { snapCrash(path) })
	return e
}

func snapCrash(path string) {
	if e, ok := snapEngines.LoadAndDelete(path); ok {
		e.(*Engine).Crash()
	}
}

// snapCopy returns the path of a copy of the snapshot alone.
func snapCopy(t testing.TB, path string) string {
	t.Helper()
	copied := snapPath(t)
	require.NoError(t, os.WriteFile(copied, snapBytes(t, path), 0o600))
	return copied
}

func snapPolicy(limit string) *Policy {
	return &Policy{DefaultPlan: "p", Plans: map[string][]Rule{"p": {{Name: "l", Limit: limit, Weighted: true}}}}
}

func snapTake(t testing.TB, e *Engine, r Request) {
	t.Helper()
	res, err := e.Take(t.Context(), r)
	require.NoError(t, err)
	require.True(t, res.Allowed, "%s denies %+v", res.Name, r)
}

// snapUsage returns a tenant's usage of its first limit.
func snapUsage(t testing.TB, e *Engine, tenant string) Usage {
	t.Helper()
	usage, err := e.Usage(t.Context(), tenant)
	require.NoError(t, err)
	return usage[0]
}

func snapBytes(t testing.TB, path string) []byte {
	t.Helper()
	data, err := os.ReadFile(path)
	require.NoError(t, err)
	return data
}

// snapFiles counts the files in path's folder, other than lock files and journals.
func snapFiles(t testing.TB, path string) int {
	t.Helper()
	files, err := os.ReadDir(filepath.Dir(path))
	require.NoError(t, err)
	return len(slices.DeleteFunc(files, func(f os.DirEntry) bool {
		return strings.HasSuffix(f.Name(), ".lock") || strings.HasSuffix(f.Name(), ".journal")
	}))
}

func TestSnapshotTimeline(t *testing.T) {
	const day = 24 * time.Hour
	for _, c := range []struct {
		before, after string
		down          time.Duration
		remaining     int64 // after 6 were taken
	}{
		{"10/10s", "", 0, 4},
		{"10/10s", "", 2*time.Second - 1, 5},
		{"10/10s", "", 2 * time.Second, 6},
		{"10/10s", "", -day, 4},
		{"10/10s", "", 100 * 365 * day, 10},
		{"10/10s", "1000/s", 2 * time.Second, 996},
		{"1000/s", "10/h", time.Second, 10},
		{"leaky-bucket 10/10s", "", 6 * time.Second, 10},
		{"fixed-window 10/m", "", time.Minute - 1, 4},
		{"fixed-window 10/m", "", time.Minute, 10},
		{"fixed-window 10/m", "", -day, 4},
		{"fixed-window 10/m", "fixed-window 20/m", 0, 14},
		{"fixed-window 10/m", "fixed-window 10/h", 0, 10},
		{"sliding-window 10/m", "", 66*time.Second - 1, 4},
		{"sliding-window 10/m", "", 66 * time.Second, 10},
		{"sliding-window 10/m", "", -day - time.Second, 4},
		{"sliding-log 10/m", "", time.Minute - 1, 4},
		{"sliding-log 10/m", "", time.Minute, 10},
		{"sliding-log 10/m", "", -day, 4},
		{"sliding-log 10/m", "sliding-log 20/m", 0, 14},
		{"calendar 10/month", "", 36*time.Hour - 1, 4},
		{"calendar 10/month", "", 36 * time.Hour, 10},
		{"calendar 10/month", "", -40 * day, 4},
		{"calendar 10/month", "", 100 * 365 * day, 10},
		{"in-flight 10", "", 0, 10},
	} {
		t.Run(c.before+" "+c.after+" "+c.down.String(), func(t *testing.T) {
			path := snapPath(t)
			e := snapOpen(t, snapPolicy(c.before), path, 0)
			snapTake(t, e, Request{Tenant: "a", Cost: 6})
			require.NoError(t, e.Close())
			if c.after == "" {
				c.after = c.before
			}
			assert.Equal(t, c.remaining, snapUsage(t, snapOpen(t, snapPolicy(c.after), path, c.down), "a").Remaining)
		})
	}
}

func TestSnapshotEarlierClockFreesNothingEarly(t *testing.T) {
	for _, limit := range []string{"sliding-log 1/m", "sliding-window 1/m"} {
		path, dial := snapPath(t), new(snapDial)
		e := snapOpen(t, snapPolicy(limit), path, 0, WithClock(dial))
		dial.Add(int64(5 * time.Second))
		snapTake(t, e, Request{})
		dial.Add(int64(20 * time.Second))
		require.NoError(t, e.Close())
		for back := range time.Duration(12) {
			left := snapUsage(t, snapOpen(t, snapPolicy(limit), path, -back*time.Second), "").ResetAfter
			assert.GreaterOrEqual(t, left, 40*time.Second, limit)
			assert.LessOrEqual(t, left, 47*time.Second, limit)
		}
	}
}

func TestSnapshotEndsTheOldPeriod(t *testing.T) {
	path, p := snapPath(t), snapPolicy("calendar 10/month")
	e := snapOpen(t, p, path, 0)
	snapTake(t, e, Request{Tenant: "a", Cost: 6})
	require.NoError(t, e.Close())
	p.Tenants = map[string]Tenant{"a": {BillingDay: 31}}
	assert.EqualValues(t, 4, snapUsage(t, snapOpen(t, p, path, 35*time.Hour), "a").Remaining)
	p.Tenants = map[string]Tenant{"a": {BillingDay: 15}}
	assert.EqualValues(t, 10, snapUsage(t, snapOpen(t, p, path, 36*time.Hour), "a").Remaining)
}

func TestSnapshotOutlastsAStricterPolicy(t *testing.T) {
	unlisted := snapPolicy("sliding-log 10/m")
	unlisted.DefaultPlan = ""
	for _, between := range []*Policy{snapPolicy("sliding-log 2/m"), unlisted} {
		path := snapPath(t)
		e := snapOpen(t, snapPolicy("sliding-log 10/m"), path, 0)
		for i := range 500 {
			snapTake(t, e, Request{Tenant: strconv.Itoa(i), Cost: 6})
		}
		require.NoError(t, e.Close())
		require.NoError(t, snapOpen(t, between, path, 0, WithMaxKeys(3)).Close())
		e = snapOpen(t, between, path, 0, WithMaxKeys(3))
		require.NoError(t, e.Reload(snapPolicy("sliding-log 10/m")))
		for i := range 500 {
			require.EqualValues(t, 4, snapUsage(t, e, strconv.Itoa(i)).Remaining)
		}
	}
}

func TestSnapshotTenants(t *testing.T) {
	policy := func(listed string) *Policy {
		p := snapPolicy("calendar 10/month")
		if listed != "" {
			p.Tenants = map[string]Tenant{"a": {Overrides: map[string]string{"l": "calendar " + listed + "/month"}}}
		}
		return p
	}
	for _, c := range []struct {
		before, change, after string
		quota                 int64
	}{
		{"", "set", "", 99},
		{"20", "set", "20", 99},
		{"20", "set", "", 99},
		{"20", "set", "30", 30},
		{"", "set", "30", 30},
		{"20", "delete", "20", 10},
		{"20", "delete", "", 10},
		{"20", "delete", "30", 30},
		{"20", "set delete", "20", 10},
		{"20", "delete set", "20", 99},
		{"20", "", "", 10},
	} {
		path := snapPath(t)
		e := snapOpen(t, policy(c.before), path, 0)
		snapTake(t, e, Request{Tenant: "a", Cost: 6})
		for change := range strings.FieldsSeq(c.change) {
			if change == "set" {
				require.NoError(t, e.SetTenant("a", policy("99").Tenants["a"]))
			} else {
				require.NoError(t, e.DeleteTenant("a"))
			}
		}
		for range 3 {
			require.NoError(t, e.Close())
			e = snapOpen(t, policy(c.after), path, 0)
			assert.Equal(t, Usage{"l", c.quota, c.quota - 6, 36 * time.Hour, 6, 0}, snapUsage(t, e, "a"), "%+v", c)
		}
	}
}

func TestSnapshotTenantThatNoLongerSuits(t *testing.T) {
	for name, c := range map[string]struct {
		set    Tenant
		listed bool
		cause  string
		quota  int64
	}{
		"its plan is gone":  {Tenant{Plan: "gold"}, false, `there is no plan "gold"`, 10},
		"it is also listed": {Tenant{Plan: "gold"}, true, `there is no plan "gold"`, 20},
		"its limit is gone": {Tenant{Overrides: map[string]string{"extra": "5/h"}}, false, `has no limit "extra"`, 10},
	} {
		t.Run(name, func(t *testing.T) {
			before, after := snapPolicy("calendar 10/month"), snapPolicy("calendar 10/month")
			before.Plans["gold"] = []Rule{{Name: "l", Limit: "calendar 99/month", Weighted: true}}
			before.Plans["p"] = append(before.Plans["p"], Rule{Name: "extra", Limit: "9/h"})
			if c.listed {
				before.Tenants = map[string]Tenant{"acme": {Overrides: map[string]string{"l": "calendar 20/month"}}}
				after.Tenants = before.Tenants
			}
			path := snapPath(t)
			e := snapOpen(t, before, path, 0)
			require.NoError(t, e.SetTenant("acme", c.set))
			require.NoError(t, e.SetTenant("other", Tenant{Overrides: map[string]string{"l": "calendar 50/month"}}))
			snapTake(t, e, Request{Tenant: "acme", Cost: 6})
			require.NoError(t, e.Close())

			// The second start finds a file that suits.
			var reported []error
			for range 2 {
				e = snapOpen(t, after, path, 0, WithErrorHandler(func(err error) { reported = append(reported, err) }))
				require.Len(t, reported, 1)
				require.ErrorContains(t, reported[0], `the tenant "acme"`)
				require.ErrorContains(t, reported[0], c.cause)
				assert.Equal(t, c.quota, snapUsage(t, e, "acme").Quota)
				assert.EqualValues(t, 6, snapUsage(t, e, "acme").Used)
				assert.EqualValues(t, 50, snapUsage(t, e, "other").Quota)
				require.NoError(t, e.Close())
			}
		})
	}
}

func TestSnapshotTenantThatIsLeftWithNoPlan(t *testing.T) {
	path, p := snapPath(t), snapPolicy("calendar 10/month")
	e := snapOpen(t, p, path, 0)
	require.NoError(t, e.SetTenant("acme", Tenant{Plan: "p"}))
	snapTake(t, e, Request{Tenant: "acme", Cost: 6})
	require.NoError(t, e.Close())

	reports := 0
	renamed := &Policy{Plans: map[string][]Rule{"q": p.Plans["p"]}}
	e = snapOpen(t, renamed, path, 0, WithErrorHandler(func(error) { reports++ }))
	assert.Equal(t, 1, reports)
	res, err := e.Take(t.Context(), Request{Tenant: "acme"})
	require.NoError(t, err)
	assert.Equal(t, UnknownTenant, res.Reason())
	require.NoError(t, e.SetTenant("acme", Tenant{Plan: "q"}))
	assert.EqualValues(t, 6, snapUsage(t, e, "acme").Used)
}

func TestSnapshotTimedSaves(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		path, p, failures := snapPath(t), snapPolicy("calendar 10/month"), make(chan error, 9)
		e := snapOpen(t, p, path, 0, WithSnapshot(path, time.Minute), WithErrorHandler(func(err error) { failures <- err }))
		pass := func(d time.Duration) {
			time.Sleep(d)
			synctest.Wait()
		}
		snapTake(t, e, Request{})
		pass(time.Minute - 1)
		assert.NoFileExists(t, path)
		pass(1)
		assert.EqualValues(t, 9, snapUsage(t, snapOpen(t, p, snapCopy(t, path), 0), "").Remaining)

		require.NoError(t, os.RemoveAll(filepath.Dir(path)))
		pass(time.Minute)
		require.Len(t, failures, 1)
		require.ErrorIs(t, <-failures, os.ErrNotExist)
		require.NoError(t, os.Mkdir(filepath.Dir(path), 0o700))
		pass(time.Minute)
		assert.FileExists(t, path)

		require.NoError(t, e.Close())
		snapTake(t, e, Request{})
		pass(time.Hour)
		require.NoError(t, e.Close())
		assert.EqualValues(t, 9, snapUsage(t, snapOpen(t, p, path, 0), "").Remaining)
		assert.Empty(t, failures)
	})
}

func TestSnapshotDuringChanges(t *testing.T) {
	path, p := snapPath(t), snapPolicy("calendar 1000000/month")
	e := snapOpen(t, p, path, 0)
	var granted atomic.Int64
	var stop atomic.Bool
	var callers sync.WaitGroup
	defer callers.Wait()
	defer stop.Store(true)
	callers.Go(func() {
		for i := 0; !stop.Load(); i++ {
			if res, _ := e.Take(t.Context(), Request{Tenant: "a"}); res.Allowed {
				granted.Add(1)
			}
			assert.NoError(t, e.SetTenant("a", Tenant{BillingDay: i % 28}))
			assert.NoError(t, e.Reload(p))
		}
	})
	for range 20 {
		least := granted.Load()
		require.NoError(t, e.saver.save(false))
		most := granted.Load() + 1
		used := 1000000 - snapUsage(t, snapOpen(t, p, snapCopy(t, path), 0), "a").Remaining
		require.True(t, least <= used && used <= most, "%d is not from %d to %d", used, least, most)
	}
}

func TestSnapshotCloseLeavesNoGoroutine(t *testing.T) {
	path, before := snapPath(t), runtime.NumGoroutine()
	for i := range 200 {
		e := snapOpen(t, snapPolicy("calendar 1000/month"), path, 0, WithSnapshot(path, time.Millisecond))
		require.EqualValues(t, 1000-i, snapUsage(t, e, "").Remaining)
		snapTake(t, e, Request{})
		require.NoError(t, e.Close())
		require.NoError(t, e.Close())
		require.NoFileExists(t, path+".journal")
	}
	// A goroutine is counted for a moment after its last statement.
	for deadline := time.Now().Add(10 * time.Second); runtime.NumGoroutine() > before && time.Now().Before(deadline); {
		runtime.Gosched()
	}
	assert.LessOrEqual(t, runtime.NumGoroutine(), before)
	assert.Equal(t, 1, snapFiles(t, path))
}

func TestSnapshotOfAnotherEngineIsNotReplacedSilently(t *testing.T) {
	path, p := snapPath(t), snapPolicy("calendar 10/month")
	first, second := snapOpen(t, p, path+"2", 0), snapOpen(t, p, path, 0)
	snapTake(t, first, Request{Cost: 3})
	snapTake(t, second, Request{Cost: 5})
	require.NoError(t, first.Close())
	require.NoError(t, os.Rename(path+"2", path)) // as by a release that takes no lock
	require.ErrorContains(t, second.Close(), "another engine has written a newer file")
	assert.EqualValues(t, 7, snapUsage(t, snapOpen(t, p, snapCopy(t, path), 0), "").Remaining)
	assert.Equal(t, 1, snapFiles(t, path))
	require.NoError(t, second.Close())
	assert.EqualValues(t, 5, snapUsage(t, snapOpen(t, p, path, 0), "").Remaining)
}

// This file was saved by the first release. Its tenant "acme" overrides two limits with
// another family, and "gone" has usage on a plan that it has left.
func TestSnapshotFormat1WithOverrides(t *testing.T) {
	path := snapPath(t)
	require.NoError(t, os.WriteFile(path, snapBytes(t, "testdata/format1-overrides.snap"), 0o600))
	user := Rule{Name: "user", Limit: "sliding-window 20/h", Per: "subject", Weighted: true, Routes: []string{"/u"}}
	e := snapOpen(t, &Policy{DefaultPlan: "p", Plans: map[string][]Rule{
		"p": {{Name: "l", Limit: "calendar 100/day", Weighted: true}, user}, "q": nil,
	}}, path, time.Minute)
	assert.Equal(t, Usage{"l", 50, 45, 36*time.Hour - time.Minute, 5, 0}, snapUsage(t, e, "acme"))
	require.NoError(t, e.DeleteTenant("gone"))
	assert.EqualValues(t, 93, snapUsage(t, e, "gone").Remaining)
	for tenant, want := range map[string]int64{"acme": 8 - 5, "gone": 20 - 7} {
		res, err := e.Peek(t.Context(), Request{Tenant: tenant, Subject: "u", Route: "/u", Cost: 21})
		require.NoError(t, err)
		assert.Equal(t, []any{"user", want}, []any{res.Name, res.Remaining})
	}
}
