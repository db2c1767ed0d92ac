package engine

import (
	"encoding/binary"
	"fmt"
	"maps"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/weir/weir/internal/snapshot"
	"github.com/weir/weir/internal/spec"
	"github.com/weir/weir/internal/state"
	"github.com/weir/weir/internal/table"
	"github.com/weir/weir/internal/view"
)

// restore fills a new Engine, which no one else has yet, from its snapshot.
func (e *Engine) restore() error {
	// Saves must not follow the working directory about.
	path, err := filepath.Abs(e.snapshotPath)
	if err == nil {
		err = snapshot.Load(path, e.newRestorer())
	}
	if err == nil {
		err = snapshot.Prepare(path)
	}
	if err != nil {
		return fmt.Errorf("snapshot %q: %w", e.snapshotPath, err)
	}
	e.snapshotPath = path
	for _, l := range e.config.Load().ledgers {
		l.Sweep()
	}
	return nil
}

// restorer is the snapshot.Visitor that fills an Engine.
type restorer struct {
	*compiler
	byText map[string]*ledger

	now     int64
	base    int64 // the snapshot's base, on the engine's clock
	rewound bool  // the clock is earlier than the snapshot

	settings   []savedSettings
	allowances []savedAllowance
	into       *ledger // nil if the policy no longer has the limit being read
	head       uint64  // with cells, a state to work in
	cells      []uint64
}

// Saved settings and allowances are compiled only if they are needed, so that one
// that no longer matters cannot fail.
type (
	savedSettings struct {
		Tenant
		binding *binding
	}
	savedAllowance struct {
		snapshot.Allowance
		meter *meter
	}
)

func (e *Engine) newRestorer() *restorer {
	r := &restorer{compiler: e.amend(), byText: map[string]*ledger{}}
	for _, l := range r.ledgers {
		if l.id.family.Algorithm != inFlightLimit {
			r.byText[l.text] = l
		}
	}
	return r
}

func (r *restorer) Begin(base time.Time) {
	r.now = r.engine.clock.Now()
	// Nothing that drains outlasts the Horizon, and the bound keeps sums in range.
	saved := max(int64(base.Sub(r.engine.clock.Origin())), -3*state.Horizon)
	r.base, r.rewound = min(saved, r.now), saved > r.now
}

func (r *restorer) Settings(s snapshot.Settings) {
	r.settings = append(r.settings, savedSettings{Tenant: Tenant(s)})
}

func (r *restorer) Allowance(a snapshot.Allowance) {
	r.allowances = append(r.allowances, savedAllowance{Allowance: a})
}

func (r *restorer) Ledger(id string) { r.into = r.byText[id] }

func (r *restorer) Tenant(id string, set, listed int) (err error) {
	listing, isListed := r.tenants.Load(id)
	switch {
	case len(id) > table.MaxKeyLen:
		return snapshot.Damaged("a tenant's id is %d bytes long", len(id))
	case isListed && listing.set || r.displaced[id] != nil:
		return snapshot.Damaged("the tenant %q is repeated", id)
	case isListed && (listed == 0 || !sameListing(listing.tenant(), r.settings[listed-1].Tenant)):
		return nil // the policy has the later word
	case isListed:
		r.displaced[id] = listing
	}
	if set == 0 {
		r.tenants.Delete(id)
		return nil
	}
	s := &r.settings[set-1]
	if s.binding == nil {
		if s.binding, err = r.bind(id, s.Tenant, true); err != nil {
			return fmt.Errorf("the policy does not suit a tenant set by SetTenant: %w", err)
		}
	}
	r.tenants.Store(id, s.binding)
	return nil
}

// sameListing compares two results of binding.tenant.
func sameListing(a, b Tenant) bool {
	lower := func(overrides map[string]string) map[string]string {
		m := make(map[string]string, len(overrides))
		for name, limit := range overrides {
			m[strings.ToLower(name)] = limit
		}
		return m
	}
	return a.Plan == b.Plan && a.Zone == b.Zone && a.BillingDay == b.BillingDay &&
		maps.Equal(lower(a.Overrides), lower(b.Overrides))
}

func (r *restorer) Key(data []byte, number int, usage []state.Entry) error {
	l, key := r.into, view.String(data)
	if l == nil {
		return nil
	}
	if !fitsScope(data, l.id.scope) || !fitsAlgorithm(usage, l.id.family.Algorithm) {
		return snapshot.Damaged("a key or its usage does not suit the limit %s", l.text)
	}
	p := r.place(l, r.binding(l.tenantOf(key)))
	if p.Drop {
		return nil
	}
	saved, err := r.savedMeter(&r.allowances[number-1])
	if err != nil {
		return err
	}
	if saved.allowance.Family() != l.id.family {
		return snapshot.Damaged("the allowance %q does not suit the limit %s", r.allowances[number-1].Limit, l.text)
	}
	if p.Rule == nil {
		p.Rule = saved
	}
	if usage = r.age(saved, usage); len(usage) == 0 {
		return nil
	}
	// A log that has been lowered keeps all its entries.
	cells := 1
	if l.id.family.Algorithm == spec.SlidingLog {
		for _, e := range usage {
			cells += int(e.Num)
		}
	}
	if !l.Import(r.engine.hasher.Key(key), p.Rule, cells, r.now, usage) {
		return snapshot.Damaged("a key of the limit %s is repeated", l.text)
	}
	return nil
}

func fitsScope(key []byte, scope Scope) bool {
	switch {
	case scope == ScopeGlobal:
		return len(key) == 0
	case scope == ScopeTenant:
		return len(key) <= table.MaxKeyLen
	case len(key) < 2:
		return false
	}
	tenant := int(binary.BigEndian.Uint16(key))
	subject := len(key) - 2 - tenant
	return subject >= 0 && max(tenant, subject) <= table.MaxKeyLen
}

func fitsAlgorithm(usage []state.Entry, a spec.Algorithm) bool {
	switch a {
	case spec.TokenBucket, spec.LeakyBucket:
		return len(usage) == 1
	case spec.SlidingLog:
		return !slices.ContainsFunc(usage, func(e state.Entry) bool { return e.Num != 1 || e.Den != 1 })
	case spec.SlidingWindow:
		return !slices.ContainsFunc(usage, func(e state.Entry) bool { return e.Den != 1 })
	}
	return len(usage) == 1 && usage[0].Den == 1
}

func (r *restorer) savedMeter(a *savedAllowance) (*meter, error) {
	if a.meter != nil {
		return a.meter, nil
	}
	s, err := parseAllowance(a.Limit)
	switch {
	case err != nil:
		return nil, snapshot.Damaged("%v", err)
	case s.Algorithm == calendarLimit && a.BillingDay == 0:
		return nil, snapshot.Damaged("a calendar has no billing day")
	case s.Algorithm == spec.SlidingLog:
		// A log ages alike whatever its n, and the file's n must not size a key. This
		// meter never decides a request: a key that gets a placement is converted.
		s.N = 0
	}
	a.meter, err = r.meter(newAllowance(s, cycle{a.Zone, a.BillingDay}), false)
	return a.meter, err
}

// age returns what is left of usage now. The time spent down passes under the
// meter that it was saved with, since a new one applies only from the restart.
func (r *restorer) age(m *meter, usage []state.Entry) []state.Entry {
	shift, cells := r.base, m.Shape().Cells
	switch a := &m.allowance; {
	case a.Algorithm == spec.SlidingLog:
		cells = 1 + len(usage)
	case a.Algorithm == spec.SlidingWindow && r.rewound:
		// The sub-windows no longer line up. Going by their ends frees nothing early.
		shift += int64(a.Period)/a.Option - 1
	}
	for i := range usage {
		usage[i].At = min(usage[i].At+shift, r.now)
	}
	r.cells = slices.Grow(r.cells[:0], cells)[:cells]
	r.head = m.Import(r.cells, r.now, usage)
	return m.Export(state.State{Head: &r.head, Cells: r.cells}, r.head, r.now, usage[:0])
}
