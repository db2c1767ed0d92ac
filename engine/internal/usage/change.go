package usage

import (
	"slices"
	"sync/atomic"

	"github.com/weir/weir/engine/internal/plan"
	"github.com/weir/weir/internal/state"
	"github.com/weir/weir/internal/table"
)

// maxParked bounds the parked words of a record.
const maxParked = 16

// A change sets a tenant's terms in its own record first, and then reshapes its other
// records. One that is added meanwhile reads the terms under its shard's lock, so it either
// hears of the change or is found by it.

// start gives c's ledger a live word with the cells for op, and runs op on it. For a Peek
// it only learns whether the bound would allow that.
func (u *Records) start(t *table.Table, k table.Key, who *Caller, c *Check, op state.Op) (state.Outcome, state.Receipt) {
	sh := t.Lock(k)
	defer sh.Unlock(k)
	w, bound, spare := findWord(t, k, c.Ledger), &c.Ledger.Keys, int64(table.Unbounded)
	// A full ledger is no reason to forget what was spent.
	if op.Mode != state.Charge || c.Limit.Shadow {
		spare = u.spare(who, c.Ledger)
	}
	switch peek := op.Mode == state.Peek; {
	case w.Live() && (peek || !w.Rule.Grows):
		return state.Outcome{Status: state.Retry}, state.Receipt{}
	case peek && !bound.Full(spare):
		return c.Out, state.Receipt{}
	// Claiming under the lock keeps racing starts of one word from counting twice.
	case peek, w.Live() && bound.Heavy() && spare == 0, !w.Live() && !bound.Claim(spare):
		return table.Full()
	}
	wasLive := w.Live()
	w, account := u.wordFor(sh, t, k, who, c.Column)
	if wasLive && !w.Live() {
		bound.Claim(table.Unbounded) // reshaping has dropped the word, and its key with it
	}
	c.word.Rule = w.Rule
	return w.Prepare(account, op)
}

// spare returns by how many keys who may take a ledger past its bound. Made-up tenants must
// not shut a listed one out, nor one tenant's made-up subjects another's real ones.
func (u *Records) spare(who *Caller, l *plan.Ledger) int64 {
	switch {
	case who.Terms.Origin == plan.ByDefault || !l.Keys.Full(0):
		return 0
	case l.Group.Scope == plan.Global && len(l.Group.Labels) > 0:
		return l.Keys.Max() / 8
	case !l.Group.Many:
		return table.Unbounded
	}
	return max(l.Keys.Max()/8-2*u.holds(who.Tenant, 0), 0)
}

// wordFor gives who a record with c's column, and returns that word.
func (u *Records) wordFor(sh *table.Shard, t *table.Table, k table.Key, who *Caller, c *plan.Column) (table.Word, table.Account) {
	var r record
	g := c.Ledger.Group
	// Counted before the terms are read, or SetTerms might see no reason to look for it.
	if !r.find(t, k) && g.Many {
		u.holds(who.Tenant, 1)
	}
	terms := u.Terms(who.Tenant)
	if base := u.layout(terms, g); !r.alive() || r.layout.Base != base || r.layout.Find(c.Ledger) == nil {
		u.shape(sh, k, &r, terms, base, c)
	}
	return r.word(r.layout.Find(c.Ledger)), r.account(c)
}

// layout returns what the policy asks of a tenant's record in g.
func (u *Records) layout(terms *plan.Terms, g *plan.Group) *plan.Layout {
	if g.Scope == plan.Global {
		return u.Policy().Global.Layout(g)
	}
	return terms.Layout(g)
}

// shape makes k's record, which r has just looked up, alive and of this base.
func (u *Records) shape(sh *table.Shard, k table.Key, r *record, terms *plan.Terms, base *plan.Layout, extra *plan.Column) {
	if !r.alive() {
		r.slot = sh.Add(k, r.slot, func() (table.Contents, int) { return u.newLayouts(), min(base.Size, maxWidth) })
	}
	if r.layout == nil {
		var head uint64
		*r, head = place(r.slot, base, nil)
		r.slot.Seen = head
		atomic.StoreUint64(r.slot.Head(), head)
	}
	u.reshape(r, terms, base, extra)
}

// reshape converts the words that base has a column for, and parks the others that still
// count. The record gets a column for extra too, unless that is nil.
func (u *Records) reshape(r *record, terms *plan.Terms, base *plan.Layout, extra *plan.Column) {
	var parked []plan.Column
	park := func(c *plan.Column) {
		parked = append(parked, plan.Column{Ledger: c.Ledger, Rule: u.Policy().RuleOf(terms, c)})
	}
	for w, c := range r.live {
		if base.Find(c.Ledger) == nil && !w.DropIfIdle(r.account(c), u.clock.Now()) {
			park(c)
		}
	}
	parked = u.trim(r, parked)
	if extra != nil && base.Find(extra.Ledger) == nil && !slices.ContainsFunc(parked, func(c plan.Column) bool { return c.Ledger == extra.Ledger }) {
		park(extra)
	}
	if r.header&dead != 0 || r.layout.Base != base || !plan.Same(r.layout.Parked(), parked) {
		r.become(base, parked, nil)
	}
}

// trim drops the parked words that end soonest, down to maxParked. Requests in flight have
// no end, and stay until they finish.
func (u *Records) trim(r *record, parked []plan.Column) []plan.Column {
	for len(parked) > maxParked {
		var soonest table.Word
		least, which := state.Never, -1
		for i, c := range parked {
			w := r.word(r.layout.Find(c.Ledger))
			if ends := w.Balance().ResetAfter; ends <= least && !c.Rule.Spec.Holds() {
				soonest, least, which = w, ends, i
			}
		}
		if which < 0 {
			break
		}
		soonest.Drop(r.account(&parked[which]))
		parked[which].Ledger.Forgot.Store(u.clock.Now() + 1)
		parked = slices.Delete(parked, which, which+1)
	}
	return parked
}

// put sets the terms in a tenant's own record.
func (u *Records) put(tenant string, terms *plan.Terms) {
	k := u.tenants.Key(tenant)
	sh := u.tenants.Lock(k)
	defer sh.Unlock(k)
	var r record
	if r.find(u.tenants, k) || terms != u.Policy().Default {
		u.shape(sh, k, &r, terms, &terms.Own, nil)
	}
}

// SetTerms gives a tenant terms of the policy in force. It visits every subject's record
// only if the tenant has some, and their rules change.
func (u *Records) SetTerms(tenant string, terms *plan.Terms) {
	old := u.Terms(tenant)
	u.put(tenant, terms)
	for g := range terms.Groups {
		if g.Scope == plan.Tenant && !g.Many && g != terms.Own.Group {
			u.reshapeApart(g, &Caller{Tenant: tenant}, terms)
		}
	}
	if !old.SameSubjects(terms) && u.holds(tenant, 0) > 0 {
		walk(u.others, func(r *record, who *Caller) {
			if who.Tenant == tenant && r.layout.Group.Scope != plan.Global {
				u.reshape(r, terms, u.layout(terms, r.layout.Group), nil)
			}
		})
	}
}

func (u *Records) reshapeApart(g *plan.Group, who *Caller, terms *plan.Terms) {
	var room KeyRoom
	defer u.Free(&room)
	t, k := u.key(&room, g, who)
	defer t.Lock(k).Unlock(k)
	if r := new(record); r.find(t, k) {
		u.reshape(r, terms, terms.Layout(g), nil)
	}
}

// Reload puts p in force. The tenants that it does not list get the terms that replace
// theirs in carried, or else its default.
func (u *Records) Reload(p *plan.Policy, listed map[string]*plan.Terms, carried map[*plan.Terms]*plan.Terms) {
	for _, l := range p.Global.Limits {
		if g := l.Ledger.Group; len(g.Labels) == 0 && g.Single == nil {
			k := u.others.Key(g.Prefix)
			g.Single = &k
		}
	}
	u.policy.CompareAndSwap(nil, p)
	// The listed come first, or one with no record yet would get p's default.
	for tenant, terms := range listed {
		u.put(tenant, terms)
	}
	u.policy.Store(p)
	walk(u.tenants, func(r *record, _ *Caller) {
		if terms := r.layout.Terms; !p.Made(terms) {
			if terms = carried[terms]; terms == nil {
				terms = p.Default
			}
			u.reshape(r, terms, &terms.Own, nil)
		}
	})
	walk(u.others, func(r *record, who *Caller) {
		terms := u.Terms(who.Tenant)
		u.reshape(r, terms, u.layout(terms, r.layout.Group), nil)
	})
}

// walk calls f with every record that is alive, under its shard's lock. f must not keep who.
func walk(t *table.Table, f func(r *record, who *Caller)) {
	for sh := range t.EachShard {
		visit(sh, func(r *record, key []byte) {
			who, _ := Whose(r.layout.Group, key)
			f(r, &who)
		})
		for a := range sh.Arrays() {
			a.Tidy()
		}
	}
}

// visit calls f with each record of a locked shard that is alive, and its key as a
// snapshot has it.
func visit(sh *table.Shard, f func(r *record, key []byte)) {
	var r record
	var key []byte
	for a := range sh.Arrays() {
		for s := range a.Slots() {
			if r.open(s); r.alive() {
				key = s.AppendKey(key[:0])
				f(&r, key[len(r.layout.Group.Prefix):])
			}
		}
	}
}
