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
	"encoding/binary"
	"sync"
	"sync/atomic"

	"github.com/weir/weir/engine/internal/plan"
	"github.com/weir/weir/internal/clock"
	"github.com/weir/weir/internal/table"
	"github.com/weir/weir/internal/view"
)

// Records holds an engine's records. Changes of policy and terms must not overlap each
// other. Everything else is safe for concurrent use.
type Records struct {
	policy  atomic.Pointer[plan.Policy]
	clock   *clock.Source
	tenants *table.Table // tenants' own records
	others  *table.Table // those of every other group
	held    held
	longKey sync.Pool // of *[]byte
}

// New returns Records that need a Reload before any other call.
func New(c *clock.Source) *Records {
	u := &Records{clock: c, tenants: table.New(c, table.Shards), others: table.New(c, table.Shards)}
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
	// Set by Identify.
	Terms *plan.Terms
	Now   int64 // 0 if the clock has not been read
	own   record
}

// Identify looks up who's tenant.
func (u *Records) Identify(who *Caller) {
	k := u.tenants.Key(who.Tenant)
	if a := u.tenants.Array(k); a != nil {
		if a.Large() {
			// The clock is read while the records are on their way.
			a.Prefetch(k)
			u.prefetch(u.Policy().Subjects, who)
			who.Now = u.clock.Now()
		}
		// Most records are in their slots.
		if s := a.Find(k); s.Live() && s.Seen&(dead|left) == 0 {
			if layout := layoutsOf(s.Array).layout(tagOf(s.Seen)); layout != nil {
				who.own.slot, who.own.words, who.own.layout, who.Terms = s, s.Words(), layout, layout.Terms
				return
			}
		}
	}
	who.Terms = u.findTerms(&who.own, who.Tenant)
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
	var room keyRoom
	t, k := u.key(&room, g, who)
	if a := t.Array(k); a != nil && a.Large() {
		a.Prefetch(k)
	}
	u.free(&room)
}

// keyRoom is where a key is built, so that it stays off the heap.
type keyRoom struct {
	short [96]byte
	long  *[]byte
}

// key returns the key of who's record in g. It lasts until room is freed.
//
// After the group's prefix comes the key that a snapshot has. There, the tenant's length
// comes before a subject's tenant, so that no two pairs run together.
func (u *Records) key(room *keyRoom, g *plan.Group, who *Caller) (*table.Table, table.Key) {
	if g.Prefix == "" {
		return u.tenants, u.tenants.Key(who.Tenant)
	}
	b := room.short[:0]
	if size := len(g.Prefix) + 2 + len(who.Tenant) + len(who.Subject); size > cap(b) {
		if room.long = u.longKey.Get().(*[]byte); cap(*room.long) < size {
			*room.long = make([]byte, 0, size)
		}
		b = *room.long
	}
	switch b = append(b, g.Prefix...); g.Scope {
	case plan.Tenant:
		b = append(b, who.Tenant...)
	case plan.Subject:
		b = append(append(binary.BigEndian.AppendUint16(b, uint16(len(who.Tenant))), who.Tenant...), who.Subject...)
	}
	return u.others, u.others.Key(view.String(b))
}

func (u *Records) free(room *keyRoom) {
	if room.long != nil {
		u.longKey.Put(room.long)
	}
}

// Whose reads a key as a snapshot has it, and reports whether it suits g. The Caller
// refers to key's bytes.
func Whose(g *plan.Group, key []byte) (who Caller, ok bool) {
	switch text := view.String(key); {
	case g.Scope == plan.Global:
		return who, len(key) == 0
	case g.Scope == plan.Tenant:
		who.Tenant = text
	case len(key) < 2 || int(binary.BigEndian.Uint16(key)) > len(key)-2:
		return who, false
	default:
		end := 2 + int(binary.BigEndian.Uint16(key))
		who.Tenant, who.Subject = text[2:end], text[end:]
	}
	return who, max(len(who.Tenant), len(who.Subject)) <= table.MaxKeyLen
}
