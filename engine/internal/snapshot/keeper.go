package snapshot

import (
	"context"
	"errors"
	"fmt"
	"io"
	"sync"
	"sync/atomic"
	"time"
	"weak"

	"github.com/weir/weir/engine/internal/plan"
	"github.com/weir/weir/engine/internal/usage"
)

const (
	// minOutgrown is the least size at which a journal that is larger than its snapshot gets a new one.
	minOutgrown = 1 << 20
	// After a failed snapshot, the Keeper rests for minRest, or for restFactor times as long as that took.
	minRest    = time.Second
	restFactor = 4
)

var (
	errClosed       = errors.New("the engine is closed, and saves no more")
	errTooManyNotes = errors.New("more has changed than could be remembered")
)

// Keeper keeps some Records in a snapshot and its journal. It is safe for concurrent use. It has no
// goroutine while nothing changes, so one that is dropped is collected, and its lock with it.
//
// The journal goes on while a snapshot is written. What it gets meanwhile also ends the snapshot,
// with one last cut, so the snapshot is of that instant and needs nothing of the old journal. Then:
//
//  1. The old journal gets an entry that names the new snapshot.
//  2. The snapshot is renamed into place.
//  3. The old journal is removed.
//
// After a crash before 2, the old pair holds. After a crash before 3, that entry shows that the
// journal is no longer needed. Any other journal that names another snapshot is someone's mistake.
//
// Once an append has failed, the journal is broken: changes are dropped, which keeps memory
// bounded, until a snapshot has succeeded.
type Keeper struct {
	records *usage.Records
	every   time.Duration
	report  func(error)

	due     atomic.Bool  // timer is running, or must not be started
	timer   *time.Timer  // for the next entry
	retry   *time.Timer  // for the next snapshot, after one has failed
	ticking sync.RWMutex // is read-locked by the work that timer starts
	waiting atomic.Pointer[round]
	syncing sync.Mutex // is held for a whole round, and comes before saving

	saving sync.Mutex // is held for a whole snapshot, guards file, and comes before mu
	file   *File

	mu        sync.Mutex
	journal   journal
	broken    error
	closed    bool
	unwritten []byte    // sections that the journal is still to get
	tail      *tail     // set during a snapshot
	outgrown  int64     // the journal's size that calls for a snapshot
	saves     int       // the snapshots that have been tried
	saveErr   error     // of the last of those
	restUntil time.Time // before which no snapshot is made unasked
}

// tail is the sections since a snapshot began.
type tail struct {
	sections []byte
	hasGap   bool
}

// round is one append, which serves every Sync that came before it began.
type round struct {
	done chan struct{}
	err  error
}

// NewKeeper returns a Keeper that appends so long after a change, and tells report if it cannot.
// The Records must be new. Call Open once they have their policy.
func NewKeeper(records *usage.Records, every time.Duration, report func(error)) *Keeper {
	k := &Keeper{records: records, every: every, report: report}
	k.due.Store(true)
	k.timer = time.AfterFunc(time.Hour, k.tick)
	k.timer.Stop()
	// A disk that stays full must not keep a dropped engine alive.
	self := weak.Make(k)
	k.retry = time.AfterFunc(time.Hour, func() {
		if k := self.Value(); k != nil {
			k.wake()
		}
	})
	k.retry.Stop()
	records.Track(k.wake)
	return k
}

// Open locks path, and fills the Records from it. warnings say what it has left out.
func (k *Keeper) Open(path string, c *plan.Catalog) (warnings []error, err error) {
	r := newRestorer(k.records, c)
	k.outgrown = minOutgrown
	k.file, err = Open(path, func(from io.ReaderAt, size int64) error {
		k.outgrown = max(size, minOutgrown)
		return r.readSnapshot(from, size)
	})
	if err != nil {
		return nil, err
	}
	k.journal = journal{path: k.file.path + journalSuffix, follows: k.file.seen}
	frames, stale, err := k.journal.load()
	if err == nil {
		err = r.readJournal(frames)
	}
	if err != nil {
		k.file.Close()
		return nil, fmt.Errorf("its journal %q: %w", k.journal.path, err)
	}
	warnings = r.warnings()
	if stale != nil {
		warnings = append(warnings, stale)
	}
	k.records.Detached.Changed() // starts its tracking
	k.timer.Reset(k.every)       // for what the policy has converted
	return warnings, nil
}

func (k *Keeper) wake() {
	if !k.due.Load() && k.due.CompareAndSwap(false, true) {
		k.timer.Reset(k.every)
	}
}

// tick appends, and makes a snapshot if the journal needs one.
func (k *Keeper) tick() {
	k.ticking.RLock()
	defer k.ticking.RUnlock()
	k.mu.Lock()
	if k.closed {
		k.mu.Unlock()
		return
	}
	k.due.Store(false) // first, so that a change which this append misses starts the timer
	err := k.append()
	needsSnapshot := (err != nil || k.journal.size > k.outgrown) && !time.Now().Before(k.restUntil)
	k.mu.Unlock()
	if err != nil {
		k.report(err)
	}
	k.records.TryMarkConverted() // without mu, so that later entries do not wait for it
	if !needsSnapshot || !k.saving.TryLock() {
		return
	}
	err = k.save()
	k.saving.Unlock()
	if err != nil {
		k.report(err)
	}
}

// collect takes the changes so far. It needs mu.
func (k *Keeper) collect() {
	before := len(k.unwritten)
	var complete bool
	k.unwritten, complete = AppendChanges(k.unwritten, k.records)
	if !complete {
		k.broken = errTooManyNotes
	}
	if k.tail != nil {
		k.tail.sections = append(k.tail.sections, k.unwritten[before:]...)
		k.tail.hasGap = k.tail.hasGap || !complete
	}
}

// append puts the changes so far in the journal, or returns why that is broken. It needs mu.
func (k *Keeper) append() error {
	k.collect()
	if k.broken == nil && len(k.unwritten) > 0 {
		k.broken = k.journal.append(k.unwritten)
		if k.broken == nil && !k.file.holds(k.journal.follows) {
			k.broken = errJournalGone
		}
	}
	k.unwritten = nil
	return k.broken
}

// Sync returns once the changes before it are on disk, or cannot be put there, or ctx is done.
func (k *Keeper) Sync(ctx context.Context) error {
	r := k.waiting.Load()
	for r == nil {
		next := &round{done: make(chan struct{})}
		if k.waiting.CompareAndSwap(nil, next) {
			go func() {
				defer close(next.done)
				next.err = k.syncRound()
			}()
			r = next
		} else {
			r = k.waiting.Load()
		}
	}
	select {
	case <-r.done:
		return r.err
	case <-ctx.Done():
		return ctx.Err()
	}
}

func (k *Keeper) syncRound() error {
	k.syncing.Lock()
	defer k.syncing.Unlock()
	k.mu.Lock()
	k.waiting.Store(nil) // a later Sync may follow a change that this round misses
	if !k.closed {
		k.collect() // for the tenants whose keys are to be marked
	}
	k.mu.Unlock()
	k.records.MarkConverted()

	k.mu.Lock()
	if k.closed {
		k.mu.Unlock()
		return errClosed
	}
	err := k.append()
	saves := k.saves
	k.mu.Unlock()
	if err == nil {
		return nil
	}
	k.saving.Lock()
	defer k.saving.Unlock()
	if k.saves > saves { // its last cut came after the append
		return k.saveErr
	}
	return k.save()
}

// Save makes a snapshot, unless the Keeper is closed.
func (k *Keeper) Save() error {
	k.saving.Lock()
	defer k.saving.Unlock()
	return k.save()
}

// SaveChanges is Save, unless the snapshot in place has everything.
func (k *Keeper) SaveChanges() error {
	k.saving.Lock()
	defer k.saving.Unlock()
	k.mu.Lock()
	if !k.closed {
		k.collect()
	}
	same := k.broken == nil && len(k.unwritten) == 0 && k.journal.size == 0 && k.file.holds(k.journal.follows)
	k.mu.Unlock()
	if same {
		return nil
	}
	return k.save()
}

// save needs saving.
func (k *Keeper) save() error {
	began := time.Now()
	k.mu.Lock()
	if k.closed {
		k.mu.Unlock()
		return nil
	}
	k.collect() // the body will have these, so the tail need not
	if len(k.unwritten) > 0 {
		k.wake()
	}
	k.tail = new(tail)
	k.mu.Unlock()

	draft, err := k.file.draft()
	var w *Writer
	if err == nil {
		w, err = writeBody(draft, k.records)
	}
	if err == nil && w.Written > minOutgrown {
		err = draft.Sync() // now, since the journal waits for the last one
	}

	k.mu.Lock()
	defer k.mu.Unlock()
	if err == nil {
		err = k.finish(draft, w)
	}
	k.tail = nil
	k.saves++
	k.saveErr = err
	if err != nil {
		draft.discard()
		_ = k.append() // the journal may still have room
		rest := max(minRest, restFactor*time.Since(began))
		k.restUntil = time.Now().Add(rest)
		k.retry.Reset(rest)
	}
	return err
}

// finish ends a snapshot with its tail, and puts it in place. It needs saving and mu.
func (k *Keeper) finish(d *draft, w *Writer) error {
	k.collect()
	if k.tail.hasGap {
		return errTooManyNotes
	}
	w.Buf = append(w.Buf, k.tail.sections...)
	if err := w.Close(); err != nil {
		return err
	}
	sum, err := d.end()
	if err != nil {
		return err
	}
	if k.broken == nil && k.journal.size > 0 {
		k.broken = k.journal.append(append([]byte{tagNextSnapshot}, sum[:]...))
	}
	if err := k.file.replace(d, sum); err != nil {
		return err
	}
	// Until the rename is sure to last, a power cut could bring back the snapshot that needs the old journal.
	k.broken = k.file.syncFolder()
	if k.broken != nil {
		return k.broken
	}
	k.journal.restart(sum)
	k.unwritten = nil
	k.outgrown = max(w.Written, minOutgrown)
	k.restUntil = time.Time{}
	return nil
}

// Close makes the last snapshot, and then is Release. After an error it goes on as before.
func (k *Keeper) Close() error {
	k.saving.Lock()
	err := k.save()
	if err == nil {
		k.release()
	}
	k.saving.Unlock()
	if err == nil {
		k.waitForTicks()
	}
	return err
}

// Release unlocks the path, and leaves the files as a crash would. It waits for report.
func (k *Keeper) Release() {
	k.saving.Lock()
	k.release()
	k.saving.Unlock()
	k.waitForTicks()
}

// release needs saving.
func (k *Keeper) release() {
	k.mu.Lock()
	defer k.mu.Unlock()
	if k.closed {
		return
	}
	k.closed = true
	k.due.Store(true)
	k.timer.Stop()
	k.retry.Stop()
	k.records.StopNotes()
	k.journal.close()
	k.file.Close()
}

func (k *Keeper) waitForTicks() {
	k.ticking.Lock()
	defer k.ticking.Unlock()
}
