package table

import (
	"encoding/binary"
	"hash/maphash"
	"math/bits"
	"math/rand/v2"

	"github.com/cespare/xxhash/v2"
)

// A class is a set of key lengths that share a slot layout. Class 2w holds keys
// of exactly w words. Class 2w-1 holds shorter ones, which leave the last byte
// of the last word free for their length.
type class uint8

const (
	maxInline = 64
	// long keys are kept beside the array, at the price of a second cache miss.
	long    class = 0
	classes       = maxInline/4 + 1
)

// bodyWords returns how many words a slot has for its key besides the last.
func (c class) bodyWords() int {
	if c == long {
		return 1 // where the key is
	}
	return int(c-1) / 2
}

// Key is a hashed key, for use with the Table that made it. It refers to the
// caller's bytes, which the table copies only when it inserts them.
type Key struct {
	data  []byte
	last  uint64 // the last word, or a long key's hash: the first thing compared
	hash  uint64
	class class
	shard uint8
}

// Len returns the key's length in bytes.
func (k *Key) Len() int { return len(k.data) }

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

// finish spreads the top bits well even if the random factor is a poor one.
func finish(h uint64) uint64 { return fold(h, 0x9e3779b97f4a7c15) * 0xd6e8feb86659fd93 }

// Key hashes data, which must be shorter than 64 KiB if it is to be inserted.
func (t *Table) Key(data []byte) Key {
	n := len(data)
	shard := uint8(xxhash.Sum64(data)) & t.shardMask
	var last uint64
	switch {
	case n > maxInline:
		hash := finish(t.secret.absorb(t.secret.start, maphash.Bytes(t.secret.seed, data)))
		return Key{data: data, last: hash, hash: hash, class: long, shard: shard}
	case n >= 8:
		last = binary.LittleEndian.Uint64(data[n-8:]) >> (uint(-n) & 7 * 8)
	case n >= 4:
		last = uint64(binary.LittleEndian.Uint32(data)) | uint64(binary.LittleEndian.Uint32(data[n-4:]))<<(uint(n-4)*8)
	default:
		for i, b := range data {
			last |= uint64(b) << (i * 8)
		}
	}
	last |= uint64(n&7) << 56
	h := t.secret.absorb(t.secret.start, last)
	for rest := data; len(rest) > 8; rest = rest[8:] {
		h = t.secret.absorb(h, binary.LittleEndian.Uint64(rest))
	}
	c := class(max((n+7)>>3+n>>3, 1))
	return Key{data: data, last: last, hash: finish(h), class: c, shard: shard}
}

// rehash returns the hash of the key in a slot.
func (s *secret) rehash(a *array, at int) uint64 {
	if a.class == long {
		return a.words[at+lastWord]
	}
	h := s.start
	for _, word := range a.words[at+lastWord : at+a.keyEnd] {
		h = s.absorb(h, word)
	}
	return finish(h)
}

// matches reports whether a slot whose last word is k's holds k.
func (a *array) matches(at int, k *Key) bool {
	if a.class == long {
		return string(a.longKey(at)) == string(k.data)
	}
	at += bodyWord
	for rest := k.data; len(rest) > 8; rest = rest[8:] {
		if a.words[at] != binary.LittleEndian.Uint64(rest) {
			return false
		}
		at++
	}
	return true
}

// longKey returns a slot's key from the text arena, or nil for an inline key.
func (a *array) longKey(at int) []byte {
	if a.class != long {
		return nil
	}
	from, to := extent(a.words[at+bodyWord]).bounds()
	return a.text[from:to]
}

func (a *array) putLongKey(at int, data []byte) {
	a.words[at+bodyWord] = uint64(newExtent(a.taken.text, len(data)))
	copy(a.text[a.taken.text:], data)
}

// putKey writes k into an empty slot.
func (a *array) putKey(at int, k *Key) {
	a.words[at+lastWord] = k.last
	if a.class == long {
		a.putLongKey(at, k.data)
		return
	}
	for i := range a.class.bodyWords() {
		a.words[at+bodyWord+i] = binary.LittleEndian.Uint64(k.data[i*8:])
	}
}

// textSize returns the room that k needs in the text arena.
func (k *Key) textSize() int {
	if k.class == long {
		return len(k.data)
	}
	return 0
}
