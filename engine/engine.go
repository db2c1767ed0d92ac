package engine

import (
	"context"
	"fmt"
	"sync"
	"sync/atomic"

	"github.com/weir/weir/internal/clock"
	"github.com/weir/weir/internal/table"
)

// Engine enforces a Policy. It is safe for concurrent use.
//
// It checks every limit of a request before it charges any, so one subject's
// refused calls never drain its tenant. The limits are not locked together,
// though. When another caller takes the last unit between the check and the
// charge, the charges already made are undone, and in that moment they may get a
// third caller denied. No limit is ever exceeded.
//
// Without a Store, a call for a tenant and subject that have usage takes no lock
// (except on the key of a sliding log) and does not allocate, also during a Reload.
type Engine struct {
	options
	config   atomic.Pointer[config]
	clock    *clock.Source
	hasher   *table.Table // holds nothing; its Keys suit every ledger
	replicas int64        // the ledgers enforce one in this many of each limit
	counts   counts

	changing sync.Mutex // orders Reload, SetTenant and DeleteTenant
	close    func() error
}

// New returns an Engine for p, or an error that says what is wrong with p, an
// option or the snapshot.
func New(p *Policy, opts ...Option) (*Engine, error) {
	o, err := newOptions(opts)
	if err != nil {
		return nil, fmt.Errorf("engine: %w", err)
	}
	e := newEngine(o)
	if e.store != nil {
		call := Call{Op: OpValidate}
		if err := e.store.Do(context.Background(), &call); err != nil {
			return nil, fmt.Errorf("engine: %w", err)
		}
		e.replicas = int64(max(call.Replicas, 1))
	}
	if err := e.Reload(p); err != nil {
		return nil, err
	}
	if e.snapshotPath != "" {
		if err := e.restore(); err != nil {
			return nil, fmt.Errorf("engine: %w", err)
		}
		e.close = sync.OnceValue(e.startSaving())
	}
	return e, nil
}

func newEngine(o options) *Engine {
	e := &Engine{options: o, clock: clock.New(o.customClock), replicas: 1, counts: newCounts()}
	e.hasher = table.New(table.Config{Clock: e.clock, MaxKeys: o.maxKeys})
	e.config.Store(new(config))
	return e
}

// Close stops the timed saves and makes a last one, whose error it returns. With
// no snapshot it does nothing. It may be called again. The Engine goes on deciding
// afterwards, but saves no more.
func (e *Engine) Close() error {
	if e.close == nil {
		return nil
	}
	return e.close()
}
