package freqcap

import "fmt"

// tree is the shape of the listed items. It checks a change without visiting the items below
// those that change. Only the catalogue's writer uses it.
type tree map[uint64]*node

type node struct {
	parent *node
	below  [maxLevels]int32 // how many items are so many levels below it; [0] is itself
}

func newNode() *node { return &node{below: [maxLevels]int32{1}} }

// level is 1 at the top, and 0 for nil.
func (n *node) level() (level int) {
	for ; n != nil; n = n.parent {
		level++
	}
	return level
}

// height is how many levels n and the items below it take.
func (n *node) height() int {
	height := maxLevels
	for n.below[height-1] == 0 {
		height--
	}
	return height
}

// moveTo gives n another parent, or none.
func (n *node) moveTo(parent *node) {
	n.addToAncestors(-1)
	n.parent = parent
	n.addToAncestors(1)
}

func (n *node) addToAncestors(sign int32) {
	distance := 1
	for above := n.parent; above != nil; above = above.parent {
		for i, count := range n.below[:maxLevels-distance] {
			above.below[distance+i] += sign * count
		}
		distance++
	}
}

// put adds or moves items that are not repeated. After an error nothing has changed.
func (t tree) put(items []Item) error {
	// All are detached first, so that no step is refused for a shape that a later step ends.
	parents := make([]*node, len(items))
	var added []uint64
	for i, it := range items {
		if t[it.ID] == nil {
			t[it.ID] = newNode()
			added = append(added, it.ID)
		}
		parents[i] = t[it.ID].parent
		t[it.ID].moveTo(nil)
	}
	err := t.attach(items)
	if err == nil {
		return nil
	}
	for _, it := range items {
		t[it.ID].moveTo(nil)
	}
	for i, it := range items {
		t[it.ID].moveTo(parents[i])
	}
	for _, id := range added {
		delete(t, id)
	}
	return err
}

func (t tree) attach(items []Item) error {
	if len(t) > maxItems {
		return fmt.Errorf("there would be %d items: the most is %d", len(t), maxItems)
	}
	for _, it := range items {
		own, parent := t[it.ID], t[it.Parent]
		if parent == nil && it.Parent != 0 {
			return fmt.Errorf("item %d has the parent %d, which is missing", it.ID, it.Parent)
		}
		for above := parent; above != nil; above = above.parent {
			if above == own {
				return fmt.Errorf("item %d is in a cycle of parents", it.ID)
			}
		}
		if deepest := parent.level() + own.height(); deepest > maxLevels {
			return fmt.Errorf("item %d or one below it is at level %d: the most is %d", it.ID, deepest, maxLevels)
		}
		own.moveTo(parent)
	}
	return nil
}

// remove takes out those of ids that are listed. After an error nothing has changed.
func (t tree) remove(ids []uint64) error {
	parents := map[*node]*node{}
	for _, id := range ids {
		if own := t[id]; own != nil && own.parent != nil {
			parents[own] = own.parent
			own.moveTo(nil)
		}
	}
	for _, id := range ids {
		if own := t[id]; own != nil && own.below[1] > 0 {
			err := fmt.Errorf("item %d is the parent of %d listed items: retire them with it, or move them", id, own.below[1])
			for child, parent := range parents {
				child.moveTo(parent)
			}
			return err
		}
	}
	for _, id := range ids {
		delete(t, id)
	}
	return nil
}
