package table

import (
	"math"
	"sync"
	"sync/atomic"

	"github.com/weir/weir/internal/clock"
	"github.com/weir/weir/internal/prefetch"
	"github.com/weir/weir/internal/state"
)

// MaxKeyLen bounds the memory that one of a user's keys can hold.
const MaxKeyLen = 4096

const (
	maxShards       = 128
	defaultMaxKeys  = 1 << 24
	defaultMaxBytes = min(2<<30, math.MaxInt/4)
	cacheLine       = 64
	maxLines        = 8 // prefetched for one key
)

// Config sets up a Table.
type Config struct {
	Rule  state.Rule
	Clock *clock.Source
	// MaxKeys bounds the keys held. 0 means 1<<24 keys or about 2 GiB.
	MaxKeys int
	// Assign, if set, makes the table mixed, and Rule gives only the family. It
	// is called under a shard's lock.
	Assign func(key string) Placement
	// HashLike, if set, is a table with the same MaxKeys whose Keys this one takes.
	HashLike *Table
}

// Table maps keys to states. It is safe for concurrent use.
type Table struct {
	rows        [classes]atomic.Pointer[row]
	secret      secret
	shardMask   uint64
	clock       *clock.Source
	shards      []shard
	cachedBytes int // prefetching pays in a table larger than this
	assign      func(key string) Placement
	gate        atomic.Pointer[ruleGate]

	_ [cacheLine]byte // inserts write what follows, and every call reads what precedes
	bound
}

// row holds the arrays of one class, by shard.
type row [maxShards]atomic.Pointer[array]

// shard guards the changes to one array of each row.
type shard struct {
	mu      sync.Mutex
	rule    atomic.Pointer[state.Rule] // for new arrays
	lives   uint32                     // keys inserted, ever
	sweepIn int                        // inserts until the shard is next swept
}

// New returns an empty table.
func New(c Config) *Table {
	t := &Table{secret: newSecret(), clock: c.Clock, shardMask: maxShards - 1, cachedBytes: 4 << 20}
	t.maxKeys, t.maxBytes = defaultMaxKeys, defaultMaxBytes
	if c.MaxKeys > 0 {
		t.maxKeys, t.maxBytes = int64(c.MaxKeys), math.MaxInt64
	}
	if t.assign = c.Assign; c.HashLike != nil {
		t.secret = c.HashLike.secret
	}
	if c.MaxKeys == 1 {
		t.shardMask = 0
	}
	t.shards = make([]shard, int(t.shardMask)+1)
	for i := range t.shards {
		t.shards[i].rule.Store(&c.Rule)
	}
	return t
}

func (t *Table) array(c class, shard uint8) *array {
	if r := t.rows[c].Load(); r != nil {
		return r[shard%maxShards].Load()
	}
	return nil
}

func (t *Table) publish(c class, shard uint8, a *array) {
	if t.rows[c].Load() == nil {
		t.rows[c].CompareAndSwap(nil, new(row))
	}
	t.rows[c].Load()[shard].Store(a)
}

// Find looks k up.
func (t *Table) Find(k Key) Slot {
	if a := t.array(k.class(), k.shard()); a != nil {
		return a.find(k)
	}
	return Slot{}
}

// Prefetch starts loading k's slot, so that several lookups' cache misses overlap.
func (t *Table) Prefetch(k Key) {
	if a := t.array(k.class(), k.shard()); a != nil && a.lines > 0 {
		prefetch.Lines(&a.words[a.home(k.hash())], a.lines)
	}
}

// Do runs op on k, and inserts k if op leaves it with usage.
func (t *Table) Do(k Key, op state.Op) (state.Outcome, state.Receipt) {
	for {
		var out state.Outcome
		var receipt state.Receipt
		if s := t.Find(k); s.Present() {
			// The clock is read after the head, on every attempt.
			out, receipt = s.Take(t.clock.Now(), op)
		} else {
			out, receipt = t.absent(k, s, op)
		}
		if out.Status != state.Retry {
			return out, receipt
		}
	}
}

// Refund gives units back to k, if it is present.
func (t *Table) Refund(k Key, r state.Refund) {
	if t.refund(k, r) != state.NeedsLock {
		return
	}
	sh := &t.shards[k.shard()]
	sh.mu.Lock()
	defer sh.mu.Unlock()
	r.Exclusive = true
	t.refund(k, r)
}

func (t *Table) refund(k Key, r state.Refund) state.Status {
	for {
		s := t.Find(k)
		if !s.Present() {
			return state.Granted
		}
		if status := s.refund(t.clock.Now(), r); status != state.Retry {
			return status
		}
	}
}

// Delete forgets k, whatever its usage.
func (t *Table) Delete(k Key) {
	sh := &t.shards[k.shard()]
	sh.mu.Lock()
	defer sh.mu.Unlock()
	if s := t.Find(k); s.Present() {
		t.drop(s.a, s.at)
	}
}

func (t *Table) drop(a *array, at int) {
	for dropped := false; !dropped; {
		dropped = a.hold(at).retire(state.Dropped)
	}
	t.forget(a, a.size(at))
}
