package weir

import (
	"fmt"

	"github.com/weir/weir/internal/state"
)

func (s *shards) charge(key string, n int64) error {
	if n < 0 || len(key) > maxKeyLen {
		return ErrInvalid
	}
	if out, _, _ := s.do(s.table.Key(key), state.Op{Cost: n, Mode: state.Charge, Brief: true}); !s.passes(out.Status) {
		return ErrTableFull
	}
	return nil
}

func (s *shards) settle(key string, d *Decision, actual int64) error {
	switch {
	case d == nil:
		return fmt.Errorf("%w: Settle needs a Decision, got nil", ErrInvalid)
	case actual < 0:
		return ErrInvalid
	case !d.open:
		return nil
	case len(key) > maxKeyLen:
		return ErrInvalid
	case actual > d.charged:
		if err := s.charge(key, actual-d.charged); err != nil {
			return err
		}
	case actual < d.charged:
		s.refund(s.table.Key(key), state.Refund{Units: d.charged - actual, Receipt: d.receipt, Under: d.rule.Rule})
	}
	d.open = false
	return nil
}
