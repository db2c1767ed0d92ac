package freqcap

import (
	"fmt"
	"math"
	"time"
)

const (
	maxN      = 1000
	maxPer    = 366 * 24 * time.Hour
	maxCaps   = 4
	maxLevels = 8
	maxItems  = 1 << 24
)

// number stands for an item's id in records, at half the size. It lasts from catalogue to
// catalogue. 0 is no item.
type number uint32

// catalogue is the checked items. It is immutable.
type catalogue struct {
	index
	// By number. Counting reads only links, which are small so that they stay in the cache.
	links  []link
	items  []item
	levels int // the most
}

type link struct {
	parent number
	least  uint16 // the lowest N of its caps, or 0 with none
}

type item struct {
	id   uint64  // 0 if the number is of no item now
	keep seconds // how long an impression counts, here or above
	n    [maxCaps]uint16
	per  [maxCaps]seconds
}

// counts reports whether an impression still does, for any cap.
func (c *catalogue) counts(s stamp, now seconds) bool {
	keep := c.items[s.item()].keep
	return keep > 0 && within(s.at(), keep, now)
}

// checkItems returns each item's place, by id.
func checkItems(items []Item) (map[uint64]int, error) {
	if len(items) > maxItems {
		return nil, fmt.Errorf("there are %d items: the most is %d", len(items), maxItems)
	}
	places := make(map[uint64]int, len(items))
	for i, it := range items {
		if it.ID == 0 {
			return nil, fmt.Errorf("items[%d] has the id 0", i)
		}
		if _, repeated := places[it.ID]; repeated {
			return nil, fmt.Errorf("item %d is repeated", it.ID)
		}
		if err := checkCaps(it.Caps); err != nil {
			return nil, fmt.Errorf("item %d: %w", it.ID, err)
		}
		places[it.ID] = i
	}
	for _, it := range items {
		if err := checkAncestors(it, items, places); err != nil {
			return nil, err
		}
	}
	return places, nil
}

func checkCaps(caps []Cap) error {
	if len(caps) > maxCaps {
		return fmt.Errorf("it has %d caps: the most is %d", len(caps), maxCaps)
	}
	for _, c := range caps {
		if c.N < 1 || c.N > maxN {
			return fmt.Errorf("a cap's N must be from 1 to %d, got %d", maxN, c.N)
		}
		if c.Per < 0 || c.Per > maxPer || c.Per%time.Second != 0 {
			return fmt.Errorf("a cap's Per must be whole seconds up to 366 days, or 0 for a lifetime, got %v", c.Per)
		}
	}
	return nil
}

func checkAncestors(it Item, items []Item, places map[uint64]int) error {
	// A walk that is longer than the catalogue has met some item twice.
	levels, above := 1, it
	for ; above.Parent != 0 && levels <= len(items); levels++ {
		i, ok := places[above.Parent]
		if !ok {
			return fmt.Errorf("item %d has the parent %d, which is missing", above.ID, above.Parent)
		}
		above = items[i]
	}
	switch {
	case levels > len(items):
		return fmt.Errorf("item %d is in a cycle of parents", above.ID)
	case levels > maxLevels:
		return fmt.Errorf("item %d is at level %d: the most is %d", it.ID, levels, maxLevels)
	}
	return nil
}

// numbering gives ids their numbers.
type numbering struct {
	byID map[uint64]number
	gone []number // of removed items: records may still have them
	free []number
	last number
}

// keepOnly takes the numbers from the ids that are not listed. One that comes back gets
// another, or its history would depend on which users had been swept meanwhile.
func (n *numbering) keepOnly(listed map[uint64]int) {
	for id, own := range n.byID {
		if _, ok := listed[id]; !ok {
			delete(n.byID, id)
			n.gone = append(n.gone, own)
		}
	}
}

func (n *numbering) of(id uint64) number {
	if n.byID[id] != 0 {
		return n.byID[id]
	}
	if len(n.free) == 0 {
		n.last++
		n.free = append(n.free, n.last)
	}
	n.byID[id], n.free = n.free[len(n.free)-1], n.free[:len(n.free)-1]
	return n.byID[id]
}

// newCatalogue takes checked items.
func newCatalogue(items []Item, numbers *numbering) *catalogue {
	all := make([]number, len(items))
	for i, it := range items {
		all[i] = numbers.of(it.ID)
	}
	c := &catalogue{links: make([]link, numbers.last+1), items: make([]item, numbers.last+1)}
	for i, it := range items {
		l, own := &c.links[all[i]], &c.items[all[i]]
		own.id, l.parent = it.ID, numbers.byID[it.Parent]
		for j, limit := range it.Caps {
			own.n[j] = uint16(limit.N)
			own.per[j] = seconds(limit.Per / time.Second)
			if limit.Per == 0 {
				own.per[j] = forever
			}
			if j == 0 || own.n[j] < l.least {
				l.least = own.n[j]
			}
		}
	}
	entries := make([]entry, len(items))
	for i, own := range all {
		levels := 0
		for n := own; n != 0; n, levels = c.links[n].parent, levels+1 {
			per := &c.items[n].per
			c.items[own].keep = max(c.items[own].keep, per[0], per[1], per[2], per[3])
			if c.links[n].least > 0 {
				entries[i].addTag(n)
			}
		}
		entries[i].id, c.levels = items[i].ID, max(c.levels, levels)
	}
	c.index = newIndex(entries, all)
	return c
}

// seconds is a time or a span. Times count from 34 years before the Capper's origin.
type seconds uint32

const forever = math.MaxUint32

// within reports whether now is less than span after at, or before it.
func within(at, span, now seconds) bool { return uint64(at)+uint64(span) > uint64(now) }
