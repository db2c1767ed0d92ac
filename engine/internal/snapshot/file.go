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
)

// A temporary file's name is the snapshot's, this, and some digits. With one fixed
// name, a process could rename into place what another had half written.
const tempInfix = ".tmp-"

func createTemp(path string) (*os.File, error) {
	return os.CreateTemp(filepath.Dir(path), filepath.Base(path)+tempInfix+"*")
}

// Load reads the snapshot at path as Read does. A missing file has no records.
func Load(path string, passes ...Visitor) error {
	// Asked before opening, which on a pipe would block.
	switch info, err := os.Stat(path); {
	case errors.Is(err, fs.ErrNotExist):
		return nil
	case err != nil:
		return err
	case !info.Mode().IsRegular():
		return errors.New("it is not a regular file")
	}
	f, err := os.Open(path)
	if err != nil {
		return err
	}
	defer func() { _ = f.Close() }() // only read
	info, err := f.Stat()
	if err != nil {
		return err
	}
	return Read(f, info.Size(), passes...)
}

// Prepare proves that path's folder can be written to, and removes what killed
// saves left in it.
func Prepare(path string) error {
	probe, err := createTemp(path)
	if err == nil {
		err = errors.Join(probe.Close(), os.Remove(probe.Name()))
	}
	if err != nil {
		return fmt.Errorf("cannot write to its folder: %w", err)
	}
	dir := filepath.Dir(path)
	files, err := os.ReadDir(dir)
	for _, f := range files {
		digits, ok := strings.CutPrefix(f.Name(), filepath.Base(path)+tempInfix)
		if ok && digits != "" && strings.Trim(digits, "0123456789") == "" {
			// A leftover that will not go is no reason not to start.
			_ = os.Remove(filepath.Join(dir, f.Name()))
		}
	}
	return err
}

// Replace puts what write writes at path, durably and in one step. At every
// moment, path holds the old file or the whole new one.
func Replace(path string, write func(io.Writer) error) error {
	f, err := createTemp(path)
	if err != nil {
		return err
	}
	if err = write(f); err == nil {
		err = f.Sync()
	}
	if err = errors.Join(err, f.Close()); err == nil {
		err = os.Rename(f.Name(), path)
	}
	if err != nil {
		_ = os.Remove(f.Name()) // or else the next Prepare does
		return err
	}
	return syncFolder(filepath.Dir(path))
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
