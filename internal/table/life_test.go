package table

import (
	"testing"

	"github.com/stretchr/testify/require"
)

// A caller that stalled with the first head and an old time could otherwise lock the second.
func TestALogsNextLifeHasNewHeadsAfterARebuild(t *testing.T) {
	f := newFixture(t, "sliding-log 5/s")
	f.take("k", 1)
	f.setN(t, 6)
	first := f.Find(f.Key("k")).Seen
	f.delete("k")
	f.take("k", 1)
	require.NotEqual(t, first, f.Find(f.Key("k")).Seen)
}

func TestALogMovedWithinItsArrayLeavesItsCellsAsLitter(t *testing.T) {
	f := newFixture(t, "sliding-log 10000/s")
	f.take("k", 10_000)
	s := f.Find(f.Key("k"))
	a := s.Array
	from, to := s.Word(&f.meter.Meter), a.Load(&a.At(a.Alloc(int(f.meter.Width)))[0], &f.meter.Meter)
	require.False(t, a.littered())
	from.MoveTo(&to, &f.Bound, Conversion{})
	require.True(t, a.littered())
}
