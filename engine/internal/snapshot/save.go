package snapshot

import (
	"io"

	"github.com/weir/weir/engine/internal/plan"
	"github.com/weir/weir/engine/internal/usage"
	"github.com/weir/weir/internal/spec"
	"github.com/weir/weir/internal/state"
)

// saver writes one snapshot.
type saver struct {
	*Writer
	base int64

	// The numbers of the records written so far.
	terms  map[*plan.Terms]int
	meters map[*spec.Meter]int

	keys    map[*plan.Ledger]*[]byte // of the shard being read
	entries []state.Entry
}

// Save writes every word and tenant as it was at some moment during the call.
func Save(to io.Writer, from *usage.Records) error {
	clock := from.Clock()
	s := saver{base: clock.Exact(), terms: map[*plan.Terms]int{}, meters: map[*spec.Meter]int{}, keys: map[*plan.Ledger]*[]byte{}}
	s.Writer = NewWriter(to, clock.Wall().Time(s.base))
	for id, terms := range from.Tenants {
		if terms.Origin == plan.ByPolicy {
			continue
		}
		s.Tenant(id, s.settingsOf(terms), s.settingsOf(terms.Listing))
		if err := s.Spill(); err != nil {
			return err
		}
	}
	if err := from.Export(s.addKey, s.endShard); err != nil {
		return err
	}
	return s.Close()
}

func (s *saver) settingsOf(t *plan.Terms) int {
	if t != nil && t.Origin != plan.ByDefault && s.terms[t] == 0 {
		s.terms[t] = s.Settings(t.Settings())
	}
	return s.terms[t]
}

func (s *saver) addKey(c *plan.Column, key []byte, usage []state.Entry) {
	if c.Meter.Limit.Holds() {
		return
	}
	number := s.meters[c.Meter]
	if number == 0 {
		a := Allowance{Limit: c.Meter.Limit.String(), Keep: c.Meter.Limit.Keep}
		if cal := c.Meter.Calendar; cal != nil {
			a.Zone = cal.Zone()
			a.BillingDay = cal.BillingDay()
		}
		s.Ledger(c.Ledger.ID)
		number = s.Allowance(a)
		s.meters[c.Meter] = number
	}
	s.entries = s.entries[:0]
	for _, e := range usage {
		e.At -= s.base
		times := uint64(1)
		if c.Meter.Grows {
			// Each unit takes memory when it is read, so each takes room in the file.
			times = e.Num
			e.Num = 1
		}
		for range times {
			s.entries = append(s.entries, e)
		}
	}
	keys := s.keys[c.Ledger]
	if keys == nil {
		keys = new([]byte)
		s.keys[c.Ledger] = keys
	}
	*keys = appendKey(*keys, key, number, s.entries)
}

// endShard writes a shard's keys, which came record by record, ledger by ledger.
func (s *saver) endShard() error {
	for ledger, keys := range s.keys {
		s.Ledger(ledger.ID)
		s.Buf = append(s.Buf, *keys...)
	}
	clear(s.keys)
	return s.Spill()
}
