package table

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/weir/weir/internal/clock"
	"github.com/weir/weir/internal/state"
)

// heads is the Contents of slots that have only a head, and are never dropped.
type heads struct{}

func (heads) Next() (Contents, int) { return heads{}, 1 }
func (heads) Sweep(Piece, int64)    {}

func (heads) Move(p Piece) {
	for s := range p.Slots() {
		*s.Successor().Head() = s.Seen
		*s.Head() = state.Moved
	}
}

func TestFindAllAnswersAsFindDoesWhileArraysMove(t *testing.T) {
	for _, width := range []int{4, 8, 13, 16, 36, 64, 65} {
		table := New(clock.New(nil), 1)
		table.piece, table.small = 16, 0
		keys := make([]string, MaxBatch)
		for i := range keys {
			keys[i] = fmt.Sprintf("%0*d", width, i)
		}
		moves := 0
		for _, added := range keys {
			k := table.Key(added)
			sh := table.Lock(k)
			*sh.Add(k, table.Find(k), heads{}.Next).Head() = state.First
			sh.Unlock(k)
			if table.Array(k).Next() != nil {
				moves++
			}

			slots := make([]Slot, len(keys))
			table.FindAll(keys, slots)
			for i, key := range keys {
				require.True(t, table.Find(table.Key(key)) == slots[i], "%q after %q", key, added)
			}
		}
		require.Positive(t, moves)
	}
}
