package weir

import (
	"context"
	"time"

	"github.com/weir/weir/internal/state"
	"github.com/weir/weir/internal/table"
)

// Single is a [Limiter] with no key: one allowance that all its callers share.
// Its methods and guarantees are those of a Limiter, and it also takes WarmUp.
type Single struct {
	shards shards
	key    table.Key // the empty key, hashed once
}

// NewSingle returns a Single, or an error that says what is wrong with the limit
// or an option. WithMaxKeys and WithAllowWhenFull have no effect on it.
func NewSingle(limit Limit, opts ...Option) (*Single, error) {
	cfg, err := newConfig(opts)
	if err != nil {
		return nil, err
	}
	cfg.maxKeys = 1
	s := new(Single)
	if err := s.shards.init(limit, cfg); err != nil {
		return nil, err
	}
	s.key = s.shards.table.Key("")
	return s, nil
}

// Allow charges one unit if there is room, and reports whether there was.
func (s *Single) Allow() bool { return s.shards.allow(s.key) == state.Granted }

// AllowN charges n units if there is room, and reports whether there was.
func (s *Single) AllowN(n int64) bool { return s.shards.allowN("", n) }

// Take is AllowN with the details. It never delays, and a denial charges nothing.
func (s *Single) Take(n int64) (d Decision) {
	s.shards.take(&d, s.key, n)
	return d
}

// Peek returns what Take would, and charges nothing. Peek(0) reads the balance.
func (s *Single) Peek(n int64) Decision {
	return s.shards.decide("", state.Op{Cost: n, Mode: state.Peek})
}

// Reserve may grant a turn up to maxWait ahead, as [Limiter.Reserve] does.
func (s *Single) Reserve(n int64, maxWait time.Duration) Decision {
	return s.shards.reserve("", n, maxWait)
}

// Wait blocks until n units can be charged, as [Limiter.Wait] does.
func (s *Single) Wait(ctx context.Context, n int64) (Decision, error) {
	return s.shards.wait(ctx, "", n)
}

// Charge records n units that were already spent, as [Limiter.Charge] does.
func (s *Single) Charge(n int64) error { return s.shards.charge("", n) }

// Settle corrects the grant *d to its actual cost, as [Limiter.Settle] does.
func (s *Single) Settle(d *Decision, actual int64) error { return s.shards.settle("", d, actual) }

// Limit returns the limit in force.
func (s *Single) Limit() Limit { return *s.shards.limit.Load() }

// SetLimit changes the limit and keeps the units used, as [Limiter.SetLimit]
// does. A WarmUp keeps how cold it is, and when its next grant is due.
func (s *Single) SetLimit(limit Limit) error { return s.shards.setLimit(limit) }
