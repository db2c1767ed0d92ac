package freqcap_test

import (
	"bytes"
	"math"
	"runtime"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/weir/weir"
	"github.com/weir/weir/freqcap"
)

const day = 24 * time.Hour

func TestAnImpressionCountsForItsSpanAndUnderASecondMore(t *testing.T) {
	offsets := []time.Duration{0, 1, time.Second / 2, time.Second - 1}
	for _, per := range []time.Duration{time.Second, time.Hour, 366 * day} {
		for _, origin := range offsets {
			for _, later := range append(offsets, 38*365*day) {
				now := new(clock)
				now.add(origin)
				items := []freqcap.Item{item(1, 0, 1, per), item(2, 0, 1, 0)}
				c, restored := build[int](t, now, items), build[int](t, now, items, freqcap.WithRetention(per))
				now.add(later)
				i, ok := c.Take(1, 1)
				require.True(t, ok)
				require.True(t, i.At.Equal(now.Now()))
				require.NoError(t, c.Record(2, i))
				require.True(t, take(c, 3, 2))
				_, err := restored.ReadFrom(bytes.NewReader(save(t, c)))
				require.NoError(t, err)

				for _, want := range []bool{false, true} {
					now.add(map[bool]time.Duration{false: per - 1, true: time.Second}[want])
					c.Sweep()
					got := []bool{passes(c, 1, 1), passes(c, 2, 1), passes(restored, 1, 1), passes(restored, 3, 2), take(c, 1, 1)}
					require.Equal(t, []bool{want, want, want, want, want}, got, "per %v, origin %v, later %v", per, origin, later)
				}
				require.False(t, take(c, 3, 2), "a lifetime cap, with no retention")
			}
		}
	}
}

func TestAClockThatStepsBackStandsStill(t *testing.T) {
	now := new(clock)
	c := build[int](t, now, flat(1, 1))
	now.add(day)
	require.True(t, take(c, 1, 1))
	now.add(-2 * day)
	require.True(t, take(c, 2, 1))
	now.add(2*day + time.Hour - 1)
	require.False(t, take(c, 1, 1))
	require.False(t, take(c, 2, 1))
}

func TestALostBidDoesNotShortenRetention(t *testing.T) {
	now := new(clock)
	c := build[int](t, now, []freqcap.Item{item(1, 0, 1, 0), item(2, 0, 1, time.Hour)}, freqcap.WithRetention(30*day))
	require.True(t, take(c, 1, 1))
	now.add(20 * day)
	require.True(t, take(c, 1, 2))
	now.add(20 * day)
	bid, ok := c.Take(1, 2)
	require.True(t, ok)
	c.Undo(1, bid)
	now.add(10*day - 1)
	require.False(t, passes(c, 1, 1), "the last impression was under 30 days ago")
	now.add(1)
	require.True(t, passes(c, 1, 1))
}

func TestAnItemThatComesBackHasItsHistory(t *testing.T) {
	c := build[int](t, new(clock), flat(1, 2))
	require.True(t, take(c, 1, 1))
	require.True(t, take(c, 1, 2))
	require.NoError(t, c.Update(flat(2, 1)))
	require.NoError(t, c.Update(flat(1, 2)))
	require.ElementsMatch(t, []uint64{1, 2}, c.Capped(1, nil))
}

func TestUndoTakesBackOnlyItsOwn(t *testing.T) {
	c := build[int](t, new(clock), flat(1, 2))
	i, _ := c.Take(1, 1)
	c.Undo(2, i)
	for _, other := range []freqcap.Impression{{}, {ID: 2, At: i.At}, {ID: 9, At: i.At}, {ID: 1, At: i.At.Add(time.Second)}} {
		c.Undo(1, other)
	}
	require.Equal(t, []uint64{7, 1}, c.Capped(1, []uint64{7}))
	c.Undo(1, i)
	require.Zero(t, c.Len())
}

func TestTheBoundOnUsers(t *testing.T) {
	now := new(clock)
	c := build[int](t, now, []freqcap.Item{item(1, 0, 1, time.Hour), item(2, 0, 1, 0), {ID: 3}, {ID: 4, Parent: 1}}, freqcap.WithMaxUsers(100))
	for user := range 100 {
		require.True(t, take(c, user, uint64(1+user%2)))
	}
	for user := 100; user < 300; user++ {
		now.add(time.Second)
		for id := uint64(1); id <= 4; id++ {
			require.Equal(t, id == 3, passes(c, user, id))
			require.Equal(t, id == 3, take(c, user, id))
		}
		require.ErrorIs(t, c.Record(user, freqcap.Impression{ID: 1, At: now.Now()}), weir.ErrTableFull)
	}
	for user := range 100 {
		require.Equal(t, []uint64{uint64(1 + user%2)}, c.Capped(user, nil))
	}
	require.True(t, take(c, 1, 1), "a user who is held has room")

	for round, admit := range []func(user int) bool{
		func(user int) bool { return passes(c, user, 1) && take(c, user, 1) },
		func(user int) bool { return take(c, user, 1) },
		func(user int) bool { return c.Record(user, freqcap.Impression{ID: 1, At: now.Now()}) == nil },
	} {
		now.add(time.Hour)
		for i := range 60 {
			require.Equal(t, i < 50, admit(1000*(round+1)+i), "round %d: the 50 idle users make room", round)
		}
		require.Equal(t, 100, c.Len())
	}
	for user := 1; user < 100; user += 2 {
		require.False(t, passes(c, user, 2))
	}
	c.Forget(1)
	require.True(t, take(c, -1, 1))
}

func TestBadCatalogues(t *testing.T) {
	chain := func(n int, top uint64) []freqcap.Item {
		items := make([]freqcap.Item, n)
		for i := range items {
			items[i] = freqcap.Item{ID: uint64(i + 1), Parent: uint64(i + 2)}
		}
		items[n-1].Parent = top
		return items
	}
	c := build[int](t, new(clock), flat(1, 1))
	require.True(t, take(c, 1, 1))
	for want, items := range map[string][]freqcap.Item{
		"items[1] has the id 0":           {{ID: 2}, {}},
		"item 2 is repeated":              {{ID: 2}, {ID: 2}},
		"parent 3, which is missing":      {{ID: 2, Parent: 3}},
		"item 2 is in a cycle":            {{ID: 2, Parent: 2}},
		"item 3 is in a cycle":            {{ID: 2, Parent: 3}, {ID: 3, Parent: 3}},
		"item 2: it has 5 caps":           {{ID: 2, Caps: make([]freqcap.Cap, 5)}},
		"from 1 to 1000, got 0":           {item(2, 0, 0, 0)},
		"from 1 to 1000, got 1001":        {item(2, 0, 1001, 0)},
		"got -1s":                         {item(2, 0, 1, -time.Second)},
		"got 1.5s":                        {item(2, 0, 1, 1500*time.Millisecond)},
		"got 8784h0m1s":                   {item(2, 0, 1, 366*day+time.Second)},
		"item 1 is at level 9: the most ": chain(9, 0),
		// A walk from each item would take minutes.
		"item 1 is at level 200000": chain(200_000, 0),
		"is in a cycle":             chain(200_000, 1),
	} {
		_, err := freqcap.New[int](items)
		require.ErrorContains(t, err, want)
		require.ErrorContains(t, c.Update(items), want)
		require.Equal(t, []uint64{1}, c.Capped(1, nil))
		require.False(t, passes(c, 1, 2))
	}
	require.NoError(t, c.Update(chain(8, 0)))
	require.NoError(t, c.Update(nil))
	require.False(t, passes(c, 1, 0) || passes(c, 1, 1) || take(c, 1, 0) || take(c, 1, 1))
}

func TestOptions(t *testing.T) {
	for _, bad := range []struct {
		want string
		opt  freqcap.Option
	}{
		{"WithMaxUsers", freqcap.WithMaxUsers(0)},
		{"WithMaxUsers", freqcap.WithMaxUsers(-1)},
		{"WithRetention", freqcap.WithRetention(0)},
		{"WithRetention", freqcap.WithRetention(-1)},
		{"WithClock", freqcap.WithClock(nil)},
		{"WithClock", freqcap.WithClock((*weir.CoarseClock)(nil))},
	} {
		_, err := freqcap.New[int](nil, bad.opt)
		require.ErrorContains(t, err, bad.want)
	}
	now := new(clock)
	c := build[int](t, now, []freqcap.Item{item(1, 0, 1, 0)}, nil, freqcap.WithRetention(math.MaxInt64), freqcap.WithMaxUsers(math.MaxInt))
	require.True(t, take(c, 1, 1))
	now.add(100 * 365 * day)
	require.False(t, take(c, 1, 1))
}

func TestBadCalls(t *testing.T) {
	c := build[string](t, new(clock), []freqcap.Item{item(1, 0, 2, 0)})
	for _, i := range []freqcap.Impression{
		{At: start}, {ID: 2, At: start}, {ID: 1}, {ID: 1, At: start.Add(day + 1)}, {ID: 1, At: start.AddDate(5000, 0, 0)},
	} {
		require.ErrorIs(t, c.Record("a", i), weir.ErrInvalid, "%v", i)
	}
	long, i := strings.Repeat("x", 4097), freqcap.Impression{ID: 1, At: start}
	require.ErrorIs(t, c.Record(long, i), weir.ErrInvalid)
	require.False(t, take(c, long, 1) || passes(c, long, 1))
	require.Empty(t, c.Capped(long, nil))
	c.Undo(long, i)
	c.Forget(long)
	require.Zero(t, c.Len())
	require.Panics(t, func() { c.Filter("a", []uint64{1, 1}, make([]bool, 1, 2)) })

	require.NoError(t, c.Record("a", freqcap.Impression{ID: 1, At: start.Add(day)}))
	require.NoError(t, c.Record("a", freqcap.Impression{ID: 1, At: start.AddDate(-500, 0, 0)}))
	ok := []bool{true, true}
	c.Filter("a", []uint64{1}, ok)
	require.Equal(t, []bool{false, true}, ok)
}

func checkKeys[K weir.Key](t *testing.T, users ...K) {
	t.Helper()
	items := flat(1, len(users))
	c, restored := build[K](t, new(clock), items), build[K](t, new(clock), items)
	for i, user := range users {
		require.True(t, take(c, user, items[i].ID))
	}
	_, err := restored.ReadFrom(bytes.NewReader(save(t, c)))
	require.NoError(t, err)
	for i, user := range users {
		require.Equal(t, []uint64{items[i].ID}, c.Capped(user, nil))
		require.Equal(t, []uint64{items[i].ID}, restored.Capped(user, nil))
	}
}

func TestEveryKeyType(t *testing.T) {
	type name string
	names := []name{name(strings.Repeat("x", 4096)), name(strings.Repeat("x", 4095) + "y")}
	for n := range 80 {
		names = append(names, name(make([]byte, n)), name(make([]byte, n))+"x")
	}
	checkKeys(t, names...)
	checkKeys(t, 0, -1, math.MinInt)
	checkKeys[int32](t, 0, -1, math.MinInt32)
	checkKeys[int64](t, 0, -1, math.MinInt64)
	checkKeys[uint](t, 0, 1, math.MaxUint)
	checkKeys[uint32](t, 0, 1, 1<<31)
	checkKeys[uint64](t, 0, 1<<32, 1<<63)
	checkKeys(t, [16]byte{}, [16]byte{0: 1}, [16]byte{15: 1})
	checkKeys(t, [2]uint64{}, [2]uint64{1, 0}, [2]uint64{0, 1})
}

func TestFilterAndCappedAllocateNothing(t *testing.T) {
	if raceDetector {
		t.Skip("under the race detector, a sync.Pool drops what it is given")
	}
	items := flat(1, 600)
	c, ids := build[string](t, new(clock), items), make([]uint64, len(items))
	for i, it := range items {
		ids[i] = it.ID
	}
	ok, dst := make([]bool, len(ids)), make([]uint64, 0, len(ids))
	for user, n := range map[string]int{"new": 0, "light": 5, strings.Repeat("heavy", 20): 500} {
		for _, id := range ids[:n] {
			require.True(t, take(c, user, id))
		}
		require.Zero(t, testing.AllocsPerRun(100, func() {
			c.Filter(user, ids, ok)
			dst = c.Capped(user, dst[:0])
			c.Count(user, 1, 0)
		}), user)
		require.Len(t, dst, n)
	}
}

func TestMemoryIsGivenBack(t *testing.T) {
	if raceDetector {
		t.Skip("too slow under the race detector")
	}
	heap := func() int64 {
		var m runtime.MemStats
		runtime.GC()
		runtime.GC()
		runtime.ReadMemStats(&m)
		return int64(m.HeapAlloc)
	}
	const users = 20_000
	now := new(clock)
	c := build[int](t, now, []freqcap.Item{item(1, 0, 100, time.Hour)})
	empty := heap()
	for name, release := range map[string]func(){
		"Sweep": func() { now.add(2 * time.Hour); c.Sweep() },
		"traffic": func() {
			now.add(2 * time.Hour)
			for range 5000 {
				now.add(time.Second / 10)
				c.Take(-1, 1)
			}
			c.Forget(-1)
		},
		"Forget": func() {
			for user := range users {
				c.Forget(user)
			}
			c.Sweep()
		},
	} {
		for i := range 5 * users {
			c.Take(i%users, 1)
		}
		full := heap() - empty
		require.Greater(t, full, int64(users*5*8), name)
		release()
		require.Less(t, heap()-empty, full/10, name)
		require.Zero(t, c.Len(), name)
	}

	for range 100_000 {
		c.Take(1, 1)
		i, _ := c.Take(1, 1)
		c.Undo(1, i)
		now.add(10 * time.Minute)
	}
	require.Less(t, heap()-empty, int64(512<<10), "one busy user's old records")
	runtime.KeepAlive(c)
}

func TestFilterOfLongLists(t *testing.T) {
	c := build[int](t, new(clock), flat(1, 3000)) // so many that their tags collide
	for id := uint64(3); id <= 900; id += 3 {
		require.True(t, take(c, 1, id))
	}
	for _, n := range []int{0, 1, 2, 255, 256, 257, 512, 4000} {
		ids, got, want := make([]uint64, n), make([]bool, n), make([]bool, n)
		for i := range ids {
			id := uint64(i * 7 % 3100)
			ids[i], want[i] = id, id != 0 && id <= 3000 && (id > 900 || id%3 != 0)
			got[i] = !want[i]
		}
		c.Filter(1, ids, got)
		require.Equal(t, want, got)
	}
}
