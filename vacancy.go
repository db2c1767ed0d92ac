package weir

import (
	"cmp"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/weir/weir/internal/resets"
	"github.com/weir/weir/internal/spec"
	"github.com/weir/weir/internal/state"
	"github.com/weir/weir/internal/table"
)

// vacancies are the turns that the waiters of one shard have given up. A key's word can
// take back only its newest turn. The others stay charged, and go to the next waiters.
type vacancies struct {
	mu      sync.Mutex
	keys    map[string]vacant
	pruneAt int // how many keys make it time to drop those whose turns are all overdue
}

// vacant is one key's turns, in order and with gaps between them.
type vacant struct {
	meter *spec.Meter
	stamp resets.Stamp // the earliest of their grants'. A later Reset voids them all.
	turns []state.Turn
}

func (v *vacant) booking() state.Booking { return v.meter.Algorithm.(state.Booking) }

// prune drops the turns that are overdue, and reports whether none is left.
func (v *vacant) prune(now int64) bool {
	for len(v.turns) > 0 {
		if _, turn := v.booking().Rebook(v.turns[0], now, 1); turn.To <= v.turns[0].To {
			return false
		}
		v.turns = v.turns[1:]
	}
	return true
}

func (v *vacant) add(t state.Turn) {
	i, _ := slices.BinarySearchFunc(v.turns, t.From, func(t state.Turn, from uint64) int { return cmp.Compare(t.To, from) })
	j := i
	for ; j < len(v.turns) && v.turns[j].From <= t.To; j++ {
		t = state.Turn{From: min(t.From, v.turns[j].From), To: max(t.To, v.turns[j].To)}
	}
	v.turns = slices.Replace(v.turns, i, j, t)
}

func (all *vacancies) put(key string, v vacant, now int64) {
	if v.prune(now) {
		delete(all.keys, key)
		return
	}
	if len(all.keys) >= all.pruneAt {
		maps.DeleteFunc(all.keys, func(_ string, v vacant) bool { return v.prune(now) })
		kept := map[string]vacant{} // a map never shrinks
		maps.Copy(kept, all.keys)
		all.keys, all.pruneAt = kept, 2*len(kept)+8
	}
	all.keys[strings.Clone(key)] = v
}

// vacate gives up the turn that d booked.
func (s *shards) vacate(key string, d *Decision) {
	k := s.table.Key(key)
	if s.vacant.Load() == nil {
		s.vacant.CompareAndSwap(nil, new([table.Shards]vacancies))
	}
	all := &s.vacant.Load()[k.Shard()]
	all.mu.Lock()
	defer all.mu.Unlock()
	stamp := s.stampOf(d)
	if s.wasReset(key, stamp) {
		return
	}
	v := all.keys[key]
	if v.meter != d.meter || s.wasReset(key, v.stamp) {
		v = vacant{meter: d.meter, stamp: stamp}
	}
	v.stamp = min(v.stamp, stamp)
	v.add(v.booking().Turn(d.receipt, d.charged))

	last := v.turns[len(v.turns)-1]
	receipt := state.Receipt{At: d.receipt.At, Mark: last.To}
	if s.refund(key, v.stamp, state.Refund{Units: v.booking().Units(last), Receipt: receipt, Under: v.meter.Algorithm, Reason: state.Cancelled}) {
		v.turns = v.turns[:len(v.turns)-1]
	}
	all.put(key, v, s.clock.Exact())
}

// book is reserve, but takes a vacant turn if that comes sooner.
func (s *shards) book(key string, n int64, maxWait time.Duration) Decision {
	if s.vacant.Load() == nil {
		return s.reserve(key, n, maxWait)
	}
	d := s.reserve(key, n, 0)
	if d.Allowed || d.RetryAfter != Never && s.rebook(key, n, min(maxWait, d.RetryAfter), &d) {
		return d
	}
	return s.reserve(key, n, maxWait)
}

// rebook makes d a grant, if a vacant turn is long enough and due within maxWait.
func (s *shards) rebook(key string, n int64, maxWait time.Duration, d *Decision) bool {
	shard := s.table.Key(key).Shard()
	all := &s.vacant.Load()[shard]
	all.mu.Lock()
	defer all.mu.Unlock()
	v, now := all.keys[key], s.clock.Exact()
	if v.meter != &s.inForce[shard].Load().Meter {
		return false
	}
	if s.wasReset(key, v.stamp) {
		// Or a waiter could take an old turn on top of the new allowance.
		delete(all.keys, key)
		return false
	}
	for i, free := range v.turns {
		receipt, turn := v.booking().Rebook(free, now, n)
		if receipt.Delay > int64(maxWait) {
			break
		}
		if turn.To <= free.To {
			v.turns[i].From = turn.To
			if turn.To == free.To {
				v.turns = slices.Delete(v.turns, i, i+1)
			}
			*d = Decision{
				Allowed:    true,
				Remaining:  d.Remaining,
				ResetAfter: d.ResetAfter,
				Delay:      time.Duration(receipt.Delay),
				status:     state.Granted,
				open:       true,
				charged:    n,
				receipt:    receipt,
				meter:      v.meter,
				stamp:      uint32(v.stamp),
			}
			all.put(key, v, now)
			return true
		}
	}
	return false
}
