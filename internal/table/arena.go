package table

import "sync/atomic"

// arena holds what does not fit an array's slots. It never moves or reuses words, so
// that a stalled caller's CAS can only land on what it read. A rebuild starts a new one.
type arena struct {
	// A chunk is set before any Place in it is published.
	chunks atomic.Pointer[[][]uint64]

	// Guarded by the shard's lock.
	count        int   // of chunks
	open         Place // the next free word
	left         int   // after open, in its chunk
	used, litter int   // words given out, and those of them that are needed no more
	expected     int   // words that are known to be coming
}

// Place is where some words of an arena start. It is never 0.
//
//	| chunk, from 1 | offset: 24 bits |
type Place uint64

// PlaceBits is the most bits in a Place.
const PlaceBits = 36

const (
	offsetBits = 24
	minChunk   = 16
	minChunks  = 16
	// An array with less litter than this is not worth a rebuild.
	minLitter = 4096
)

// Alloc returns n words, zeroed, for an n under 1<<24. The shard must be locked.
func (r *arena) Alloc(n int) Place {
	size := min(max(r.used/8, r.expected-r.used, minChunk), 1<<offsetBits-1)
	r.used += n
	if n > r.left && n > size/4 {
		return r.addChunk(n)
	}
	if n > r.left {
		r.open = r.addChunk(size)
		r.left = size
	}
	at := r.open
	r.open += Place(n)
	r.left -= n
	return at
}

func (r *arena) addChunk(size int) Place {
	chunks := r.chunks.Load()
	r.count++
	if chunks == nil || r.count == len(*chunks) {
		more := make([][]uint64, max(2*r.count, minChunks))
		if chunks != nil {
			copy(more, *chunks)
		}
		chunks = &more
		r.chunks.Store(chunks)
	}
	(*chunks)[r.count] = make([]uint64, size)
	return Place(r.count) << offsetBits
}

// At returns the words from p to the end of its chunk.
func (r *arena) At(p Place) []uint64 {
	return (*r.chunks.Load())[p>>offsetBits][p&(1<<offsetBits-1):]
}

// Litter counts n words that only a rebuild can give back. The shard must be locked.
func (r *arena) Litter(n int) { r.litter += n }

func (a *Array) littered() bool { return a.litter > max((len(a.words)+a.used)/8, minLitter) }

// Extent is a Place and a length, in one word.
type Extent uint64

// NewExtent joins p and a length under 1<<24.
func NewExtent(p Place, length int) Extent { return Extent(p)<<offsetBits | Extent(length) }

// Place returns where e starts.
func (e Extent) Place() Place { return Place(e >> offsetBits) }

// Len returns e's length.
func (e Extent) Len() int { return int(e & (1<<offsetBits - 1)) }
