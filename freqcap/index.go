package freqcap

import (
	"math/rand/v2"
	"slices"
	"sync/atomic"
)

// maxShift ends the search for a bucket's places, in favour of a new index.
const maxShift = 1 << 22

type entry struct {
	id    atomic.Uint64
	label atomic.Uint64
}

// index is a perfect hash of the ids. A lookup has no branch to mispredict, so those of many
// candidates overlap. Each id falls in a bucket, and each bucket has the shift that sends its ids
// to places of their own.
//
// One writer may add ids while others read. A place is given to one id for good: a reader may
// still hold the shift that led there, and would miss its id if the place were used again.
type index struct {
	seed    uint64
	shifts  []atomic.Uint32
	entries []entry
	numbers []number // by place

	// Only the writer uses these.
	buckets [][]uint32 // the places of each bucket's ids
	used    int        // places, with those that ids have left
}

// member is an id with what the index holds for it.
type member struct {
	id     uint64
	number number
	label  label
}

func scale(hash uint64, n int) int { return int(hash >> 32 * uint64(n) >> 32) }

// mix is one-to-one, so two ids never have one hash.
func mix(id, seed uint64) uint64 {
	id ^= seed
	return (id ^ id>>32) * 0x9e3779b97f4a7c15
}

func shifted(hash uint64, shift uint32, places int) int {
	return scale((hash^hash>>29+uint64(shift))*(0xbf58476d1ce4e5b9+uint64(shift)<<1), places)
}

// place returns where id is, if it is anywhere.
func (x *index) place(id uint64) int {
	hash := mix(id, x.seed)
	return shifted(hash, x.shifts[scale(hash, len(x.shifts))].Load(), len(x.entries))
}

// number returns id's, or 0.
func (x *index) number(id uint64) number {
	if i := x.place(id); id != 0 && x.entries[i].id.Load() == id {
		return x.numbers[i]
	}
	return 0
}

func newIndex(members []member) index {
	for {
		x := emptyIndex(len(members), rand.Uint64())
		if x.fill(members) {
			return x
		}
	}
}

// emptyIndex returns one that n ids fill to three fifths.
func emptyIndex(n int, seed uint64) index {
	places := n*5/3 + 64
	buckets := n/2 + 16
	return index{
		seed:    seed,
		shifts:  make([]atomic.Uint32, buckets),
		entries: make([]entry, places),
		numbers: make([]number, places),
		buckets: make([][]uint32, buckets),
	}
}

func (x *index) bucketOf(id uint64) int { return scale(mix(id, x.seed), len(x.shifts)) }

// fill places the largest buckets first, while there is most room.
func (x *index) fill(members []member) bool {
	buckets := make([][]member, len(x.shifts))
	for _, m := range members {
		b := x.bucketOf(m.id)
		buckets[b] = append(buckets[b], m)
	}
	slices.SortFunc(buckets, func(a, b []member) int { return len(b) - len(a) })
	for _, bucket := range buckets {
		if len(bucket) > 0 && !x.placeBucket(bucket) {
			return false
		}
	}
	return true
}

// set adds an id or changes its label. It reports false if there is no room, and the index
// must then be replaced.
func (x *index) set(m member) bool {
	p := x.place(m.id)
	if x.entries[p].id.Load() == m.id {
		x.entries[p].label.Store(uint64(m.label))
		return true
	}
	if x.used*4 > len(x.entries)*3 {
		return false
	}
	if x.numbers[p] == 0 {
		x.occupy(p, m)
		return true
	}
	bucket := []member{m}
	for _, p := range x.buckets[x.bucketOf(m.id)] {
		e := &x.entries[p]
		bucket = append(bucket, member{e.id.Load(), x.numbers[p], label(e.label.Load())})
	}
	return x.placeBucket(bucket)
}

// placeBucket looks for a shift that sends all the ids of one bucket to free places.
func (x *index) placeBucket(bucket []member) bool {
	places := make([]int, 0, 16)
	for shift := range uint32(maxShift) {
		places = places[:0]
		for _, m := range bucket {
			p := shifted(mix(m.id, x.seed), shift, len(x.entries))
			if x.numbers[p] != 0 || slices.Contains(places, p) {
				break
			}
			places = append(places, p)
		}
		if len(places) < len(bucket) {
			continue
		}
		b := x.bucketOf(bucket[0].id)
		x.buckets[b] = slices.Grow(x.buckets[b][:0], len(bucket))
		for i, m := range bucket {
			x.occupy(places[i], m)
		}
		// The shift comes last, or a reader would look in a place that is still empty.
		x.shifts[b].Store(shift)
		return true
	}
	return false
}

func (x *index) occupy(p int, m member) {
	x.numbers[p] = m.number
	// The id comes after the number, or a reader could find its id with no number.
	x.entries[p].id.Store(m.id)
	// The label comes last, and Filter loads it first. Or the id 0 could match a place that has a
	// listed item's label and no id yet.
	x.entries[p].label.Store(uint64(m.label))
	b := x.bucketOf(m.id)
	x.buckets[b] = append(x.buckets[b], uint32(p))
	x.used++
}
