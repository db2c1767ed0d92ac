package snapshot

import (
	"encoding/binary"
	"io"
	"maps"
	"slices"
	"time"

	"github.com/cespare/xxhash/v2"

	"github.com/weir/weir/engine/internal/plan"
	"github.com/weir/weir/internal/state"
)

// Writer encodes records in memory, so that they can be added under a lock. Only
// Spill and Close write. All tenants must come before the first ledger.
type Writer struct {
	to                   io.Writer
	sum                  *xxhash.Digest
	buf                  []byte
	settings, allowances int
}

// NewWriter starts a snapshot whose times are nanoseconds since base.
func NewWriter(to io.Writer, base time.Time) *Writer {
	w := &Writer{to: to, sum: xxhash.New()}
	w.buf = binary.LittleEndian.AppendUint32([]byte(magic), version)
	w.buf = binary.AppendVarint(w.buf, base.Unix())
	w.number(base.Nanosecond())
	return w
}

func (w *Writer) number(n int) { w.buf = binary.AppendUvarint(w.buf, uint64(n)) }

func (w *Writer) text(s string) {
	w.number(len(s))
	w.buf = append(w.buf, s...)
}

// Settings adds s and returns its number.
func (w *Writer) Settings(s plan.Settings) int {
	w.buf = append(w.buf, tagSettings)
	w.text(s.Plan)
	w.text(s.Zone)
	w.number(s.BillingDay)
	w.number(len(s.Overrides))
	for _, name := range slices.Sorted(maps.Keys(s.Overrides)) {
		w.text(name)
		w.text(s.Overrides[name])
	}
	w.settings++
	return w.settings
}

// Tenant adds a tenant with the numbers of the Settings that it was given (0 if it
// was deleted) and of those that the policy listed it with (0 if it did not).
func (w *Writer) Tenant(id string, set, listed int) {
	w.buf = append(w.buf, tagTenant)
	w.text(id)
	w.number(set)
	w.number(listed)
}

// Ledger names the limit that the following keys belong to.
func (w *Writer) Ledger(id string) {
	w.buf = append(w.buf, tagLedger)
	w.text(id)
}

// Allowance adds a and returns its number.
func (w *Writer) Allowance(a Allowance) int {
	w.buf = append(w.buf, tagAllowance)
	w.text(a.Limit)
	w.text(a.Zone)
	w.number(a.BillingDay)
	w.allowances++
	return w.allowances
}

// Key adds a key's usage, oldest first.
func (w *Writer) Key(key []byte, allowance int, usage []state.Entry) {
	w.buf = appendKey(w.buf, key, allowance, usage)
}

func appendKey(b, key []byte, allowance int, usage []state.Entry) []byte {
	b = binary.AppendUvarint(append(b, tagKey), uint64(len(key)))
	b = binary.AppendUvarint(append(b, key...), uint64(allowance))
	b = binary.AppendUvarint(b, uint64(len(usage)))
	previous := int64(0)
	for _, e := range usage {
		b = binary.AppendVarint(b, e.At-previous)
		b = binary.AppendUvarint(binary.AppendUvarint(b, e.Num), e.Den)
		previous = e.At
	}
	return b
}

// Spill writes the records so far, if they are enough to be worth a write.
func (w *Writer) Spill() error {
	if len(w.buf) < bufferSize {
		return nil
	}
	_, _ = w.sum.Write(w.buf) // a hash cannot fail
	_, err := w.to.Write(w.buf)
	w.buf = w.buf[:0]
	return err
}

// Close ends the snapshot.
func (w *Writer) Close() error {
	w.buf = append(w.buf, tagEnd)
	_, _ = w.sum.Write(w.buf)
	_, err := w.to.Write(binary.LittleEndian.AppendUint64(w.buf, w.sum.Sum64()))
	return err
}
