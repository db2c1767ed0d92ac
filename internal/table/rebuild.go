package table

import (
	"sync/atomic"

	"github.com/weir/weir/internal/state"
)

// SetRule converts every key to rule, which must be of the same family. Each key
// changes at one instant. Calls must not overlap.
func (t *Table) SetRule(rule state.Rule) {
	for i := range t.shards {
		t.shards[i].locked(func() {
			t.shards[i].rule.Store(&rule)
			t.eachArrayOf(uint8(i), func(shard uint8, a *array) {
				t.rebuild(a.class, shard, rule, room{}, func(int) state.Rule { return rule })
			})
		})
	}
}

// Holds reports whether the busy keys would fit the bound on bytes under rule,
// which for a log may need far more of them.
func (t *Table) Holds(rule state.Rule) bool {
	cells := rule.Shape().Cells
	fits := func() bool { return t.keys.Load()*int64(cells)*spillBytes <= t.maxBytes }
	if cells <= (*t.shards[0].rule.Load()).Shape().Cells || fits() {
		return true
	}
	t.Sweep()
	return fits()
}

// rebuild replaces an array of a locked shard by one that holds its live keys,
// each under the rule that pick gives for its slot, and has room for extra.
func (t *Table) rebuild(c class, shard uint8, rule state.Rule, extra room, pick func(at int) state.Rule) *array {
	old := t.array(c, shard)
	if old == nil {
		a := t.newArray(c, rule, extra)
		t.publish(c, shard, a)
		return a
	}

	need := old.live
	if old.locked {
		need.spill = 0
		old.each(func(at int) { need.spill += old.sizeUnder(at, pick(at)).spill })
	}
	a := t.newArray(c, rule, need.plus(extra))
	// Set before any head says Moved, so that callers can always follow.
	old.next.Store(a)
	m := mover{table: t, from: old, to: a}
	old.each(func(at int) { m.move(at, pick(at)) })
	a.live = a.taken
	t.bytes.Add(a.weigh(a.live) - old.weigh(old.live))
	t.publish(c, shard, a)
	return a
}

// sizeUnder returns what a slot's key would use up under rule. Its cells never
// shrink, since a lowered log keeps the entries that still count.
func (a *array) sizeUnder(at int, rule state.Rule) room {
	size := a.size(at)
	if a.locked {
		size.spill = max(size.spill, rule.Shape().Cells)
	}
	return size
}

// mover carries keys from one array to the next while callers keep using them.
type mover struct {
	table    *Table
	from, to *array
	usage    []state.Entry
	tags     map[state.Rule]uint64
}

func (m *mover) move(src int, rule state.Rule) {
	from, to := m.from, m.to
	dst := to.vacancy(m.table.secret.rehash(from, src))
	copy(to.words[dst+lastWord:dst+to.keyEnd], from.words[src+lastWord:])
	if to.class == long {
		copy(to.placeLongKey(dst, len(from.longKey(src))), from.longKey(src))
	}
	if to.rules != nil {
		to.words[dst+to.keyEnd] = m.tag(rule)
	}
	to.take(dst, from.sizeUnder(src, rule))

	// A grant made during the copy fails the CAS, and the copy is made again.
	for moved := false; !moved; {
		s := from.hold(src)
		atomic.StoreUint64(&to.words[dst], m.copyState(s, to.state(dst).Cells, rule))
		moved = s.retire(state.Moved)
	}
}

func (m *mover) tag(rule state.Rule) uint64 {
	// Most arrays have few rules, and need no map.
	if len(m.to.rules.all()) < shared {
		return m.to.rules.tag(rule)
	}
	tag, ok := m.tags[rule]
	if !ok {
		if m.tags == nil {
			m.tags = map[state.Rule]uint64{}
		}
		tag = m.to.rules.tag(rule)
		m.tags[rule] = tag
	}
	return tag
}

// copyState fills cells with the state of the held slot s under rule, and
// returns its head.
func (m *mover) copyState(s Slot, cells []uint64, rule state.Rule) uint64 {
	old, oldRule := s.a.state(s.at), s.a.ruleAt(s.at)
	if oldRule == rule {
		for i := range old.Cells {
			cells[i] = atomic.LoadUint64(&old.Cells[i])
		}
		return s.seen
	}
	// The old rate holds up to this instant, and the new one from it.
	now := m.table.clock.Now()
	m.usage = oldRule.Export(old, s.seen, now, m.usage[:0])
	head := rule.Import(cells, now, m.usage)
	if s.a.locked {
		return s.seen
	}
	return head
}
