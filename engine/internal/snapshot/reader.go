package snapshot

import (
	"io"
	"math"
	"time"

	"github.com/weir/weir/engine/internal/plan"
	"github.com/weir/weir/engine/internal/usage"
	"github.com/weir/weir/internal/frame"
	"github.com/weir/weir/internal/state"
)

// Restore fills new Records from a snapshot, once all of it has matched its checksum.
func Restore(from io.ReaderAt, size int64, into *usage.Records, c *plan.Catalog) error {
	in, err := format().NewReader(from, size)
	if err != nil {
		return err
	}
	r, v := reader{Reader: in}, &restorer{records: into, catalog: c}
	seconds := r.Signed()
	v.begin(time.Unix(seconds, int64(r.Number("the base's nanoseconds", 0, int(time.Second)-1))))
	for tag := r.Tag(); tag != frame.End; tag = r.Tag() {
		r.record(tag, v)
	}
	return r.Close()
}

type reader struct {
	*frame.Reader
	inLedger bool
	key      []byte
	usage    []state.Entry
}

func (r *reader) billingDay() int { return r.Number("a billing day", 0, 31) }

func (r *reader) record(tag byte, v *restorer) {
	switch {
	case tag == tagKey && r.inLedger:
		r.key = append(r.key[:0], r.Bytes()...)
		allowance := r.Number("an allowance's number", 1, len(v.allowances))
		if r.readUsage(); r.Err() == nil {
			r.Fail(v.addKey(r.key, allowance, r.usage))
		}
	case tag == tagTenant && !r.inLedger:
		id, set, listed := r.Text(), r.Number("a settings number", 0, len(v.settings)), r.Number("a settings number", 0, len(v.settings))
		if r.Err() == nil {
			r.Fail(v.addTenant(id, set, listed))
		}
	case tag == tagSettings && !r.inLedger:
		if s := r.readSettings(); r.Err() == nil {
			v.settings = append(v.settings, s)
		}
	case tag == tagAllowance && r.inLedger:
		if a := (Allowance{r.Text(), r.Text(), r.billingDay()}); r.Err() == nil {
			v.allowances = append(v.allowances, savedAllowance{Allowance: a})
		}
	case tag == tagLedger:
		if id := r.Text(); r.Err() == nil {
			r.inLedger, v.ledgerID, v.ledger = true, id, nil
		}
	default:
		r.Fail(frame.Damaged("a record of type %q is unknown or out of place", tag))
	}
}

func (r *reader) readSettings() plan.Settings {
	s := plan.Settings{Plan: r.Text(), Zone: r.Text(), BillingDay: r.billingDay()}
	for n := r.Number("a count of overrides", 0, math.MaxInt32); n > 0 && r.Err() == nil; n-- {
		if s.Overrides == nil {
			s.Overrides = map[string]string{}
		}
		name := r.Text()
		s.Overrides[name] = r.Text()
	}
	return s
}

func (r *reader) readUsage() {
	r.usage = r.usage[:0]
	at := int64(0)
	for n := r.Number("a count of entries", 1, maxEntries); n > 0 && r.Err() == nil; n-- {
		step, num, den := r.Signed(), r.Unsigned(), r.Unsigned()
		switch {
		case step < -state.Horizon-at || step > state.Horizon-at:
			r.Fail(frame.Damaged("an entry's time is out of range"))
		case step < 0 && len(r.usage) > 0:
			r.Fail(frame.Damaged("a key's entries are out of order"))
		case num == 0 || den == 0:
			r.Fail(frame.Damaged("an entry has %d/%d units", num, den))
		}
		at += step
		r.usage = append(r.usage, state.Entry{At: at, Num: num, Den: den})
	}
}
