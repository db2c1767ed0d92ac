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

	"github.com/weir/weir/internal/frame"
)

// A temporary file's name is the snapshot's, this, and some digits. With one fixed
// name, a process could rename into place what another had half written.
const tempInfix = ".tmp-"

// File is the place of one engine's snapshot. It is not safe for concurrent use.
type File struct {
	path string
	seen [frame.ChecksumSize]byte // of the snapshot that was last read or written here
}

// Open waits for the saves that are under way at path, passes the snapshot to read
// unless there is none, and proves that another can be written.
func Open(path string, read func(from io.ReaderAt, size int64) error) (*File, error) {
	// Saves must not follow the working directory about.
	path, err := filepath.Abs(path)
	if err != nil {
		return nil, err
	}
	f := &File{path: path}
	f.outlastSaves()
	if f.seen, err = f.load(read); err != nil {
		return nil, err
	}
	probe, err := f.createTemp()
	if err != nil {
		return nil, fmt.Errorf("cannot write to its folder: %w", err)
	}
	return f, discard(probe)
}

// load returns the snapshot's checksum, or zeros.
func (f *File) load(read func(io.ReaderAt, int64) error) (sum [frame.ChecksumSize]byte, err error) {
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

// outlastSaves waits until no save holds a temporary file, and removes those that killed
// saves left. One that will not go is no reason not to start.
func (f *File) outlastSaves() {
	files, _ := os.ReadDir(filepath.Dir(f.path))
	for _, file := range files {
		digits, ok := strings.CutPrefix(file.Name(), filepath.Base(f.path)+tempInfix)
		if ok && digits != "" && strings.Trim(digits, "0123456789") == "" && file.Type().IsRegular() {
			removeOnceFree(filepath.Join(filepath.Dir(f.path), file.Name()))
		}
	}
}

// createTemp returns a temporary file that is held until it is closed.
func (f *File) createTemp() (*os.File, error) {
	for {
		temp, err := os.CreateTemp(filepath.Dir(f.path), filepath.Base(f.path)+tempInfix+"*")
		if err != nil {
			return nil, err
		}
		// Before it is held, another engine may take it for a leftover.
		hold(temp)
		if _, err := os.Stat(temp.Name()); !errors.Is(err, fs.ErrNotExist) {
			return temp, nil
		}
		_ = temp.Close()
	}
}

func discard(temp *os.File) error {
	err := temp.Close()
	_ = os.Remove(temp.Name()) // or else the next Open does
	return err
}

// Replace puts what write writes in place, durably and in one step. At every moment, the
// path holds the old file or the whole new one. It refuses, once, to replace a file that
// someone else has written.
func (f *File) Replace(write func(io.Writer) error) error {
	temp, err := f.createTemp()
	if err != nil {
		return err
	}
	var sum [frame.ChecksumSize]byte
	if err = write(temp); err == nil {
		size, _ := temp.Seek(0, io.SeekCurrent)
		_, err = temp.ReadAt(sum[:], size-frame.ChecksumSize)
	}
	if err == nil {
		err = errors.Join(temp.Sync(), f.checkUnchanged())
	}
	if err == nil {
		err = renameAndClose(temp, f.path)
	}
	if err != nil {
		_ = discard(temp)
		return err
	}
	f.seen = sum
	return syncFolder(filepath.Dir(f.path))
}

func (f *File) checkUnchanged() error {
	sum, err := f.load(func(io.ReaderAt, int64) error { return nil })
	if err != nil || sum == f.seen || sum == [frame.ChecksumSize]byte{} {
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
