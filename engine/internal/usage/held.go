package usage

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

// recount follows every change to a record, under the same lock.
func (u *Records) recount(r *record, before holding) {
	r.checkInvariants()
	after := r.holding()
	if after == before {
		return
	}
	var room [96]byte
	tenant := r.tenant(room[:0])
	_, some := u.held.Compute(u.tenants.Key(tenant).Hash(), func(h holding, _ bool) (holding, bool) {
		h.records += after.records - before.records
		h.bytes += after.bytes - before.bytes
		return h, h.records == 0
	})
	if !some && u.anyChanges.Load() {
		u.changes.Delete(u.tenantID(tenant))
	}
}

// tenant returns the tenant of a record that is not global. It may use room.
func (r *record) tenant(room []byte) string {
	g := r.layout.Group
	who, _ := Whose(g, r.slot.AppendKey(room)[len(g.Prefix):])
	return who.Tenant
}
