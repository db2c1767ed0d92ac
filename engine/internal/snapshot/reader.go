package snapshot

import (
	"bufio"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"math"
	"time"

	"github.com/cespare/xxhash/v2"

	"github.com/weir/weir/engine/internal/plan"
	"github.com/weir/weir/engine/internal/usage"
	"github.com/weir/weir/internal/state"
)

// Restore fills new Records from a snapshot, once all of it has matched its checksum. It
// allocates for what it has read, never for what a length announces.
func Restore(from io.ReaderAt, size int64, into *usage.Records, c *plan.Catalog) error {
	if err := verify(from, size); err != nil {
		return err
	}
	return visit(from, size, &restorer{records: into, catalog: c})
}

func visit(from io.ReaderAt, size int64, v *restorer) error {
	body := io.NewSectionReader(from, int64(prefixSize), size-int64(prefixSize+checksumSize))
	r := reader{from: bufio.NewReaderSize(body, bufferSize)}
	seconds := r.signed()
	v.begin(time.Unix(seconds, int64(r.number("the base's nanoseconds", 0, int(time.Second)-1))))
	for more := true; more && r.err == nil; {
		more = r.record(v)
	}
	if r.fill(1); len(r.window) > 0 {
		r.fail(Damaged("there are bytes after the end marker"))
	}
	return r.err
}

func verify(from io.ReaderAt, size int64) error {
	if size < int64(prefixSize+checksumSize) {
		return Damaged("it has only %d bytes", size)
	}
	file, sum := io.NewSectionReader(from, 0, size), xxhash.New()
	var prefix [prefixSize]byte
	if _, err := io.ReadFull(io.TeeReader(file, sum), prefix[:]); err != nil {
		return err
	}
	// The version comes first, since a newer format may have another checksum.
	switch v := binary.LittleEndian.Uint32(prefix[len(magic):]); {
	case string(prefix[:len(magic)]) != magic:
		return Damaged("it does not start as a weir snapshot does")
	case v > version:
		return fmt.Errorf("the file has format %d, which is newer than the format %d that this weir reads", v, version)
	case v < version:
		return Damaged("there is no format %d", v)
	}
	if _, err := io.CopyN(sum, file, size-int64(prefixSize+checksumSize)); err != nil {
		return err
	}
	var want [checksumSize]byte
	if _, err := io.ReadFull(file, want[:]); err != nil {
		return err
	}
	if binary.LittleEndian.Uint64(want[:]) != sum.Sum64() {
		return Damaged("its checksum does not match, so it was cut short or altered")
	}
	return nil
}

// reader keeps its first error, after which every count that it reads is 0.
type reader struct {
	from   *bufio.Reader
	window []byte // the unread end of from's buffer
	err    error

	inLedger bool
	key      []byte
	usage    []state.Entry
}

func (r *reader) fail(err error) {
	if r.err == nil {
		r.err = err
	}
}

// fill makes the window n bytes or more, unless the records end first.
func (r *reader) fill(n int) {
	if len(r.window) >= n {
		return
	}
	_, _ = r.from.Discard(r.from.Buffered() - len(r.window)) // buffered bytes cannot fail
	var err error
	if r.window, err = r.from.Peek(bufferSize); err != nil && !errors.Is(err, io.EOF) {
		r.fail(err)
	}
}

func (r *reader) unsigned() uint64 {
	if len(r.window) < binary.MaxVarintLen64 {
		r.fill(binary.MaxVarintLen64)
	}
	n, size := binary.Uvarint(r.window)
	if size <= 0 {
		r.fail(Damaged("a number is cut short or too large"))
		return 0
	}
	r.window = r.window[size:]
	return n
}

func (r *reader) signed() int64 {
	n := r.unsigned()
	return int64(n>>1) ^ -int64(n&1)
}

func (r *reader) number(what string, least, most int) int {
	n := r.unsigned()
	if n < uint64(least) || n > uint64(most) {
		r.fail(Damaged("%s is %d, not from %d to %d", what, n, least, most))
	}
	if r.err != nil {
		return 0
	}
	return int(n)
}

// take returns bytes that last until the next read.
func (r *reader) take(n int) []byte {
	if r.fill(n); len(r.window) < n {
		r.fail(Damaged("the records are cut short"))
		return nil
	}
	b := r.window[:n]
	r.window = r.window[n:]
	return b
}

func (r *reader) bytes() []byte   { return r.take(r.number("a length", 0, maxText)) }
func (r *reader) text() string    { return string(r.bytes()) }
func (r *reader) billingDay() int { return r.number("a billing day", 0, 31) }

// record reads one record, and reports whether more should follow.
func (r *reader) record(v *restorer) bool {
	next := r.take(1)
	if r.err != nil {
		return false
	}
	switch tag := next[0]; {
	case tag == tagKey && r.inLedger:
		r.key = append(r.key[:0], r.bytes()...)
		allowance := r.number("an allowance's number", 1, len(v.allowances))
		if r.readUsage(); r.err == nil {
			r.err = v.addKey(r.key, allowance, r.usage)
		}
	case tag == tagTenant && !r.inLedger:
		id, set, listed := r.text(), r.number("a settings number", 0, len(v.settings)), r.number("a settings number", 0, len(v.settings))
		if r.err == nil {
			r.err = v.addTenant(id, set, listed)
		}
	case tag == tagSettings && !r.inLedger:
		if s := r.readSettings(); r.err == nil {
			v.settings = append(v.settings, s)
		}
	case tag == tagAllowance && r.inLedger:
		if a := (Allowance{r.text(), r.text(), r.billingDay()}); r.err == nil {
			v.allowances = append(v.allowances, savedAllowance{Allowance: a})
		}
	case tag == tagLedger:
		if id := r.text(); r.err == nil {
			r.inLedger, v.ledgerID, v.ledger = true, id, nil
		}
	case tag == tagEnd:
		return false
	default:
		r.fail(Damaged("a record of type %q is unknown or out of place", tag))
	}
	return true
}

func (r *reader) readSettings() plan.Settings {
	s := plan.Settings{Plan: r.text(), Zone: r.text(), BillingDay: r.billingDay()}
	for n := r.number("a count of overrides", 0, math.MaxInt32); n > 0 && r.err == nil; n-- {
		if s.Overrides == nil {
			s.Overrides = map[string]string{}
		}
		name := r.text()
		s.Overrides[name] = r.text()
	}
	return s
}

func (r *reader) readUsage() {
	r.usage = r.usage[:0]
	at := int64(0)
	for n := r.number("a count of entries", 1, maxEntries); n > 0 && r.err == nil; n-- {
		step, num, den := r.signed(), r.unsigned(), r.unsigned()
		switch {
		case step < -state.Horizon-at || step > state.Horizon-at:
			r.fail(Damaged("an entry's time is out of range"))
		case step < 0 && len(r.usage) > 0:
			r.fail(Damaged("a key's entries are out of order"))
		case num == 0 || den == 0:
			r.fail(Damaged("an entry has %d/%d units", num, den))
		}
		at += step
		r.usage = append(r.usage, state.Entry{At: at, Num: num, Den: den})
	}
}
