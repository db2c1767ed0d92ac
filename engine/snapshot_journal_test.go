package engine

import (
	"bytes"
	"context"
	"encoding/binary"
	"flag"
	"math/rand/v2"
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
	"weak"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/weir/weir/internal/frame"
)

func journalEvery(d time.Duration) Option {
	return func(o *options) error {
		o.journalEvery = d
		return nil
	}
}

func journalSync(t testing.TB, e *Engine) {
	t.Helper()
	require.NoError(t, e.Sync(t.Context()))
}

func journalSize(t testing.TB, path string) int { return len(snapBytes(t, path+".journal")) }

func TestJournalIsWritten100msAfterAChangeAndOnlyThen(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		path, p := snapPath(t), snapPolicy("calendar 10/month")
		e, err := New(p, WithSnapshot(path, time.Hour), WithClock(snapClock(0)))
		require.NoError(t, err)
		pass := func(d time.Duration) {
			time.Sleep(d)
			synctest.Wait()
		}
		_, err = e.Peek(t.Context(), Request{})
		require.NoError(t, err)
		pass(2 * time.Hour)
		journalSync(t, e)
		require.NoFileExists(t, path)
		require.NoFileExists(t, path+".journal")

		snapTake(t, e, Request{Cost: 3})
		pass(100 * time.Millisecond)
		first := journalSize(t, path)
		pass(time.Minute)
		require.Equal(t, first, journalSize(t, path))
		snapTake(t, e, Request{Cost: 4})
		pass(100 * time.Millisecond)
		snapTake(t, e, Request{})
		e.Crash()
		assert.EqualValues(t, 7, snapUsage(t, snapOpen(t, p, path, 0), "").Used)
	})
}

func TestJournalSizeFollowsKeysAndNotCalls(t *testing.T) {
	path := snapPath(t)
	e := snapOpen(t, snapPolicy("calendar 1000000/month"), path, 0)
	size := 0
	growth := func(tenants, calls int) int {
		for i := range tenants * calls {
			snapTake(t, e, Request{Tenant: strconv.Itoa(i % tenants)})
		}
		journalSync(t, e)
		before := size
		size = journalSize(t, path)
		return size - before
	}
	assert.Greater(t, growth(1000, 1), 1000*8)
	once := growth(10, 1)
	assert.Less(t, once, 300)
	assert.LessOrEqual(t, growth(10, 200), once+10) // each count takes one more byte
}

func TestJournalThatOutgrowsItsSnapshotGetsANewOne(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		path, p, tenant := snapPath(t), snapPolicy("calendar 1000/month"), strings.Repeat("x", 4000)
		e := snapOpen(t, p, path, 0, journalEvery(time.Second))
		for range 4 {
			for i := range 100 {
				snapTake(t, e, Request{Tenant: tenant + strconv.Itoa(i)})
			}
			time.Sleep(2 * time.Second)
		}
		assert.FileExists(t, path)
		assert.Less(t, journalSize(t, path), 500_000)
		assert.EqualValues(t, 4, snapUsage(t, snapOpen(t, p, path, 0), tenant+"7").Used)
	})
}

// journalPolicy has a limit of each kind, in each kind of record. Its variants convert and park them.
func journalPolicy(variant int) *Policy {
	n := strconv.Itoa(20 + 10*variant)
	rules := func(n string) []Rule {
		return []Rule{
			{Name: "bucket", Limit: n + "/h", Weighted: true},
			{Name: "user", Limit: n + "/h", Per: "subject", Weighted: true},
			{Name: "month", Limit: "calendar " + n + "00/day", Weighted: true, Keep: true},
			{Name: "total", Limit: "total 100000", Weighted: true},
			{Name: "login", Limit: "sliding-log 2/m", Per: "subject", Lockout: "1h"},
			{Name: "window", Limit: "sliding-window 50/" + []string{"h", "m", "h"}[variant], Per: "subject"},
		}
	}
	return &Policy{
		DefaultPlan: "free", Global: []Rule{{Name: "site", Limit: "fixed-window 100000/h"}},
		Plans:   map[string][]Rule{"free": rules(n), "pro": rules("90")[:5]},
		Tenants: map[string]Tenant{"0": {Plan: "pro", BillingDay: 2 + variant}},
	}
}

var journalSeeds = flag.Int("journal-seeds", 3, "the runs of TestJournalAgreesWithASnapshot")

// Whatever has happened, a crash after Sync leaves what a snapshot at that moment would have.
func TestJournalAgreesWithASnapshot(t *testing.T) {
	for seed := range uint64(*journalSeeds) {
		random, ctx := rand.New(rand.NewPCG(seed, 1)), t.Context()
		path, dial, p := snapPath(t), new(snapDial), journalPolicy(0)
		e := snapOpen(t, p, path, 0, WithClock(dial))
		for range 5 {
			for range 40 {
				r := Request{Tenant: strconv.Itoa(random.IntN(3)), Subject: strconv.Itoa(random.IntN(2)), Cost: 1 + random.Int64N(5)}
				name := []string{"bucket", "user", "month", "total", "login"}[random.IntN(5)]
				switch random.IntN(16) {
				case 0:
					require.NoError(t, e.Reset(ctx, r, name))
				case 1:
					require.NoError(t, e.Credit(ctx, r, name, r.Cost))
				case 2:
					require.NoError(t, e.SetTenant(r.Tenant, Tenant{Plan: []string{"free", "pro"}[random.IntN(2)]}))
				case 3:
					require.NoError(t, e.DeleteTenant(r.Tenant))
				case 4:
					p = journalPolicy(random.IntN(3))
					require.NoError(t, e.Reload(p))
				case 5:
					e.Sweep()
				case 6, 7:
					dial.Add(int64([]time.Duration{time.Second, time.Minute, 5 * time.Hour}[random.IntN(3)]))
				case 8, 9:
					journalSync(t, e)
				default:
					res, err := e.Take(ctx, r)
					require.NoError(t, err)
					if res.Allowed && random.IntN(2) == 0 {
						journalSync(t, e)
						require.NoError(t, e.Settle(ctx, &res, 7*random.Int64N(2)))
					}
				}
			}
			journalSync(t, e)
			crashed := snapPath(t)
			for _, suffix := range []string{"", ".journal"} {
				if data, err := os.ReadFile(path + suffix); err == nil {
					require.NoError(t, os.WriteFile(crashed+suffix, data, 0o600))
				}
			}
			require.NoError(t, e.saver.save(false))
			later := time.Duration(dial.Load()) + 30*time.Second
			journalRequireSame(t, snapOpen(t, p, snapCopy(t, path), later), snapOpen(t, p, crashed, later))
		}
	}
}

// journalRequireSame compares two engines under each variant of journalPolicy, which finds what is parked.
func journalRequireSame(t *testing.T, want, got *Engine) {
	t.Helper()
	describe := func(e *Engine) (all []any) {
		for variant := range 3 {
			for i := range 6 {
				r := Request{Tenant: strconv.Itoa(i / 2), Subject: strconv.Itoa(i % 2)}
				usage, err := e.Inspect(t.Context(), r)
				require.NoError(t, err)
				for i := range usage {
					// A conversion rounds a bucket up, and the two have had different numbers of those.
					usage[i].ResetAfter = usage[i].ResetAfter.Round(7 * time.Millisecond)
				}
				tenant, _ := e.Tenant(r.Tenant)
				all = append(all, r.Tenant, r.Subject, tenant, usage)
			}
			require.NoError(t, e.Reload(journalPolicy(variant)))
		}
		return all
	}
	require.Equal(t, describe(want), describe(got))
}

func TestJournalHasAKeyThatIsSweptAfterItsRefund(t *testing.T) {
	path, p := snapPath(t), snapPolicy("calendar 10/month")
	e := snapOpen(t, p, path, 0)
	res, err := e.Take(t.Context(), Request{Cost: 4})
	require.NoError(t, err)
	journalSync(t, e)
	require.NoError(t, e.Settle(t.Context(), &res, 0))
	e.Sweep()
	journalSync(t, e)
	assert.Zero(t, snapUsage(t, snapOpen(t, p, path, 0), "").Used)
}

func TestJournalHasAConversionOfAKeyThatIsNotUsedAgain(t *testing.T) {
	path, p := snapPath(t), snapPolicy("10/s")
	p.Plans["p"][0].Per = "subject"
	r := Request{Tenant: "a", Subject: "u", Cost: 10}
	e := snapOpen(t, p, path, 0)
	snapTake(t, e, r)
	journalSync(t, e)
	require.NoError(t, e.SetTenant("a", Tenant{Overrides: map[string]string{"l": "10/d"}}))
	journalSync(t, e)
	used, _ := snapInspect(t, snapOpen(t, p, path, time.Minute), r)
	assert.Equal(t, []int64{10}, used)
}

// New keys make the arrays move under the callers, and snapshots come in between.
func TestJournalMissesNoChargeDuringMovesAndSaves(t *testing.T) {
	const callers, tenants = 4, 3000
	path, p := snapPath(t), snapPolicy("calendar 1000/month")
	e := snapOpen(t, p, path, 0, journalEvery(time.Millisecond))
	var all sync.WaitGroup
	for range callers {
		all.Go(func() {
			for i := range tenants {
				_, err := e.Take(t.Context(), Request{Tenant: strconv.Itoa(i)})
				assert.NoError(t, err)
			}
		})
	}
	for range 3 {
		require.NoError(t, e.saver.save(false))
	}
	all.Wait()
	journalSync(t, e)
	e = snapOpen(t, p, path, 0)
	for i := range tenants {
		require.EqualValues(t, callers, snapUsage(t, e, strconv.Itoa(i)).Used, i)
	}
}

func TestWhatIsChangedTogetherIsSavedTogether(t *testing.T) {
	path, p := snapPath(t), snapPolicy("calendar 1000000000/month")
	e := snapOpen(t, p, path, 0)
	var stop atomic.Bool
	var caller sync.WaitGroup
	defer caller.Wait()
	defer stop.Store(true)
	step := func(n int) {
		e.records.Together(func() {
			e.records.Detached.Set("count", strconv.Itoa(n))
			for _, tenant := range []string{"a", "b"} {
				runtime.Gosched()
				_, _ = e.Take(context.Background(), Request{Tenant: tenant})
			}
		})
	}
	step(1)
	caller.Go(func() {
		for n := 2; !stop.Load(); n++ {
			step(n)
		}
	})
	for i := range 10 {
		require.NoError(t, e.saver.save(false))
		copied := snapCopy(t, path)
		journalSync(t, e)
		if journal, err := os.ReadFile(path + ".journal"); err == nil && i%2 == 0 {
			require.NoError(t, os.WriteFile(copied+".journal", journal, 0o600))
		}
		restored := snapOpen(t, p, copied, 0)
		for _, tenant := range []string{"a", "b"} {
			require.Equal(t, restored.records.Detached.Get("count"), strconv.FormatInt(snapUsage(t, restored, tenant).Used, 10))
		}
	}
}

func TestJournalKeepsAnIDWithItsCredit(t *testing.T) {
	path, p := snapPath(t), snapPolicy("total 0")
	for range 2 {
		e := snapOpen(t, p, path, 0)
		require.NoError(t, e.Credit(t.Context(), Request{}.WithID("payment"), "l", 500))
		journalSync(t, e)
		assert.EqualValues(t, 500, snapUsage(t, snapOpen(t, p, path, 0), "").Remaining)
	}
}

func TestJournalGivesWayToASnapshotAfterTooManyChanges(t *testing.T) {
	path, p, long := snapPath(t), snapPolicy("1/s"), strings.Repeat("x", 4096)
	e := snapOpen(t, p, path, 0)
	for range 64 << 20 / len(long) {
		e.records.TenantChanged(long)
	}
	require.NoError(t, e.SetTenant("last", Tenant{BillingDay: 9}))
	journalSync(t, e)
	assert.FileExists(t, path)
	tenant, _ := snapOpen(t, p, path, 0).Tenant("last")
	assert.Equal(t, 9, tenant.BillingDay)
}

func TestDetachedGrantsAreSavedAndRemoved(t *testing.T) {
	path, p, long := snapPath(t), snapPolicy("1/s"), strings.Repeat("grant", frame.MaxText)
	e := snapOpen(t, p, path, 0)
	e.records.Together(func() { e.records.Detached.Set("gone", "soon") })
	require.NoError(t, e.saver.save(false))
	e.records.Together(func() {
		e.records.Detached.Set("gone", "")
		e.records.Detached.Set("long", long)
	})
	journalSync(t, e)
	assert.Equal(t, map[string]string{"long": long}, snapOpen(t, p, path, 0).records.Detached.All())
}

// journalOfThree returns a journal in which each entry adds a unit, and where those end.
func journalOfThree(t testing.TB, path string) (journal []byte, ends []int) {
	e := snapOpen(t, snapPolicy("calendar 10/month"), path, 0)
	for range 3 {
		snapTake(t, e, Request{})
		journalSync(t, e)
		ends = append(ends, journalSize(t, path))
	}
	snapCrash(path)
	return snapBytes(t, path+".journal"), ends
}

func TestJournalCutOrAlteredAtEveryByte(t *testing.T) {
	path, p := snapPath(t), snapPolicy("calendar 10/month")
	good, ends := journalOfThree(t, path)
	opens := func(data []byte, want int) *Engine {
		require.NoError(t, os.WriteFile(path+".journal", data, 0o600))
		e := snapOpen(t, p, path, 0)
		require.EqualValues(t, want, snapUsage(t, e, "").Used, "%q", data)
		return e
	}
	for i := range good {
		whole, _ := slices.BinarySearch(ends, i+1)
		e := opens(good[:i], whole)
		if i%16 == 0 { // the next entry takes the torn one's place
			snapTake(t, e, Request{Cost: 5})
			journalSync(t, e)
			require.EqualValues(t, whole+5, snapUsage(t, snapOpen(t, p, path, 0), "").Used)
		}
		snapCrash(path)

		altered := slices.Clone(good)
		altered[i] ^= 1 << (i % 8)
		if inVersion := i-ends[1] >= 20 && i-ends[1] < 24; i >= ends[1] && !inVersion {
			opens(altered, 2)
			continue
		}
		require.NoError(t, os.WriteFile(path+".journal", altered, 0o600))
		_, err := New(p, WithSnapshot(path, 0))
		require.ErrorContains(t, err, "usage.snap.journal", i)
		require.Regexp(t, "damaged|newer", err.Error())
		require.Equal(t, altered, snapBytes(t, path+".journal"))
		require.Zero(t, snapFiles(t, path))
	}
	opens(append(slices.Clone(good), make([]byte, 100)...), 3) // a power cut can leave zeros
}

func TestJournalOfAnotherSnapshotIsReportedAndKept(t *testing.T) {
	p := snapPolicy("calendar 10/month")
	for name, restored := range map[string]int64{"deleted": 0, "replaced": 1} {
		path := snapPath(t)
		e := snapOpen(t, p, path, 0)
		snapTake(t, e, Request{})
		require.NoError(t, e.saver.save(false))
		backup := snapCopy(t, path)
		snapTake(t, e, Request{})
		require.NoError(t, e.saver.save(false))
		snapTake(t, e, Request{})
		journalSync(t, e)
		journal := snapBytes(t, path+".journal")
		require.NoError(t, os.Remove(path))
		if restored > 0 {
			require.NoError(t, os.Rename(backup, path))
		}

		var reported []error
		e = snapOpen(t, p, path, 0, WithErrorHandler(func(err error) { reported = append(reported, err) }))
		assert.Equal(t, restored, snapUsage(t, e, "").Used, name)
		kept, err := filepath.Glob(path + ".journal.stale-*")
		require.NoError(t, err)
		require.Len(t, kept, 1)
		require.Len(t, reported, 1)
		require.ErrorContains(t, reported[0], filepath.Base(kept[0]))
		assert.Equal(t, journal, snapBytes(t, kept[0]))
	}
}

func TestACrashOnEitherSideOfTheRename(t *testing.T) {
	path, p := snapPath(t), snapPolicy("calendar 10/month")
	e := snapOpen(t, p, path, 0)
	snapTake(t, e, Request{})
	journalSync(t, e)
	require.NoError(t, os.Link(path+".journal", path+".old")) // to see how it ends
	snapTake(t, e, Request{})
	require.NoError(t, e.Close())
	for want, crashed := range map[int64]string{1: snapPath(t), 2: path} {
		require.NoError(t, os.WriteFile(crashed+".journal", snapBytes(t, path+".old"), 0o600))
		e = snapOpen(t, p, crashed, 0, WithErrorHandler(func(err error) { assert.NoError(t, err) }))
		assert.Equal(t, want, snapUsage(t, e, "").Used)
	}
}

func TestSyncReplacesFilesThatWereRemoved(t *testing.T) {
	for _, suffix := range []string{"", ".journal"} {
		path, p := snapPath(t), snapPolicy("calendar 10/month")
		e := snapOpen(t, p, path, 0)
		require.NoError(t, e.saver.save(false))
		snapTake(t, e, Request{Tenant: "a"})
		journalSync(t, e)
		require.NoError(t, os.Remove(path+suffix))
		snapTake(t, e, Request{Tenant: "b"})
		journalSync(t, e)
		assert.EqualValues(t, 1, snapUsage(t, snapOpen(t, p, path, 0), "a").Used)
	}
}

func TestASecondEngineWaitsForThePath(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		path, p, start := snapPath(t), snapPolicy("calendar 10/month"), time.Now()
		first := snapOpen(t, p, path, 0)
		_, err := New(p, WithSnapshot(path, 0))
		require.ErrorContains(t, err, "another engine has kept it locked for 10s")
		require.Equal(t, 10*time.Second, time.Since(start))

		time.AfterFunc(9*time.Second, func() {
			_, _ = first.Take(t.Context(), Request{Cost: 7})
			assert.NoError(t, first.Close())
		})
		second, err := New(p, WithSnapshot(path, 0), WithClock(snapClock(0)))
		require.NoError(t, err)
		assert.EqualValues(t, 7, snapUsage(t, second, "").Used)
		require.NoError(t, second.Close())
		require.ErrorContains(t, second.Sync(t.Context()), "closed")
	})
}

func TestADroppedEngineWritesItsChangesAndIsCollected(t *testing.T) {
	path, p := snapPath(t), snapPolicy("calendar 10/month")
	e, err := New(p, WithSnapshot(path, 0), WithClock(snapClock(0)), journalEvery(time.Millisecond))
	require.NoError(t, err)
	snapTake(t, e, Request{Cost: 3})
	dropped := weak.Make(e)
	require.Eventually(t, func() bool {
		runtime.GC()
		return dropped.Value() == nil
	}, time.Minute, 5*time.Millisecond)
	runtime.GC()
	assert.EqualValues(t, 3, snapUsage(t, snapOpen(t, p, path, 0), "").Used)
}

// snapAccountsBytes is a snapshot without its checksum, with the records B, R, C and D. journalBytes
// follows it. Both were written by journalAccounts, and must open for ever.
const (
	snapAccountsBytes = "weirsnap\x02\x00\x00\x00\x80\xbb\xef\x97\r\x00D\x02id\x01\x05grantL\x12day:calendar/day:tR\x0fcalendar 10/day" +
		"\x03UTC\x01L\x0ecredit:total:tA\btotal 20\x00\x00L\x0ecredit:total:tB\x01a\x02\x00\x05\x01\xf4\x03L\x12day:ca" +
		"lendar/day:tC\x01a\x01\x00\x02\x01\x03\n\x80\xd2\xdf\x97\r\x80\xa3\x05\x80\xa3\x05\x00E"
	journalBytes = "\xd4\x00\x00\x00\x00\x00\x00\x00\xcb^\xde\xc1weirjrnl\x01\x00\x00\x00\xbb;\x82L\xed\xed\xee~J\x80\xbb\xef\x97" +
		"\r\x00S\x00\x03UTC\x01\x01\x03day\x0fcalendar 50/dayT\x01a\x01\x00L\x12day:calendar/day:tR\x0fcalendar 50/day" +
		"\x03UTC\x01L\x0ecredit:total:tA\btotal 20\x00\x00L\x0ecredit:total:tX\x01a\x02L\x12day:calendar/day:tC\x01a\x01" +
		"\x00\x06\x01\x03\n\x80\xd2\xdf\x97\r\x80\xa3\x05\x80\xa3\x05\x00J\x80\xbb\xef\x97\r\x00D\x02id\x00E\x9f\xef`z" +
		"\x8c\xac\a\xcf"
)

func journalAccountsPolicy() *Policy {
	return &Policy{DefaultPlan: "p", Plans: map[string][]Rule{"p": {
		{Name: "day", Limit: "calendar 10/day", Weighted: true, Keep: true},
		{Name: "credit", Limit: "total 20", Weighted: true},
	}}}
}

func journalAccounts(t *testing.T, path string) {
	dial := new(snapDial)
	e := snapOpen(t, journalAccountsPolicy(), path, 0, WithClock(dial))
	snapTake(t, e, Request{Tenant: "a", Cost: 3})
	dial.Store(int64(24 * time.Hour))
	snapTake(t, e, Request{Tenant: "a", Cost: 2})
	require.NoError(t, e.Credit(t.Context(), Request{Tenant: "a"}, "credit", 500))
	e.records.Detached.Set("id", "grant")
	require.NoError(t, e.saver.save(false))

	require.NoError(t, e.SetTenant("a", Tenant{Overrides: map[string]string{"day": "calendar 50/day"}}))
	snapTake(t, e, Request{Tenant: "a", Cost: 4})
	require.NoError(t, e.Reset(t.Context(), Request{Tenant: "a"}, "credit"))
	e.records.Detached.Set("id", "")
	journalSync(t, e)
}

func TestJournalAndAccountsHaveFixedBytes(t *testing.T) {
	path := snapPath(t)
	journalAccounts(t, path)
	saved := snapBytes(t, path)
	assert.Equal(t, snapSeal([]byte(snapAccountsBytes)), saved)
	assert.Equal(t, []byte(journalBytes), snapBytes(t, path+".journal"))

	for journal, want := range map[string][]int64{"": {10, 2, 520, 5, 3, 1}, journalBytes: {50, 6, 20, 0, 3, 0}} {
		path := snapPath(t)
		require.NoError(t, os.WriteFile(path, snapSeal([]byte(snapAccountsBytes)), 0o600))
		require.NoError(t, os.WriteFile(path+".journal", []byte(journal), 0o600))
		e := snapOpen(t, journalAccountsPolicy(), path, 25*time.Hour)
		usage, err := e.Usage(t.Context(), "a")
		require.NoError(t, err)
		got := []int64{usage[0].Quota, usage[0].Used, usage[1].Quota, usage[1].Used}
		for closed, err := range e.Usages(t.Context(), Filter{Closed: true}) {
			require.NoError(t, err)
			got = append(got, closed.Used)
		}
		assert.Equal(t, want, append(got, int64(len(e.records.Detached.All()))))
	}
}

// FuzzJournal reads each input as a journal, and as the records of a good entry. Whatever opens must
// decide, and save what opens again.
func FuzzJournal(f *testing.F) {
	f.Add([]byte(journalBytes))
	f.Add([]byte(journalBytes[32 : len(journalBytes)-9]))
	f.Fuzz(func(t *testing.T, data []byte) {
		saved := snapSeal([]byte(snapAccountsBytes))
		body := snapSeal(slices.Concat([]byte("weirjrnl\x01\x00\x00\x00"), saved[len(saved)-8:], data, []byte("E")))
		length := binary.LittleEndian.AppendUint64(nil, uint64(len(body)))
		for _, journal := range [][]byte{data, append(snapSeal(length)[:12], body...)} {
			path := snapPath(t)
			require.NoError(t, os.WriteFile(path, saved, 0o600))
			require.NoError(t, os.WriteFile(path+".journal", journal, 0o600))
			e, err := New(journalAccountsPolicy(), WithSnapshot(path, 0), WithClock(snapClock(25*time.Hour)), WithErrorHandler(func(error) {}))
			if err != nil {
				require.True(t, bytes.Equal(journal, snapBytes(t, path+".journal")))
				continue
			}
			res, err := e.Take(t.Context(), Request{Tenant: "a"})
			require.NoError(t, err)
			require.True(t, res.Remaining >= 0 && res.Remaining <= res.Quota, "%+v", res)
			require.NoError(t, e.Close())
			snapOpen(t, journalAccountsPolicy(), path, 25*time.Hour)
		}
	})
}

// journalPair returns an engine without a journal and one with, for a plan with so many of three limits.
func journalPair(t testing.TB, limits int) (pair [2]*Engine) {
	p := &Policy{DefaultPlan: "p", Plans: map[string][]Rule{"p": []Rule{
		{Name: "rate", Limit: "1000/s burst=1000000000"},
		{Name: "month", Limit: "calendar 100000000000/month"},
		{Name: "user", Limit: "1000/s burst=1000000000", Per: "subject"},
	}[:limits]}}
	for i, option := range []Option{nil, WithSnapshot(snapPath(t), 0)} {
		e, err := New(p, option)
		require.NoError(t, err)
		t.Cleanup(e.Crash)
		pair[i] = e
	}
	return pair
}

func TestTakeWithAJournalDoesNotAllocate(t *testing.T) {
	e, ctx := journalPair(t, 3)[1], t.Context()
	assert.Zero(t, testing.AllocsPerRun(10_000, func() { _, _ = e.Take(ctx, Request{Tenant: "acme", Subject: "ann"}) }))
}

// BenchmarkJournal times Take on a busy tenant with a journal and without, in short rounds that take turns.
func BenchmarkJournal(b *testing.B) {
	const round = 256
	for limits := 1; limits <= 3; limits++ {
		b.Run("limits="+strconv.Itoa(limits), func(b *testing.B) {
			pair, ctx := journalPair(b, limits), b.Context()
			var times [2][]time.Duration
			for b.Loop() {
				for i, e := range pair {
					start := time.Now()
					for range round {
						if res, err := e.Take(ctx, Request{Tenant: "acme", Subject: "ann"}); err != nil || !res.Allowed {
							b.Fatal(res, err)
						}
					}
					times[i] = append(times[i], time.Since(start))
				}
			}
			median := func(all []time.Duration) float64 {
				return float64(slices.Sorted(slices.Values(all))[len(all)/2]) / round
			}
			b.ReportMetric(median(times[0]), "ns/take-without")
			b.ReportMetric(median(times[1]), "ns/take-with")
		})
	}
}

// Finding a tenant's keys takes a walk of all keys, which neither an entry nor a Together may wait for.
func TestJournalEntryDoesNotLookForConvertedKeys(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		path, p := snapPath(t), snapPolicy("10/s")
		p.Plans["p"][0].Per = "subject"
		r := Request{Tenant: "a", Subject: "a-subject", Cost: 10}
		e := snapOpen(t, p, path, 0, journalEvery(time.Second))
		snapTake(t, e, r)
		journalSync(t, e)
		require.NoError(t, e.SetTenant("a", Tenant{Overrides: map[string]string{"l": "10/d"}}))
		copies := func(after time.Duration) int {
			time.Sleep(after)
			synctest.Wait()
			return bytes.Count(snapBytes(t, path+".journal"), []byte(r.Subject))
		}
		assert.Equal(t, 1, copies(time.Second))
		assert.Equal(t, 2, copies(time.Second)) // with no Sync, and no other change
		used, _ := snapInspect(t, snapOpen(t, p, path, time.Minute), r)
		assert.Equal(t, []int64{10}, used)
	})
}

func TestJournalHasAConversionThatACrashInterrupted(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		path, p := snapPath(t), snapPolicy("10/s")
		p.Plans["p"][0].Per = "subject"
		r := Request{Tenant: "a", Subject: "u", Cost: 10}
		e := snapOpen(t, p, path, 0, journalEvery(time.Second))
		snapTake(t, e, r)
		journalSync(t, e)
		require.NoError(t, e.SetTenant("a", Tenant{Overrides: map[string]string{"l": "10/d"}}))
		time.Sleep(time.Second) // for the tenant's entry, but not the key's
		synctest.Wait()
		journalSync(t, snapOpen(t, p, path, 0))
		used, _ := snapInspect(t, snapOpen(t, p, path, time.Minute), r)
		assert.Equal(t, []int64{10}, used)
	})
}
