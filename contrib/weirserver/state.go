package main

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"

	"github.com/gofrs/flock"
)

const snapshotOff = "off"

// snapshotPath returns where usage is kept, or "" for nowhere.
//
// The default is used for every policy: a reload or an override can bring a long limit at any
// time, and a running engine cannot be given a snapshot.
func (b *backend) snapshotPath(c *config) string {
	switch {
	case c.redis != "" || c.snapshot == snapshotOff:
		return ""
	case c.snapshot != "":
		return c.snapshot
	}
	path, err := b.defaultSnapshot(c)
	if err != nil {
		slog.Warn("a restart will forget usage, since the state folder cannot be written: give -snapshot FILE, -snapshot off or -redis", "error", err)
		return ""
	}
	slog.Info("keeping usage", "snapshot", path)
	return path
}

func (b *backend) defaultSnapshot(c *config) (string, error) {
	dir, err := stateFolder()
	if err != nil {
		return "", err
	}
	if err := checkWritable(dir); err != nil {
		return "", err
	}
	// Links are not followed, since a deployment may swap them.
	rules, err := filepath.Abs(c.policy + c.envoyConfig)
	if err != nil {
		return "", err
	}
	address := c.fixedAddress()
	sum := sha256.Sum256(fmt.Appendf(nil, "%q %q", rules, address))
	stem := filepath.Join(dir, fmt.Sprintf("%x", sum[:8]))
	if address != "" {
		return stem + ".snap", nil
	}
	// Any number of servers may pick their ports. Each takes the first file that no other has.
	for n := 1; ; n++ {
		claim := flock.New(fmt.Sprintf("%s-%d.claim", stem, n))
		free, err := claim.TryLock()
		if err != nil {
			return "", err
		}
		if free {
			b.claim = claim
			return fmt.Sprintf("%s-%d.snap", stem, n), nil
		}
	}
}

// fixedAddress returns the first address for decisions whose port is given, or "".
func (c *config) fixedAddress() string {
	for _, e := range []endpoint{c.http, c.grpc} {
		if e.addr != nil && e.addr.Port != 0 {
			return e.addr.String()
		}
	}
	return ""
}

// stateFolder follows the XDG Base Directory Specification, in which a relative path is ignored.
func stateFolder() (string, error) {
	if dir := os.Getenv("XDG_STATE_HOME"); filepath.IsAbs(dir) {
		return filepath.Join(dir, "weirserver"), nil
	}
	home, err := os.UserHomeDir()
	return filepath.Join(home, ".local", "state", "weirserver"), err
}

// checkWritable makes dir if need be.
func checkWritable(dir string) error {
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return err
	}
	probe, err := os.CreateTemp(dir, "probe-")
	if err != nil {
		return err
	}
	_, err = probe.WriteString("a full disk refuses this")
	return errors.Join(err, probe.Close(), os.Remove(probe.Name()))
}
