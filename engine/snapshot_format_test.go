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

func snapSeal(unsealed []byte) []byte {
	return binary.LittleEndian.AppendUint64(slices.Clip(unsealed), xxhash.Sum64(unsealed))
}

func snapRead(t testing.TB, p *Policy, data []byte) (*Engine, error) {
	e, err := New(p, WithClock(snapClock(20*time.Second)))
	require.NoError(t, err)
	return e, e.restore(bytes.NewReader(data), int64(len(data)))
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
	refused(snapSeal([]byte("weirsnap\x02\x00\x00\x00anything")), "format 2, which is newer")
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

func TestSnapshotLies(t *testing.T) {
	const log, user = "limit+4:sliding-log/60000000000:t", "user:fixed-window/3600000000000:s:free"
	one := state.Entry{Num: 1, Den: 1}
	key := func(id, limit, key string, usage ...state.Entry) []byte {
		return snapLog(t, id, limit, func(w *snapshot.Writer) { w.Key([]byte(key), 1, usage) })
	}
	raw := func(records string, n uint64) []byte {
		return snapSeal(append(binary.AppendUvarint([]byte("weirsnap\x01\x00\x00\x00\x00\x00"+records), n), 'E'))
	}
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
		{"1/0 units", key(log, "sliding-log 9/m", "a", state.Entry{Num: 1})},
		{"out of order", key(log, "sliding-log 9/m", "a", one, state.Entry{At: -1, Num: 1, Den: 1})},
		{"out of range", key(log, "sliding-log 9/m", "a", state.Entry{At: math.MinInt64, Num: 1, Den: 1})},
		{"does not suit", key(log, "sliding-log 9/m", "a", state.Entry{Num: 1 << 40, Den: 1})},
		{"does not suit", key(log, "9/m", "a", one)},
		{"does not suit", key(user, "fixed-window 3/h", "a", one)},
		{"does not suit", key(user, "fixed-window 3/h", "\x00\x02a", one)},
	} {
		var err error
		assert.Less(t, snapAllocated(func() { _, err = snapRead(t, snapEveryKind(), c.data) }), uint64(2<<20), c.cause)
		require.ErrorIs(t, err, snapshot.ErrDamaged, c.cause)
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
	good := snapBytes(f, snapFormat1)
	f.Add(good[:len(good)-8])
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
