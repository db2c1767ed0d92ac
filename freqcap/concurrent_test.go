package freqcap_test

import (
	"bytes"
	"runtime"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/weir/weir/freqcap"
)

func TestOneUserIsCountedExactlyUnderTraffic(t *testing.T) {
	const user, witness, rounds = -1, -2, 12
	fixed := []freqcap.Item{
		item(1, 0, 700, day), item(2, 1, 100, time.Hour), item(3, 1, 200, 0), {ID: 4, Parent: 1},
		item(5, 0, 1, 0), item(6, 0, 1, 0), item(7, 0, 1000, 0),
	}
	now := new(clock)
	c := build[int](t, now, fixed)
	require.True(t, take(c, witness, 5))

	var stop atomic.Bool
	var beside sync.WaitGroup
	repeat := func(f func(i int)) {
		beside.Go(func() {
			for i := 0; i < rounds || !stop.Load(); i++ {
				f(i)
				runtime.Gosched()
			}
		})
	}
	repeat(func(i int) {
		// Each round's items take the numbers of an earlier round's, but not their impressions.
		from := uint64(i+1) << 16
		assert.NoError(t, c.Update(append(flat(from, 1100), fixed...)))
		assert.Equal(t, []uint64{5}, c.Capped(witness, nil))
		for id := from; id < from+1100; id += 50 {
			assert.True(t, take(c, witness, id))
		}
		assert.NoError(t, c.Update(fixed))
	})
	repeat(func(int) {
		ok := make([]bool, 2)
		for range 100 {
			c.Filter(witness, []uint64{5, 6}, ok)
			assert.True(t, !ok[0] && ok[1])
			c.Filter(user, []uint64{5, 6}, ok)
			assert.True(t, ok[0] && ok[1])
		}
	})
	repeat(func(int) { c.Sweep() })
	repeat(func(i int) {
		for other := range 500 {
			if i < 40 {
				assert.True(t, take(c, i*500+other, 5))
			}
		}
	})
	repeat(func(int) {
		var file bytes.Buffer
		_, err := c.WriteTo(&file)
		assert.NoError(t, err)
		restored, err := freqcap.New[int](fixed, freqcap.WithClock(now))
		assert.NoError(t, err)
		_, err = restored.ReadFrom(&file)
		assert.NoError(t, err)
		assert.Equal(t, []uint64{5}, restored.Capped(witness, nil))
	})

	var taken [5]atomic.Int64
	for _, ids := range [][]uint64{{2, 3}, {2, 3, 4}} {
		var takers sync.WaitGroup
		for range 64 {
			takers.Go(func() {
				for range 8 {
					for _, id := range ids {
						if take(c, user, id) {
							taken[id].Add(1)
						}
					}
					lost, ok := c.Take(user, 7)
					assert.True(t, ok)
					runtime.Gosched()
					c.Undo(user, lost)
				}
			})
		}
		takers.Wait()
	}
	stop.Store(true)
	beside.Wait()

	require.Equal(t, []int64{100, 200, 400}, []int64{taken[2].Load(), taken[3].Load(), taken[4].Load()})
	require.ElementsMatch(t, []uint64{1, 2, 3}, c.Capped(user, nil))
	require.NoError(t, c.Update([]freqcap.Item{item(7, 0, 1, 0)}))
	require.True(t, take(c, user, 7), "every lost bid was taken back")
}
