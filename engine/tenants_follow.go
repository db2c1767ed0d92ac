package engine

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"
	"weak"

	"github.com/weir/weir/engine/internal/plan"
	"github.com/weir/weir/engine/internal/usage"
)

const (
	tenantPoll = 250 * time.Millisecond
	// firstLoadPoll is for an Engine that has yet to load its tenants, and so cannot use its store.
	firstLoadPoll = 25 * time.Millisecond
	// restoreBatch is how many tenants one call gives back to a store that has lost them.
	restoreBatch = 100
)

// tenants is an Engine's side of the tenants in its store.
type tenants struct {
	// copy has each stored record. It is nil without a store that keeps tenants. A change of it
	// needs both reading and Engine.changing, and a look needs either.
	copy map[string]heldRecord
	// waiting has the stored tenants whose records are not in force: the policy wins over them,
	// or does not suit them. Engine.changing guards it.
	waiting map[string]bool

	// reading is held from asking for changes until they are applied, so that an older record
	// never follows a newer one. It guards the fields below, and is taken before Engine.changing.
	reading         sync.Mutex
	version, origin int64
	sum             uint32
	round           uint32 // counts the times that all were read
	unsuited        error  // the first since the last report
	unsuitedCount   int

	gate         *loadGate // nil if New has loaded the tenants
	toldUnshared atomic.Bool
	stop         func() // ends the polling, and waits for it
}

type heldRecord struct {
	text  string
	round uint32 // in which the store last showed it
}

// startTenants loads the stored tenants, and follows their changes. A store that is down is no error.
func (e *Engine) startTenants() {
	if e.store == nil || e.translator.features&FeatureTenants == 0 {
		return
	}
	e.tenants.copy = map[string]heldRecord{}
	e.tenants.waiting = map[string]bool{}
	if failed := e.pollTenants(context.Background()); failed != nil {
		e.tenants.gate = newLoadGate(e, failed)
		e.remote.Store = e.tenants.gate
	}
	ctx, cancel := context.WithCancel(context.Background())
	var polling sync.WaitGroup
	e.tenants.stop = func() {
		cancel()
		polling.Wait()
	}
	self, pause := weak.Make(e), e.tenants.pause()
	polling.Go(func() { followTenants(ctx, self, pause) })
}

func (e *Engine) stopTenants() {
	if e.tenants.stop == nil {
		return
	}
	e.tenants.stop()
	if !e.tenants.loaded() {
		e.pollTenants(context.Background()) // what is owed cannot be sent without them
	}
}

func (t *tenants) loaded() bool { return t.gate == nil || t.gate.failure.Load() == nil }

func (t *tenants) pause() time.Duration {
	if t.loaded() {
		return tenantPoll
	}
	return firstLoadPoll
}

// followTenants polls until ctx ends, or the Engine is dropped without a Close.
func followTenants(ctx context.Context, self weak.Pointer[Engine], pause time.Duration) {
	for {
		select {
		case <-ctx.Done():
			return
		case <-time.After(pause):
		}
		e := self.Value()
		if e == nil {
			return
		}
		e.pollTenants(ctx)
		pause = e.tenants.pause()
	}
}

// loadFailure is why the store's tenants could not be read, and what it wants done meanwhile.
type loadFailure struct {
	err      error
	fallback Fallback
}

// pollTenants applies the store's changes. The store itself tells the handler of an outage.
func (e *Engine) pollTenants(ctx context.Context) *loadFailure {
	e.tenants.reading.Lock()
	failed := e.catchUp(ctx)
	e.endReading()
	if failed != nil && e.refusesTenants(failed.err) {
		failed = nil
	}
	if ctx.Err() == nil {
		e.tenants.gate.note(failed)
	}
	return failed
}

// followWrite applies a record that the store has just taken, or a later one.
func (e *Engine) followWrite(ctx context.Context, written TenantEntry) {
	e.changing.Lock()
	held := e.tenants.copy[written.ID].text
	e.changing.Unlock()
	if held == written.Record && held != "" && e.tenants.loaded() {
		return
	}
	e.tenants.reading.Lock()
	defer e.endReading()
	if failed := e.catchUp(ctx); failed == nil {
		e.tenants.gate.note(nil)
		return
	}
	// If a later record is here already, the sums will differ, and a poll will bring it back.
	e.applyEntries([]TenantEntry{written})
}

// endReading unlocks before it reports, since the handler may call the Engine.
func (e *Engine) endReading() {
	t := &e.tenants
	first, count := t.unsuited, t.unsuitedCount
	t.unsuited, t.unsuitedCount = nil, 0
	t.reading.Unlock()
	if count > 1 {
		first = fmt.Errorf("%w (and %d more tenants)", first, count-1)
	}
	if first != nil {
		e.onError(first)
	}
}

// catchUp makes the copy equal to the store's tenants. The caller holds reading.
func (e *Engine) catchUp(ctx context.Context) *loadFailure {
	t := &e.tenants
	last, failed := e.readChanges(ctx)
	if failed == nil && last.Sum != t.sum {
		t.version = 0
		t.round++
		last, failed = e.readChanges(ctx)
		if failed == nil {
			failed = e.resolveUnseen(ctx, last.Origin == 0 || last.Origin != t.origin)
		}
	}
	if failed == nil && last.Sum == t.sum {
		t.origin = last.Origin
	}
	return failed
}

// readChanges applies all changes after the copy's version, and returns the call that read the last.
func (e *Engine) readChanges(ctx context.Context) (*TenantCall, *loadFailure) {
	for {
		page := &TenantCall{Action: TenantsChanged, Version: e.tenants.version}
		call := Call{Op: OpTenants, Tenants: page}
		if err := e.store.Do(ctx, &call); err != nil {
			return nil, &loadFailure{err, call.Fallback}
		}
		e.applyEntries(page.Entries)
		e.tenants.version = page.Version
		e.translator.tenantsVersion.Store(max(page.Version, e.translator.tenantsVersion.Load()))
		if !page.More {
			return page, nil
		}
	}
}

// versionOf returns a version of the stored tenants that who's terms are up to date with.
func (t *translator) versionOf(who *usage.Caller) int64 {
	// The version is read first, or the terms could change in between.
	version := t.tenantsVersion.Load()
	if version == 0 || t.records.Terms(who.Tenant) != who.Terms {
		return 0
	}
	return version
}

// resolveUnseen deals with the tenants that the store no longer has. They were removed, unless it has
// lost them all. Then it gets them back, or a restart of the store would put everyone on the default plan.
func (e *Engine) resolveUnseen(ctx context.Context, lost bool) *loadFailure {
	var unseen []TenantEntry
	for id, held := range e.tenants.copy {
		switch {
		case held.round == e.tenants.round:
		case lost:
			unseen = append(unseen, entryOf(id, held.text))
		default:
			unseen = append(unseen, TenantEntry{ID: id})
		}
	}
	for some := range slices.Chunk(unseen, restoreBatch) {
		if !lost {
			e.applyEntries(some)
		} else if err := e.askTenants(ctx, &TenantCall{Action: TenantsRestore, Entries: some}); err != nil {
			return &loadFailure{err: err}
		}
	}
	return nil
}

// applyEntries puts records in the copy, and in force. The caller holds reading.
func (e *Engine) applyEntries(entries []TenantEntry) {
	if len(entries) == 0 {
		return
	}
	e.changing.Lock()
	defer e.changing.Unlock()
	t := &e.tenants
	// Most tenants are alike, so they share a record's text and the work of reading it.
	texts, unlisted := map[string]string{}, map[string]*plan.Terms{}
	changed := make(map[string]bool, len(entries))
	for _, entry := range entries {
		id := strings.Clone(entry.ID)
		text, ok := texts[entry.Record]
		if !ok {
			text = strings.Clone(entry.Record)
			texts[text] = text
		}
		old := t.copy[id].text
		if text == "" {
			delete(t.copy, id)
		} else {
			t.copy[id] = heldRecord{text, t.round}
		}
		if text != old {
			t.sum += entryOf(id, text).Hash - entryOf(id, old).Hash
			e.enforceRecord(id, text, unlisted)
			changed[id] = true
		}
	}
	e.queues.Changed(func(tenant string) bool { return changed[tenant] })
}

// enforceRecord gives a tenant the terms of its record. unlisted remembers those of tenants that the policy does not list.
func (e *Engine) enforceRecord(id, text string, unlisted map[string]*plan.Terms) {
	t, earlier := &e.tenants, e.records.Terms(id)
	listing, terms := earlier.Listed(), unlisted[text]
	var err error
	if listing != nil || terms == nil {
		terms, err = e.termsOfRecord(e.records.Policy(), id, text, listing)
	}
	if listing == nil {
		unlisted[text] = terms
	}
	delete(t.waiting, id)
	if text != "" && (err != nil || terms == listing) {
		t.waiting[id] = true
	}
	if err != nil {
		t.unsuitedCount++
		if t.unsuited == nil {
			t.unsuited = fmt.Errorf("engine: the stored tenant %.60q keeps its earlier settings here: %w", id, err)
		}
		terms = e.withStoredPeriods(id, text, earlier)
	}
	e.records.SetTerms(id, terms)
}

// withStoredPeriods returns a tenant's earlier terms, with the zone, billing day, flight and hours of a record that
// does not suit the policy. With others, this replica would end the tenant's periods at the wrong time.
func (e *Engine) withStoredPeriods(id, text string, earlier *plan.Terms) *plan.Terms {
	r, _ := parseRecord(text)
	t, _ := tenantOf(earlier)
	if r.Set == nil {
		return earlier
	}
	withAll := *r.Set
	withAll.Plan, withAll.Overrides = t.Plan, t.Overrides
	withZone := t // for when the flight or the hours are what does not suit
	withZone.Zone, withZone.BillingDay = r.Set.Zone, r.Set.BillingDay
	for _, next := range [...]Tenant{withAll, withZone} {
		if plan.Settings(next).Equal(plan.Settings(t)) {
			break
		}
		if terms, err := e.checkedTerms(e.records.Policy(), id, next, plan.BySetTenant, earlier.Listed()); err == nil {
			return terms
		}
	}
	return earlier
}

// carryStored puts in listed the terms under next of each waiting tenant whose record now holds.
// It returns the tenants that wait under next. The caller holds e.changing.
func (e *Engine) carryStored(next *plan.Policy, listed map[string]*plan.Terms) map[string]bool {
	waiting := map[string]bool{}
	for id, terms := range listed {
		if terms.Origin == plan.ByPolicy && e.tenants.copy[id].text != "" {
			waiting[id] = true
		}
	}
	for id := range e.tenants.waiting {
		var listing *plan.Terms
		if terms := listed[id]; terms != nil {
			listing = terms.Listed()
		}
		terms, err := e.termsOfRecord(next, id, e.tenants.copy[id].text, listing)
		if err != nil || terms == listing {
			waiting[id] = true
			continue
		}
		listed[id] = terms
		delete(waiting, id)
	}
	return waiting
}
