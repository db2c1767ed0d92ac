package freqcap_test

import (
	"bytes"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/weir/weir"
	"github.com/weir/weir/freqcap"
)

var start = time.Date(2030, 1, 2, 3, 4, 5, 0, time.UTC)

// clock starts at start, and moves only when told to.
type clock struct{ since atomic.Int64 }

func (c *clock) Now() time.Time      { return start.Add(time.Duration(c.since.Load())) }
func (c *clock) add(d time.Duration) { c.since.Add(int64(d)) }

func item(id, parent uint64, n int, per time.Duration) freqcap.Item {
	return freqcap.Item{ID: id, Parent: parent, Caps: []freqcap.Cap{{N: n, Per: per}}}
}

// flat returns n items from an id on, each allowed once an hour.
func flat(from uint64, n int) []freqcap.Item {
	items := make([]freqcap.Item, n)
	for i := range items {
		items[i] = item(from+uint64(i), 0, 1, time.Hour)
	}
	return items
}

func build[K weir.Key](t testing.TB, now weir.Clock, items []freqcap.Item, opts ...freqcap.Option) *freqcap.Capper[K] {
	t.Helper()
	c, err := freqcap.New[K](items, append(opts, freqcap.WithClock(now))...)
	require.NoError(t, err)
	return c
}

func take[K weir.Key](c *freqcap.Capper[K], user K, id uint64) bool {
	_, ok := c.Take(user, id)
	return ok
}

func passes[K weir.Key](c *freqcap.Capper[K], user K, id uint64) bool {
	var ok [1]bool
	c.Filter(user, []uint64{id}, ok[:])
	return ok[0]
}

func save[K weir.Key](t testing.TB, c *freqcap.Capper[K]) []byte {
	t.Helper()
	var file bytes.Buffer
	n, err := c.WriteTo(&file)
	require.NoError(t, err)
	require.EqualValues(t, file.Len(), n)
	return file.Bytes()
}

type shown struct {
	freqcap.Impression
	maybe bool // the Capper was free to drop it
}

// model is a plain list of impressions. Its times are an even number of seconds
// apart and its spans are odd, so that rounding to a second changes no answer.
type model struct {
	items     map[uint64]freqcap.Item
	retired   map[uint64]freqcap.Item
	users     [4][]shown
	latest    [4]time.Time // includes those that were undone or whose item is gone
	retention time.Duration
	seen      map[string]int
}

// item returns a listed or retired item.
func (m *model) item(id uint64) freqcap.Item {
	if it, ok := m.items[id]; ok {
		return it
	}
	return m.retired[id]
}

func (m *model) chain(id uint64) (ids []uint64) {
	for ; id != 0; id = m.item(id).Parent {
		ids = append(ids, id)
	}
	return ids
}

func within(c freqcap.Cap, age time.Duration) bool { return c.Per == 0 || age < c.Per }

// capped returns the items whose own caps must be reached, and those whose may be.
func (m *model) capped(user int, now time.Time) (must, may map[uint64]bool) {
	must, may = map[uint64]bool{}, map[uint64]bool{}
	type key struct {
		id  uint64
		cap int
	}
	least, most := map[key]int{}, map[key]int{}
	for _, s := range m.users[user] {
		for id := s.ID; id != 0; id = m.item(id).Parent {
			for i, c := range m.items[id].Caps {
				if !within(c, now.Sub(s.At)) {
					continue
				}
				k := key{id, i}
				if most[k]++; most[k] == c.N {
					may[id] = true
				}
				if s.maybe {
					continue
				}
				if least[k]++; least[k] == c.N {
					must[id] = true
					if c.Per == 0 {
						m.seen["lifetime cap"]++
					}
				}
			}
		}
	}
	return must, may
}

func (m *model) counts(s shown, now time.Time) bool {
	return !s.maybe && slices.ContainsFunc(m.chain(s.ID), func(id uint64) bool {
		return slices.ContainsFunc(m.item(id).Caps, func(c freqcap.Cap) bool { return within(c, now.Sub(s.At)) })
	})
}

// doubt marks the impressions that count for no cap, before the caps change.
func (m *model) doubt(now time.Time) {
	for _, list := range m.users {
		for i, s := range list {
			list[i].maybe = !m.counts(s, now)
		}
	}
}

func (m *model) retain(now time.Time) {
	for u, list := range m.users {
		switch {
		case m.retention == 0 || len(list) == 0:
		case now.Sub(m.latest[u]) > m.retention:
			m.users[u] = nil
			m.seen["retention"]++
		case !slices.ContainsFunc(list, func(s shown) bool { return !s.maybe && now.Sub(s.At) < m.retention }),
			!slices.ContainsFunc(list, func(s shown) bool { return m.counts(s, now) }):
			for i := range list {
				list[i].maybe = true
			}
		}
	}
}

func (m *model) add(user int, i freqcap.Impression) {
	m.users[user] = append(m.users[user], shown{Impression: i})
	if i.At.After(m.latest[user]) {
		m.latest[user] = i.At
	}
}

// change replaces some items, caps and parents. A parent's id is below its child's.
func (m *model) change(r *rand.Rand) (list []freqcap.Item) {
	old := m.items
	m.items = map[uint64]freqcap.Item{}
	for id := uint64(1); id <= 24; id++ {
		it, had := old[id]
		if id > 8 && r.IntN(8) == 0 {
			if had {
				m.seen["removed"]++
			}
			continue
		}
		if !had || r.IntN(6) == 0 {
			it.ID, it.Caps = id, nil
			for range r.IntN(5) {
				n := []int{1, 3, 10, 40, 300, 1000}[r.IntN(6)]
				if id <= 8 {
					n = min(1000, n*40)
				}
				it.Caps = append(it.Caps, freqcap.Cap{N: n, Per: []time.Duration{0, 1, 5, 61, 601, 1801}[r.IntN(6)] * time.Second})
			}
			m.seen["new caps"]++
		}
		if id <= 8 {
			it.Parent = id - 1
		} else if !had || r.IntN(6) == 0 {
			it.Parent = r.Uint64N(id)
			m.seen["new parent"]++
		}
		if _, ok := m.items[it.Parent]; !ok || len(m.chain(it.Parent)) == 8 {
			it.Parent = 0
		}
		m.items[id] = it
	}
	maps.Copy(m.retired, old)
	for _, id := range slices.Sorted(maps.Keys(m.items)) {
		list = append(list, m.items[id])
	}
	r.Shuffle(len(list), func(i, j int) { list[i], list[j] = list[j], list[i] })
	return list
}

func TestAgreesWithAListOfImpressions(t *testing.T) {
	seen := map[string]int{}
	for seed := range uint64(4) {
		t.Run(fmt.Sprint("seed=", seed), func(t *testing.T) { runModel(t, seed, seen) })
	}
	for _, event := range []string{
		"taken", "refused", "refused from above", "unknown", "8 levels", "lifetime cap", "retention", "removed", "new caps",
		"new parent", "undo", "record", "record past a cap", "forget", "sweep", "restore", "hundreds", "churn",
		"put", "retire", "count", "record on a retired item",
	} {
		require.Positive(t, seen[event], event)
	}
	require.Less(t, seen["either"]*10, seen["refused"], "the model must decide nearly every refusal")
}

func runModel(t *testing.T, seed uint64, seen map[string]int) {
	r, now := rand.New(rand.NewPCG(seed, 1)), new(clock)
	now.add(time.Duration(seed/2) * 700 * time.Millisecond)
	m := &model{seen: seen, retired: map[uint64]freqcap.Item{}}
	var opts []freqcap.Option
	if seed%2 == 1 {
		m.retention = 2001 * time.Second
		opts = append(opts, freqcap.WithRetention(m.retention))
	}
	items := m.change(r)
	c := build[int](t, now, items, opts...)
	ids, ok := make([]uint64, 26), make([]bool, 26)
	for i := range ids {
		ids[i] = uint64(i)
	}

	for step := range 2500 {
		m.retain(now.Now())
		user, id := max(0, r.IntN(10)-6), r.Uint64N(26)
		must, may := m.capped(user, now.Now())
		capped := c.Capped(user, nil)
		for _, id := range ids {
			if has := slices.Contains(capped, id); has && !may[id] || !has && must[id] {
				t.Fatalf("step %d: user %d, item %d: capped is %v", step, user, id, has)
			}
		}
		require.Len(t, slices.Compact(slices.Sorted(slices.Values(capped))), len(capped))
		c.Filter(user, ids, ok)
		for _, id := range ids {
			want := m.items[id].ID != 0 && !slices.ContainsFunc(m.chain(id), func(id uint64) bool { return slices.Contains(capped, id) })
			if ok[id] != want {
				t.Fatalf("step %d: user %d, item %d: Filter says %v", step, user, id, ok[id])
			}
		}
		m.checkCount(t, c, user, id, []time.Duration{0, 5, 601}[step%3]*time.Second, now.Now())
		known := m.items[id].ID != 0
		if len(m.users[user]) >= 200 {
			seen["hundreds"]++
		}

		switch p := r.IntN(1000); {
		case p < 600:
			i, taken := c.Take(user, id)
			require.Equal(t, ok[id], taken, "step %d", step)
			switch {
			case taken:
				m.add(user, i)
				seen["taken"]++
				seen[fmt.Sprint(len(m.chain(id)), " levels")]++
			case !known:
				seen["unknown"]++
			case must[id]:
				seen["refused"]++
			case slices.ContainsFunc(m.chain(id), func(id uint64) bool { return must[id] }):
				seen["refused from above"]++
			default:
				seen["either"]++
			}
		case p < 780:
			i := freqcap.Impression{ID: id, At: now.Now().Add(time.Duration(5-r.IntN(100)) * 2 * time.Second)}
			err := c.Record(user, i)
			switch {
			case !known && m.retired[id].ID != 0 && err == nil:
				m.add(user, i)
				seen["record on a retired item"]++
			case !known:
				require.Zero(t, c.Count(user, id, 0), "a retired item stays while it counts")
				require.ErrorIs(t, err, weir.ErrInvalid)
			default:
				require.NoError(t, err)
				m.add(user, i)
				seen["record"]++
				if !ok[id] {
					seen["record past a cap"]++
				}
			}
		case p < 840 && len(m.users[user]) > 0:
			i := r.IntN(len(m.users[user]))
			if s := m.users[user][i]; !s.maybe {
				c.Undo(user, s.Impression)
				m.users[user] = slices.Delete(m.users[user], i, i+1)
				seen["undo"]++
			}
		case p < 955:
			now.add(time.Duration(1+r.IntN(8)) * 2 * time.Second)
		case p < 959:
			now.add(time.Duration(r.IntN(1100)) * 2 * time.Second)
		case p < 980:
			m.doubt(now.Now())
			old := m.items
			items = m.change(r)
			if r.IntN(3) > 0 {
				m.putAndRetire(t, c, old, items)
				break
			}
			if r.IntN(2) == 0 {
				// So many items come and go that their numbers, and those of the removed, are reused.
				passing := make([]freqcap.Item, 1200)
				for i := range passing {
					passing[i] = item(uint64(step+1)<<16+uint64(i), 0, 1, time.Minute)
				}
				require.NoError(t, c.Update(append(passing, items...)))
				seen["churn"]++
			}
			require.NoError(t, c.Update(items))
		case p < 982:
			c.Forget(user)
			m.users[user], m.latest[user] = nil, time.Time{}
			seen["forget"]++
		case p < 995:
			c.Sweep()
			seen["sweep"]++
		default:
			file := save(t, c)
			c = build[int](t, now, items, opts...)
			_, err := c.ReadFrom(bytes.NewReader(file))
			require.NoError(t, err)
			seen["restore"]++
		}
	}
}

// putAndRetire gives c only what differs from the old items.
func (m *model) putAndRetire(t *testing.T, c *freqcap.Capper[int], old map[uint64]freqcap.Item, items []freqcap.Item) {
	changed := slices.DeleteFunc(slices.Clone(items), func(it freqcap.Item) bool {
		was, had := old[it.ID]
		return had && was.Parent == it.Parent && slices.Equal(was.Caps, it.Caps)
	})
	ended := slices.DeleteFunc(slices.Sorted(maps.Keys(old)), func(id uint64) bool { return m.items[id].ID != 0 })
	// If items about to be retired make the catalogue too deep meanwhile, they go to the top.
	for _, id := range ended {
		changed = append(changed, freqcap.Item{ID: id, Caps: old[id].Caps})
	}
	if c.Put(changed[:len(changed)-len(ended)]...) != nil {
		require.NoError(t, c.Put(changed...))
		for _, it := range changed[len(changed)-len(ended):] {
			m.retired[it.ID] = it
		}
	}
	require.NoError(t, c.Retire(ended...))
	m.seen["put"] += len(changed) - len(ended)
	m.seen["retire"] += len(ended)
}

func (m *model) checkCount(t *testing.T, c *freqcap.Capper[int], user int, id uint64, per time.Duration, now time.Time) {
	least, most := 0, 0
	for _, s := range m.users[user] {
		above := s.ID
		for above != 0 && above != id {
			above = m.item(above).Parent
		}
		if above == 0 || !within(freqcap.Cap{Per: per}, now.Sub(s.At)) {
			continue
		}
		if m.counts(s, now) {
			least++
			most++
		} else if s.maybe {
			most++
		}
	}
	if got := c.Count(user, id, per); got < least || got > most {
		t.Fatalf("user %d, item %d, %v: Count is %d, not from %d to %d", user, id, per, got, least, most)
	}
	m.seen["count"] += least
}
