package weir

import (
	"github.com/weir/weir/internal/state"
	"github.com/weir/weir/internal/table"
)

// batchSize is the most keys that batch takes.
const batchSize = 64

// batch takes or peeks at one unit for each key in order, on one reading of the
// clock. The keys' cache misses overlap. A key that is too long is Invalid.
func (s *shards) batch(keys []string, mode state.Mode, statuses *[batchSize]state.Status) {
	var slots [batchSize]table.Slot
	var hashed [batchSize]table.Key
	for i, data := range keys {
		if len(data) > maxKeyLen {
			continue
		}
		k := s.table.Key(data)
		a := s.table.Array(k)
		hashed[i] = k
		slots[i].Array = a
		if a != nil && a.Large() {
			a.Prefetch(k)
		}
	}
	for i := range keys {
		if a := slots[i].Array; a != nil {
			slots[i] = a.Find(hashed[i])
		}
	}

	now := s.clock.Exact()
	var newKey newKeyAnswer
	for i := 0; ; i++ {
		i += passAll(slots[i:len(keys)], now, mode, statuses[i:])
		if i == len(keys) {
			s.table.Tend(now)
			return
		}
		// Most candidates of an auction have no usage, and need no second lookup.
		if slot := slots[i]; slot.Array != nil && !slot.Live() && !s.bound.Full(0) {
			r := slot.Array.Words()
			if mode == state.Peek {
				statuses[i] = newKey.under(r)
				continue
			}
			if r.Gate != nil && s.add(hashed[i], r, now) {
				statuses[i] = state.Granted
				continue
			}
		}
		// A repeated key lands here too: its first grant changed the head.
		statuses[i] = state.Invalid
		if len(keys[i]) <= maxKeyLen {
			statuses[i] = s.brief(hashed[i], mode)
		}
	}
}

// newKeyAnswer remembers what a meter says to a peek at a key with no usage.
type newKeyAnswer struct {
	meter  *table.Words
	status state.Status
}

func (u *newKeyAnswer) under(r *table.Words) state.Status {
	if u.meter != r {
		out, _ := r.Take(state.State{}, state.Empty, 0, state.Op{Cost: 1, Mode: state.Peek, Brief: true})
		u.meter, u.status = r, out.Status
	}
	return u.status
}

// passAll decides slots up to the first that is absent or has changed, and returns
// how many that was.
func passAll(slots []table.Slot, now int64, mode state.Mode, statuses []state.Status) int {
	statuses = statuses[:len(slots)]
	for i := 0; i < len(slots); {
		if !slots[i].Live() {
			return i
		}
		r := slots[i].Array.Words()
		gate := r.Gate
		if gate == nil {
			statuses[i] = takeOne(r, slots[i], now, mode)
			if statuses[i] >= state.Retry {
				return i
			}
			i++
			continue
		}
		// This loop makes no calls, and so keeps its variables in registers.
		for floor := gate.GridFloor(now); i < len(slots) && slots[i].Live() && slots[i].Array.Words() == r; i++ {
			status := state.Limited
			if mode == state.Take {
				status = pass(slots[i], gate, floor)
			} else if _, ok := gate.Pass(slots[i].Seen, floor); ok {
				status = state.Granted
			}
			statuses[i] = status
			if status == state.Retry {
				return i
			}
		}
	}
	return len(slots)
}
