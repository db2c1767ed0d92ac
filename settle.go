package weir

import (
	"fmt"

	"github.com/weir/weir/internal/resets"
	"github.com/weir/weir/internal/state"
	"github.com/weir/weir/internal/table"
)

var (
	errNegativeCost = fmt.Errorf("%w: the cost is negative", ErrInvalid)
	errLongKey      = fmt.Errorf("%w: the key is over %d bytes", ErrInvalid, maxKeyLen)
)

func (s *shards) charge(key string, n int64) error {
	if len(key) > maxKeyLen {
		return errLongKey
	}
	if n < 0 {
		return errNegativeCost
	}
	out, _, _ := s.do(s.table.Key(key), state.Op{Cost: n, Mode: state.Charge, Brief: true})
	if !s.passes(out.Status) {
		return ErrTableFull
	}
	return nil
}

func (s *shards) settle(key string, d *Decision, actual int64) error {
	switch {
	case d == nil:
		return fmt.Errorf("%w: Settle needs a Decision, got nil", ErrInvalid)
	case actual < 0:
		return errNegativeCost
	case !d.open:
		return nil
	case len(key) > maxKeyLen:
		return errLongKey
	case actual > d.charged:
		if err := s.charge(key, actual-d.charged); err != nil {
			return err
		}
	case actual < d.charged:
		s.refund(key, s.stampOf(d), state.Refund{Units: d.charged - actual, Receipt: d.receipt, Under: d.meter.Algorithm})
	}
	d.open = false
	return nil
}

// refund gives units back, unless key was reset since their grant. It returns false for a
// turn that stays booked.
func (s *shards) refund(key string, granted resets.Stamp, r state.Refund) bool {
	k := s.table.Key(key)
	if s.resetting != nil {
		// The lock keeps a Reset from coming between the check and the refund. The refund's
		// CAS would not notice one, if new grants brought the head back to the same value.
		s.resetting[k.Shard()].RLock()
		defer s.resetting[k.Shard()].RUnlock()
		if s.wasReset(key, granted) {
			return true
		}
	}
	return s.table.Refund(k, r, func() table.Word {
		slot := s.table.Find(k)
		if !slot.Live() {
			return table.Word{}
		}
		return slot.Word(&slot.Array.Words().Meter)
	})
}
