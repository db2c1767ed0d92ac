package table

import (
	"github.com/weir/weir/internal/prefetch"
	"github.com/weir/weir/internal/state"
)

// BatchSize is the most keys that Batch takes.
const BatchSize = 64

// Batch takes or peeks at one unit for each key in order, on one reading of the
// clock. The keys' cache misses overlap. A key over MaxKeyLen is Invalid.
func (t *Table) Batch(keys []string, mode state.Mode, statuses *[BatchSize]state.Status) {
	var slots [BatchSize]Slot
	var hashed [BatchSize]Key
	for i, data := range keys {
		if len(data) > MaxKeyLen {
			continue
		}
		k := t.Key(data)
		a := t.array(k.class(), k.shard())
		if hashed[i], slots[i].a = k, a; a != nil && a.lines > 0 {
			prefetch.Lines(&a.words[a.home(k.hash())], a.lines)
		}
	}
	for i := range keys {
		if a := slots[i].a; a != nil {
			slots[i] = a.find(hashed[i])
		}
	}

	now := t.clock.Now()
	var unused unusedAnswer
	for i := 0; ; i++ {
		if i += settle(slots[i:len(keys)], now, mode, statuses[i:]); i == len(keys) {
			return
		}
		// Most candidates of an auction have no usage, and need no second lookup.
		if s := slots[i]; mode == state.Peek && s.a != nil && !s.Present() && !t.full() {
			statuses[i] = unused.under(s.a.rule)
			continue
		}
		// A repeated key lands here too: its first grant changed the head.
		statuses[i] = state.Invalid
		if len(keys[i]) <= MaxKeyLen {
			statuses[i] = t.brief(hashed[i], mode)
		}
	}
}

// unusedAnswer remembers what a rule says to a peek at a key with no usage.
type unusedAnswer struct {
	rule   state.Rule
	status state.Status
}

func (u *unusedAnswer) under(rule state.Rule) state.Status {
	if u.rule != rule {
		out, _ := rule.Take(state.State{}, state.Empty, 0, state.Op{Cost: 1, Mode: state.Peek, Brief: true})
		u.rule, u.status = rule, out.Status
	}
	return u.status
}

// settle decides slots up to the first that is absent or has changed, and returns
// how many that was.
func settle(slots []Slot, now int64, mode state.Mode, statuses []state.Status) int {
	statuses = statuses[:len(slots)]
	for i := 0; i < len(slots); {
		if !slots[i].Present() {
			return i
		}
		gate := slots[i].a.gate
		if gate == nil {
			if statuses[i] = slots[i].takeOne(now, mode); statuses[i] == state.Retry {
				return i
			}
			i++
			continue
		}
		// This loop makes no calls, and so keeps its variables in registers.
		for floor := gate.Floor(now); i < len(slots) && slots[i].Present() && slots[i].a.gate == gate; i++ {
			status := state.Limited
			if mode == state.Take {
				status = slots[i].pass(floor)
			} else if _, ok := gate.Pass(slots[i].seen, floor); ok {
				status = state.Granted
			}
			if statuses[i] = status; status == state.Retry {
				return i
			}
		}
	}
	return len(slots)
}
