package weir

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	"github.com/weir/weir/internal/clock"
	"github.com/weir/weir/internal/state"
	"github.com/weir/weir/internal/table"
)

// Single is a [Limiter] with no key: one allowance that all its callers share.
// Its methods and guarantees are those of a Limiter, and it also takes WarmUp.
//
// With a bucket or Unlimited, and the default clock, it takes 128 bytes, so a map of
// them can give each key its own rate. The other algorithms take 4 to 5 KB.
type Single struct {
	home atomic.Pointer[home] // it changes only when Unlimited gives way to a limit that needs a table

	// The rest is used only by a bucket.
	bucket atomic.Pointer[loneBucket]
	next   atomic.Pointer[loneBucket] // that the latest SetLimit made
	mu     sync.Mutex                 // orders the changes of limit, and guards the vacant turns
}

// home is a Single's clock, and its table if it needs one.
type home struct {
	clock  *clock.Source
	table  *shards   // nil for a bucket
	key    table.Key // the empty key, hashed once
	shared bool      // it is systemHome
}

// systemHome serves all buckets on the system's clock. Unlike a window, a bucket gives the
// same answers whenever its clock began.
var systemHome = sync.OnceValue(func() *home { return &home{clock: clock.New(nil), shared: true} })

// windowClock returns a clock for a table. Windows go by the wall time at which their clock began.
func (h *home) windowClock() *clock.Source {
	if h.shared {
		return clock.New(nil)
	}
	return h.clock
}

// NewSingle returns a Single, or an error that says what is wrong with the limit
// or an option. WithMaxKeys and WithAllowWhenFull have no effect on it.
func NewSingle(limit Limit, opts ...Option) (*Single, error) {
	cfg, err := newConfig(opts)
	if err != nil {
		return nil, err
	}
	s := new(Single)
	if needsTable(limit) {
		if err := s.startTable(limit, clock.New(cfg.clock)); err != nil {
			return nil, err
		}
		return s, nil
	}
	b, err := newLoneBucket(limit)
	if err != nil {
		return nil, err
	}
	s.bucket.Store(b)
	if cfg.clock == nil && clock.Monotonic() {
		s.home.Store(systemHome())
	} else {
		s.home.Store(&home{clock: clock.New(cfg.clock)})
	}
	return s, nil
}

// startTable gives s a table of one key, which decides from then on.
func (s *Single) startTable(limit Limit, c *clock.Source) error {
	t := new(shards)
	if err := t.init(limit, config{maxKeys: 1}, c); err != nil {
		return err
	}
	s.home.Store(&home{clock: c, table: t, key: t.table.Key("")})
	return nil
}

func (s *Single) clock() *clock.Source { return s.home.Load().clock }

// Allow charges one unit if there is room, and reports whether there was.
func (s *Single) Allow() bool {
	if h := s.home.Load(); h.table != nil {
		return h.table.allow(h.key) == state.Granted
	}
	return s.allow()
}

// AllowN charges n units if there is room, and reports whether there was.
func (s *Single) AllowN(n int64) bool {
	if h := s.home.Load(); h.table != nil {
		return h.table.allowN("", n)
	}
	if n < 0 {
		return false
	}
	out, _, _ := s.do(state.Op{Cost: n, Brief: true})
	return out.Status == state.Granted
}

// Take is AllowN with the details. It never delays, and a denial charges nothing.
func (s *Single) Take(n int64) (d Decision) {
	s.take(&d, n)
	return d
}

// Peek returns what Take would, and charges nothing. Peek(0) reads the balance.
func (s *Single) Peek(n int64) (d Decision) {
	s.decide(&d, state.Op{Cost: n, Mode: state.Peek})
	return d
}

// Reserve may grant a turn up to maxWait ahead, as [Limiter.Reserve] does.
func (s *Single) Reserve(n int64, maxWait time.Duration) (d Decision) {
	s.decide(&d, state.Op{Cost: n, MaxWait: int64(max(maxWait, 0))})
	return d
}

// Wait blocks until n units can be charged, as [Limiter.Wait] does.
func (s *Single) Wait(ctx context.Context, n int64) (Decision, error) {
	if h := s.home.Load(); h.table != nil {
		return h.table.wait(ctx, "", n)
	}
	return s.wait(ctx, n)
}

// Charge records n units that were already spent, as [Limiter.Charge] does.
func (s *Single) Charge(n int64) error {
	if h := s.home.Load(); h.table != nil {
		return h.table.charge("", n)
	}
	if n < 0 {
		return errNegativeCost
	}
	s.do(state.Op{Cost: n, Mode: state.Charge, Brief: true})
	return nil
}

// Settle corrects the grant *d to its actual cost, as [Limiter.Settle] does.
func (s *Single) Settle(d *Decision, actual int64) error {
	if h := s.home.Load(); h.table != nil {
		return h.table.settle("", d, actual)
	}
	return settle(d, actual, s.Charge, s.refund)
}

// Cancel gives back a turn that Reserve booked and that is not yet due, as [Limiter.Cancel] does.
func (s *Single) Cancel(d *Decision) {
	if h := s.home.Load(); h.table != nil {
		h.table.cancel("", d)
		return
	}
	cancel(d, s.clock(), s.refund)
}

// Limit returns the limit in force.
func (s *Single) Limit() Limit {
	if h := s.home.Load(); h.table != nil {
		return *h.table.limit.Load()
	}
	b, _ := s.load()
	return b.limit()
}

// SetLimit changes the limit and keeps the units used, as [Limiter.SetLimit]
// does. A WarmUp keeps how cold it is, and when its next grant is due.
func (s *Single) SetLimit(limit Limit) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if h := s.home.Load(); h.table != nil {
		return h.table.setLimit(limit)
	}
	return s.changeBucket(limit)
}
