package freqcap_test

import (
	"bytes"
	"encoding/binary"
	"errors"
	"io"
	"slices"
	"strings"
	"testing"
	"testing/iotest"
	"time"

	"github.com/cespare/xxhash/v2"
	"github.com/stretchr/testify/require"

	"github.com/weir/weir"
	"github.com/weir/weir/freqcap"
)

const (
	prefix = "weircaps\x01\x00\x00\x00"
	// Users are strings, and times count from start.
	header = "\x00" + "\xca\xd4\xea\x8d\x0e"
	// Item 300 an hour ago, then item 7 a minute ago.
	records = "I\xac\x02" + "I\x07" + "U\x03ann\x02" + "\x01\x9f\x38" + "\x02\xa8\x37"
	format1 = prefix + header + records + "E" + "\x4e\xb5\x96\x73\x3b\xb3\x45\x9c"
)

func fileItems() []freqcap.Item { return []freqcap.Item{item(300, 0, 1, 0), item(7, 0, 1, time.Hour)} }

// sealed returns a file with the right checksum.
func sealed(body string) []byte {
	return binary.LittleEndian.AppendUint64([]byte(prefix+body), xxhash.Sum64String(prefix+body))
}

func TestFormat1(t *testing.T) {
	now := new(clock)
	now.add(59*time.Minute - 1)
	c := build[string](t, now, fileItems())
	n, err := c.ReadFrom(iotest.OneByteReader(strings.NewReader(format1)))
	require.NoError(t, err)
	require.EqualValues(t, len(format1), n)
	require.ElementsMatch(t, []uint64{7, 300}, c.Capped("ann", nil))
	now.add(1)
	require.Equal(t, []uint64{300}, c.Capped("ann", nil))

	c = build[string](t, now, fileItems()[1:])
	_, err = c.ReadFrom(strings.NewReader(format1))
	require.NoError(t, err)
	require.Empty(t, c.Capped("ann", nil), "one impression is too old, and the other's item has not come")
	require.NoError(t, c.Put(fileItems()...))
	require.Equal(t, []uint64{300}, c.Capped("ann", nil))
}

func refused[K weir.Key](t *testing.T, c *freqcap.Capper[K], file []byte) error {
	t.Helper()
	r, before := bytes.NewReader(file), c.Len()
	n, err := c.ReadFrom(r)
	require.Error(t, err, "%q", file)
	require.EqualValues(t, len(file)-r.Len(), n)
	require.Equal(t, before, c.Len())
	return err
}

func TestBadFilesLoadNothing(t *testing.T) {
	c, file := build[string](t, new(clock), fileItems()), []byte(format1)
	for i := range file {
		require.ErrorContains(t, refused(t, c, file[:i]), "damaged")
		for bit := range 8 {
			flipped := slices.Clone(file)
			flipped[i] ^= 1 << bit
			require.Regexp(t, "damaged|newer", refused(t, c, flipped).Error())
		}
	}
	require.ErrorContains(t, refused(t, c, []byte(format1+"\n")), "checksum")
	require.ErrorContains(t, refused(t, c, []byte("weircaps\x03\x00\x00\x00")), "format 3, which is newer")
	for want, end := range map[string]string{
		"cut short":             "",
		"after the end":         "EE",
		"'X' is unknown":        "XE",
		"too large":             "I" + strings.Repeat("\xff", 11) + "E",
		"length is 4097":        "U\x81\x20E",
		"impressions is 0":      "U\x01b\x00E",
		"impressions is 65537":  "U\x01b\x81\x80\x04E",
		"an item's number is 3": "U\x01b\x01\x03\x00E",
		"out of order":          "U\x01b\x02\x01\x00\x01\x01E",
	} {
		require.ErrorContains(t, refused(t, c, sealed(header+records+end)), want)
	}

	require.ErrorContains(t, refused(t, build[uint64](t, new(clock), fileItems()), file), "another type")
	require.ErrorContains(t, refused(t, build[uint64](t, new(clock), nil), save(t, build[uint32](t, new(clock), nil))), "another type")

	_, err := c.ReadFrom(bytes.NewReader(file))
	require.NoError(t, err, "errors leave it usable")
	require.ErrorContains(t, refused(t, c, file), "no users")

	require.True(t, take(c, "bob", 7))
	now := new(clock)
	small := build[string](t, now, fileItems(), freqcap.WithMaxUsers(1))
	require.ErrorIs(t, refused(t, small, save(t, c)), weir.ErrTableFull)
	now.add(time.Hour)
	_, err = small.ReadFrom(bytes.NewReader(save(t, c)))
	require.NoError(t, err, "only one of them still counts")
}

type writerFunc func([]byte) (int, error)

func (f writerFunc) Write(b []byte) (int, error) { return f(b) }

func TestReadersAndWritersThatFail(t *testing.T) {
	broken := errors.New("broken")
	c, empty := build[int64](t, new(clock), fileItems()), build[int64](t, new(clock), fileItems())
	for user := range int64(12_000) {
		c.Take(user, 7)
	}
	file := save(t, c)
	for _, size := range []int{0, 5, 12, 100_000, len(file) - 1} {
		n, err := empty.ReadFrom(io.MultiReader(bytes.NewReader(file[:size]), iotest.ErrReader(broken)))
		require.ErrorIs(t, err, broken)
		require.EqualValues(t, size, n)
		require.Zero(t, empty.Len())

		for _, fail := range []struct{ gives, want error }{{broken, broken}, {nil, io.ErrShortWrite}} {
			room := size
			n, err = c.WriteTo(writerFunc(func(b []byte) (int, error) {
				c.Sweep() // takes every shard's lock
				if len(b) > room {
					return room, fail.gives
				}
				room -= len(b)
				return len(b), nil
			}))
			require.ErrorIs(t, err, fail.want)
			require.EqualValues(t, size, n)
		}
	}
	_, err := empty.ReadFrom(bytes.NewReader(file))
	require.NoError(t, err)
	require.Equal(t, 12_000, empty.Len())
}

func TestAUserWithTheMostImpressions(t *testing.T) {
	now := new(clock)
	items := []freqcap.Item{item(1, 0, 1, time.Hour), item(2, 0, 1, day), {ID: 3}}
	c := build[string](t, now, items, freqcap.WithRetention(day))
	_, err := c.ReadFrom(bytes.NewReader(sealed(header + "I\x01U\x01a\x80\x80\x04" + strings.Repeat("\x01\x00", 1<<16) + "E")))
	require.NoError(t, err)
	require.ErrorIs(t, c.Record("a", freqcap.Impression{ID: 2, At: start}), weir.ErrTableFull)
	for id := uint64(1); id <= 3; id++ {
		require.Equal(t, id == 3, passes(c, "a", id))
		require.Equal(t, id == 3, take(c, "a", id))
	}
	_, err = build[string](t, now, items).ReadFrom(bytes.NewReader(save(t, c)))
	require.NoError(t, err)
	now.add(time.Hour)
	require.True(t, passes(c, "a", 2) && take(c, "a", 2))
}

// A body is given its checksum, so that the parser sees it.
func FuzzReadFrom(f *testing.F) {
	f.Add(header + records + "E")
	f.Add(header + records + records + "U\x00\x02\x01\x01\x00\x02E")
	f.Add("\x00\xff\xff\xff\xff\xff\xff\xff\xff\xff\x01" + records + "E")
	f.Fuzz(func(t *testing.T, body string) {
		load := func(file []byte) (*freqcap.Capper[string], error) {
			c := build[string](t, new(clock), fileItems(), freqcap.WithRetention(day), freqcap.WithMaxUsers(8))
			_, err := c.ReadFrom(bytes.NewReader(file))
			return c, err
		}
		c, err := load(sealed(body))
		if err != nil {
			require.Zero(t, c.Len())
			return
		}
		again, err := load(save(t, c))
		require.NoError(t, err)
		require.Equal(t, c.Len(), again.Len())
		require.ElementsMatch(t, c.Capped("ann", nil), again.Capped("ann", nil))
		require.Equal(t, passes(c, "ann", 7), take(c, "ann", 7))
	})
}
