package engine

import (
	"slices"
	"time"

	"github.com/weir/weir/engine/internal/snapshot"
	"github.com/weir/weir/internal/spec"
	"github.com/weir/weir/internal/state"
	"github.com/weir/weir/internal/table"
	"github.com/weir/weir/internal/view"
)

// Importing a key is mostly cache misses, so keys are imported in batches, which
// can prefetch and run side by side.
const (
	batchEntries = 1024
	maxBatches   = 8
	lookAhead    = 8
)

// keyCounter is the snapshot.Visitor that takes a restorer's census.
type keyCounter struct {
	restorer *restorer
	census   *table.Census // of the ledger being read; nil if it is skipped
}

func (*keyCounter) Begin(time.Time)              {}
func (*keyCounter) Settings(snapshot.Settings)   {}
func (*keyCounter) Allowance(snapshot.Allowance) {}

func (c *keyCounter) Tenant(string, int, int) error {
	c.restorer.savedTenants++
	return nil
}

func (c *keyCounter) Ledger(id string) {
	all, l := c.restorer.census, c.restorer.byText[id]
	if l != nil && all[l] == nil {
		all[l] = new(table.Census)
	}
	c.census = all[l]
}

func (c *keyCounter) Key(key []byte, _ int, _ []state.Entry) error {
	if c.census != nil {
		c.census.Add(c.restorer.engine.hasher.Key(view.String(key)))
	}
	return nil
}

// keyBatch holds keys that have been checked. It has one user at a time.
type keyBatch struct {
	keys    []savedKey
	text    []byte // with entries, what the keys point into
	entries []state.Entry
	head    uint64 // with cells, a state to work in
	cells   []uint64
	err     error
}

type savedKey struct {
	ledger    *ledger
	text      string
	hashed    table.Key
	meter     *meter
	usage     []state.Entry
	placement table.Placement
}

func (r *restorer) add(l *ledger, key []byte, m *meter, usage []state.Entry) {
	b := r.batch
	b.text, b.entries = append(b.text, key...), append(b.entries, usage...)
	text := view.String(b.text[len(b.text)-len(key):])
	b.keys = append(b.keys, savedKey{
		ledger: l, text: text, hashed: r.engine.hasher.Key(text), meter: m,
		usage: slices.Clip(b.entries[len(b.entries)-len(usage):]),
	})
	if len(b.entries) >= batchEntries {
		r.submit()
	}
}

// submit starts importing the present batch, and takes a spare one.
func (r *restorer) submit() {
	b := r.batch
	r.batch = <-r.spare
	r.background.Go(func() {
		// A loop of lookups alone lets their misses overlap.
		for i := range b.keys {
			k := &b.keys[i]
			k.placement = r.place(k.ledger, r.binding(k.ledger.tenantOf(k.text)))
		}
		for i := range b.keys {
			ahead := &b.keys[min(i+lookAhead, len(b.keys)-1)]
			ahead.ledger.Prefetch(ahead.hashed)
			r.importKey(b, &b.keys[i])
		}
		b.keys, b.text, b.entries = b.keys[:0], b.text[:0], b.entries[:0]
		r.spare <- b
	})
}

func (r *restorer) importKey(b *keyBatch, k *savedKey) {
	usage, rule := r.age(b, k.meter, k.usage), k.placement.Rule
	if len(usage) == 0 || k.placement.Drop {
		return
	}
	if rule == nil {
		rule = k.meter
	}
	// A log that has been lowered keeps all its entries.
	cells := 1
	if k.meter.allowance.Algorithm == spec.SlidingLog {
		for _, e := range usage {
			cells += int(e.Num)
		}
	}
	if !k.ledger.Import(k.hashed, rule, cells, r.now, usage) {
		b.err = snapshot.Damaged("a key of the limit %s is repeated", k.ledger.text)
	}
}

// age returns what is left of usage now. The time spent down passes under the
// meter that it was saved with, since a new one applies only from the restart.
func (r *restorer) age(b *keyBatch, m *meter, usage []state.Entry) []state.Entry {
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
	b.cells = slices.Grow(b.cells[:0], cells)[:cells]
	b.head = m.Import(b.cells, r.now, usage)
	return m.Export(state.State{Head: &b.head, Cells: b.cells}, b.head, r.now, usage[:0])
}
