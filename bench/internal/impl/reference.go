package impl

import (
	"math/bits"
	"sync/atomic"
	"time"

	"github.com/cespare/xxhash/v2"
	"github.com/puzpuzpuz/xsync/v3"
	"github.com/weir/weir"
)

// bucket is a token bucket on one word: the nanosecond at which it is full again.
type bucket struct {
	noClose
	start       time.Time
	unit, burst int64
}

func newBucket(limit weir.Limit) bucket {
	unit := int64(limit.Period()) / limit.N()
	return bucket{start: time.Now(), unit: unit, burst: unit * limit.Burst()}
}

func (b *bucket) take(word *atomic.Int64) bool {
	now := int64(time.Since(b.start))
	for {
		old := word.Load()
		next := max(old, now) + b.unit
		if next-now > b.burst {
			return false
		}
		if word.CompareAndSwap(old, next) {
			return true
		}
	}
}

// Obvious is 256 xsync maps, chosen by xxhash, of one word a key.
func Obvious() Impl[string] {
	return Impl[string]{"obvious", func(limit weir.Limit, _ int) Limiter[string] {
		o := &obvious{bucket: newBucket(limit)}
		for i := range o.shards {
			o.shards[i] = xsync.NewMapOf[string, *atomic.Int64]()
		}
		return o
	}}
}

type obvious struct {
	bucket
	shards [256]*xsync.MapOf[string, *atomic.Int64]
}

func (o *obvious) Allow(key string) bool {
	shard := o.shards[uint8(xxhash.Sum64String(key))]
	word, ok := shard.Load(key)
	if !ok {
		word, _ = shard.LoadOrStore(key, new(atomic.Int64))
	}
	return o.take(word)
}

// Floor is the clock, xxhash and one CAS, on a flat array of 32 bytes a key. It
// is a yardstick and not a limiter: it keeps no keys, so those that collide
// share an allowance, and Fill fails under Denying.
func Floor() Impl[string] {
	return Impl[string]{"floor", func(limit weir.Limit, keys int) Limiter[string] {
		return &floor{newBucket(limit), make([]floorSlot, keys)}
	}}
}

type floorSlot struct {
	word atomic.Int64
	_    [24]byte
}

type floor struct {
	bucket
	slots []floorSlot
}

func (f *floor) Allow(key string) bool {
	i, _ := bits.Mul64(xxhash.Sum64String(key), uint64(len(f.slots)))
	return f.take(&f.slots[i].word)
}
