package engine

import (
	"encoding/binary"
	"fmt"
	"net/url"
	"strings"

	"github.com/weir/weir/internal/calendar"
	"github.com/weir/weir/internal/spec"
	"github.com/weir/weir/internal/table"
)

// ledgerID says which limits share their usage. A tenant's limits keep theirs from
// plan to plan. Subjects' do not, or a change of plan would have to visit them all.
type ledgerID struct {
	name   string // in lower case
	scope  Scope
	plan   string // for ScopeSubject only
	family spec.Spec
}

func newLedgerID(plan string, d *definition, s spec.Spec) ledgerID {
	if d.scope != ScopeSubject {
		plan = ""
	}
	return ledgerID{strings.ToLower(d.name), d.scope, plan, s.Family()}
}

// String is kept in snapshots and in stores, and so must never change.
func (id ledgerID) String() string {
	text := url.QueryEscape(id.name) + ":" + string(id.family.Algorithm)
	switch id.family.Algorithm {
	case calendarLimit:
		text += "/" + calendar.Unit(id.family.Option).String()
	case spec.FixedWindow, spec.SlidingLog:
		text += fmt.Sprintf("/%d", id.family.Period.Nanoseconds())
	case spec.SlidingWindow:
		text += fmt.Sprintf("/%d/%d", id.family.Period.Nanoseconds(), id.family.Option)
	}
	return text + ":" + [...]string{ScopeGlobal: "g", ScopeTenant: "t", ScopeSubject: "s:"}[id.scope] + url.QueryEscape(id.plan)
}

// ledger holds the usage of one limit, for all tenants. Each key in it has its own
// meter, so a change of plan converts a key in place.
type ledger struct {
	*table.Table
	id   ledgerID
	text string // id.String()
}

func (e *Engine) newLedger(id ledgerID, first *meter) *ledger {
	l := &ledger{id: id, text: id.String()}
	l.Table = table.New(table.Config{
		Rule: first, Clock: e.clock, MaxKeys: e.maxKeys, HashLike: e.hasher,
		Assign: func(key string) table.Placement {
			c := e.config.Load()
			return c.place(l, c.binding(l.tenantOf(key)))
		},
	})
	return l
}

// appendSubjectKey appends a subject's key. The tenant's length comes first, so
// that no two pairs run together.
func appendSubjectKey(b []byte, tenant, subject string) []byte {
	return append(append(binary.BigEndian.AppendUint16(b, uint16(len(tenant))), tenant...), subject...)
}

// tenantOf returns the tenant whose key this is.
func (l *ledger) tenantOf(key string) string {
	if l.id.scope != ScopeSubject {
		return key
	}
	return key[2 : 2+int(key[0])<<8+int(key[1])]
}

// place says what becomes of the keys in l of a tenant with binding b, which may
// be nil.
func (c *config) place(l *ledger, b *binding) table.Placement {
	switch {
	case l.id.scope == ScopeGlobal:
		b = &binding{settings: settings{plan: c.global}}
	case l.id.scope == ScopeSubject && (b == nil || b.plan.name != l.id.plan):
		// A tenant that has left keeps the plan's own meter here, so that coming back
		// to the plan needs no walk over its subjects.
		if b = nil; c.plans[l.id.plan] != nil {
			b = &binding{settings: settings{plan: c.plans[l.id.plan]}}
		}
	}
	named, ok := b.named(l.id.name)
	if ok && named.ledger == l {
		return table.Placement{Rule: named.meter}
	}
	// With another algorithm or window the limit starts afresh. Requests in flight
	// stay counted until they finish, in case it changes back.
	return table.Placement{Drop: ok && l.id.family.Algorithm != inFlightLimit}
}
