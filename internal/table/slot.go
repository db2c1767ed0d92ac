package table

import (
	"runtime"
	"sync/atomic"

	"github.com/weir/weir/internal/state"
)

// Under a locked rule, the head is a version number with a lock in its lowest
// bit. Taking the lock by a CAS from the head seen earlier shows that the state
// has not changed since the caller read the clock.
const (
	busy        = 1
	nextVersion = 2
)

// firstVersion starts each life of a key far from its last, so that a caller
// that stalled across a reset cannot mistake one for the other.
func firstVersion(life uint32) uint64 { return 1<<62 | uint64(life%(1<<30))<<32 }

// Slot is where a lookup ended, and the head that it saw there.
type Slot struct {
	a    *array // nil if the shard has no array for the key
	at   int
	seen uint64
}

// Present reports whether the key was in the table.
func (s Slot) Present() bool { return s.seen >= state.First }

// Take runs op on a present key. now must have been read after the lookup.
func (s Slot) Take(now int64, op state.Op) (state.Outcome, state.Receipt) {
	if !s.a.locked {
		return s.a.ruleAt(s.at).Take(s.a.state(s.at), s.seen, now, op)
	}
	if !s.tryLock() {
		return state.Outcome{Status: state.Retry}, state.Receipt{}
	}
	out, receipt := s.a.ruleAt(s.at).Take(s.a.state(s.at), s.seen, now, op)
	s.unlock(out.Status == state.Granted && op.Writes())
	return out, receipt
}

func (s Slot) refund(now int64, r state.Refund) state.Status {
	if s.a.locked {
		if !s.tryLock() {
			return state.Retry
		}
		defer s.unlock(true)
	}
	return s.a.ruleAt(s.at).Refund(s.a.state(s.at), s.seen, now, r)
}

func (s Slot) tryLock() bool {
	if s.seen&busy != 0 {
		runtime.Gosched()
		return false
	}
	return atomic.CompareAndSwapUint64(&s.a.words[s.at], s.seen, s.seen|busy)
}

func (s Slot) unlock(changed bool) {
	if changed {
		s.seen += nextVersion
	}
	atomic.StoreUint64(&s.a.words[s.at], s.seen)
}

// hold starts a read of a live slot, whose shard must be locked. It ends with
// release or retire.
func (a *array) hold(at int) Slot {
	for {
		if s := (Slot{a, at, a.head(at)}); !a.locked || s.tryLock() {
			return s
		}
	}
}

// release reports whether the state stayed the same since hold.
func (s Slot) release() bool {
	if s.a.locked {
		s.unlock(false)
		return true
	}
	return s.a.head(s.at) == s.seen
}

// retire sets the head to Dropped or Moved if the state stayed the same since
// hold. It goes through the word that grants race on: checking first and
// storing afterwards would forget a grant made in between.
func (s Slot) retire(mark uint64) bool {
	if s.a.locked {
		s.seen |= busy
	}
	return atomic.CompareAndSwapUint64(&s.a.words[s.at], s.seen, mark)
}
