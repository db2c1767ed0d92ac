package engine

import "time"

// AnyInLine lets a test see a waiter that has been left behind.
func (e *Engine) AnyInLine() bool { return e.queues.Any() }

// Sweep lets a test choose when idle keys are dropped.
func (e *Engine) Sweep() { e.records.Sweep() }

// Crash leaves a snapshot and its journal as a crash would, and unlocks them.
func (e *Engine) Crash() {
	if e.saver != nil {
		e.saver.stop()
		e.saver.keeper.Release()
	}
}

// JournalOnlyInSync keeps the journal from writing, and from reading the clock, in the background.
func JournalOnlyInSync() Option {
	return func(o *options) error {
		o.journalEvery = 100_000 * time.Hour
		return nil
	}
}
