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
			entries, numbers := make([]entry, n), make([]number, n)
			for i := range n {
				entries[i].id, numbers[i] = pattern(uint64(i+1)), number(i+1)
			}
			x := newIndex(entries, numbers)
			for i, e := range entries {
				if x.number(e.id) != numbers[i] || x.number(pattern(uint64(n+i+1))) != 0 {
					t.Fatalf("%s: id %d of %d", name, i, n)
				}
			}
			for range 3 {
				clear(x.numbers)
				x.seed = r.Uint64()
				require.True(t, x.fill(entries, numbers), "%s: %d ids", name, n)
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
		for _, it := range items[:10] {
			_, ok := c.Take(1, it.ID)
			require.True(t, ok)
		}
	}
	require.Less(t, len(c.users.catalogue.Load().items), 4*len(items)+spareNumbers)
}
