package table

import (
	"sync/atomic"
	"time"
)

// sweepInterval is how often a full table looks for idle keys.
const sweepInterval = int64(time.Second)

// bound limits the keys of all shards together.
type bound struct {
	maxKeys, maxBytes int64
	keys, bytes       atomic.Int64
	nextSweep         atomic.Int64
}

// Len returns the number of keys held.
func (b *bound) Len() int { return int(b.keys.Load()) }

func (b *bound) full() bool { return b.keys.Load() >= b.maxKeys || b.bytes.Load() >= b.maxBytes }

// claim counts a new key if there is room. Adding first and undoing an excess
// would turn away a key that another shard had just made room for.
func (b *bound) claim() bool {
	for {
		keys := b.keys.Load()
		if keys >= b.maxKeys || b.bytes.Load() >= b.maxBytes {
			return false
		}
		if b.keys.CompareAndSwap(keys, keys+1) {
			return true
		}
	}
}

// forget accounts for keys that were dropped from a.
func (b *bound) forget(a *array, size room) {
	a.live = a.live.minus(size)
	b.keys.Add(-int64(size.slots))
	b.bytes.Add(-a.weigh(size))
}

// The bytes that a word takes, with its share of the spare room.
const (
	slotBytes  = 12
	spillBytes = 9
)

// weigh estimates the bytes that keys hold.
func (a *array) weigh(size room) int64 {
	return int64(size.slots)*int64(a.stride)*slotBytes + int64(size.text) + int64(size.spill)*spillBytes
}
