package table

import (
	"math"
	"sync/atomic"
)

const (
	defaultMaxKeys  = 1 << 24
	defaultMaxBytes = min(2<<30, math.MaxInt/4)
)

// Bound limits the live words of one limit, in all shards together.
type Bound struct {
	maxKeys, maxBytes int64
	keys, bytes       atomic.Int64
}

// Init sets the most keys. 0 means 1<<24 keys or about 2 GiB.
func (b *Bound) Init(maxKeys int) {
	if b.maxKeys, b.maxBytes = defaultMaxKeys, defaultMaxBytes; maxKeys > 0 {
		b.maxKeys, b.maxBytes = int64(maxKeys), math.MaxInt64
	}
}

// Len returns the number of keys held.
func (b *Bound) Len() int { return int(b.keys.Load()) }

// Add counts keys and bytes that are not a Word's. A new key comes through Claim.
func (b *Bound) Add(keys, bytes int64) {
	if b.bytes.Add(bytes); keys != 0 {
		b.keys.Add(keys)
	}
}

// Max returns the most keys.
func (b *Bound) Max() int64 { return b.maxKeys }

// Heavy reports whether the keys hold all the memory that they may.
func (b *Bound) Heavy() bool { return b.bytes.Load() >= b.maxBytes }

// Crowded reports whether half of the bound is used.
func (b *Bound) Crowded() bool { return b.keys.Load() >= b.maxKeys/2 || b.bytes.Load() >= b.maxBytes/2 }

// Unbounded is the spare that lets every key in.
const Unbounded = math.MaxInt64

// Full reports whether a new key is refused, if spare more than the most may be held.
// The bound on memory stretches alike.
func (b *Bound) Full(spare int64) bool { return b.full(b.keys.Load(), spare) }

func (b *Bound) full(keys, spare int64) bool {
	over := b.bytes.Load() - b.maxBytes
	return keys-b.maxKeys >= spare || over >= 0 && over/(b.maxBytes/b.maxKeys+1) >= spare
}

// Claim counts a new key unless b is Full. Adding first and undoing an excess
// would turn away a key that another shard had just made room for.
func (b *Bound) Claim(spare int64) bool {
	for {
		keys := b.keys.Load()
		if b.full(keys, spare) {
			return false
		}
		if b.keys.CompareAndSwap(keys, keys+1) {
			return true
		}
	}
}

// The bytes that a word takes, with its share of the spare room.
const (
	slotBytes  = 12
	arenaBytes = 9
)

// Account is a Bound, as the words of one slot count against it.
type Account struct {
	*Bound
	keyBytes int64
}

// Account returns b for the words of s.
func (s Slot) Account(b *Bound) Account {
	return Account{b, int64(s.Array.keyWords)*slotBytes + s.LongKeyLen()}
}

// LongKeyLen returns the bytes that s's key has in the arena.
func (s Slot) LongKeyLen() int64 {
	if s.Array.class != long {
		return 0
	}
	return int64(Extent(s.Array.words[s.at-2]).Len())
}

// weigh estimates the bytes that a live word holds, with its key.
func (b Account) weigh(w *Word) int64 {
	size := b.keyBytes + int64(w.Rule.Width)*slotBytes
	if w.Rule.Grows {
		size += int64(w.extent().Len()) * arenaBytes
	}
	return size
}
