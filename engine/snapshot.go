package engine

import (
	"context"
	"fmt"
	"io"
	"sync"
	"time"

	"github.com/weir/weir/engine/internal/snapshot"
	"github.com/weir/weir/engine/internal/usage"
)

// saver makes an Engine's saves, one at a time.
type saver struct {
	path    string
	records *usage.Records
	stop    func() // ends the timed saves, and waits for them

	mu     sync.Mutex
	file   *snapshot.File
	closed bool
}

// startSaving restores a new Engine, which no one else has yet, and starts the timed saves.
func (e *Engine) startSaving() error {
	var unsuited []error
	file, err := snapshot.Open(e.snapshotPath, func(from io.ReaderAt, size int64) (err error) {
		unsuited, err = e.restore(from, size)
		return err
	})
	if err != nil {
		return err
	}
	for _, err := range unsuited {
		e.onError(fmt.Errorf("engine: snapshot %q: %w", e.snapshotPath, err))
	}

	var timed sync.WaitGroup
	ctx, cancel := context.WithCancel(context.Background())
	e.saver = &saver{path: e.snapshotPath, records: e.records, file: file}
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

func (e *Engine) restore(from io.ReaderAt, size int64) (unsuited []error, err error) {
	return snapshot.Restore(from, size, e.records, &e.catalog)
}

// saveAt saves at each tick, until ctx is done.
func (s *saver) saveAt(ctx context.Context, ticks <-chan time.Time, onError func(error)) {
	for {
		select {
		case <-ctx.Done():
			return
		case <-ticks:
			if err := s.save(false); err != nil {
				onError(err)
			}
		}
	}
}

// save does nothing once the last one has succeeded.
func (s *saver) save(last bool) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.closed {
		return nil
	}
	if err := s.file.Replace(func(to io.Writer) error { return snapshot.Save(to, s.records) }); err != nil {
		return fmt.Errorf("engine: saving the snapshot %q: %w", s.path, err)
	}
	s.closed = last
	return nil
}
