package freqcap

import (
	"cmp"
	"slices"

	"github.com/weir/weir/internal/table"
)

const (
	// spareAbsent is how many absent items are not worth a pass over the users.
	spareAbsent = 1024
	// lateRecords is how long an item is kept after it was retired, for impressions still on their way.
	lateRecords = 24 * 60 * 60
)

func (u *users) update(items []Item) error {
	places, err := checkItems(items, u.retention)
	if err != nil {
		return err
	}
	for _, it := range items {
		if err := checkAncestors(it, items, places); err != nil {
			return err
		}
	}
	shape := make(tree, len(items))
	if err := shape.put(items); err != nil {
		return err
	}
	u.updating.Lock()
	defer u.updating.Unlock()
	u.editor.replace(items, shape, u.second(u.clock.Exact()))
	u.publish()
	u.collectIfDue()
	return nil
}

func (u *users) put(items []Item) error {
	if _, err := checkItems(items, u.retention); err != nil {
		return err
	}
	u.updating.Lock()
	defer u.updating.Unlock()
	if err := u.editor.put(items); err != nil {
		return err
	}
	u.publish()
	return nil
}

func (u *users) retire(ids []uint64) error {
	u.updating.Lock()
	defer u.updating.Unlock()
	if err := u.editor.retire(ids, u.second(u.clock.Exact())); err != nil {
		return err
	}
	u.publish()
	u.collectIfDue()
	return nil
}

// publish is where a change takes effect. It comes after all the change's writes, or a reader
// would have the new version and still meet an old state.
func (u *users) publish() { u.catalogue.Store(u.editor.latest) }

func (u *users) sweep() {
	u.updating.Lock()
	defer u.updating.Unlock()
	if !u.collect() {
		u.table.Sweep()
	}
}

func (u *users) collectIfDue() {
	if u.editor.absent() > 2*u.absentKept+len(u.editor.tree)+spareAbsent {
		u.collect()
	}
}

// collect drops the absent items that nothing needs, and reports whether there were any. If so,
// it has swept the users. The caller holds u.updating.
func (u *users) collect() bool {
	e := &u.editor
	unused := u.unusedItems()
	u.absentKept = e.absent() - len(unused)
	if len(unused) == 0 {
		return false
	}
	e.drop(unused)
	u.publish()
	// After it, no record has a dropped number. If one were used again before, its old
	// impressions would count for the new item.
	u.table.Sweep()
	e.free = append(e.free, unused...)
	return true
}

// unusedItems returns the absent items that have no impression that counts, on them or below them.
//
// None can gain one behind the pass. A Take or Record that saw the item listed holds its shard's
// lock until it has written, and a Record that sees it absent waits for u.updating.
func (u *users) unusedItems() []number {
	if u.editor.absent() == 0 {
		return nil
	}
	c := u.editor.latest
	now := u.second(u.clock.Exact())
	needed := make([]bool, len(c.items))
	need := func(n number) {
		for ; n != 0 && !needed[n]; n = c.link(n).parent() {
			needed[n] = true
		}
	}
	for sh := range u.table.EachShard {
		for _, slot := range slotsOf(nil, sh) {
			for _, s := range u.retained(recordOf(slot), now) {
				if !needed[s.item()] && c.counts(s, now) {
					need(s.item())
				}
			}
		}
	}
	var unused []number
	for n := range number(len(c.items)) {
		if !needed[n] && c.item(n).absent() {
			unused = append(unused, n)
		}
	}
	// The last to be retired stay for a while, but only so many.
	slices.SortFunc(unused, func(a, b number) int { return cmp.Compare(c.item(b).left, c.item(a).left) })
	for _, n := range unused[:min(len(unused), len(u.editor.tree)+spareAbsent/4)] {
		if within(c.item(n).left, lateRecords, now) {
			need(n)
		}
	}
	return slices.DeleteFunc(unused, func(n number) bool { return needed[n] })
}

// slotsOf appends the slots of a locked shard.
func slotsOf(slots []table.Slot, sh *table.Shard) []table.Slot {
	for a := range sh.Arrays() {
		slots = slices.AppendSeq(slots, a.Slots())
	}
	return slots
}
