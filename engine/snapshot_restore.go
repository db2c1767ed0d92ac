package engine

import (
	"cmp"
	"encoding/binary"
	"fmt"
	"maps"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/weir/weir/engine/internal/snapshot"
	"github.com/weir/weir/internal/spec"
	"github.com/weir/weir/internal/state"
	"github.com/weir/weir/internal/table"
)

// restore fills a new Engine, which no one else has yet, from its snapshot.
func (e *Engine) restore() error {
	// Saves must not follow the working directory about.
	path, err := filepath.Abs(e.snapshotPath)
	if err == nil {
		err = e.restoreFrom(func(passes ...snapshot.Visitor) error { return snapshot.Load(path, passes...) })
	}
	if err == nil {
		err = snapshot.Prepare(path)
	}
	if err != nil {
		return fmt.Errorf("snapshot %q: %w", e.snapshotPath, err)
	}
	e.snapshotPath = path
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

	savedTenants int
	census       map[*ledger]*table.Census
	batch        *keyBatch      // being filled
	spare        chan *keyBatch // those that are neither being filled nor imported
	background   sync.WaitGroup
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

// restoreFrom has read go over the records twice: to count the keys, and to fill e.
func (e *Engine) restoreFrom(read func(passes ...snapshot.Visitor) error) error {
	r := &restorer{
		compiler: e.amend(), byText: map[string]*ledger{}, census: map[*ledger]*table.Census{},
		batch: new(keyBatch), spare: make(chan *keyBatch, min(2*runtime.GOMAXPROCS(0), maxBatches)),
	}
	for range cap(r.spare) {
		r.spare <- new(keyBatch)
	}
	for _, l := range r.ledgers {
		if l.id.family.Algorithm != inFlightLimit {
			r.byText[l.text] = l
		}
	}
	err := read(&keyCounter{restorer: r}, r)
	r.submit()
	r.background.Wait()
	err = cmp.Or(err, r.batch.err)
	for range cap(r.spare) {
		err = cmp.Or(err, (<-r.spare).err)
	}
	for l := range r.census {
		l.Trim()
	}
	return err
}

func (r *restorer) Begin(base time.Time) {
	for l, c := range r.census {
		r.background.Go(func() { l.Reserve(c) })
	}
	if listed := r.tenants; r.savedTenants > 0 {
		r.tenants = newTenants(r.savedTenants)
		listed.Range(func(id string, b *binding) bool {
			r.tenants.Store(id, b)
			return true
		})
	}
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

func (r *restorer) Ledger(id string) {
	r.background.Wait() // for Reserve
	r.into = r.byText[id]
}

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

func (r *restorer) Key(key []byte, number int, usage []state.Entry) error {
	l := r.into
	if l == nil {
		return nil
	}
	if !fitsScope(key, l.id.scope) || !fitsAlgorithm(usage, l.id.family.Algorithm) {
		return snapshot.Damaged("a key or its usage does not suit the limit %s", l.text)
	}
	saved, err := r.savedMeter(&r.allowances[number-1])
	if err != nil {
		return err
	}
	if saved.allowance.Family() != l.id.family {
		return snapshot.Damaged("the allowance %q does not suit the limit %s", r.allowances[number-1].Limit, l.text)
	}
	r.add(l, key, saved, usage)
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
