package freqcap

import (
	"cmp"
	"slices"
	"sync/atomic"
)

// editor makes each catalogue from the one before. One goroutine uses it at a time.
type editor struct {
	latest *catalogue // has every change so far, and is published once a call has made them all
	tree   tree
	byID   map[uint64]number // listed and absent items
	free   []number
	last   number

	changesLeft int  // before the store is replaced, to drop its earlier states
	indexFull   bool // the index lacks an id, so the store must be replaced before it is published
}

// spareChanges is how many changes the smallest store takes.
const spareChanges = 256

func (e *editor) init() {
	e.byID = map[uint64]number{}
	e.build(make([]item, 1), 0)
}

// absent returns how many items are.
func (e *editor) absent() int { return len(e.byID) - len(e.tree) }

// numberOf gives id a number, if it has none.
func (e *editor) numberOf(id uint64) number {
	if n := e.byID[id]; n != 0 || id == 0 {
		return n
	}
	if len(e.free) == 0 {
		e.last++
		e.free = append(e.free, e.last)
	}
	e.byID[id] = e.free[len(e.free)-1]
	e.free = e.free[:len(e.free)-1]
	return e.byID[id]
}

// copyItems returns the latest states, by number.
func (e *editor) copyItems() []item {
	items := make([]item, e.last+1)
	for n := range min(len(items), len(e.latest.items)) {
		items[n] = *e.latest.item(number(n))
	}
	return items
}

// build starts a new store, with room for at least so many more items. It keeps items.
func (e *editor) build(items []item, room int) {
	e.changesLeft = min(len(e.byID)/2+spareChanges, 1<<versionBits-1)
	e.indexFull = false
	size := len(items) + len(e.byID)/4 + spareChanges + room
	c := &catalogue{store: &store{links: make([]atomic.Uint64, size), items: make([]atomic.Pointer[item], size)}}
	members := make([]member, 0, len(e.byID))
	for n := range items {
		it := &items[n]
		it.version = 0
		it.before = nil
		it.movedIn = nil
		if it.listed() {
			var level int
			it.tags, level = tagsAndLevel(items, number(n))
			c.levels = max(c.levels, level)
		}
		if it.id != 0 {
			members = append(members, member{it.id, number(n), it.label()})
		}
		c.items[n].Store(it)
		c.links[n].Store(uint64(it.link()))
	}
	for n := len(items); n < size; n++ {
		c.items[n].Store(&items[0])
	}
	c.index = newIndex(members)
	e.latest = c
}

func tagsAndLevel(items []item, n number) (tagSet, int) {
	if n == 0 {
		return 0, 0
	}
	above, level := tagsAndLevel(items, items[n].parent)
	return above.child(n), level + 1
}

// replace lists exactly the checked items, and retires the others.
func (e *editor) replace(listed []Item, shape tree, now seconds) {
	e.tree = shape
	for _, it := range listed {
		e.numberOf(it.ID)
	}
	items := e.copyItems()
	for n := range items {
		if items[n].listed() {
			items[n] = items[n].retired(now)
		}
	}
	for _, it := range listed {
		items[e.byID[it.ID]] = newItem(it, e.byID[it.Parent])
	}
	e.build(items, 0)
}

// begin starts the next version, which adds up to so many items.
func (e *editor) begin(room int) {
	if e.changesLeft <= 0 || int(e.last)+room-len(e.free) >= len(e.latest.items) {
		e.build(e.copyItems(), room)
	}
	e.changesLeft--
	next := *e.latest
	next.version++
	// This comes before the version's first label. So a Filter that has loaded such a label also
	// sees this, and does not take the label for one of its own version.
	next.begun.Store(uint32(next.version))
	e.latest = &next
}

func (e *editor) finish() {
	if e.indexFull {
		e.build(e.copyItems(), 0)
	}
}

// write gives n a new state in the version that has begun. Readers do not use it until that
// version is published. The order of the three stores does not matter: each has the version, and
// the earlier state can be reached both before and after the first.
func (e *editor) write(n number, it item) {
	c := e.latest
	it.version = c.version
	it.before = c.item(n)
	c.items[n].Store(&it)
	c.links[n].Store(uint64(it.link()))
	e.indexFull = e.indexFull || !c.set(member{it.id, n, it.label()})
	e.changesLeft--
}

// put adds or changes items that have been checked one by one.
func (e *editor) put(items []Item) error {
	if err := e.tree.put(items); err != nil {
		return err
	}
	// Parents come first, so that all that is above an item is as it will stay.
	items = slices.Clone(items)
	slices.SortFunc(items, func(a, b Item) int { return cmp.Compare(e.tree[a.ID].level(), e.tree[b.ID].level()) })
	e.begin(len(items))
	for _, it := range items {
		e.putOne(it)
	}
	e.finish()
	return nil
}

func (e *editor) putOne(from Item) {
	c := e.latest
	shape := e.tree[from.ID]
	c.levels = max(c.levels, shape.parent.level()+shape.height())
	n := e.numberOf(from.ID)
	old := c.item(n)
	it := newItem(from, e.byID[from.Parent])
	if !old.listed() {
		it.tags = c.item(it.parent).tags.child(n)
		e.write(n, it)
		return
	}
	it.tags = old.tags
	it.movedIn = old.movedIn
	e.write(n, it)
	if it.parent == old.parent {
		return
	}
	for above := it.parent; above != 0; above = c.item(above).parent {
		ancestor := *c.item(above)
		ancestor.movedIn = ancestor.movedIn.withTagsOf(old)
		e.write(above, ancestor)
	}
}

func (e *editor) retire(ids []uint64, now seconds) error {
	if err := e.tree.remove(ids); err != nil {
		return err
	}
	e.begin(0)
	for _, id := range ids {
		n := e.byID[id]
		if it := e.latest.item(n); it.listed() {
			e.write(n, it.retired(now))
		}
	}
	e.finish()
	return nil
}

// drop takes items out. Their numbers are not free until no record has them.
func (e *editor) drop(numbers []number) {
	items := e.copyItems()
	for _, n := range numbers {
		delete(e.byID, items[n].id)
		items[n] = item{}
	}
	e.build(items, 0)
}
