package engine

import (
	"context"
	"errors"
	"fmt"

	"github.com/weir/weir/internal/watch"
)

// ErrNotApplied is matched by what Watch reports, among the other errors that a handler gets.
var ErrNotApplied = errors.New("the old policy stands")

// Watch applies the policy file at path, and again whenever it changes, until ctx ends. It then
// returns ctx's error. A file that cannot be read to begin with is an error at once.
//
// It applies a file as Reload does.
// A file that came by a swap of a symbolic link, or on Linux by a
// rename, applies at the next poll, of which there are four a second. Any other must first stay
// the same for a second, since half a policy can be valid.
//
// A bad or missing file goes to the error handler once, as an ErrNotApplied, and the old policy
// stands. A valid file that was refused, say for a tenant on a plan that it drops, is tried again.
func (e *Engine) Watch(ctx context.Context, path string) error {
	paths := []string{path}
	if _, err := watch.Read(paths, maxPolicyBytes); err != nil {
		return fmt.Errorf("engine: policy: %w", err)
	}
	return watch.Files{
		List:     func() ([]string, error) { return paths, nil },
		MaxBytes: maxPolicyBytes,
		Parse: func(files []watch.File) (func() error, error) {
			p, err := parsePolicy(files[0].Data)
			return func() error { return e.Reload(p) }, err
		},
		OnError: func(err error) { e.onError(fmt.Errorf("engine: watching %s: %w: %w", path, err, ErrNotApplied)) },
	}.Watch(ctx)
}
