//go:build unix && !aix && !solaris

package snapshot

import (
	"errors"
	"os"
	"syscall"
)

// hold waits for the lock on f, which ends with its process. A file system without
// locks gives no protection.
func hold(f *os.File) {
	for errors.Is(syscall.Flock(int(f.Fd()), syscall.LOCK_EX), syscall.EINTR) {
	}
}

func removeOnceFree(name string) {
	if f, err := os.OpenFile(name, os.O_RDWR, 0); err == nil {
		defer func() { _ = f.Close() }()
		hold(f)
	}
	_ = os.Remove(name)
}

func renameAndClose(f *os.File, to string) error {
	if err := os.Rename(f.Name(), to); err != nil {
		return err
	}
	return f.Close()
}
