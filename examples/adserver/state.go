package main

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"time"
)

// saveEvery is how often the caps are saved. A crash forgets the impressions since.
const saveEvery = 10 * time.Second

func (s *server) loadCaps() error {
	if s.dir == "" {
		return nil
	}
	f, err := os.Open(filepath.Join(s.dir, "caps"))
	if errors.Is(err, fs.ErrNotExist) {
		return os.MkdirAll(s.dir, 0o700) // the first start
	} else if err != nil {
		return err
	}
	_, err = s.caps.ReadFrom(f)
	if err != nil {
		err = fmt.Errorf("%s: %w", f.Name(), err)
	}
	return errors.Join(err, f.Close())
}

// saveCaps renames a whole file into place, so a crash leaves the old one or the new.
func (s *server) saveCaps() error {
	if s.dir == "" {
		return nil
	}
	f, err := os.OpenFile(filepath.Join(s.dir, "caps.new"), os.O_WRONLY|os.O_CREATE|os.O_TRUNC, 0o600)
	if err != nil {
		return err
	}
	_, err = s.caps.WriteTo(f)
	if err := errors.Join(err, f.Sync(), f.Close()); err != nil {
		return err
	}
	return os.Rename(f.Name(), filepath.Join(s.dir, "caps"))
}
