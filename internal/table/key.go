package table

import (
	"encoding/binary"
	"hash/maphash"
	"math/bits"
	"math/rand/v2"

	"github.com/cespare/xxhash/v2"

	"github.com/weir/weir/internal/view"
)

// A class is a set of key lengths that share a slot layout. Class 2w holds keys
// of exactly w words. Class 2w-1 holds shorter ones, which leave the last byte
// of the last word free for their length.
type class uint8

const (
	maxInline = 64
	// long keys are kept in the arena, at the price of a second cache miss.
	long    class = 0
	classes       = maxInline/4 + 1
)

// keyWords returns how many words a slot has for its key.
func (c class) keyWords() int {
	if c == long {
		return 2 // its hash, and where it is
	}
	return int(c+1) / 2
}

// Key is a hashed key, for use with the Table that made it. It refers to the
// caller's bytes, which the table copies only when it inserts them. It is four
// words, the most that the compiler keeps in registers.
type Key struct {
	data  string
	last  uint64 // the last word, or a long key's hash: the first thing compared
	route uint64 // | hash: 32 bits | unused | class: 8 bits | shard: 8 bits |
}

const hashBits = 1<<64 - 1<<32

// Hash returns the secret hash that places k.
func (k Key) Hash() uint32 { return uint32(k.route >> 32) }

// Shard returns the number of k's shard.
func (k Key) Shard() uint8 { return uint8(k.route) }

func (k Key) class() class { return class(k.route >> 8) }

// secret keys the hash that places a key within its array. With a factor of 0,
// every key hashes alike.
type secret struct {
	start, factor uint64
	seed          maphash.Seed
}

func newSecret() secret {
	return secret{start: rand.Uint64(), factor: rand.Uint64() | 1<<63 | 1, seed: maphash.MakeSeed()}
}

func fold(a, b uint64) uint64 {
	hi, lo := bits.Mul64(a, b)
	return hi ^ lo
}

func (s *secret) absorb(h, word uint64) uint64 { return fold(h^word, s.factor) }

// finish spreads the hash well even if the random factor is a poor one.
func finish(h uint64) uint64 { return fold(h, 0x9e3779b97f4a7c15) }

// halfWord returns the 4 bytes of s that end at i.
func halfWord(s string, i int) uint64 { return uint64(binary.LittleEndian.Uint32([]byte(s[i-4 : i]))) }

// Key hashes data, which must be shorter than 16 MiB if it is to be inserted. One
// hash gives a short key both its shard and its place.
func (t *Table) Key(data string) Key {
	n := len(data)
	var last uint64
	switch {
	case n > maxInline:
		return t.longKey(data)
	case n >= 8:
		last = tail(data)
	case n >= 4:
		last = halfWord(data, 4) | halfWord(data, n)<<(uint(n)&3*8)
	default:
		for i := range n {
			last |= uint64(data[i]) << (i * 8)
		}
	}
	last = withLength(last, n)
	h := t.secret.absorb(t.secret.start, last)
	for i := 8; i < n; i += 8 {
		h = t.secret.absorb(h, view.Word(data, i))
	}
	return Key{data, last, t.route(h, n)}
}

// tail returns the bytes in the last word of a key that has at least 8.
func tail(data string) uint64 { return view.Word(data, len(data)) >> (uint(-len(data)) & 7 * 8) }

// withLength marks the last word of a key of n bytes, if the key does not fill it.
func withLength(last uint64, n int) uint64 { return last | uint64(n&7)<<56 }

// route returns Key.route for a short key of n bytes, all of which h has absorbed.
func (t *Table) route(h uint64, n int) uint64 {
	c := uint64(max((n+7)>>3+n>>3, 1))
	return finish(h)&(hashBits|t.shardMask) | c<<8
}

func (t *Table) longKey(data string) Key {
	h := t.secret.absorb(t.secret.start, maphash.String(t.secret.seed, data))
	return Key{data, h, finish(h)&hashBits | uint64(long)<<8 | xxhash.Sum64String(data)&t.shardMask}
}

// rehash returns the hash of the key in a slot.
func (s *secret) rehash(a *Array, at int) uint32 {
	if a.class == long {
		return uint32(finish(a.words[at-1]) >> 32)
	}
	h := s.start
	for i := at - 1; i >= at-int(a.keyWords); i-- {
		h = s.absorb(h, a.words[i])
	}
	return uint32(finish(h) >> 32)
}

// hasBody reports whether a slot whose last word is data's holds the rest of it.
func (a *Array) hasBody(at int, data string) bool {
	for i := 8; i < len(data); i += 8 {
		at--
		if a.words[at-1] != view.Word(data, i) {
			return false
		}
	}
	return true
}

// longKey returns the key of a slot of the long class.
func (a *Array) longKey(at int) []byte {
	e := Extent(a.words[at-2])
	return view.Bytes(a.At(e.Place()))[:e.Len()]
}

// putKey writes k into an empty slot.
func (a *Array) putKey(at int, k Key) {
	a.words[at-1] = k.last
	if a.class == long {
		a.words[at-2] = uint64(NewExtent(a.Alloc((len(k.data)+7)/8), len(k.data)))
		copy(a.longKey(at), k.data)
		return
	}
	for i := 1; i < int(a.keyWords); i++ {
		a.words[at-1-i] = view.Word(k.data, i*8)
	}
}

// AppendKey appends the slot's key to b.
func (s Slot) AppendKey(b []byte) []byte {
	a := s.Array
	if a.class == long {
		return append(b, a.longKey(s.at)...)
	}
	for i := 1; i < int(a.keyWords); i++ {
		b = binary.LittleEndian.AppendUint64(b, a.words[s.at-1-i])
	}
	last := a.words[s.at-1]
	b = binary.LittleEndian.AppendUint64(b, last)
	if a.class%2 == 1 {
		b = b[:len(b)-8+int(last>>56)]
	}
	return b
}
