package engine

import (
	"context"
	"fmt"
	"sync"
	"time"

	"github.com/weir/weir/engine/internal/snapshot"
)

// saver is an Engine's snapshot and journal.
type saver struct {
	path    string
	keeper  *snapshot.Keeper
	reports throttle
	stop    func() // ends the timed saves, and waits for them
}

// newSaver comes before the records have any keys.
func (e *Engine) newSaver() *saver {
	s := &saver{path: e.snapshotPath}
	s.keeper = snapshot.NewKeeper(e.records, e.journalEvery, func(err error) {
		if s.reports.pass(e.clock.Exact()) {
			e.onError(s.failure(err))
		}
	})
	return s
}

// startSaving restores a new Engine, which no one else has yet, and starts the timed saves.
func (e *Engine) startSaving() error {
	warnings, err := e.saver.keeper.Open(e.snapshotPath, &e.catalog)
	if err != nil {
		return err
	}
	for _, err := range warnings {
		e.onError(fmt.Errorf("engine: snapshot %q: %w", e.snapshotPath, err))
	}

	var timed sync.WaitGroup
	ctx, cancel := context.WithCancel(context.Background())
	e.saver.stop = func() {
		cancel()
		timed.Wait()
	}
	if e.saveEvery == 0 {
		return nil
	}
	ticks := time.Tick(e.saveEvery)
	timed.Go(func() { e.saver.saveAt(ctx, ticks, e.onError) })
	return nil
}

// saveAt saves at each tick, until ctx is done.
func (s *saver) saveAt(ctx context.Context, ticks <-chan time.Time, onError func(error)) {
	for {
		select {
		case <-ctx.Done():
			return
		case <-ticks:
			if err := s.keeper.SaveChanges(); err != nil {
				onError(s.failure(err))
			}
		}
	}
}

// save does nothing once the last one has succeeded.
func (s *saver) save(last bool) error {
	if last {
		return s.failure(s.keeper.Close())
	}
	return s.failure(s.keeper.Save())
}

// failure says where err comes from, unless it is nil.
func (s *saver) failure(err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("engine: saving the snapshot %q: %w", s.path, err)
}

// Sync returns once every call that returned before it will outlast a crash of this process. Under WithSnapshot,
// that is when its changes are on disk; concurrent calls share one write. Under WithStore, it is
// when the store has been told what it had missed. With neither, there is nothing to wait for.
//
// It returns ctx's error if that comes first, or why the disk cannot be written. The Engine goes on trying.
func (e *Engine) Sync(ctx context.Context) error {
	switch {
	case e.saver != nil:
		return e.saver.failure(e.saver.keeper.Sync(ctx))
	case e.remote != nil:
		if err := e.remote.Sync(ctx); err != nil {
			return fmt.Errorf("engine: the store has not been told everything yet: %w", err)
		}
	}
	return nil
}
