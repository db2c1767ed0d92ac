package usage

import (
	"github.com/puzpuzpuz/xsync/v3"

	"github.com/weir/weir/engine/internal/plan"
	"github.com/weir/weir/internal/spec"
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
			c, usage = u.export(who.Tenant, w, c, usage)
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

// export returns a live word's usage in the room of buf, and the column that it will be in once it
// has been converted.
func (u *Records) export(tenant string, w table.Word, c *plan.Column, buf []state.Entry) (*plan.Column, []state.Entry) {
	path := u.missed(tenant, c)
	if path != nil {
		c = &plan.Column{Ledger: c.Ledger, Meter: table.Last(path, c.Meter)}
	}
	return c, w.ExportThrough(path, buf)
}

// Table is one of the two tables of some Records, for filling. The two can be filled side by side.
type Table struct {
	*table.Table
	records *Records
	// allDefault is set if every tenant has the default terms, which then need no lookup.
	allDefault bool
}

// Tables returns the table of the groups that have no prefix, and that of all others.
// Nothing else may use u until they are filled.
func (u *Records) Tables() (tenants, others Table) {
	allDefault := u.tenants.Len() == 0
	return Table{u.tenants, u, allDefault}, Table{u.others, u, allDefault}
}

// Expect makes room for about so many more records, and for the counts of what their tenants hold.
func (t Table) Expect(more int) {
	u := t.records
	if t.Table == u.others && more > 0 {
		tenants := int64(u.held.Size())
		tenants += tenants * int64(more) / int64(max(t.Len(), 1))
		held := xsync.NewMapOf[uint32, holding](xsync.WithPresize(int(tenants)))
		for hash, h := range u.held.Range {
			held.Store(hash, h)
		}
		u.held = held
	}
	t.Table.Expect(more)
}

// Saved is the usage of one word. The column's meter is kept only if no rule reads its ledger.
type Saved struct {
	plan.Column
	Key   []byte // the group's prefix, and then a key that Whose accepts
	Usage []state.Entry
}

func (s *Saved) tenant() string {
	g := s.Ledger.Group
	who, _ := Whose(g, s.Key[len(g.Prefix):])
	return who.Tenant
}

// Prefetch starts loading the records that Import will need for s.
func (t Table) Prefetch(s *Saved) {
	t.PrefetchKey(view.String(s.Key))
	if s.Ledger.Group.Apart && !t.allDefault {
		t.records.tenants.PrefetchKey(s.tenant())
	}
}

// Import adds s to its word, even past the bound, and reports whether that had no usage.
func (t Table) Import(s *Saved, now int64) bool {
	u, usage := t.records, s.Usage
	k := t.Key(view.String(s.Key))
	sh := t.Lock(k)
	defer sh.Unlock(k)
	var r record
	r.find(t.Table, k)
	defer u.recount(&r, r.holding())
	tenant, terms := s.tenant(), u.Policy().Default
	if !t.allDefault {
		terms = u.Terms(tenant)
	}
	w, account := u.wordUnder(terms, sh, k, &r, tenant, &s.Column)
	wasLive := w.Live()
	if wasLive {
		usage = state.Merge(w.Export(nil), usage)
		w.Drop(account)
	}
	u.startSaved(&r, w, s.Meter, account, now, usage)
	return !wasLive
}

// Replace makes s its word's usage, even past the bound. s may have none.
func (u *Records) Replace(s *Saved, now int64) {
	t := u.tableOf(s.Ledger.Group)
	k := t.Key(view.String(s.Key))
	sh := t.Lock(k)
	defer sh.Unlock(k)
	var r record
	r.find(t, k)
	defer u.recount(&r, r.holding())
	if c := r.column(s.Ledger); c != nil {
		if w := r.word(c); w.Live() {
			w.Drop(r.account(c))
		}
	}
	if len(s.Usage) == 0 {
		return
	}
	// This also gives a parked word the meter of s.
	u.shape(sh, k, &r, s.tenant(), u.layout(u.Terms(s.tenant()), s.Ledger.Group), &s.Column)
	c := r.layout.Find(s.Ledger)
	u.startSaved(&r, r.word(c), s.Meter, r.account(c), now, s.Usage)
}

// startSaved starts a word of r with usage that was saved under a meter. If the word has another, it has changed.
func (u *Records) startSaved(r *record, w table.Word, saved *spec.Meter, account table.Account, now int64, usage []state.Entry) {
	startWord(w, account, now, usage...)
	if !w.Meter.Same(saved) {
		u.mark(r)
	}
}
