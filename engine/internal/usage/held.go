package usage

import (
	"maps"
	"sync"
)

// held counts the records of each tenant's subjects and labels, by the tenant's hash. Two tenants
// with one hash only seem to hold more than they do. Its locks come last in any order.
type held [32]struct {
	mu     sync.Mutex
	counts map[uint32]int32
	peak   int
}

// holds adds delta to a tenant's count, and returns it.
func (u *Records) holds(tenant string, delta int32) int64 {
	hash := u.tenants.Key(tenant).Hash()
	h := &u.held[int(hash%uint32(len(u.held)))]
	h.mu.Lock()
	defer h.mu.Unlock()
	count := h.counts[hash] + delta
	if count == 0 {
		delete(h.counts, hash)
	}
	// A map never shrinks by itself.
	if h.peak = max(h.peak, len(h.counts)); h.counts == nil || len(h.counts) < h.peak/4 {
		h.counts, h.peak = maps.Collect(maps.All(h.counts)), 0
	}
	if count != 0 {
		h.counts[hash] = count
	}
	return int64(count)
}

// count notes that a record has come alive, or died.
func (u *Records) count(r *record, delta int32) {
	if g := r.layout.Group; g.Many {
		var room [96]byte
		who, _ := Whose(g, r.slot.AppendKey(room[:0])[len(g.Prefix):])
		u.holds(who.Tenant, delta)
	}
}
