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
	file, err := snapshot.Open(e.snapshotPath, e.restore)
	if err != nil {
		return err
	}
	var timed sync.WaitGroup
	ctx, cancel := context.WithCancel(context.Background())
	e.saver = &saver{path: e.snapshotPath, records: e.records, file: file, stop: func() { cancel(); timed.Wait() }}
	if e.saveEvery == 0 {
		return nil
	}
	ticks := time.Tick(e.saveEvery)
	timed.Go(func() {
		for {
			select {
			case <-ctx.Done():
				return
			case <-ticks:
				if err := e.saver.save(false); err != nil {
					e.onError(err)
				}
			}
		}
	})
	return nil
}

func (e *Engine) restore(from io.ReaderAt, size int64) error {
	return snapshot.Restore(from, size, e.records, &e.catalog)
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
