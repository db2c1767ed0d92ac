package usage

import (
	"github.com/weir/weir/engine/internal/plan"
	"github.com/weir/weir/internal/state"
	"github.com/weir/weir/internal/table"
	"github.com/weir/weir/internal/view"
)

// Tenants yields each tenant whose terms are not the default. It holds no lock while the
// caller runs.
func (u *Records) Tenants(yield func(string, *plan.Terms) bool) {
	for number := range table.Shards {
		var ids []string
		var terms []*plan.Terms
		u.tenants.InShard(number, func(sh *table.Shard) {
			visit(sh, func(r *record, key []byte) {
				if t := r.layout.Terms; t.Listed() != nil || t.Origin == plan.BySetTenant {
					ids = append(ids, string(key))
					terms = append(terms, t)
				}
			})
		})
		for i, id := range ids {
			if !yield(id, terms[i]) {
				return
			}
		}
	}
}

// Export calls each with every word that has usage, and pause between shards. each runs
// under the shard's lock, which holds up new words but no live one, and must not keep its
// slices. An error from pause ends the walk.
func (u *Records) Export(each func(c *plan.Column, key []byte, usage []state.Entry), pause func() error) error {
	var usage []state.Entry
	export := func(r *record, key []byte) {
		who, _ := Whose(r.layout.Group, key)
		for w, c := range r.live {
			path := u.missed(who.Tenant, c)
			if path != nil {
				c = &plan.Column{Ledger: c.Ledger, Meter: table.Last(path, c.Meter)}
			}
			usage = w.ExportThrough(path, usage)
			if len(usage) > 0 {
				each(c, key, usage)
			}
		}
	}
	for number := range table.Shards {
		for _, t := range [...]*table.Table{u.tenants, u.others} {
			t.InShard(number, func(sh *table.Shard) { visit(sh, export) })
			if err := pause(); err != nil {
				return err
			}
		}
	}
	return nil
}

// Import adds usage to the word in c's ledger of who's key, even past the bound, and reports
// whether that had none. c's meter is kept only if no rule reads the ledger.
func (u *Records) Import(who *Caller, key []byte, c plan.Column, now int64, usage []state.Entry) bool {
	t := u.tenants
	if prefix := c.Ledger.Group.Prefix; prefix != "" {
		var room KeyRoom
		t = u.others
		key = append(append(room.short[:0], prefix...), key...)
	}
	k := t.Key(view.String(key))
	sh := t.Lock(k)
	defer sh.Unlock(k)
	var r record
	r.find(t, k)
	defer u.recount(&r, r.holding())
	w, account := u.wordFor(sh, k, &r, who.Tenant, &c)
	wasLive := w.Live()
	if wasLive {
		usage = state.Merge(w.Export(nil), usage)
		w.Drop(account)
	}
	c.Ledger.Keys.Claim(table.Unbounded)
	w.Start(account, now, usage, 0)
	return !wasLive
}
