package snapshot

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/weir/weir/engine/internal/plan"
	"github.com/weir/weir/engine/internal/usage"
	"github.com/weir/weir/internal/frame"
	"github.com/weir/weir/internal/spec"
	"github.com/weir/weir/internal/state"
	"github.com/weir/weir/internal/table"
)

// restorer gives a snapshot's records their meaning.
type restorer struct {
	records *usage.Records
	catalog *plan.Catalog
	format1 *format1 // nil for a later format

	unsuited map[string]error // by tenant: see Restore
	// inSection is set once the body is over. What a section has replaces what came before.
	inSection bool
	latest    time.Time // of the bases so far

	now     int64
	base    int64 // the snapshot's base, on the records' clock
	rewound bool  // the clock is earlier than the snapshot

	settings   []plan.Settings
	allowances []savedAllowance
	ledgerID   string
	ledger     *plan.Ledger // once a key has needed it

	tenants, others *importer // nil until the first ledger
	room            []uint64  // for ageing a key
	key             []byte    // room for one with its prefix
}

type savedAllowance struct {
	Allowance
	meter  *spec.Meter
	ledger *plan.Ledger // the last that it was found to suit
}

func newRestorer(records *usage.Records, c *plan.Catalog) *restorer {
	return &restorer{records: records, catalog: c, unsuited: map[string]error{}}
}

func (r *restorer) warnings() (all []error) {
	for _, id := range slices.Sorted(maps.Keys(r.unsuited)) {
		all = append(all, r.unsuited[id])
	}
	return all
}

func (r *restorer) beginSection(base time.Time) error {
	err := r.finish()
	r.inSection = true
	r.settings = nil
	r.allowances = nil
	r.begin(base)
	return err
}

func (r *restorer) begin(base time.Time) {
	clock := r.records.Clock()
	r.now = clock.Exact()
	if base.After(r.latest) {
		r.latest = base
		clock.Wall().NotBefore(base, r.now)
	}
	// Nothing that drains outlasts the Horizon, and the bound keeps sums in range.
	saved := max(int64(base.Sub(clock.Wall().Origin())), -3*state.Horizon)
	r.base = min(saved, r.now)
	r.rewound = saved > r.now
}

// beginKeys comes after the last tenant. finish must follow it.
func (r *restorer) beginKeys() {
	tenants, others := r.records.Tables()
	// In format 1, a key may have usage already, from another ledger of the file.
	mayRepeat := r.format1 != nil
	r.tenants = startImporter(tenants, r.now, mayRepeat)
	r.others = startImporter(others, r.now, mayRepeat)
}

// expect makes room for so many more records for each that the keys so far have added.
func (r *restorer) expect(growth int) {
	r.tenants.expect(growth)
	r.others.expect(growth)
}

// finish waits until every key is in the records.
func (r *restorer) finish() error {
	if r.tenants == nil {
		return nil
	}
	err := cmp.Or(r.tenants.finish(), r.others.finish())
	r.tenants, r.others = nil, nil
	return err
}

func (r *restorer) beginLedger(id string) {
	if r.format1 != nil {
		id = r.format1.beginLedger(id)
	}
	r.ledgerID = id
	r.ledger = nil
}

// addTenant sets or deletes a tenant again, unless the policy's entry for it has changed.
func (r *restorer) addTenant(id string, set, listed int) error {
	if len(id) > table.MaxKeyLen {
		return frame.Damaged("a tenant's id is %d bytes long", len(id))
	}
	old := r.records.Terms(id)
	isSet := old.Origin == plan.BySetTenant || old.Listing != nil
	if isSet && !r.inSection {
		return frame.Damaged("the tenant %q is repeated", id)
	}
	delete(r.unsuited, id)
	listing := old.Listed()
	if terms := r.savedTerms(id, set, listed, listing); terms != nil {
		r.records.RestoreTerms(id, terms)
		return nil
	}
	if isSet {
		r.records.RestoreTerms(id, cmp.Or(listing, r.records.Policy().Default))
	}
	if set != 0 || listed != 0 {
		r.records.TenantChanged(id) // or an older policy would bring back what this one has overruled
	}
	return nil
}

// savedTerms returns the terms that a tenant was saved with, or nil if the policy overrules them.
func (r *restorer) savedTerms(id string, set, listed int, listing *plan.Terms) *plan.Terms {
	settings, origin := plan.Settings{}, plan.ByDefault
	switch {
	case listing != nil && (listed == 0 || !listing.Settings().Equal(r.settings[listed-1])):
		return nil
	case set != 0:
		settings, origin = r.settings[set-1], plan.BySetTenant
	}
	terms, err := r.records.Policy().Terms(id, settings, origin, listing)
	if err != nil {
		// Refusing to start would shut out every tenant for the sake of one.
		r.unsuited[id] = fmt.Errorf("the tenant %q keeps its usage, but loses the settings that SetTenant gave it: %w", id, err)
		return nil
	}
	return terms
}

func (r *restorer) addKey(key []byte, number int, entries []state.Entry) error {
	a := &r.allowances[number-1]
	if err := r.resolve(a); err != nil {
		// What this machine cannot make sense of must not stop it, if no limit reads it.
		if !r.catalog.Knows(r.ledgerID) {
			return nil
		}
		return err
	}
	if r.format1 != nil && a.meter.Limit.Algorithm == spec.Paced {
		entries = pacedUsage(entries)
	}
	_, ok := usage.Whose(r.ledger.Group, key)
	removed := r.inSection && len(entries) == 0
	if !ok || !removed && !a.meter.Fits(entries) {
		return frame.Damaged("a key or its usage does not suit the limit %s", r.ledgerID)
	}
	if !removed {
		entries = r.age(a.meter, entries)
	}
	column := plan.Column{Ledger: r.ledger, Meter: a.meter}
	switch {
	case a.meter.Limit.Holds():
	case r.inSection:
		r.key = append(append(r.key[:0], r.ledger.Group.Prefix...), key...)
		r.records.Replace(&usage.Saved{Column: column, Key: r.key, Usage: entries}, r.now)
	case len(entries) > 0:
		return r.importKey(key, column, entries)
	}
	return nil
}

// importKey passes a key's usage to the importer of its table.
func (r *restorer) importKey(key []byte, c plan.Column, entries []state.Entry) error {
	if r.format1 != nil {
		added, ok := r.format1.add(key, entries)
		if !ok {
			return repeatedKey(r.ledgerID)
		}
		entries = added
	}
	switch {
	case len(entries) == 0:
	case c.Ledger.Group.Prefix == "":
		r.tenants.add(key, c, entries)
	default:
		r.others.add(key, c, entries)
	}
	return nil
}

// resolve finds a's meter and the present ledger, and checks that they go together.
func (r *restorer) resolve(a *savedAllowance) error {
	if a.meter == nil {
		schedule, err := r.catalog.Schedule(a.Zone, a.Schedule)
		if err != nil {
			return err
		}
		meter, err := r.catalog.Meter(a.Limit, spec.Cycle{Zone: a.Zone, BillingDay: max(a.BillingDay, 1), Schedule: schedule}, a.Keep)
		if err != nil {
			return err
		}
		a.meter = meter
	}
	if r.ledger != nil && a.ledger == r.ledger {
		return nil
	}
	ledger := r.catalog.Ledger(r.ledgerID, a.meter.Limit)
	if ledger == nil || a.meter.Calendar != nil && a.BillingDay == 0 {
		return frame.Damaged("the allowance %q does not suit the limit %s", a.Limit, r.ledgerID)
	}
	r.ledger = ledger
	a.ledger = ledger
	return nil
}

// age returns what is left of usage now. The time spent down passes under the
// meter that it was saved with, since a new one applies only from the restart.
func (r *restorer) age(meter *spec.Meter, usage []state.Entry) []state.Entry {
	shift := r.base
	if s := &meter.Limit; s.Slots > 0 && r.rewound {
		// The sub-windows no longer line up. Going by their ends frees nothing early.
		shift += int64(s.Period)/int64(s.Slots) - 1
	}
	for i := range usage {
		usage[i].At = min(usage[i].At+shift, r.now)
		if pace := usage[i].Pace; pace != nil {
			pace.Schedule = meter.Schedule().ID() // the file has it in the allowance
		}
	}
	return meter.AgeIn(&r.room, usage, r.now)
}
