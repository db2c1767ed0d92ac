package engine

import (
	"bytes"
	"encoding/binary"
	"math"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/cespare/xxhash/v2"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/weir/weir/engine/internal/snapshot"
	"github.com/weir/weir/internal/frame"
	"github.com/weir/weir/internal/state"
)

// snapFormat1 was saved after snapEveryUse. It must open for ever, and never be rewritten.
const snapFormat1 = "testdata/format1.snap"

func snapEveryKind() *Policy {
	p := &Policy{
		DefaultPlan: "free",
		Global:      []Rule{{Name: "site", Limit: "1000/h"}},
		Plans:       map[string][]Rule{"empty": nil},
		Tenants:     map[string]Tenant{"set": {Plan: "empty"}, "deleted": {Plan: "empty"}, "listed": {Zone: "Asia/Tokyo", BillingDay: 31}},
	}
	for i, limit := range []string{
		"7/h burst=10", "leaky-bucket 10/s", "fixed-window 10/h", "sliding-window 10/m slots=6", "sliding-log 10/m",
		"calendar 10/day", "calendar 10/week", "calendar 10/month",
	} {
		p.Plans["free"] = append(p.Plans["free"], Rule{Name: "Limit " + strconv.Itoa(i), Limit: limit, Weighted: i == 4})
	}
	p.Plans["free"] = append(p.Plans["free"], Rule{Name: "user", Limit: "fixed-window 3/h", Per: "subject"})
	return p
}

func snapEveryRequest() []Request {
	return []Request{{Tenant: "set", Cost: 2}, {Tenant: "deleted", Subject: "\x00\xff"}, {Tenant: "listed", Subject: strings.Repeat("long", 20)}}
}

// snapEveryUse returns an engine whose clock has reached 20 s.
func snapEveryUse(t testing.TB, path string) *Engine {
	dial := new(snapDial)
	e := snapOpen(t, snapEveryKind(), path, 0, WithClock(dial))
	require.NoError(t, e.SetTenant("set", Tenant{Zone: "America/New_York", BillingDay: 15, Overrides: map[string]string{"limit 7": "calendar 99/month"}}))
	require.NoError(t, e.DeleteTenant("deleted"))
	for _, at := range []time.Duration{time.Second, 20 * time.Second} {
		dial.Store(int64(at))
		for _, r := range snapEveryRequest() {
			snapTake(t, e, r)
		}
	}
	return e
}

func TestSnapshotFormat1(t *testing.T) {
	fresh, kept := snapPath(t), snapPath(t)
	live := snapEveryUse(t, fresh)
	require.NoError(t, live.Close())
	require.NoError(t, os.WriteFile(kept, snapBytes(t, snapFormat1), 0o600))
	for _, path := range []string{fresh, kept} {
		e := snapOpen(t, snapEveryKind(), path, 20*time.Second)
		for _, r := range snapEveryRequest() {
			want, err := live.Usage(t.Context(), r.Tenant)
			require.NoError(t, err)
			got, err := e.Usage(t.Context(), r.Tenant)
			require.NoError(t, err)
			assert.Equal(t, want, got)
			for _, u := range got {
				assert.Less(t, u.Remaining, u.Quota, u.Name)
			}
		}
		e = snapOpen(t, snapEveryKind(), path, time.Minute)
		for _, r := range snapEveryRequest() {
			res, err := e.Take(t.Context(), r)
			require.NoError(t, err)
			assert.Equal(t, []any{true, "user", int64(0)}, []any{res.Allowed, res.Name, res.Remaining})
		}
	}
}

// snapFormat1Labels was saved after snapLabelledUse. It too must never be rewritten.
const snapFormat1Labels = "testdata/format1-labels.snap"

func snapLabelled() *Policy {
	return &Policy{
		DefaultPlan: "free", Labels: []string{"ip", "model: é"}, Costs: []string{"input"},
		Global: []Rule{{Name: "address", Limit: "fixed-window 9/h", Per: "ip"}},
		Plans: map[string][]Rule{"free": {
			{Name: "in", Limit: "calendar 100/day", Per: "model: é,ip", Cost: "input"},
			{Name: "Login", Limit: "sliding-log 2/m", Per: "subject,ip", Lockout: "1h"},
		}},
	}
}

func snapLabelledRequest(ip string) Request {
	return Request{Tenant: "acme", Subject: "ann"}.With("ip", ip).With("model: é", "\x00\xff").WithCost("input", 7)
}

// snapLabelledUse locks out the address "locked", and charges "" once.
func snapLabelledUse(t *testing.T, path string) {
	e := snapOpen(t, snapLabelled(), path, 0)
	snapTake(t, e, snapLabelledRequest(""))
	snapLockOut(t, e, snapLabelledRequest("locked"))
	require.NoError(t, e.Close())
}

// snapLockOut takes twice, and is then locked out for an hour.
func snapLockOut(t *testing.T, e *Engine, r Request) {
	t.Helper()
	snapTake(t, e, r)
	snapTake(t, e, r)
	res, err := e.Take(t.Context(), r)
	require.NoError(t, err)
	require.Equal(t, time.Hour, res.RetryAfter)
}

// snapInspect returns what r has used of each limit, and the last one's lockout.
func snapInspect(t *testing.T, e *Engine, r Request) (used []int64, lockout time.Duration) {
	t.Helper()
	all, err := e.Inspect(t.Context(), r)
	require.NoError(t, err)
	for _, u := range all {
		used, lockout = append(used, u.Used), u.Lockout
	}
	return used, lockout
}

// snapCheckLabelled opens what snapLabelledUse left, 20 s later.
func snapCheckLabelled(t *testing.T, path string) {
	t.Helper()
	e := snapOpen(t, snapLabelled(), path, 20*time.Second)
	for ip, want := range map[string]struct {
		used    []int64
		lockout time.Duration
	}{
		"":       {[]int64{1, 7, 1}, 0},
		"locked": {[]int64{2, 14, 2}, time.Hour - 20*time.Second},
		"other":  {[]int64{0, 0, 0}, 0},
	} {
		used, lockout := snapInspect(t, e, snapLabelledRequest(ip))
		assert.Equal(t, want.used, used, ip)
		assert.Equal(t, want.lockout, lockout, ip)
	}
	for at, allowed := range map[time.Duration]bool{time.Hour - 1: false, time.Hour: true} {
		res, err := snapOpen(t, snapLabelled(), path, at).Take(t.Context(), snapLabelledRequest("locked"))
		require.NoError(t, err)
		assert.Equal(t, allowed, res.Allowed, at)
	}
}

func TestSnapshotFormat1Labels(t *testing.T) {
	fresh, kept := snapPath(t), snapPath(t)
	snapLabelledUse(t, fresh)
	snapCheckLabelled(t, fresh)
	require.NoError(t, os.WriteFile(kept, snapBytes(t, snapFormat1Labels), 0o600))
	snapCheckLabelled(t, kept)
}

// snapFormat1Paced was saved after a grant of 600 at noon. It too must never be rewritten.
const snapFormat1Paced = "testdata/format1-paced.snap"

func TestSnapshotFormat1Paced(t *testing.T) {
	const limit = "paced 1200/day ahead=1h"
	fresh, kept := snapPath(t), snapPath(t)
	e := snapOpen(t, snapPolicy(limit), fresh, 0)
	snapTake(t, e, Request{Tenant: "acme", Cost: 600}) // pays until 18:00
	require.NoError(t, e.Close())
	require.NoError(t, os.WriteFile(kept, snapBytes(t, snapFormat1Paced), 0o600))
	for _, path := range []string{fresh, kept} {
		for _, c := range []struct {
			limit     string
			at, retry time.Duration
			used      int64
		}{
			{limit, 0, 5 * time.Hour, 600},
			{limit, 2 * time.Hour, 3 * time.Hour, 600},
			{limit, 7 * time.Hour, 0, 600},
			{limit, 12 * time.Hour, 0, 0},
			{"paced 2400/day ahead=1h", 0, 2 * time.Hour, 600},
		} {
			e := snapOpen(t, snapPolicy(c.limit), path, c.at)
			res, err := e.Peek(t.Context(), Request{Tenant: "acme"})
			require.NoError(t, err)
			assert.Equal(t, c.retry, res.RetryAfter, "%+v", c)
			assert.Equal(t, c.used, snapUsage(t, e, "acme").Used, "%+v", c)
		}
	}
}

func TestSnapshotKeepsParkedLabelsAndLockouts(t *testing.T) {
	for name, change := range map[string]func(*Policy){
		"no labels":  func(p *Policy) { *p = *snapPolicy("1/s") },
		"no lockout": func(p *Policy) { p.Plans["free"][1].Lockout = "" },
		"shadow":     func(p *Policy) { p.Plans["free"][1].Shadow = true },
		"other per":  func(p *Policy) { p.Global[0].Per, p.Plans["free"][1].Per = "model: é", "ip" },
	} {
		t.Run(name, func(t *testing.T) {
			path, other := snapPath(t), snapLabelled()
			change(other)
			snapLabelledUse(t, path)
			// They are parked first by a Reload, and then by a restart.
			e := snapOpen(t, snapLabelled(), path, 5*time.Second)
			require.NoError(t, e.Reload(other))
			require.NoError(t, e.Close())
			e = snapOpen(t, other, path, 10*time.Second)
			_, lockout := snapInspect(t, e, snapLabelledRequest("locked"))
			assert.Zero(t, lockout)
			require.NoError(t, e.Close())
			snapCheckLabelled(t, path)
		})
	}
}

func TestSnapshotLongestKey(t *testing.T) {
	long := strings.Repeat("x", 4096)
	p, r := &Policy{DefaultPlan: "p"}, Request{Tenant: long, Subject: long}
	for i := range 8 {
		// Each byte of these names takes three in a ledger's ID.
		p.Labels = append(p.Labels, strings.Repeat("?", 255)+strconv.Itoa(i))
		r = r.With(p.Labels[i], long)
	}
	per := strings.Join(p.Labels, ",")
	p.Global = []Rule{{Name: "all", Limit: "calendar 9/day", Per: per}}
	p.Plans = map[string][]Rule{"p": {{Name: "each", Limit: "sliding-log 2/m", Per: "subject," + per, Lockout: "1h"}}}
	path := snapPath(t)
	e := snapOpen(t, p, path, 0)
	snapLockOut(t, e, r)
	require.NoError(t, e.Close())
	require.NoError(t, snapOpen(t, snapPolicy("1/s"), path, 0).Close())

	e = snapOpen(t, p, path, time.Second)
	used, lockout := snapInspect(t, e, r)
	assert.Equal(t, []int64{2, 2}, used)
	assert.Equal(t, time.Hour-time.Second, lockout)
	used, lockout = snapInspect(t, e, r.With(p.Labels[7], long[1:]+"y"))
	assert.Equal(t, []int64{0, 0}, used)
	assert.Zero(t, lockout)
}

func snapSeal(unsealed []byte) []byte {
	return binary.LittleEndian.AppendUint64(slices.Clip(unsealed), xxhash.Sum64(unsealed))
}

func snapRead(t testing.TB, p *Policy, data []byte) (*Engine, error) {
	e, err := New(p, WithClock(snapClock(20*time.Second)))
	require.NoError(t, err)
	_, err = snapshot.Restore(bytes.NewReader(data), int64(len(data)), e.records, &e.catalog)
	return e, err
}

func TestSnapshotDamaged(t *testing.T) {
	path, good := snapPath(t), snapBytes(t, snapFormat1)
	refused := func(data []byte, cause string) {
		require.NoError(t, os.WriteFile(path, data, 0o600))
		_, err := New(snapPolicy("1/s"), WithSnapshot(path, 0))
		require.ErrorContains(t, err, cause)
		require.ErrorContains(t, err, filepath.Base(path))
		require.Equal(t, data, snapBytes(t, path))
	}
	for i := range good {
		refused(good[:i], "damaged")
		altered, cause := slices.Clone(good), "damaged"
		if altered[i] ^= 1 << (i % 8); i > 8 && i < 12 {
			cause = "newer"
		}
		refused(altered, cause)
	}
	refused(append(slices.Clone(good), 0), "damaged")
	refused(snapSeal([]byte("weirsnap\x03\x00\x00\x00anything")), "format 3, which is newer")
	assert.Equal(t, 1, snapFiles(t, path))
}

func TestSnapshotBadPlace(t *testing.T) {
	_, err := New(snapPolicy("1/s"), WithSnapshot(filepath.Join(t.TempDir(), "missing", "usage.snap"), 0))
	require.ErrorIs(t, err, os.ErrNotExist)
	require.ErrorContains(t, err, "cannot write to its folder")
	_, err = New(snapPolicy("1/s"), WithSnapshot(t.TempDir(), 0))
	require.ErrorContains(t, err, "not a regular file")
}

func TestSnapshotRemovesOnlyItsLeftovers(t *testing.T) {
	path := snapPath(t)
	for _, suffix := range []string{".tmp-123", ".tmp-", ".tmp-notes", "2.tmp-123"} {
		require.NoError(t, os.WriteFile(path+suffix, nil, 0o600))
	}
	snapOpen(t, snapPolicy("1/s"), path, 0)
	assert.NoFileExists(t, path+".tmp-123")
	assert.Equal(t, 3, snapFiles(t, path))
}

// snapLog returns a snapshot of the ledger id, a log's, with the keys that add adds.
func snapLog(t *testing.T, id, limit string, add func(*snapshot.Writer)) []byte {
	var file bytes.Buffer
	w := snapshot.NewWriter(&file, snapClock(0).Now())
	w.Ledger(id)
	w.Allowance(snapshot.Allowance{Limit: limit})
	add(w)
	require.NoError(t, w.Close())
	return file.Bytes()
}

// snapAsFormat1 changes a snapshot's version, and nothing else.
func snapAsFormat1(data []byte) []byte {
	unsealed := slices.Clone(data[:len(data)-8])
	unsealed[len("weirsnap")] = 1
	return snapSeal(unsealed)
}

func TestSnapshotLies(t *testing.T) {
	const log, user = "limit+4:sliding-log/60000000000:t", "user:fixed-window/3600000000000:s"
	one := state.Entry{Num: 1, Den: 1}
	key := func(id, limit, key string, usage ...state.Entry) []byte {
		return snapLog(t, id, limit, func(w *snapshot.Writer) { w.Key([]byte(key), 1, usage) })
	}
	raw := func(records string, n uint64) []byte {
		return snapSeal(append(binary.AppendUvarint([]byte("weirsnap\x01\x00\x00\x00\x00\x00"+records), n), 'E'))
	}
	const day = "limit+5:calendar/day:t"
	paced := func(lead int64) state.Entry { return state.Entry{Num: 1, Den: 1, Pace: &state.Pace{Lead: lead}} }
	calendarKey := func(limit string, usage ...state.Entry) []byte {
		return snapLog(t, day, "1/s", func(w *snapshot.Writer) {
			w.Key(nil, w.Allowance(snapshot.Allowance{Limit: limit, Zone: "UTC", BillingDay: 1}), usage)
		})
	}
	repeated := snapLog(t, log, "sliding-log 9/m", func(w *snapshot.Writer) {
		w.Key(nil, 1, []state.Entry{one})
		w.Ledger(log)
		w.Key(nil, 1, []state.Entry{one})
	})
	for _, c := range []struct {
		cause string
		data  []byte
	}{
		{"a length is", raw("L", 1<<40)},
		{"cut short", raw("L", 16000)},
		{"a length is", raw("S\x00\x00\x00"+string(binary.AppendUvarint(nil, math.MaxInt32)), 1<<40)},
		{"count of entries", raw("L\x00A\x00\x00\x00K\x00\x01", 1<<40)},
		{"cut short", raw("L\x00A\x00\x00\x00K\x00\x01", 100_000)},
		{"allowance's number", raw("L\x00K\x00", 1)},
		{"settings number", raw("T\x00\x00", 1)},
		{"out of place", raw("K", 0)},
		{"after the end", raw("E", 0)},
		{"repeated", snapLog(t, log, "sliding-log 9/m", func(w *snapshot.Writer) {
			w.Key(nil, 1, []state.Entry{one})
			w.Key(nil, 1, []state.Entry{one})
		})},
		{"repeated", repeated},
		{"repeated", snapAsFormat1(repeated)},
		{"lead is out of range", calendarKey("paced 9/day", paced(-1))},
		{"out of place", snapAsFormat1(calendarKey("paced 9/day", paced(0)))},
		{"usage does not suit", calendarKey("calendar 9/day", paced(0))},
		{"usage does not suit", calendarKey("paced 9/day", one)},
		{"usage does not suit", calendarKey("paced 9/day", one, one, one)},
		{"usage does not suit", snapAsFormat1(calendarKey("paced 9/day", one))},
		{"1/0 units", key(log, "sliding-log 9/m", "a", state.Entry{Num: 1})},
		{"out of order", key(log, "sliding-log 9/m", "a", one, state.Entry{At: -1, Num: 1, Den: 1})},
		{"out of range", key(log, "sliding-log 9/m", "a", state.Entry{At: math.MinInt64, Num: 1, Den: 1})},
		{"does not suit", key(log, "sliding-log 9/m", "a", state.Entry{Num: 1 << 40, Den: 1})},
		{"does not suit", key(log, "9/m", "a", one)},
		{"a key or its usage does not suit", key(user, "fixed-window 3/h", "a", one)},
		{"a key or its usage does not suit", key(user, "fixed-window 3/h", "\x00\x02a", one)},
	} {
		var err error
		assert.Less(t, snapAllocated(func() { _, err = snapRead(t, snapEveryKind(), c.data) }), uint64(2<<20), c.cause)
		require.ErrorIs(t, err, frame.ErrDamaged, c.cause)
		require.ErrorContains(t, err, c.cause)
	}

	// With no default plan these keys keep their saved allowance, whose n would ask for 800 MB.
	p := snapEveryKind()
	p.DefaultPlan, p.Tenants = "", nil
	data := snapLog(t, log, "sliding-log 100000/m", func(w *snapshot.Writer) {
		for i := range 1000 {
			w.Key([]byte(strconv.Itoa(i)), 1, []state.Entry{one})
		}
	})
	assert.Less(t, snapAllocated(func() {
		_, err := snapRead(t, p, data)
		require.NoError(t, err)
	}), uint64(16<<20))
}

func snapAllocated(f func()) uint64 {
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	f()
	runtime.ReadMemStats(&after)
	return after.TotalAlloc - before.TotalAlloc
}

// FuzzSnapshot gives each input its checksum. Whatever is read must make an engine
// that decides, and whose own snapshot can be read.
func FuzzSnapshot(f *testing.F) {
	for _, name := range []string{snapFormat1, snapFormat1Labels, snapFormat1Paced, snapFormat1Plans, snapFormat1PlansPaced, snapFormat2} {
		good := snapBytes(f, name)
		f.Add(good[:len(good)-8])
	}
	f.Add([]byte(snapAccountsBytes))
	f.Add([]byte("weirsnap\x01\x00\x00\x00\x00\x00E"))
	f.Fuzz(func(t *testing.T, unsealed []byte) {
		e, err := snapRead(t, snapEveryKind(), snapSeal(unsealed))
		if err != nil {
			return
		}
		for _, r := range snapEveryRequest() {
			res, err := e.Take(t.Context(), r)
			require.NoError(t, err)
			require.True(t, res.Remaining >= 0 && res.Remaining <= res.Quota && res.RetryAfter >= 0, "%+v", res)
		}
		var again bytes.Buffer
		require.NoError(t, snapshot.Save(&again, e.records))
		_, err = snapRead(t, snapEveryKind(), again.Bytes())
		require.NoError(t, err)
	})
}
