package snapshot

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"time"

	"github.com/gofrs/flock"

	"github.com/weir/weir/internal/frame"
)

const (
	// A temporary file's name is the snapshot's, this, and some digits. With one fixed name
	// and no locks, a process could rename into place what another had half written.
	tempInfix = ".tmp-"
	// The lock file's name is the snapshot's and this. It is never removed, since two
	// processes could then lock two files of that name.
	lockSuffix = ".lock"
	// Open asks for the lock every lockPoll, for lockPatience.
	lockPatience, lockPoll = 10 * time.Second, 10 * time.Millisecond
)

// checksum is the end of a snapshot, and tells it from others.
type checksum [frame.ChecksumSize]byte

// File is the place of one engine's snapshot, which it keeps locked. Only holds is safe for concurrent use.
type File struct {
	path string
	seen checksum // of the snapshot that was last read or written here
	lock *flock.Flock
}

// Open locks path, passes the snapshot to read unless there is none, and proves that another
// can be written.
func Open(path string, read func(from io.ReaderAt, size int64) error) (*File, error) {
	// Saves must not follow the working directory about.
	path, err := filepath.Abs(path)
	if err != nil {
		return nil, err
	}
	f := &File{path: path, lock: flock.New(path + lockSuffix)}
	ctx, cancel := context.WithTimeout(context.Background(), lockPatience)
	defer cancel()
	// Any other error means a file system without locks, which is no reason not to save.
	if _, err := f.lock.TryLockContext(ctx, lockPoll); errors.Is(err, context.DeadlineExceeded) {
		return nil, fmt.Errorf("another engine has kept it locked for %v: close that one, or give each a path of its own", lockPatience)
	}
	if err := f.start(read); err != nil {
		f.Close()
		return nil, err
	}
	return f, nil
}

func (f *File) start(read func(io.ReaderAt, int64) error) (err error) {
	f.removeLeftovers()
	f.seen, err = f.load(read)
	if err != nil {
		return err
	}
	probe, err := f.draft()
	if err != nil {
		return fmt.Errorf("cannot write to its folder: %w", err)
	}
	probe.discard()
	return nil
}

// Close unlocks the path.
func (f *File) Close() { _ = f.lock.Unlock() } // the lock ends with the process at the latest

// lock waits for the lock on a file, which ends with its process. A file system without
// locks gives no protection, but that is no reason not to save.
func lock(path string, opts ...flock.Option) (unlock func()) {
	l := flock.New(path, opts...)
	_ = l.Lock()
	return func() { _ = l.Unlock() }
}

// isFile reports whether path has a regular file. Ask before opening it, which on a pipe would block.
func isFile(path string) (bool, error) {
	switch info, err := os.Stat(path); {
	case errors.Is(err, fs.ErrNotExist):
		return false, nil
	case err != nil:
		return false, err
	case !info.Mode().IsRegular():
		return false, errors.New("it is not a regular file")
	}
	return true, nil
}

// load returns the snapshot's checksum, or zeros.
func (f *File) load(read func(io.ReaderAt, int64) error) (sum checksum, err error) {
	if exists, err := isFile(f.path); !exists {
		return sum, err
	}
	file, err := os.Open(f.path)
	if err != nil {
		return sum, err
	}
	defer func() { _ = file.Close() }() // only read
	size, err := file.Seek(0, io.SeekEnd)
	if err != nil {
		return sum, err
	}
	_, _ = file.ReadAt(sum[:], size-frame.ChecksumSize) // a file that is too short has none
	return sum, read(file, size)
}

// removeLeftovers removes the temporary files of killed saves. One that will not go is no
// reason not to start.
func (f *File) removeLeftovers() {
	dir := filepath.Dir(f.path)
	files, _ := os.ReadDir(dir)
	for _, file := range files {
		digits, ok := strings.CutPrefix(file.Name(), filepath.Base(f.path)+tempInfix)
		if !ok || digits == "" || strings.Trim(digits, "0123456789") != "" || !file.Type().IsRegular() {
			continue
		}
		// A release that writes format 1 locks the temporary file itself. Removing it under
		// that lock would lose the last save before an upgrade.
		temp := filepath.Join(dir, file.Name())
		unlock := lock(temp, flock.SetFlag(os.O_RDWR))
		unlock()
		_ = os.Remove(temp)
	}
}

// draft is a temporary file that is to become the snapshot.
type draft struct{ *os.File }

func (f *File) draft() (*draft, error) {
	file, err := os.CreateTemp(filepath.Dir(f.path), filepath.Base(f.path)+tempInfix+"*")
	if err != nil {
		return nil, err
	}
	return &draft{file}, nil
}

// discard removes d, which may be nil. If that fails, the next Open does.
func (d *draft) discard() {
	if d != nil {
		_ = d.Close()
		_ = os.Remove(d.Name())
	}
}

// end syncs and closes a whole snapshot, and returns its checksum.
func (d *draft) end() (sum checksum, err error) {
	size, err := d.Seek(0, io.SeekCurrent)
	if err != nil {
		return sum, err
	}
	if _, err := d.ReadAt(sum[:], size-frame.ChecksumSize); err != nil {
		return sum, err
	}
	return sum, errors.Join(d.Sync(), d.Close())
}

// replace puts a draft that has ended in place. At every moment, the path holds the old file or the
// whole new one. It refuses, once, to replace a file that someone has written without the lock.
func (f *File) replace(d *draft, sum checksum) error {
	if err := f.checkUnchanged(); err != nil {
		return err
	}
	if err := os.Rename(d.Name(), f.path); err != nil {
		return err
	}
	f.seen = sum
	return nil
}

func (f *File) syncFolder() error { return syncFolder(filepath.Dir(f.path)) }

func (f *File) checksum() (checksum, error) {
	return f.load(func(io.ReaderAt, int64) error { return nil })
}

// holds reports false if the snapshot in place is known not to be this one, or its folder is gone.
func (f *File) holds(want checksum) bool {
	if _, err := os.Stat(filepath.Dir(f.path)); errors.Is(err, fs.ErrNotExist) {
		return false
	}
	sum, err := f.checksum()
	return err != nil || sum == want
}

func (f *File) checkUnchanged() error {
	sum, err := f.checksum()
	if err != nil || sum == f.seen || sum == (checksum{}) {
		return err
	}
	f.seen = sum
	return errors.New("another engine has written a newer file, which the next save here will replace: give each a path of its own")
}

// syncFolder makes a rename outlast a power cut. Windows cannot sync a folder.
func syncFolder(dir string) error {
	if runtime.GOOS == "windows" {
		return nil
	}
	f, err := os.Open(dir)
	if err != nil {
		return err
	}
	return errors.Join(f.Sync(), f.Close())
}
