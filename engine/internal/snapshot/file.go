package snapshot

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"runtime"
	"strings"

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
)

// checksum is the end of a snapshot, and tells it from others.
type checksum [frame.ChecksumSize]byte

// File is the place of one engine's snapshot. It is not safe for concurrent use.
type File struct {
	path string
	seen checksum // of the snapshot that was last read or written here
}

// Open waits for a save that is under way at path, passes the snapshot to read
// unless there is none, and proves that another can be written.
func Open(path string, read func(from io.ReaderAt, size int64) error) (*File, error) {
	// Saves must not follow the working directory about.
	path, err := filepath.Abs(path)
	if err != nil {
		return nil, err
	}
	unlock := lock(path + lockSuffix)
	defer unlock()

	f := &File{path: path}
	f.removeLeftovers()
	f.seen, err = f.load(read)
	if err != nil {
		return nil, err
	}
	probe, err := f.createTemp()
	if err != nil {
		return nil, fmt.Errorf("cannot write to its folder: %w", err)
	}
	defer func() { _ = os.Remove(probe.Name()) }() // or else the next Open does
	return f, probe.Close()
}

// lock waits for the lock on a file, which ends with its process. A file system without
// locks gives no protection, but that is no reason not to save.
func lock(path string, opts ...flock.Option) (unlock func()) {
	l := flock.New(path, opts...)
	_ = l.Lock()
	return func() { _ = l.Unlock() }
}

// load returns the snapshot's checksum, or zeros.
func (f *File) load(read func(io.ReaderAt, int64) error) (sum checksum, err error) {
	// Asked before opening, which on a pipe would block.
	switch info, err := os.Stat(f.path); {
	case errors.Is(err, fs.ErrNotExist):
		return sum, nil
	case err != nil:
		return sum, err
	case !info.Mode().IsRegular():
		return sum, errors.New("it is not a regular file")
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

func (f *File) createTemp() (*os.File, error) {
	return os.CreateTemp(filepath.Dir(f.path), filepath.Base(f.path)+tempInfix+"*")
}

// Replace puts what write writes in place, durably and in one step. At every moment, the
// path holds the old file or the whole new one. It refuses, once, to replace a file that
// someone else has written.
func (f *File) Replace(write func(io.Writer) error) error {
	unlock := lock(f.path + lockSuffix)
	defer unlock()

	temp, err := f.createTemp()
	if err != nil {
		return err
	}
	sum, err := fill(temp, write)
	err = errors.Join(err, temp.Close())
	if err == nil {
		err = f.checkUnchanged()
	}
	if err == nil {
		err = os.Rename(temp.Name(), f.path)
	}
	if err != nil {
		_ = os.Remove(temp.Name()) // or else the next Open does
		return err
	}
	f.seen = sum
	return syncFolder(filepath.Dir(f.path))
}

// fill writes a snapshot to a new file, syncs it, and returns its checksum.
func fill(file *os.File, write func(io.Writer) error) (sum checksum, err error) {
	if err := write(file); err != nil {
		return sum, err
	}
	size, err := file.Seek(0, io.SeekCurrent)
	if err != nil {
		return sum, err
	}
	if _, err := file.ReadAt(sum[:], size-frame.ChecksumSize); err != nil {
		return sum, err
	}
	return sum, file.Sync()
}

func (f *File) checkUnchanged() error {
	sum, err := f.load(func(io.ReaderAt, int64) error { return nil })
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
