package table

import (
	"math"

	"github.com/weir/weir/internal/view"
)

// An array is renewed in two passes, each a piece at a time. The first sweeps it. If it is
// then full or wasteful, the second moves its keys to the next array, which meanwhile
// takes the new ones. Everything here needs the shard's lock.

// wholePass is the budget that finishes a pass.
const wholePass = math.MaxInt

// renew goes on with a's passes for about budget slots. It returns what is left of the
// budget, and whether both are over. Only keys that were idle at now are dropped.
// For grace, see Piece.IdleSince.
func (a *Array) renew(budget int, now, grace int64) (left int, over bool) {
	if a.Next() == nil {
		from, to := a.piece(budget)
		a.shard.sweptAt = max(a.shard.sweptAt, now)
		a.Contents.Sweep(Piece{a, from, to, grace}, now)
		budget -= (to - from) / int(a.stride)
		if a.cursor != 0 {
			return 0, false
		}
		if !a.needsNext() {
			return budget, true
		}
		// Each key that is added from now on moves a piece.
		contents, width := a.Contents.Next()
		a.begin(contents, width, int(a.slots)/a.shard.table.piece+a.stagger(), true)
	}
	return a.move(budget)
}

// stagger gives each shard's array another size, at one step of its growth. Shards fill alike,
// and would otherwise all be holding two arrays at the same time.
func (a *Array) stagger() (extra int) {
	if a.live < 1024 || a.live >= 1450 {
		return 0
	}
	return a.live * int(a.shard.number) / (Shards * 7 / 2)
}

// piece returns the next slots of the pass.
func (a *Array) piece(budget int) (from, to int) {
	from = a.cursor
	to = from + min(budget, (len(a.words)-from)/int(a.stride))*int(a.stride)
	a.cursor = to % len(a.words)
	return from, to
}

// needsNext reports whether a is full or wasteful. If it is empty, it removes it instead.
func (a *Array) needsNext() bool {
	if a.live == 0 {
		a.shard.publish(a.class, nil)
		return false
	}
	slots, _ := sizeFor(a.live, int(a.stride))
	return a.taken > a.limit || a.live*4 < a.taken*3 || uint64(slots)*4 < a.slots*3 || a.litter > (len(a.words)+a.used)/8
}

func (a *Array) begin(c Contents, width, extra int, takesNew bool) {
	next := a.shard.newArray(a.class, c, width, a.live+extra)
	next.takesNew = takesNew
	next.expected = a.used - a.litter
	a.cursor = 0
	// Set before any head says Moved, so that callers can always follow.
	a.next.Store(next)
}

func (a *Array) move(budget int) (left int, over bool) {
	from, to := a.piece(budget)
	a.Contents.Move(Piece{a: a, from: from, to: to})
	if to < len(a.words) {
		return 0, false
	}
	a.shard.publish(a.class, a.Next())
	return budget - (to-from)/int(a.stride), true
}

// Rebuild replaces an array from Shard.Arrays by one with these contents. Callers keep
// using its keys meanwhile.
func (a *Array) Rebuild(c Contents, width int) {
	a.begin(c, width, 0, false)
	a.move(wholePass)
}

// Tidy rebuilds an array from Shard.Arrays if that would give much memory back.
func (a *Array) Tidy() {
	if a.needsNext() {
		a.Rebuild(a.Contents.Next())
	}
}

// Successor returns a new slot for s's key, in the array that replaces its own.
func (s Slot) Successor() Slot {
	from, to := s.Array, s.Array.next.Load()
	at := to.emptySlot(from.shard.table.secret.rehash(from, s.at))
	if from.class == long {
		to.putKey(at, Key{data: view.String(from.longKey(s.at)), last: from.words[s.at-1]})
	} else {
		for i := 1; i <= int(from.keyWords); i++ {
			to.words[at-i] = from.words[s.at-i]
		}
	}
	to.taken++
	to.live++
	return Slot{Array: to, at: at}
}
