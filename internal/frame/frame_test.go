package frame_test

import (
	"bytes"
	"math"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/weir/weir/internal/frame"
)

func format() frame.Format { return frame.Format{Name: "test", Magic: "weirtest", Version: 2} }

func open(t *testing.T, write func(*frame.Writer)) *frame.Reader {
	t.Helper()
	var file bytes.Buffer
	w := format().NewWriter(&file)
	write(w)
	require.NoError(t, w.Close())
	require.EqualValues(t, file.Len(), w.Written)
	r, err := format().NewReader(bytes.NewReader(file.Bytes()), w.Written)
	require.NoError(t, err)
	return r
}

func TestValuesCrossTheEndOfTheBuffer(t *testing.T) {
	first := strings.Repeat("a", frame.MaxText)
	for size := 16<<10 - 40; size < 16<<10; size++ {
		second := strings.Repeat("b", size)
		r := open(t, func(w *frame.Writer) {
			for range 2 {
				w.Text(first)
				w.Text(second)
				w.Tag('T')
				w.Unsigned(math.MaxUint64)
				w.Signed(math.MinInt64)
				w.Number(math.MaxInt32)
				require.NoError(t, w.Spill())
			}
		})
		for range 2 {
			require.Equal(t, first, r.Text())
			require.Equal(t, second, r.Text())
			require.EqualValues(t, 'T', r.Tag())
			require.Equal(t, uint64(math.MaxUint64), r.Unsigned())
			require.Equal(t, int64(math.MinInt64), r.Signed())
			require.Equal(t, math.MaxInt32, r.Number("n", 0, math.MaxInt32))
		}
		require.EqualValues(t, frame.End, r.Tag())
		require.NoError(t, r.Close())
	}
}

func TestReaderKeepsItsFirstError(t *testing.T) {
	r := open(t, func(w *frame.Writer) {
		w.Unsigned(1<<32 + 1) // 1, if it were cut to an int of 32 bits
		w.Number(1)
		w.Tag('T')
	})
	require.Zero(t, r.Number("the first", 0, 5))
	require.Zero(t, r.Number("the second", 0, 5))
	require.EqualValues(t, frame.End, r.Tag())
	require.ErrorIs(t, r.Close(), frame.ErrDamaged)
	require.ErrorContains(t, r.Err(), "the first is 4294967297, not from 0 to 5")
}

func TestReadAllStopsAtAnotherKindOfFile(t *testing.T) {
	for prefix, want := range map[string]string{
		"weirelse\x01\x00\x00\x00": "does not start as a weir test",
		"weirtest\x00\x00\x00\x00": "no format 0",
		"weirtest\x03\x00\x00\x00": "newer",
	} {
		data, err := format().ReadAll(strings.NewReader(prefix + "more"))
		require.ErrorContains(t, err, want)
		require.Equal(t, prefix, string(data))
	}
}
