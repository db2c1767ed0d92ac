package snapshot

import (
	"encoding/binary"
	"io"
	"maps"
	"slices"
	"time"

	"github.com/weir/weir/engine/internal/plan"
	"github.com/weir/weir/internal/frame"
	"github.com/weir/weir/internal/state"
)

// Writer adds a snapshot's records. All tenants must come before the first ledger.
type Writer struct {
	*frame.Writer
	settings, allowances int
}

// NewWriter starts a snapshot whose times are nanoseconds since base.
func NewWriter(to io.Writer, base time.Time) *Writer {
	w := &Writer{Writer: format().NewWriter(to)}
	w.Signed(base.Unix())
	w.Number(base.Nanosecond())
	return w
}

// Settings adds s and returns its number.
func (w *Writer) Settings(s plan.Settings) int {
	w.Tag(tagSettings)
	w.Text(s.Plan)
	w.Text(s.Zone)
	w.Number(s.BillingDay)
	w.Number(len(s.Overrides))
	for _, name := range slices.Sorted(maps.Keys(s.Overrides)) {
		w.Text(name)
		w.Text(s.Overrides[name])
	}
	w.settings++
	return w.settings
}

// Tenant adds a tenant with the numbers of the Settings that it was given (0 if it
// was deleted) and of those that the policy listed it with (0 if it did not).
func (w *Writer) Tenant(id string, set, listed int) {
	w.Tag(tagTenant)
	w.Text(id)
	w.Number(set)
	w.Number(listed)
}

// Ledger names the limit that the following keys belong to.
func (w *Writer) Ledger(id string) {
	w.Tag(tagLedger)
	w.Text(id)
}

// Allowance adds a and returns its number.
func (w *Writer) Allowance(a Allowance) int {
	w.Tag(tagAllowance)
	w.Text(a.Limit)
	w.Text(a.Zone)
	w.Number(a.BillingDay)
	w.allowances++
	return w.allowances
}

// Key adds a key's usage, oldest first.
func (w *Writer) Key(key []byte, allowance int, usage []state.Entry) {
	w.Buf = appendKey(w.Buf, key, allowance, usage)
}

func appendKey(b, key []byte, allowance int, usage []state.Entry) []byte {
	if len(usage) == 1 && usage[0].Pace != nil {
		return appendPacedKey(b, key, allowance, usage[0])
	}
	b = appendKeyStart(b, tagKey, key, allowance)
	b = binary.AppendUvarint(b, uint64(len(usage)))
	previous := int64(0)
	for _, e := range usage {
		b = appendEntry(b, e, previous)
		previous = e.At
	}
	return b
}

func appendPacedKey(b, key []byte, allowance int, e state.Entry) []byte {
	b = appendKeyStart(b, tagPacedKey, key, allowance)
	b = appendEntry(b, e, 0)
	b = binary.AppendUvarint(b, uint64(e.Pace.Lead))
	return binary.AppendUvarint(b, e.Pace.Room)
}

func appendKeyStart(b []byte, tag byte, key []byte, allowance int) []byte {
	b = append(b, tag)
	b = binary.AppendUvarint(b, uint64(len(key)))
	b = append(b, key...)
	return binary.AppendUvarint(b, uint64(allowance))
}

func appendEntry(b []byte, e state.Entry, previous int64) []byte {
	b = binary.AppendVarint(b, e.At-previous)
	b = binary.AppendUvarint(b, e.Num)
	return binary.AppendUvarint(b, e.Den)
}
