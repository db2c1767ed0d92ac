package usage

import "github.com/weir/weir/engine/internal/plan"

// holding is what some records that are Apart hold. Records.held has each tenant's, by its
// hash. Two tenants with one hash only seem to hold more than they do.
type holding struct{ records, bytes int64 }

func (u *Records) holdingOf(tenant string) holding {
	h, _ := u.held.Load(u.tenants.Key(tenant).Hash())
	return h
}

// holding returns what r adds to its tenant's. It needs the shard's lock.
func (r *record) holding() (h holding) {
	if !r.alive() || !r.layout.Group.Apart {
		return h
	}
	h.records = 1
	for w, c := range r.live {
		h.bytes += r.account(c).Weigh(&w)
	}
	return h
}

// countAhead returns r's holding, after counting a record of g that is about to be added. Call it
// before reading the tenant's terms: SetTerms notes no change for a tenant that seems to hold nothing.
func (u *Records) countAhead(r *record, g *plan.Group, tenant string) holding {
	if r.alive() || !g.Apart {
		return r.holding()
	}
	one := holding{records: 1}
	u.addHolding(tenant, one)
	return one
}

// recount follows every change to a record, under the same lock.
func (u *Records) recount(r *record, before holding) {
	r.checkInvariants()
	after := r.holding()
	if after == before {
		return
	}
	var room [96]byte
	u.addHolding(r.tenant(room[:0]), holding{after.records - before.records, after.bytes - before.bytes})
}

func (u *Records) addHolding(tenant string, more holding) {
	u.held.Compute(u.tenants.Key(tenant).Hash(), func(h holding, _ bool) (holding, bool) {
		h.records += more.records
		h.bytes += more.bytes
		// Afterwards, this could delete a change that a new record needs.
		if h.records == 0 && u.anyChanges.Load() {
			u.changes.Delete(u.tenantID(tenant))
		}
		return h, h.records == 0
	})
}

// tenant returns the tenant of a record that is not global. It may use room.
func (r *record) tenant(room []byte) string {
	g := r.layout.Group
	who, _ := Whose(g, r.slot.AppendKey(room)[len(g.Prefix):])
	return who.Tenant
}
