// Package watch polls files, and applies them when they have changed and are whole.
//
// Half a file can be valid. So a file that is written in place, or deleted and created anew,
// must first stay the same for a second. One that came by a swap of a symbolic link, or on Linux
// by a rename, is whole, and applies at the next poll.
package watch

import (
	"context"
	"fmt"
	"slices"
	"time"
)

const (
	pollEvery   = 250 * time.Millisecond
	settlePolls = 4
	// A refused version is tried again after a second, or after restFactor times as long as
	// the last try took, if that is longer. So retries use at most 5% of a core.
	minRest    = time.Second
	restFactor = 20
)

// Files is a set of files that apply together.
type Files struct {
	// List returns their paths. It is called at each poll.
	List func() ([]string, error)
	// MaxBytes bounds each file. It is a whole number of MiB.
	MaxBytes int64
	// Parse is called once for each version, and returns the function that puts it in force.
	// While that function fails, it is called again from time to time.
	Parse func([]File) (apply func() error, err error)
	// OnError is told once of each version that cannot be read, parsed or applied.
	OnError func(error)
}

// Watch applies the files, and again after each change, until ctx ends. It returns ctx's error.
func (f Files) Watch(ctx context.Context) error {
	p := poller{Files: f, renames: newRenames(), whole: map[string]bool{}}
	defer p.renames.close()
	ticker := time.NewTicker(pollEvery)
	defer ticker.Stop()
	for {
		p.poll()
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-ticker.C:
		}
	}
}

type poller struct {
	Files
	renames *renames

	seen      []version // by the last poll that could read the files
	readErr   error     // of the last poll
	samePolls int       // how many polls in a row have found no change
	handled   bool      // what the last poll found has been applied or reported

	parsed []version       // what Parse was last given
	whole  map[string]bool // by target: the file was renamed or linked into place since then

	retry   func() error // applies a version that was refused, or is nil
	retryAt time.Time
}

func (p *poller) poll() {
	p.look()
	settled := p.samePolls >= settlePolls
	switch {
	case p.handled:
		clear(p.whole)
		if p.retry != nil && !time.Now().Before(p.retryAt) {
			_ = p.try(p.retry) // the first failure was reported
		}
	case p.readErr != nil && settled:
		p.handled = true
		p.OnError(p.readErr)
	case p.readErr == nil && (settled || p.changesAreWhole()):
		if err := p.load(); err != nil {
			p.OnError(err)
		}
	}
}

// look finds out whether the files have changed since the last poll, and how.
func (p *poller) look() {
	now, err := p.versions()
	p.samePolls++
	if fmt.Sprint(err) != fmt.Sprint(p.readErr) || err == nil && !slices.Equal(now, p.seen) {
		p.samePolls = 0
		p.handled = false
		p.retry = nil
	}
	p.readErr = err
	if err != nil {
		now = p.seen // so that their folders stay watched
	}
	p.renames.update(now, p.whole)
	before := byPath(p.seen)
	whole := map[string]bool{}
	for _, v := range now {
		whole[v.target] = p.whole[v.target] || v.relinkedFrom(before[v.path])
	}
	p.seen, p.whole = now, whole
}

func (p *poller) versions() ([]version, error) {
	paths, err := p.List()
	if err != nil {
		return nil, err
	}
	versions := make([]version, len(paths))
	for i, path := range paths {
		versions[i], err = versionOf(path, p.MaxBytes)
		if err != nil {
			return nil, err
		}
	}
	return versions, nil
}

func byPath(versions []version) map[string]version {
	m := make(map[string]version, len(versions))
	for _, v := range versions {
		m[v.path] = v
	}
	return m
}

// changesAreWhole reports whether each file is as it was last parsed, or came whole. None may
// be missing, since it may be about to be written anew.
func (p *poller) changesAreWhole() bool {
	parsed := byPath(p.parsed)
	for _, v := range p.seen {
		if v != parsed[v.path] && !p.whole[v.target] {
			return false
		}
		delete(parsed, v.path)
	}
	return len(parsed) == 0 && len(p.seen) > 0
}

// load applies the files if they are still as look found them. If not, the next poll sees why.
func (p *poller) load() error {
	var paths []string
	for _, v := range p.seen {
		paths = append(paths, v.path)
	}
	files, err := Read(paths, p.MaxBytes)
	same := err == nil && slices.EqualFunc(p.seen, files, version.matches)
	if !same {
		return nil
	}
	p.handled = true
	p.parsed = p.seen
	clear(p.whole)
	apply, err := p.Parse(files)
	if err != nil {
		return err
	}
	return p.try(apply)
}

func (p *poller) try(apply func() error) error {
	start := time.Now()
	err := apply()
	p.retry = nil
	if err != nil {
		p.retry = apply
		p.retryAt = time.Now().Add(max(minRest, restFactor*time.Since(start)))
	}
	return err
}
