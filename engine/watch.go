package engine

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"time"
)

// Watch reads its file every watchEvery, and acts on what it has found settleReads times more.
const (
	watchEvery  = 250 * time.Millisecond
	settleReads = 4
)

// ErrNotApplied is matched by what Watch reports, among the other errors that a handler gets.
var ErrNotApplied = errors.New("the old policy stands")

// Watch applies the policy file at path, and again whenever it changes, until ctx ends. It then
// returns ctx's error. A file that cannot be read to begin with is an error at once.
//
// It applies a file as a restart would: a tenant set by SetTenant, or deleted, stays so unless
// its own entry has changed. It waits until the file has stayed the same for a second, since
// half a policy can be valid, and follows symbolic links anew each time. A bad or missing file
// goes to the error handler once, as an ErrNotApplied, and the old policy stands.
func (e *Engine) Watch(ctx context.Context, path string) error {
	var last, now bytes.Buffer
	lastErr := readRegular(path, &last)
	if lastErr != nil {
		return lastErr
	}
	ticker := time.NewTicker(watchEvery)
	defer ticker.Stop()
	for same := 0; ; {
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-ticker.C:
		}
		err := readRegular(path, &now)
		if (err == nil) != (lastErr == nil) || !bytes.Equal(now.Bytes(), last.Bytes()) {
			last, now, lastErr, same = now, last, err, 0
		} else if same++; same == settleReads {
			if err == nil {
				err = e.apply(path, now.Bytes())
			}
			if err != nil {
				e.onError(fmt.Errorf("%w: %w", err, ErrNotApplied))
			}
		}
	}
}

// readRegular refuses a pipe, which could block for good and cannot be read twice.
func readRegular(path string, into *bytes.Buffer) error {
	into.Reset()
	if info, err := os.Stat(path); err == nil && !info.Mode().IsRegular() {
		return fmt.Errorf("engine: policy %s: it is not a regular file", path)
	}
	return readPolicyFile(path, into)
}

func (e *Engine) apply(path string, data []byte) error {
	p, err := parsePolicy(data)
	if err != nil {
		return fmt.Errorf("engine: policy %s: %w", path, err)
	}
	if err := e.reload(p, true); err != nil {
		return fmt.Errorf("%s: %w", path, err)
	}
	return nil
}
