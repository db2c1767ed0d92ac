package usage

// fixClosed comes before a change of a tenant's terms. If a kept period has ended since an earlier
// change, it converts the tenant's words now, which visits every key. The new change might undo the
// earlier one, and a word that had missed both would then close that period under the wrong terms.
func (u *Records) fixClosed(tenant string) {
	if !u.closedSinceChange(tenant) {
		return
	}
	walk(u.others, func(r *record, owner string) {
		if owner == tenant && r.layout.Group.Apart {
			u.update(r, tenant)
		}
	})
	u.changes.Delete(u.tenantID(tenant))
}

func (u *Records) closedSinceChange(tenant string) bool {
	changes, _ := u.changes.Load(u.tenantID(tenant))
	for _, ch := range changes {
		for _, s := range ch.terms.Steps() {
			periods := s.Meter.Calendar
			if s.Meter.Limit.Keep && s.Ledger.Group.Apart && periods.Index(ch.at) != periods.Index(u.clock.Exact()) {
				return true
			}
		}
	}
	return false
}
