package table

import (
	"sync"
	"sync/atomic"
	"time"

	"github.com/weir/weir/internal/state"
)

const (
	// restAfterRound is also how long a key must have been idle for an ordinary round to
	// drop it. One that is still in use would only come back, under a lock.
	restAfterRound = int64(time.Minute)
	restAfterPiece = int64(time.Millisecond)
	// fullInterval is how long a full table rests between rounds.
	fullInterval = int64(time.Second)
	// A new key does fullPieces to find room. The one that starts a round does firstPieces,
	// which is the whole of a table of some 20,000 keys.
	fullPieces, firstPieces = 4, 512
)

// rounds is the progress of the sweep that goes round and round a table's arrays.
type rounds struct {
	due     atomic.Int64 // of the next piece
	fullDue atomic.Int64 // when a full table may start a round
	urgent  atomic.Bool  // a full table started this one

	mu    sync.Mutex
	shard int
	class class
	left  int // shards in this round
}

// Full is the answer to a new key that the bound refuses.
func Full() (state.Outcome, state.Receipt) {
	return state.Outcome{Status: state.Full, RetryAfter: fullInterval}, state.Receipt{}
}

// Sweep drops the idle keys and gives their memory back.
func (t *Table) Sweep() {
	for sh := range t.EachShard {
		for a := range sh.Arrays() {
			a.cursor = 0
			a.renew(wholePass, t.clock.Now(), 0)
		}
	}
}

// Tend does a piece of the round, if one is due. It never waits for a lock, and the caller
// must hold none.
func (t *Table) Tend(now int64) {
	if now >= t.rounds.due.Load() {
		t.tend(now)
	}
}

func (t *Table) tend(now int64) {
	r := &t.rounds
	if !r.mu.TryLock() {
		return
	}
	defer r.mu.Unlock()
	if now < r.due.Load() {
		return
	}
	if r.left == 0 {
		r.left = len(t.shards)
		r.due.Store(now)
	}
	// The pace is kept on average, so that few calls still get round in the end.
	r.due.Add(restAfterPiece)
	t.advance(t.piece, now, (*sync.Mutex).TryLock)
}

// FindRoom does a few pieces of a round for a new key that the bound has refused, and
// reports whether it did. Such rounds drop every idle key, and are fullInterval apart.
func (t *Table) FindRoom() bool {
	r := &t.rounds
	now := t.clock.Now()
	if now < r.fullDue.Load() && !r.urgent.Load() {
		return false
	}
	if !r.mu.TryLock() {
		return false
	}
	defer r.mu.Unlock()
	pieces := fullPieces
	if !r.urgent.Load() {
		if now < r.fullDue.Load() {
			return true // a round has just ended
		}
		// One more, since part of the first shard was swept earlier.
		r.left = len(t.shards) + 1
		pieces = firstPieces
		r.urgent.Store(true)
		r.due.Store(now + restAfterPiece)
	}
	t.advance(pieces*t.piece, now, waitForLock)
	return true
}

func waitForLock(mu *sync.Mutex) bool {
	mu.Lock()
	return true
}

// advance goes on with the round for about budget slots. It stops early at a shard that lock fails to lock.
func (t *Table) advance(budget int, now int64, lock func(*sync.Mutex) bool) {
	r := &t.rounds
	idleAt := now
	if !r.urgent.Load() {
		idleAt = max(now-restAfterRound, 0)
	}
	for ; r.left > 0; r.left-- {
		sh := &t.shards[r.shard]
		if budget <= 0 || !lock(&sh.mu) {
			return
		}
		budget = sh.renew(&r.class, budget, idleAt) - 1
		if r.class < classes {
			return
		}
		r.shard = (r.shard + 1) % len(t.shards)
		r.class = 0
	}
	if r.urgent.Load() {
		r.fullDue.Store(now + fullInterval)
		r.urgent.Store(false)
	}
	r.due.Store(now + restAfterRound)
}

// renew goes on with a locked shard's arrays from class c, and unlocks it.
func (sh *Shard) renew(c *class, budget int, now int64) int {
	defer sh.mu.Unlock()
	for ; *c < classes; *c++ {
		a := sh.table.array(*c, sh.number)
		over := a == nil
		if a != nil && budget > 0 {
			budget, over = a.renew(budget, now, 0)
		}
		if !over {
			break
		}
	}
	return budget
}
