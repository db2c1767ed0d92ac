package state

import (
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestMergeKeepsEntriesInOrder(t *testing.T) {
	unit := func(at int64, num uint64) Entry { return Entry{At: at, Num: num, Den: 1} }
	a := append(make([]Entry, 0, 10), unit(-5, 1), unit(3, 2), unit(9, 3))
	b := []Entry{unit(1, 4), unit(3, 5), unit(20, 6)}

	assert.Equal(t, []Entry{unit(-5, 1), unit(1, 4), unit(3, 2), unit(3, 5), unit(9, 3), unit(20, 6)}, Merge(a, b))
	assert.Equal(t, []Entry{unit(-5, 1), unit(3, 2), unit(9, 3)}, a, "the arguments must stay as they were")
	assert.Equal(t, b, Merge(nil, b))
}
