package freqcap

import (
	"fmt"
	"math/bits"
	"math/rand/v2"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

// newIndex tries seeds until one fits, so no pattern of ids may defeat most of them.
func TestIndexFitsPatternedIDs(t *testing.T) {
	patterns := map[string]func(uint64) uint64{
		"reversed":  bits.Reverse64,
		"negative":  func(i uint64) uint64 { return -i },
		"snowflake": func(i uint64) uint64 { return 1<<60 | i/4<<22 | i%4<<12 },
		"unmixed":   func(i uint64) uint64 { i *= 0xf1de83e19937733d; return i ^ i>>32 },
	}
	for _, step := range []uint64{1, 1000, 1e9, 1 << 16, 1 << 29, 1 << 32, 1 << 48, 1<<32 + 1, 1<<32 - 1, 1<<48 + 1<<16, 2971215073} {
		patterns[fmt.Sprint("times ", step)] = func(i uint64) uint64 { return i * step }
	}
	for name, pattern := range patterns {
		r := rand.New(rand.NewPCG(1, 2))
		for _, n := range []int{1, 2, 3, 5, 8, 100, 4096} {
			members := make([]member, n)
			for i := range n {
				members[i] = member{id: pattern(uint64(i + 1)), number: number(i + 1)}
			}
			x := newIndex(members)
			for i, m := range members {
				if x.number(m.id) != m.number || x.number(pattern(uint64(n+i+1))) != 0 {
					t.Fatalf("%s: id %d of %d", name, i, n)
				}
			}
			for range 3 {
				x = emptyIndex(n, r.Uint64())
				require.True(t, x.fill(members), "%s: %d ids", name, n)
			}
		}
	}
}

func TestNumbersAreReused(t *testing.T) {
	c, err := New[int](nil)
	require.NoError(t, err)
	items := make([]Item, 100)
	for round := range 200 {
		for i := range items {
			items[i] = Item{ID: uint64(round%50*100 + i + 1), Caps: []Cap{{1, time.Hour}}}
		}
		require.NoError(t, c.Update(items))
		require.Empty(t, c.Capped(1, nil))
		if round%10 == 0 {
			c.Forget(1)
		}
		for _, it := range items[:10] {
			_, ok := c.Take(1, it.ID)
			require.True(t, ok)
		}
	}
	require.Less(t, int(c.users.editor.last), 15*len(items)+spareAbsent, "of 5,000 ids")
}

// This is a reader that has stalled while later versions were written.
func TestACatalogueDoesNotSeeLaterChanges(t *testing.T) {
	c, err := New[int]([]Item{{ID: 1, Caps: []Cap{{1, time.Hour}}}, {ID: 2, Parent: 1}, {ID: 3}, {ID: 4}})
	require.NoError(t, err)
	c.Take(7, 2)
	old := c.users.catalogue.Load()
	require.NoError(t, c.Put(Item{ID: 2}, Item{ID: 3, Parent: 1}, Item{ID: 5}))
	require.NoError(t, c.Retire(4))
	require.Same(t, old.store, c.users.catalogue.Load().store)

	ids, ok := []uint64{1, 2, 3, 4, 5}, make([]bool, 5)
	c.Filter(7, ids, ok)
	require.Equal(t, []bool{true, true, true, false, true}, ok)
	c.users.catalogue.Store(old)
	c.Filter(7, ids, ok)
	require.Equal(t, []bool{false, false, true, true, false}, ok)
}
