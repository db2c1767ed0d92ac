package snapshot

import (
	"hash/maphash"
	"strings"

	"github.com/weir/weir/internal/state"
)

// format1 converts the usage in a file of format 1. There, a subject has a ledger for each
// plan, and calendar and paced limits have one each. Those are now one, and their usage adds up.
type format1 struct {
	keys     map[string]map[fingerprint]bool // those read so far, by their ledger's id in the file
	lockouts map[ledgerKey]uint64            // the longest read so far, in whole milliseconds
	seeds    [2]maphash.Seed

	savedID, id string // of the ledger being read: in the file, and now
}

// fingerprint stands for a key, and needs no allocation. Two keys will not share all 128 bits.
type fingerprint [2]uint64

type ledgerKey struct{ id, key string }

func newFormat1() *format1 {
	return &format1{
		keys:     map[string]map[fingerprint]bool{},
		lockouts: map[ledgerKey]uint64{},
		seeds:    [2]maphash.Seed{maphash.MakeSeed(), maphash.MakeSeed()},
	}
}

// beginLedger starts the ledger that the file calls savedID, and returns its present id.
func (f *format1) beginLedger(savedID string) string {
	f.savedID = savedID
	f.id = presentID(savedID)
	if f.keys[savedID] == nil {
		f.keys[savedID] = map[fingerprint]bool{}
	}
	return f.id
}

// presentID turns NAME:KIND:SCOPE[:PLAN] into NAME:KIND:SCOPE, with calendar for paced. It
// leaves alone what is no id.
func presentID(savedID string) string {
	parts := strings.SplitN(savedID, ":", 5)
	if len(parts) != 3 && len(parts) != 4 {
		return savedID
	}
	if unit, ok := strings.CutPrefix(parts[1], "paced/"); ok {
		parts[1] = "calendar/" + unit
	}
	return strings.Join(parts[:3], ":")
}

// pacedUsage joins the three entries that format 1 has for a paced key: one more than its
// lead, one more than its room, and its units. It returns nil if saved is not of that form.
func pacedUsage(saved []state.Entry) []state.Entry {
	if len(saved) != 3 || saved[0].Den != 1 || saved[1].Den != 1 {
		return nil
	}
	lead := min(saved[0].Num-1, uint64(state.Horizon))
	saved[2].Pace = &state.Pace{Lead: int64(lead), Room: saved[1].Num - 1}
	return saved[2:]
}

// add returns what a key's usage adds to that under other plans. ok is false if the key has
// come before under the same id.
func (f *format1) add(key []byte, usage []state.Entry) (added []state.Entry, ok bool) {
	keys := f.keys[f.savedID]
	mark := fingerprint{maphash.Bytes(f.seeds[0], key), maphash.Bytes(f.seeds[1], key)}
	if keys[mark] {
		return nil, false
	}
	keys[mark] = true
	if !strings.Contains(f.id, "LOCK:") {
		return usage, true
	}
	// Lockouts run side by side, so the longest holds. Their sum could be longer than any
	// that the policy asks for.
	which := ledgerKey{f.id, string(key)}
	longest := f.lockouts[which]
	f.lockouts[which] = max(longest, usage[0].Num/usage[0].Den)
	return state.Less(usage, longest), true
}
