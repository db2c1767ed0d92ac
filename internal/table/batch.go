package table

import "github.com/weir/weir/internal/state"

// BatchSize is the most keys that Batch takes.
const BatchSize = 64

// Batch runs a brief op on each key in order. It reads the clock once, and its
// cache misses overlap.
func (t *Table) Batch(keys []Key, op state.Op, statuses []state.Status) {
	var slots [BatchSize]Slot
	for i := range keys {
		if a := t.array(keys[i].class, keys[i].shard); a != nil {
			a.head(a.home(keys[i].hash))
		}
	}
	for i := range keys {
		slots[i] = t.Find(&keys[i])
	}
	now := t.clock.Now()
	for i := range keys {
		status := state.Retry
		if slots[i].Present() {
			status = slots[i].Take(now, op).Status
		}
		// A repeated key lands here too: its first grant changed the head.
		if status == state.Retry {
			status = t.Do(&keys[i], op).Status
		}
		statuses[i] = status
	}
}
