package engine

import (
	"context"
	"fmt"
	"sync"

	"github.com/weir/weir"
	"github.com/weir/weir/engine/internal/advance"
	"github.com/weir/weir/engine/internal/count"
	"github.com/weir/weir/engine/internal/line"
	"github.com/weir/weir/engine/internal/plan"
	"github.com/weir/weir/engine/internal/usage"
	"github.com/weir/weir/internal/clock"
	"github.com/weir/weir/internal/reason"
)

// Engine enforces a Policy. It is safe for concurrent use.
//
// It checks every limit of a request before it charges any, so one subject's
// refused calls never drain its tenant. The limits are not locked together,
// though. When another caller takes the last unit between the check and the
// charge, the charges already made are undone, and in that moment they may get a
// third caller denied. No limit is ever exceeded.
//
// Without a Store, a call for a tenant and subject that have usage takes no lock and
// does not allocate, also during a Reload. A sliding log and a paced limit are the
// exceptions: each briefly locks its key, and a log allocates when it grows.
type Engine struct {
	options
	clock   *clock.Source
	records *usage.Records
	alerts  alerts
	lines   line.Lines

	// Set with a store.
	features Feature
	stocks   *advance.Stocks // and WithAdvance
	owing    *weir.Limiter[uint64]

	denials            [reason.Count]count.Counter
	storeErrors, local count.Counter
	denied             *count.Top

	changing sync.Mutex // orders the changes of policy and tenants, and guards catalog
	catalog  plan.Catalog
	saver    *saver // nil without a snapshot
}

// New returns an Engine for p, or an error that says what is wrong with p, an
// option or the snapshot.
func New(p *Policy, opts ...Option) (*Engine, error) {
	o, err := newOptions(opts)
	if err != nil {
		return nil, fmt.Errorf("engine: %w", err)
	}
	e := &Engine{options: o, clock: clock.New(o.customClock), denied: count.NewTop()}
	e.records, e.alerts.options = usage.New(e.clock), &e.options
	e.catalog.Rules.Wall, e.catalog.MaxKeys = e.clock.Wall(), o.maxKeys
	if e.store != nil {
		call := Call{Op: OpValidate}
		if err := e.store.Do(context.Background(), &call); err != nil {
			return nil, fmt.Errorf("engine: %w", err)
		}
		e.catalog.Rules.Replicas, e.features = int64(call.Replicas), call.Features
		if e.owing, err = newOwing(&o); err != nil {
			return nil, err
		}
	}
	if e.hold > 0 {
		if err := e.needs(FeatureDraw, "WithAdvance"); err != nil {
			return nil, fmt.Errorf("engine: %w", err)
		}
		e.stocks = advance.New(e.clock, e.hold)
	}
	if err := e.Reload(p); err != nil {
		return nil, err
	}
	if e.snapshotPath != "" {
		if err := e.startSaving(); err != nil {
			return nil, fmt.Errorf("engine: snapshot %q: %w", e.snapshotPath, err)
		}
	}
	return e, nil
}

// Close hands back what it can of its advances, waits for the alerts so far,
// stops the timed saves and makes a last one, whose
// error it returns. After an error it may be called again, and tries again.
// The Engine goes on deciding afterwards, but saves and draws no more.
func (e *Engine) Close() error {
	if e.stocks != nil {
		e.stocks.Close()
	}
	if e.alerts.wait(); e.saver == nil {
		return nil
	}
	e.saver.stop()
	return e.saver.save(true)
}
