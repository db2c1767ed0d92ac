package freqcap_test

import (
	"bytes"
	"runtime"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/weir/weir"
	"github.com/weir/weir/freqcap"
)

func restart(t *testing.T, c *freqcap.Capper[int], now *clock, items ...freqcap.Item) *freqcap.Capper[int] {
	t.Helper()
	next := build[int](t, now, items)
	_, err := next.ReadFrom(bytes.NewReader(save(t, c)))
	require.NoError(t, err)
	return next
}

func TestReplacedCreativesShareTheirAdvertisersCap(t *testing.T) {
	for _, way := range []string{"Update", "Put", "Update and restart", "while stopped", "ReadFrom first"} {
		now, advertiser := new(clock), item(1, 0, 3, day)
		c := build[int](t, now, []freqcap.Item{advertiser})
		shown := 0
		for id := uint64(10); id < 15; id++ {
			items := []freqcap.Item{advertiser, {ID: id + 10, Parent: 1}, {ID: id, Parent: id + 10}}
			switch way {
			case "Update":
				require.NoError(t, c.Update(items))
			case "Put":
				require.NoError(t, c.Retire(id+9, id-1))
				require.NoError(t, c.Put(items[1:]...))
			case "Update and restart":
				require.NoError(t, c.Update(items))
				c = restart(t, c, now, items...)
			case "while stopped":
				c = restart(t, c, now, items...)
			case "ReadFrom first":
				c = restart(t, restart(t, c, now), now)
				require.NoError(t, c.Put(items...))
			}
			c.Sweep()
			require.False(t, passes(c, 7, id-1) || take(c, 8, id-1), way)
			for range 5 {
				if take(c, 7, id) {
					shown++
				}
			}
		}
		require.Equal(t, 3, shown, way)
		require.Equal(t, 3, c.Count(7, 1, day), way)
		now.add(day)
		require.True(t, passes(c, 7, 14), way)
	}
}

func TestRetiredItemsGoOnceNothingCounts(t *testing.T) {
	now := new(clock)
	c := build[int](t, now, []freqcap.Item{item(1, 0, 1, 0), item(2, 0, 1, time.Hour)})
	require.True(t, take(c, 7, 1))
	require.NoError(t, c.Retire(1, 2, 2, 99))
	c.Sweep()
	require.NoError(t, c.Record(8, freqcap.Impression{ID: 2, At: start}), "a late notice")
	now.add(30*day - 1)
	c = restart(t, c, now)
	require.Equal(t, 1, c.Len())
	require.Equal(t, 1, c.Count(7, 1, 0))
	now.add(1)
	c.Sweep()
	require.Zero(t, c.Len(), "a restart does not renew the 30 days")
	require.ErrorIs(t, c.Record(7, freqcap.Impression{ID: 1, At: start}), weir.ErrInvalid)
}

func TestRetentionShorterThanACapIsRefused(t *testing.T) {
	const want = "item 1: a cap's Per is 24h0m0s, but WithRetention forgets a user after 1h0m0s"
	daily := []freqcap.Item{item(1, 0, 1, day)}
	_, err := freqcap.New[int](daily, freqcap.WithRetention(time.Hour))
	require.ErrorContains(t, err, want)
	c := build[int](t, new(clock), flat(1, 1), freqcap.WithRetention(time.Hour))
	require.ErrorContains(t, c.Update(daily), want)
	require.ErrorContains(t, c.Put(daily...), want)
}

func TestUndoWithATimeThatWasCut(t *testing.T) {
	for _, unit := range []time.Duration{1, time.Millisecond, time.Second} {
		now := new(clock)
		items := []freqcap.Item{item(1, 0, 10, time.Hour)}
		c := build[int](t, now, items)
		var bids []freqcap.Impression
		for _, step := range []time.Duration{0, 1, time.Second / 2, time.Second/2 - 1, time.Second / 2, time.Second} {
			now.add(step)
			bid, _ := c.Take(7, 1)
			bids = append(bids, freqcap.Impression{ID: 1, At: bid.At.Truncate(unit)})
		}
		c = restart(t, c, now)
		for left, i := range []int{4, 3, 5, 1, 0, 2} {
			require.Equal(t, len(bids)-left, c.Count(7, 1, 0), unit)
			c.Undo(7, bids[i])
		}
		require.Zero(t, c.Len(), unit)
	}
}

func TestFormat2(t *testing.T) {
	// Item 1 counts for an hour. Item 7 is below it, and was retired 60 s before the base.
	const body = "weircaps\x02\x00\x00\x00" + header + "I\x01\x00\x90\x1c\x00" + "I\x07\x01\x00\x3c" +
		"U\x03ann\x02" + "\x05\x77" + "\x02\x76" + "E"
	const format2 = body + "\x30\x76\x00\x27\xc7\x50\xd1\x89"
	now := new(clock)
	now.add(-time.Minute)
	items := []freqcap.Item{item(1, 0, 2, time.Hour), {ID: 7, Parent: 1}}
	c := build[string](t, now, items)
	require.True(t, take(c, "ann", 7))
	require.NoError(t, c.Retire(7))
	now.add(time.Minute)
	require.NoError(t, c.Record("ann", freqcap.Impression{ID: 1, At: start.Add(-1500 * time.Millisecond)}))
	require.Equal(t, format2, string(save(t, c)))

	c = build[string](t, now, items[:1])
	_, err := c.ReadFrom(strings.NewReader(format2))
	require.NoError(t, err)
	require.Equal(t, []uint64{1}, c.Capped("ann", nil))
	require.Equal(t, 1, c.Count("ann", 7, 0))
}

func TestABadPutOrRetireChangesNothing(t *testing.T) {
	var items []freqcap.Item
	for id := uint64(1); id <= 8; id++ {
		items = append(items, item(id, id-1, 1, day))
	}
	c := build[int](t, new(clock), items)
	for want, bad := range map[string][]freqcap.Item{
		"has the id 0":                {{}},
		"item 2 is repeated":          {{ID: 2}, {ID: 2}},
		"parent 30, which is missing": {{ID: 2, Parent: 30}},
		"item 2 is in a cycle":        {{ID: 2, Parent: 5}},
		"item 9 or one below it is":   {{ID: 9, Parent: 8}},
		"item 1 or one below it is":   {{ID: 1, Parent: 20}},
	} {
		require.ErrorContains(t, c.Put(append(bad, freqcap.Item{ID: 20})...), want)
		require.ErrorContains(t, c.Retire(8, 5, 4), "item 5 is the parent of 1 listed")
		require.True(t, passes(c, 7, 8))
		require.False(t, passes(c, 7, 20))
	}
	require.NoError(t, c.Put(freqcap.Item{ID: 1, Parent: 8}, freqcap.Item{ID: 8}))
	require.NoError(t, c.Retire(6, 7))
}

// Each Put or Retire changes several items so that any part of it would give a wrong answer.
func TestPutAndRetireAreWholeUnderTraffic(t *testing.T) {
	const advertiser, full, open, left, right, leftAd, rightAd, steady = 1, 2, 3, 4, 5, 6, 7, 8
	const witness, user, rounds = -1, -2, 600
	c := build[int](t, new(clock), []freqcap.Item{
		item(advertiser, 0, 500, day), item(full, 0, 1, day), {ID: open}, {ID: left, Parent: full}, {ID: right, Parent: open},
		{ID: leftAd, Parent: left}, {ID: rightAd, Parent: right}, {ID: steady, Parent: advertiser},
	})
	require.True(t, take(c, witness, full))
	var round, taken atomic.Uint64
	var stop atomic.Bool
	var all sync.WaitGroup
	for range 4 {
		all.Go(func() {
			ok := make([]bool, 7)
			for i := 0; i < 150 || !stop.Load(); i++ {
				id := 100 + 2*round.Load()
				c.Filter(witness, []uint64{leftAd, id, id + 2, steady, id + 3, id + 1, rightAd}, ok)
				if !assert.True(t, ok[0] != ok[6] && ok[1] == ok[5] && ok[2] == ok[4] && ok[3], ok) {
					return
				}
				for _, id := range []uint64{id, steady} {
					if take(c, user, id) {
						taken.Add(1)
					}
				}
				if i%8 == 0 {
					runtime.Gosched()
				}
			}
		})
	}
	for i := uint64(1); i <= rounds; i++ {
		id := 100 + 2*i
		assert.NoError(t, c.Put(
			freqcap.Item{ID: id, Parent: advertiser}, freqcap.Item{ID: left, Parent: full + i%2},
			freqcap.Item{ID: right, Parent: open - i%2}, freqcap.Item{ID: id + 1, Parent: advertiser},
		))
		round.Store(i)
		assert.NoError(t, c.Retire(id-2, id-1))
	}
	stop.Store(true)
	all.Wait()
	require.EqualValues(t, 500, taken.Load())
	require.Equal(t, 500, c.Count(user, advertiser, 0))
}
