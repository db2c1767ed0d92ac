package freqcap

import (
	"math"
	"math/rand/v2"
	"slices"
)

// A tag is a small hash of a number, by which Filter sees that an item cannot be capped without
// walking up from it.
const (
	tags     = 1024
	noTag    = 0
	moreTags = 1 // stands for all that did not fit in an entry
)

func tagOf(n number) uint16 { return uint16(2 + n%(tags-2)) }

type entry struct {
	id   uint64
	tags tagSet
}

// tagSet has the tags of those that have caps, of an item and its ancestors.
type tagSet [4]uint16

func (e *entry) addTag(n number) {
	if i := slices.Index(e.tags[:], noTag); i >= 0 {
		e.tags[i] = tagOf(n)
	} else {
		e.tags[len(e.tags)-1] = moreTags
	}
}

// index is a perfect hash of the ids. A lookup has no branch to mispredict, so those of many
// candidates overlap. Each id falls in a bucket, and each bucket has the shift that sends its ids
// to places of their own.
type index struct {
	seed    uint64
	shifts  []uint16
	entries []entry
	numbers []number
}

func scale(hash uint64, n int) int { return int(hash >> 32 * uint64(n) >> 32) }

// mix is one-to-one, so two ids never have one hash.
func (x *index) mix(id uint64) uint64 {
	id ^= x.seed
	return (id ^ id>>32) * 0x9e3779b97f4a7c15
}

func (x *index) shifted(hash uint64, shift uint16) int {
	return scale((hash^hash>>29+uint64(shift))*(0xbf58476d1ce4e5b9+uint64(shift)<<1), len(x.entries))
}

// place returns where id is, if it is anywhere.
func (x *index) place(id uint64) int {
	hash := x.mix(id)
	return x.shifted(hash, x.shifts[scale(hash, len(x.shifts))])
}

// number returns id's, or 0.
func (x *index) number(id uint64) number {
	if i := x.place(id); x.entries[i].id == id {
		return x.numbers[i]
	}
	return 0
}

func newIndex(entries []entry, numbers []number) index {
	for {
		places := len(entries) + len(entries)/4 + 1
		x := index{rand.Uint64(), make([]uint16, len(entries)/3+1), make([]entry, places), make([]number, places)}
		if x.fill(entries, numbers) {
			return x
		}
	}
}

// fill places the largest buckets first, while there is most room.
func (x *index) fill(entries []entry, numbers []number) bool {
	buckets := make([][]int, len(x.shifts))
	for i, e := range entries {
		b := scale(x.mix(e.id), len(buckets))
		buckets[b] = append(buckets[b], i)
	}
	slices.SortFunc(buckets, func(a, b []int) int { return len(b) - len(a) })
	var places []int
	for _, bucket := range buckets {
		for shift := 0; len(bucket) > 0; shift++ {
			places = places[:0]
			if shift > math.MaxUint16 {
				return false
			}
			for _, i := range bucket {
				if p := x.shifted(x.mix(entries[i].id), uint16(shift)); x.numbers[p] == 0 && !slices.Contains(places, p) {
					places = append(places, p)
				}
			}
			if len(places) == len(bucket) {
				for j, i := range bucket {
					x.entries[places[j]], x.numbers[places[j]] = entries[i], numbers[i]
				}
				x.shifts[scale(x.mix(entries[bucket[0]].id), len(buckets))] = uint16(shift)
				break
			}
		}
	}
	return true
}
