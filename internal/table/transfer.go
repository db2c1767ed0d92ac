package table

import "github.com/weir/weir/internal/state"

// Export calls each with every key that has usage, and pause between shards. each
// runs under the shard's lock, which holds up inserts but no present key, and
// must not keep its slices. An error from pause ends the walk.
func (t *Table) Export(each func(key []byte, rule state.Rule, usage []state.Entry), pause func() error) error {
	var key []byte
	var usage []state.Entry
	visit := func(_ uint8, a *array) {
		a.each(func(at int) {
			rule := a.ruleAt(at)
			for whole := false; !whole; {
				s := a.hold(at)
				usage = rule.Export(a.state(at), s.seen, t.clock.Now(), usage[:0])
				whole = s.release()
			}
			if len(usage) > 0 {
				key = a.appendKey(key[:0], at)
				each(key, rule, usage)
			}
		})
	}
	for i := range t.shards {
		t.shards[i].locked(func() { t.eachArrayOf(uint8(i), visit) })
		if err := pause(); err != nil {
			return err
		}
	}
	return nil
}

// Census counts the keys that are about to be imported.
type Census struct{ need [maxShards][classes]room }

// Add counts k.
func (c *Census) Add(k Key) {
	need := &c.need[k.shard()][k.class()]
	*need = need.plus(room{slots: 1, text: k.textSize()})
}

// Reserve makes room in an empty table for the keys of c, which spares Import its
// rebuilds. It does nothing under a locked rule, whose states vary in size.
func (t *Table) Reserve(c *Census) {
	const pageWords = 4096 / 8
	for i := range t.shards {
		rule := *t.shards[i].rule.Load()
		for cl, need := range c.need[i] {
			if need.slots == 0 || rule.Shape().Locked {
				continue
			}
			t.shards[i].locked(func() {
				a := t.rebuild(class(cl), uint8(i), rule, need, nil)
				// A probe reads before it writes, which would fault each new page twice.
				for at := 0; at < len(a.words); at += pageWords {
					a.words[at] = 0
				}
			})
		}
	}
}

// Trim sweeps only the arrays that are much larger than their keys need.
func (t *Table) Trim() {
	t.eachArray(func(shard uint8, a *array) {
		if slots, _ := sizeFor(a.live.slots, a.stride); a.live.slots == 0 || uint64(slots)*4 < a.slots*3 {
			t.sweep(shard, a)
		}
	})
}

// Import inserts k with this usage, even past the bound, and reports whether k
// was absent. A locked rule's state gets at least cells cells. Arrays grow in
// large steps here, so follow the last Import with a Trim.
func (t *Table) Import(k Key, rule state.Rule, cells int, now int64, usage []state.Entry) bool {
	sh := &t.shards[k.shard()]
	sh.mu.Lock()
	defer sh.mu.Unlock()
	s := t.Find(k)
	if s.Present() {
		return false
	}
	need := needs(k, rule)
	if rule.Shape().Locked {
		need.spill = max(need.spill, cells)
	}
	if s.a != nil && (s.seen == state.Dropped || !s.a.fits(need)) {
		t.rebuild(k.class(), k.shard(), s.a.rule, need.plus(s.a.live).plus(s.a.live), s.a.ruleAt)
		s = t.Find(k)
	}
	t.keys.Add(1)
	t.start(sh, t.makeRoom(k, s, rule, need), now, usage)
	return true
}
