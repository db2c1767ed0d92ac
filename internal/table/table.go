package table

import (
	"iter"
	"sync"
	"sync/atomic"

	"github.com/weir/weir/internal/clock"
)

// MaxKeyLen bounds the memory that one of a user's keys can hold.
const MaxKeyLen = 4096

// Shards is the most shards that a table has.
const Shards = 128

// Contents gives meaning to the slots of an array. Its methods are called with the
// shard locked.
type Contents interface {
	// Next returns the contents of the array that will replace this one, and the words
	// that each of its slots needs, with the head.
	Next() (c Contents, width int)
	// Sweep drops what in p would answer the same if it were new. now may be stale.
	Sweep(p Piece, now int64)
	// Move copies each slot of p that is not removed to its Successor, and sets every
	// live head to Moved.
	Move(p Piece)
}

// Table maps keys to slots. It is safe for concurrent use.
type Table struct {
	rows        [classes]atomic.Pointer[row]
	secret      secret
	shardMask   uint64
	clock       *clock.Source
	shards      []Shard
	cachedBytes int // prefetching pays in a table larger than this
	piece       int // the slots that a call sweeps or moves
	small       int // the slots of an array that is renewed in one call
	rounds      rounds
	marks       *marks // nil unless it keeps them
}

// row holds the arrays of one class, by shard.
type row [Shards]atomic.Pointer[Array]

// Shard guards the changes to one array of each row.
type Shard struct {
	mu      sync.Mutex
	table   *Table
	number  uint8
	lives   uint32 // locked words started, ever: an array would forget those that moved in
	sweptAt int64
}

// New returns an empty table with 1 shard, or else Shards.
func New(c *clock.Source, shards int) *Table {
	t := &Table{secret: newSecret(), clock: c, shardMask: uint64(shards - 1), cachedBytes: 4 << 20, piece: 128, small: 512}
	t.rounds.due.Store(restAfterRound)
	t.shards = make([]Shard, shards)
	for i := range t.shards {
		t.shards[i].table = t
		t.shards[i].number = uint8(i)
	}
	return t
}

// Array returns the array that would hold k, or nil.
func (t *Table) Array(k Key) *Array { return t.array(k.class(), k.Shard()) }

func (t *Table) array(c class, shard uint8) *Array {
	if r := t.rows[c].Load(); r != nil {
		return r[shard%Shards].Load()
	}
	return nil
}

func (sh *Shard) publish(c class, a *Array) {
	rows := &sh.table.rows[c]
	if rows.Load() == nil {
		rows.CompareAndSwap(nil, new(row))
	}
	rows.Load()[sh.number].Store(a)
}

// Find looks k up.
func (t *Table) Find(k Key) Slot {
	if a := t.Array(k); a != nil {
		return a.Find(k)
	}
	return Slot{}
}

// Lock locks k's shard. Nobody may hold two.
func (t *Table) Lock(k Key) *Shard {
	sh := &t.shards[k.Shard()]
	sh.mu.Lock()
	return sh
}

// Unlock first renews a piece of k's array, if that is full or littered.
func (sh *Shard) Unlock(k Key) {
	defer sh.mu.Unlock()
	if a := sh.table.Array(k); a != nil && (a.taken > a.limit || a.littered() || a.Next() != nil) {
		budget := sh.table.piece
		if int(a.slots) <= sh.table.small {
			budget = wholePass // or a small table would spend much of its time as two
		}
		a.renew(budget, sh.table.clock.Now(), sh.grace())
	}
}

// ShardCount returns what New was given.
func (t *Table) ShardCount() int { return len(t.shards) }

// InShard calls f with one shard, locked.
func (t *Table) InShard(number int, f func(*Shard)) {
	sh := &t.shards[number]
	sh.mu.Lock()
	defer sh.mu.Unlock()
	f(sh)
}

// EachShard yields every shard, locked.
func (t *Table) EachShard(yield func(*Shard) bool) {
	more := true
	for number := 0; more && number < len(t.shards); number++ {
		t.InShard(number, func(sh *Shard) { more = yield(sh) })
	}
}

// Number is what Key.Shard returns for the shard's keys.
func (sh *Shard) Number() uint8 { return sh.number }

// Arrays yields the arrays of a locked shard, and first finishes their moves.
func (sh *Shard) Arrays() iter.Seq[*Array] {
	return func(yield func(*Array) bool) {
		for c := range class(classes) {
			a := sh.table.array(c, sh.number)
			if a != nil && a.Next() != nil {
				a.move(wholePass)
				a = a.Next()
			}
			if a != nil && !yield(a) {
				return
			}
		}
	}
}
