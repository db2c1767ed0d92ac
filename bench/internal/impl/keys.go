package impl

import (
	"encoding/binary"
	"encoding/hex"
	"math/rand/v2"
	"strings"
)

// Chunk divides the length of every order, so a cursor can advance by it and
// wrap without a remainder.
const Chunk = 1024

// minOrder is too long for a branch predictor to learn, and short enough to stay in cache.
const minOrder = 16 * Chunk

// KeyInt returns the i'th integer key. Each step is invertible, so keys are distinct.
func KeyInt(i int) uint64 {
	x := (uint64(i) + 1) * 0x9e3779b97f4a7c15
	x = (x ^ x>>32) * 0xd6e8feb86659fd93
	return x ^ x>>32
}

func digits(i int) (text [16]byte) {
	var raw [8]byte
	binary.BigEndian.PutUint64(raw[:], KeyInt(i))
	hex.Encode(text[:], raw[:])
	return text
}

// Key16 returns the i'th 16-byte key, newly allocated, so that a limiter that
// keeps the caller's string is charged for it.
func Key16(i int) string {
	d := digits(i)
	return string(d[:])
}

// Key36 is Key16 for keys in the form of a UUID.
func Key36(i int) string {
	a, b := digits(i), digits(^i)
	return string(a[:8]) + "-" + string(a[8:12]) + "-" + string(a[12:]) + "-" + string(b[:4]) + "-" + string(b[4:])
}

func orderLen(n int) int { return (max(n, minOrder) + Chunk - 1) / Chunk * Chunk }

// Uniform returns a seeded, shuffled order in which each of n keys comes
// equally often, give or take one.
func Uniform(n int) []int {
	order := make([]int, orderLen(n))
	for i := range order {
		order[i] = i % n
	}
	rand.New(rand.NewPCG(1, 1)).Shuffle(len(order), func(i, j int) { order[i], order[j] = order[j], order[i] })
	return order
}

// Zipf returns a seeded order of 2n or more draws from n keys, with exponent
// 1.01. Popularity is unrelated to the order in which Fill adds keys.
func Zipf(n int) []int {
	r := rand.New(rand.NewPCG(2, 2))
	byRank, zipf := r.Perm(n), rand.NewZipf(r, 1.01, 1, uint64(n-1))
	order := make([]int, orderLen(2*n))
	for i := range order {
		order[i] = byRank[zipf.Uint64()]
	}
	return order
}

// Lookups returns copies of the keys, in the given order. The bytes of strings
// lie end to end in that order too, so reading them adds no cache miss, and no
// comparison is cut short by an equal pointer.
func Lookups[K any](order []int, key func(int) K) []K {
	keys := make([]K, len(order))
	texts, isText := any(keys).([]string)
	if !isText {
		for i, k := range order {
			keys[i] = key(k)
		}
		return keys
	}
	text := any(key).(func(int) string)
	var all strings.Builder
	all.Grow(len(order) * len(text(0)))
	for i, k := range order {
		start := all.Len()
		all.WriteString(text(k))
		texts[i] = all.String()[start:]
	}
	return keys
}
