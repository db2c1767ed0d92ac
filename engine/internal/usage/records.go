// Package usage keeps what tenants and subjects have used, and decides against it.
//
// A record is a header and one word for each of several limits:
//
//	| key | header | word | word | ... |
//
// The header names a layout, which gives each word's ledger and rule and, for a tenant's
// own record, its terms. So one lookup finds all that a tenant's limits need. A listed
// tenant always has a record.
//
// Each word is a table.Word: it is charged, dropped and moved by its own CAS, and started
// only under the shard's lock. A record's words never change their meaning. To give them
// another, or to add one, the record is moved: see reshape. Words that no limit reads any
// more are parked in the record until they stop counting, so a caller whose terms are out
// of date is judged by them in full, as if it had come just before the change.
package usage

import (
	"hash/maphash"
	"sync"
	"sync/atomic"

	"github.com/weir/weir/engine/internal/plan"
	"github.com/weir/weir/internal/clock"
	"github.com/weir/weir/internal/table"
)

// Records holds an engine's records. Changes of policy and terms must not overlap each
// other. Everything else is safe for concurrent use.
type Records struct {
	policy  atomic.Pointer[plan.Policy]
	clock   *clock.Source
	tenants *table.Table // tenants' own records
	others  *table.Table // those of every other group
	held    held
	seed    maphash.Seed
	longKey sync.Pool // of *[]byte
}

// New returns Records that need a Reload before any other call.
func New(c *clock.Source) *Records {
	u := &Records{clock: c, seed: maphash.MakeSeed(), tenants: table.New(c, table.Shards), others: table.New(c, table.Shards)}
	u.longKey.New = func() any { return new([]byte) }
	return u
}

// Policy returns the policy in force, or nil.
func (u *Records) Policy() *plan.Policy { return u.policy.Load() }

// Clock returns the clock that usage is counted on.
func (u *Records) Clock() *clock.Source { return u.clock }

// Tend does a piece of the work of giving idle records' memory back, if one is due.
func (u *Records) Tend(now int64) {
	u.tenants.Tend(now)
	u.others.Tend(now)
}

// Caller is a request, and who it is from.
type Caller struct {
	Tenant, Subject string
	Cost            int64
	Extras          plan.Extras
	// Set by Identify.
	Terms *plan.Terms
	Now   int64 // 0 if the clock has not been read
	own   record
}

// Identify looks up who's tenant. who.Now is 0, or else Prefetch has been called.
func (u *Records) Identify(who *Caller) {
	k := u.tenants.Key(who.Tenant)
	if a := u.tenants.Array(k); a != nil {
		if a.Large() && who.Now == 0 {
			// The clock is read while the records are on their way.
			a.Prefetch(k)
			u.prefetch(u.Policy().Subjects, who)
			who.Now = u.clock.Now()
		}
		// Most records are in their slots.
		if s := a.Find(k); s.Live() && s.Seen&(dead|left) == 0 {
			if layout := layoutsOf(s.Array).layout(tagOf(s.Seen)); layout != nil {
				who.own = record{slot: s, words: s.Words(), header: s.Seen, layout: layout}
				who.Terms = layout.Terms
				return
			}
		}
	}
	who.Terms = u.findTerms(&who.own, who.Tenant)
}

// Prefetch starts loading the records that Identify and Decide are most likely to need.
func (u *Records) Prefetch(who *Caller) {
	k := u.tenants.Key(who.Tenant)
	if a := u.tenants.Array(k); a != nil && a.Large() {
		a.Prefetch(k)
	}
	u.prefetch(u.Policy().Subjects, who)
}

// InForce reports whether c is how a tenant's requests are counted now.
func (u *Records) InForce(tenant string, c *plan.Column) bool {
	current, ok := u.Terms(tenant).Current(c)
	if c.Ledger.Group.Scope == plan.Global {
		current = u.Policy().Global.Layout(c.Ledger.Group).Find(c.Ledger)
		ok = current != nil
	}
	return ok && current.Rule.Same(c.Rule)
}

// Terms returns a tenant's present terms.
func (u *Records) Terms(tenant string) *plan.Terms { return u.findTerms(new(record), tenant) }

func (u *Records) findTerms(own *record, tenant string) *plan.Terms {
	for k := u.tenants.Key(tenant); ; {
		p := u.Policy()
		if own.find(u.tenants, k) {
			return own.layout.Terms
		}
		// The tenant must have had no record while this policy was in force.
		if u.Policy() == p {
			return p.Default
		}
	}
}

func (u *Records) prefetch(g *plan.Group, who *Caller) {
	if g == nil {
		return
	}
	var room KeyRoom
	t, k := u.key(&room, g, who)
	if a := t.Array(k); a != nil && a.Large() {
		a.Prefetch(k)
	}
	u.Free(&room)
}
