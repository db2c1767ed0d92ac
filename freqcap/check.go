package freqcap

import (
	"fmt"
	"time"
)

const (
	maxN      = 1000
	maxPer    = 366 * 24 * time.Hour
	maxCaps   = 4
	maxLevels = 8
	maxItems  = 1 << 24
)

// checkItems checks each item by itself, and returns each item's place, by id.
func checkItems(items []Item, retention seconds) (map[uint64]int, error) {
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
		if err := checkCaps(it.Caps, retention); err != nil {
			return nil, fmt.Errorf("item %d: %w", it.ID, err)
		}
		places[it.ID] = i
	}
	return places, nil
}

func checkCaps(caps []Cap, retention seconds) error {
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
		if kept := time.Duration(retention) * time.Second; c.Per > kept {
			return fmt.Errorf("a cap's Per is %v, but WithRetention forgets a user after %v", c.Per, kept)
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
