package snapshot

import (
	"github.com/weir/weir/engine/internal/plan"
	"github.com/weir/weir/engine/internal/usage"
	"github.com/weir/weir/internal/frame"
	"github.com/weir/weir/internal/state"
)

const (
	batchEntries = 512 // a batch is handed over once it has so many
	batchCount   = 16  // lets the reader run ahead of the importer
	lookAhead    = 4   // keys whose records are being loaded while one is imported
)

// importer adds keys to one of the records' tables, in order, on a goroutine of its own. Its
// methods are for one caller, who must end with finish.
type importer struct {
	table   usage.Table
	now     int64
	filling *batch
	full    chan *batch
	empty   chan *batch
	result  chan error
}

// batch holds copies of some keys and their usage.
type batch struct {
	words   []usage.Saved
	keys    []byte
	entries []state.Entry
	// growth, if set, is how many records are still to come for each one added so far.
	growth int
}

func startImporter(table usage.Table, now int64, mayRepeat bool) *importer {
	im := &importer{
		table: table, now: now, filling: new(batch),
		full: make(chan *batch, batchCount), empty: make(chan *batch, batchCount), result: make(chan error),
	}
	for range batchCount - 1 {
		im.empty <- new(batch)
	}
	go func() { im.result <- im.run(mayRepeat) }()
	return im
}

// add copies key and entries.
func (im *importer) add(key []byte, c plan.Column, entries []state.Entry) {
	b := im.filling
	b.keys = append(b.keys, c.Ledger.Group.Prefix...)
	b.keys = append(b.keys, key...)
	b.entries = append(b.entries, entries...)
	b.words = append(b.words, usage.Saved{
		Column: c,
		Key:    b.keys[len(b.keys)-len(c.Ledger.Group.Prefix)-len(key):],
		Usage:  b.entries[len(b.entries)-len(entries):],
	})
	if len(b.entries) >= batchEntries {
		im.handOver()
	}
}

// expect makes room for so many more records for each one added so far.
func (im *importer) expect(growth int) {
	im.filling.growth = growth
	im.handOver()
}

func (im *importer) handOver() {
	im.full <- im.filling
	b := <-im.empty
	*b = batch{words: b.words[:0], keys: b.keys[:0], entries: b.entries[:0]}
	im.filling = b
}

// finish waits until every key is in the table.
func (im *importer) finish() error {
	im.full <- im.filling
	close(im.full)
	return <-im.result
}

// run takes every batch, also after an error, so that the reader never waits for ever.
func (im *importer) run(mayRepeat bool) (err error) {
	before := im.table.Len()
	for b := range im.full {
		for i := range b.words {
			if i+lookAhead < len(b.words) {
				im.table.Prefetch(&b.words[i+lookAhead])
			}
			isNew := im.table.Import(&b.words[i], im.now)
			if !isNew && !mayRepeat && err == nil {
				err = repeatedKey(b.words[i].Ledger.ID)
			}
		}
		if b.growth > 0 {
			im.table.Expect((im.table.Len() - before) * b.growth)
		}
		im.empty <- b
	}
	im.table.Tidy()
	return err
}

func repeatedKey(ledgerID string) error {
	return frame.Damaged("a key of the limit %s is repeated", ledgerID)
}
