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
