package snapshot

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
)

const (
	journalSuffix = ".journal"
	// A journal that is set aside has its own name, this, and some digits.
	staleInfix = ".stale-"
)

// journal is the file of the changes since a snapshot. It exists only while there are some. After
// an error it must be restarted, since nobody knows what the file then holds. It is not safe for
// concurrent use.
type journal struct {
	path    string
	follows checksum // zeros if there is no snapshot
	size    int64    // of its whole entries
	file    *os.File // nil until the first append
}

// load returns the frames of the entries that follow the snapshot. It moves a journal that follows
// another out of the way, and says so in stale.
func (j *journal) load() (frames [][]byte, stale, err error) {
	exists, err := isFile(j.path)
	if !exists {
		return nil, nil, err
	}
	data, err := os.ReadFile(j.path)
	if err != nil {
		return nil, nil, err
	}
	all, err := readEntries(data)
	switch {
	case err != nil:
		return nil, nil, err
	case len(all.frames) == 0, all.next != nil && *all.next == j.follows:
		j.restart(j.follows)
		return nil, nil, nil
	case all.follows == j.follows:
		j.size = int64(all.size)
		return all.frames, nil, nil
	}
	aside, err := j.setAside()
	if err != nil {
		return nil, nil, fmt.Errorf("it follows another snapshot, and cannot be moved: %w", err)
	}
	return nil, fmt.Errorf("its journal follows another snapshot, so the usage in it does not count; it is kept as %q", aside), nil
}

func (j *journal) setAside() (string, error) {
	aside, err := os.CreateTemp(filepath.Dir(j.path), filepath.Base(j.path)+staleInfix+"*")
	if err != nil {
		return "", err
	}
	if err := aside.Close(); err != nil {
		return "", err
	}
	return aside.Name(), os.Rename(j.path, aside.Name())
}

// open cuts off what is not a whole entry. That is synced before anything is added, or a crash
// could leave a torn entry that is not the last.
func (j *journal) open() (err error) {
	j.file, err = os.OpenFile(j.path, os.O_WRONLY|os.O_CREATE, 0o600)
	if err != nil {
		return err
	}
	info, err := j.file.Stat()
	if err != nil {
		return err
	}
	if info.Size() < j.size {
		return errJournalGone
	}
	if info.Size() > 0 {
		if err := errors.Join(j.file.Truncate(j.size), j.file.Sync()); err != nil {
			return err
		}
	}
	return syncFolder(filepath.Dir(j.path))
}

var errJournalGone = errors.New("the journal, or the snapshot that it follows, has been removed or replaced")

// append adds an entry, durably.
func (j *journal) append(records []byte) error {
	if j.file == nil {
		if err := j.open(); err != nil {
			return err
		}
	}
	entry := encodeEntry(j.follows, records)
	if _, err := j.file.WriteAt(entry, j.size); err != nil {
		return err
	}
	j.size += int64(len(entry))
	if err := j.file.Sync(); err != nil {
		return err
	}
	return j.checkInPlace()
}

// checkInPlace notices a file that has been removed, which takes writes as before.
func (j *journal) checkInPlace() error {
	written, err := j.file.Stat()
	if err != nil {
		return err
	}
	named, err := os.Stat(j.path)
	if errors.Is(err, fs.ErrNotExist) || err == nil && !os.SameFile(written, named) {
		return errJournalGone
	}
	return err
}

// restart empties the journal, for a snapshot that has all of it.
func (j *journal) restart(follows checksum) {
	j.close()
	_ = os.Remove(j.path) // or else the next append empties it
	j.follows = follows
	j.size = 0
}

func (j *journal) close() {
	if j.file != nil {
		_ = j.file.Close() // what counts has been synced
		j.file = nil
	}
}
