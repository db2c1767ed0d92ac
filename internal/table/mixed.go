package table

import (
	"slices"
	"strings"
	"sync/atomic"

	"github.com/weir/weir/internal/state"
)

// In a mixed table each key has a rule of its own, from one family, and its slot
// has a word that says which. That word never changes: a key gets another rule by
// a rebuild. So a caller that finds a key always judges it by the rule that its
// state was written under, however out of date the caller's own idea of it is.

// Placement is what a mixed table's owner wants for a key.
type Placement struct {
	// Rule is nil if the key does not belong in the table. It is then not
	// inserted, and if it is present it stays as it is, unless Drop is set.
	Rule state.Rule
	Drop bool
	// Pinned keys are inserted even past the bound.
	Pinned bool
}

// rules are those of one array's keys. Readers may lag behind appends, but a
// slot is published only after its rule.
type rules struct{ list atomic.Pointer[[]state.Rule] }

// shared is how many rules are searched before one is added again. The rules of
// many keys come early, and a rebuild merges any that were repeated.
const shared = 16

func (r *rules) all() []state.Rule {
	if list := r.list.Load(); list != nil {
		return *list
	}
	return nil
}

func (r *rules) add(rule state.Rule) uint64 {
	list := append(r.all(), rule)
	r.list.Store(&list)
	return uint64(len(list) - 1)
}

func (r *rules) tag(rule state.Rule) uint64 {
	list := r.all()
	if i := slices.Index(list[:min(len(list), shared)], rule); i >= 0 {
		return uint64(i)
	}
	return r.add(rule)
}

// ruleAt returns the rule of a slot's key.
func (a *array) ruleAt(at int) state.Rule {
	if a.rules == nil {
		return a.rule
	}
	return (*a.rules.list.Load())[a.words[at+a.keyEnd]]
}

// DoAs is Do for a mixed table. p is the caller's idea of k's placement, which
// spares asking the owner unless k is inserted.
func (t *Table) DoAs(k Key, p Placement, op state.Op) (out state.Outcome, receipt state.Receipt) {
	for out.Status = state.Retry; out.Status == state.Retry; {
		if s := t.Find(k); s.Present() {
			out, receipt = s.Take(t.clock.Now(), op)
		} else {
			out, receipt = t.unused(k, p, op)
		}
	}
	return out, receipt
}

// placement asks the owner about k. The shard must be locked: an owner that
// changes its mind and then calls Reassign either is heard here or finds k.
func (t *Table) placement(k Key) Placement { return t.assign(strings.Clone(k.data)) }

// Reassign asks the owner again about each key that starts with prefix, and
// converts or drops those that it answers differently for.
func (t *Table) Reassign(prefix string) {
	var key []byte
	t.eachArray(func(shard uint8, a *array) {
		changes := map[int]state.Rule{}
		a.each(func(at int) {
			if key = a.appendKey(key[:0], at); len(key) >= len(prefix) && string(key[:len(prefix)]) == prefix {
				t.review(a, at, t.assign(string(key)), changes)
			}
		})
		t.convert(shard, a, changes)
	})
}

// ReassignKey is Reassign for one key.
func (t *Table) ReassignKey(k Key) {
	t.shards[k.shard()].locked(func() {
		if s := t.Find(k); s.Present() {
			changes := map[int]state.Rule{}
			t.review(s.a, s.at, t.placement(k), changes)
			t.convert(k.shard(), s.a, changes)
		}
	})
}

func (t *Table) review(a *array, at int, p Placement, changes map[int]state.Rule) {
	switch {
	case p.Drop:
		t.drop(a, at)
	case p.Rule != nil && p.Rule != a.ruleAt(at):
		changes[at] = p.Rule
	}
}

func (t *Table) convert(shard uint8, a *array, changes map[int]state.Rule) {
	if len(changes) == 0 {
		return
	}
	t.rebuild(a.class, shard, a.rule, room{}, func(at int) state.Rule {
		if rule, ok := changes[at]; ok {
			return rule
		}
		return a.ruleAt(at)
	})
}
