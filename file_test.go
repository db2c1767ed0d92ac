package weir_test

import (
	"bytes"
	"encoding/binary"
	"encoding/hex"
	"io"
	"maps"
	"net/netip"
	"slices"
	"testing"
	"time"

	"github.com/cespare/xxhash/v2"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/weir/weir"
)

const savedAt = 20_000*day + 7*sec

// startedAt returns a Limiter whose process began at this time.
func startedAt[K weir.Key](tb testing.TB, at time.Duration, limit weir.Limit, opts ...weir.Option) (*weir.Limiter[K], *testClock) {
	tb.Helper()
	clock := new(testClock)
	clock.set(at)
	l, err := weir.New[K](limit, append(opts, weir.WithClock(clock))...)
	require.NoError(tb, err)
	return l, clock
}

func fileOf(tb testing.TB, l io.WriterTo) []byte {
	tb.Helper()
	var file bytes.Buffer
	n, err := l.WriteTo(&file)
	require.NoError(tb, err)
	require.EqualValues(tb, file.Len(), n)
	return file.Bytes()
}

func load(tb testing.TB, l io.ReaderFrom, file []byte) {
	tb.Helper()
	n, err := l.ReadFrom(bytes.NewReader(file))
	require.NoError(tb, err)
	require.EqualValues(tb, len(file), n)
}

// sample returns a Limiter at savedAt, in which alice took 2 units 6 s ago and 4 just now.
func sample(tb testing.TB, limit weir.Limit) (*weir.Limiter[string], *testClock) {
	tb.Helper()
	l, clock := startedAt[string](tb, savedAt-6*sec, limit)
	require.NoError(tb, l.Charge("alice", 2))
	clock.set(savedAt)
	require.NoError(tb, l.Charge("alice", 4))
	return l, clock
}

func TestARestartChangesNoAnswer(t *testing.T) {
	eachAlgorithm(t, 10, time.Minute, func(t *testing.T, limit weir.Limit) {
		for _, down := range []time.Duration{0, 1, 13 * sec, 53*sec - 1, 53 * sec, 54 * sec, 59 * sec, time.Minute, 65 * sec, year} {
			l, clock := sample(t, limit)
			require.NoError(t, l.Charge("in debt", 14))
			restarted, newClock := startedAt[string](t, savedAt+down, limit)
			load(t, restarted, fileOf(t, l))
			for _, later := range []time.Duration{0, 5 * sec, 50 * sec} {
				clock.set(savedAt + down + later)
				newClock.set(savedAt + down + later)
				require.Equal(t, maps.Collect(l.All()), maps.Collect(restarted.All()), down)
				require.Equal(t, visible(l.Take("alice", 5)), visible(restarted.Take("alice", 5)), down)
			}
		}
	})
}

// Files that users hold must load for good: add to these, and change none.
var fixedFiles = []struct {
	limit   weir.Limit
	balance int64
	hex     string
}{
	{weir.TokenBucket(10, time.Minute, 10), 5, "776569726b65797301000000001a746f6b656e2d6275636b65742031302f6d2062757273743d31308ec0f9ef0c004b05616c696365010080f092cbdd0880b09dc2df014535d7431b18d47758"},
	{weir.LeakyBucket(10, time.Minute, 10), 5, "776569726b65797301000000001d6c65616b792d6275636b65742031302f6d2063617061636974793d31308ec0f9ef0c004b05616c696365010080f092cbdd0880b09dc2df0145dba6b218bc61f353"},
	{weir.FixedWindow(10, time.Minute), 4, "776569726b65797301000000001166697865642d77696e646f772031302f6d8ec0f9ef0c004b05616c6963650100060145c9c6fb648e34ecb9"},
	{weir.SlidingWindow(10, time.Minute, 10), 4, "776569726b65797301000000001c736c6964696e672d77696e646f772031302f6d20736c6f74733d31308ec0f9ef0c004b05616c6963650281a8d6b907020180f085da2c040145707aa2b195813017"},
	{weir.SlidingLog(10, time.Minute), 4, "776569726b657973010000000010736c6964696e672d6c6f672031302f6d8ec0f9ef0c004b05616c69636506ffef85da2c010100010180f085da2c010100010100010100010145457eee785f2c6c1f"},
}

func TestFixedBytes(t *testing.T) {
	for _, f := range fixedFiles {
		l, _ := sample(t, f.limit)
		require.Equal(t, f.hex, hex.EncodeToString(fileOf(t, l)))
		file, err := hex.DecodeString(f.hex)
		require.NoError(t, err)
		restarted, _ := startedAt[string](t, savedAt, f.limit)
		load(t, restarted, file)
		assert.Equal(t, map[string]int64{"alice": f.balance}, maps.Collect(restarted.All()), f.limit)
	}
}

func TestReadFromKeepsUsageUnderAnotherLimitOrAClockThatIsBehind(t *testing.T) {
	for i, f := range fixedFiles {
		l, _ := sample(t, f.limit)
		for _, n := range []int64{3, 20} {
			for _, at := range []time.Duration{savedAt, savedAt - year} {
				restarted, _ := startedAt[string](t, at, algorithms(n, time.Minute)[i])
				load(t, restarted, fileOf(t, l))
				assert.Equal(t, map[string]int64{"alice": f.balance - 10 + n}, maps.Collect(restarted.All()), restarted.Limit())
			}
		}
	}
}

func TestUsageOutlastsARestartUnderUnlimited(t *testing.T) {
	for _, f := range fixedFiles {
		l, _ := sample(t, f.limit)
		for range 2 {
			unlimited, _ := startedAt[string](t, savedAt, weir.Unlimited())
			limited, _ := startedAt[string](t, savedAt, f.limit)
			load(t, limited, fileOf(t, unlimited))
			load(t, unlimited, fileOf(t, l))
			require.True(t, unlimited.AllowN("alice", 100))
			l = unlimited
		}
		require.NoError(t, l.SetLimit(f.limit))
		assert.Equal(t, map[string]int64{"alice": f.balance}, maps.Collect(l.All()), f.limit)
	}
}

func TestAddressesSurviveARestart(t *testing.T) {
	l, _ := startedAt[netip.Addr](t, savedAt, weir.SlidingLog(3, time.Hour))
	restarted, _ := startedAt[netip.Addr](t, savedAt, l.Limit())
	key := netip.MustParseAddr("192.0.2.1")
	l.Allow(key)
	load(t, restarted, fileOf(t, l))
	assert.Equal(t, map[netip.Addr]int64{key: 2}, maps.Collect(restarted.All()))
}

func TestReadFromNamesTheCauseAndLoadsNothing(t *testing.T) {
	limit := weir.FixedWindow(10, time.Minute)
	l, _ := sample(t, limit)
	l.Allow("bob")
	file := fileOf(t, l)
	refused := func(cause string, file []byte, limit weir.Limit, opts ...weir.Option) error {
		t.Helper()
		into, _ := startedAt[string](t, savedAt, limit, opts...)
		_, err := into.ReadFrom(bytes.NewReader(file))
		require.ErrorContains(t, err, cause)
		require.Zero(t, into.Len())
		return err
	}
	assert.ErrorContains(t, refused(`saved under "fixed-window 10/m"`, file, weir.FixedWindow(10, time.Hour)), `"fixed-window 10/h"`)
	assert.ErrorIs(t, refused("has 2 keys", file, limit, weir.WithMaxKeys(1)), weir.ErrTableFull)
	_ = refused("another algorithm", file, weir.SlidingLog(10, time.Minute))
	_ = refused("unknown", sealed(append(slices.Clone(file[:len(file)-9]), '?', 'E')), limit)
	for i := range file {
		_ = refused("damaged", file[:i], limit)
		altered := slices.Clone(file)
		altered[i] ^= 0x10
		_ = refused("the file", altered, limit)
	}
	_, err := l.ReadFrom(bytes.NewReader(file))
	require.ErrorContains(t, err, "no keys")
	numbers, _ := newKeyed[uint64](t, limit)
	_, err = numbers.ReadFrom(bytes.NewReader(file))
	require.ErrorContains(t, err, "another type")
}

// sealed adds the checksum.
func sealed(body []byte) []byte {
	return binary.LittleEndian.AppendUint64(slices.Clone(body), xxhash.Sum64(body))
}

func FuzzReadFrom(f *testing.F) {
	for i, fixed := range fixedFiles {
		l, _ := sample(f, fixed.limit)
		file := fileOf(f, l)
		f.Add(file[:len(file)-8], uint8(i), uint8(10))
	}
	f.Fuzz(func(t *testing.T, body []byte, algorithm, n uint8) {
		limit := algorithms(int64(n), time.Minute)[int(algorithm)%len(fixedFiles)]
		l, _ := startedAt[string](t, savedAt, limit)
		if _, err := l.ReadFrom(bytes.NewReader(sealed(body))); err != nil {
			require.Zero(t, l.Len())
			return
		}
		balances := maps.Collect(l.All())
		for key, balance := range balances {
			require.Equal(t, max(balance, 0), l.Peek(key, 0).Remaining)
		}
		again, _ := startedAt[string](t, savedAt, limit)
		load(t, again, fileOf(t, l))
		require.Equal(t, balances, maps.Collect(again.All()))
	})
}

func TestAFileKeepsCountsFromAHigherLimit(t *testing.T) {
	high, low := weir.SlidingWindow(1000, time.Hour, 10), weir.SlidingWindow(3, time.Hour, 10)
	for _, savedUnder := range []weir.Limit{high, low} {
		for _, loadedUnder := range []weir.Limit{low, weir.Unlimited()} {
			before, _ := startedAt[string](t, savedAt, high)
			require.True(t, before.AllowN("a", 1000))
			require.NoError(t, before.SetLimit(savedUnder))
			after, _ := startedAt[string](t, savedAt+sec, loadedUnder)
			load(t, after, fileOf(t, before))
			require.NoError(t, after.SetLimit(high))
			assert.False(t, after.Allow("a"), "saved under %v, loaded under %v", savedUnder, loadedUnder)
		}
	}
}
