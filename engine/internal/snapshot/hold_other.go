//go:build !unix || aix || solaris

package snapshot

import (
	"errors"
	"os"
	"syscall"
	"time"
)

// On Windows, to have a file open is to hold it.
func hold(*os.File) {}

func removeOnceFree(name string) {
	const sharingViolation = syscall.Errno(32)
	for errors.Is(os.Remove(name), sharingViolation) {
		time.Sleep(10 * time.Millisecond)
	}
}

func renameAndClose(f *os.File, to string) error {
	if err := f.Close(); err != nil {
		return err
	}
	return os.Rename(f.Name(), to)
}
