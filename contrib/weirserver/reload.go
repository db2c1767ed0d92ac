package main

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"log/slog"
	"sync"
	"sync/atomic"

	"github.com/weir/weir/internal/watch"
)

// A source is the policy file or the Envoy directory, and which version of it is in force.
type source struct {
	path  string
	files watch.Files // with no OnError

	applying sync.Mutex // keeps hash in step with the rules in force
	hash     atomic.Value
	failed   atomic.Bool // the latest version was refused
}

func readAll(f watch.Files) ([]watch.File, error) {
	paths, err := f.List()
	if err != nil {
		return nil, err
	}
	return watch.Read(paths, f.MaxBytes)
}

// hashOf returns what sha256sum prints for the files, joined in order.
func hashOf(files []watch.File) string {
	h := sha256.New()
	for _, f := range files {
		h.Write(f.Data)
	}
	return hex.EncodeToString(h.Sum(nil))
}

func (s *source) hashInForce() string {
	hash, _ := s.hash.Load().(string)
	return hash
}

// parse returns the function that puts files in force. That logs a change, or with always any success.
func (s *source) parse(files []watch.File, always bool) (func() error, error) {
	hash := hashOf(files)
	refused := func(err error) error { return fmt.Errorf("%s, with the hash %s: %w", s.path, hash, err) }
	apply, err := s.files.Parse(files)
	if err != nil {
		return nil, refused(err)
	}
	return func() error {
		s.applying.Lock()
		defer s.applying.Unlock()
		if err := apply(); err != nil {
			return refused(err)
		}
		changed := s.hash.Swap(hash) != hash
		recovered := s.failed.Swap(false)
		if always || changed || recovered {
			slog.Info("reloaded", "path", s.path, "hash", hash)
		}
		return nil
	}, nil
}

func (s *source) applyNow() error {
	files, err := readAll(s.files)
	if err != nil {
		return err
	}
	apply, err := s.parse(files, true)
	if err != nil {
		return err
	}
	return apply()
}

// reload applies the policy or the Envoy directory now, and logs the outcome.
func (b *backend) reload() {
	if err := b.source.applyNow(); err != nil {
		b.sourceRefused(err)
	}
}

// watch applies each change to the policy or the Envoy directory, until ctx ends.
func (b *backend) watch(ctx context.Context) error {
	files := b.source.files
	files.Parse = func(files []watch.File) (func() error, error) { return b.source.parse(files, false) }
	files.OnError = b.sourceRefused
	return files.Watch(ctx)
}

func (b *backend) sourceRefused(err error) {
	b.source.failed.Store(true)
	b.reloadFailed(err)
}

func (b *backend) reloadFailed(err error) {
	b.failedReloads.Inc()
	slog.Error("reload failed, and the old version stands", "error", err, "hash", b.source.hashInForce())
}
