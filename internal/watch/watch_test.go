package watch

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

const settleTime = (settlePolls + 1) * pollEvery

// folder is a watched folder of *.txt files. It starts with a.txt, which has been applied.
type folder struct {
	t   *testing.T
	dir string

	mu      sync.Mutex
	events  []string
	refusal func() error
}

func watching(t *testing.T, test func(*folder)) {
	synctest.Test(t, func(t *testing.T) {
		f := &folder{t: t, dir: t.TempDir()}
		f.write("a.txt", "first")
		files := Files{
			List:     func() ([]string, error) { return filepath.Glob(f.path("*.txt")) },
			MaxBytes: 1 << 20,
			Parse:    f.parse,
			OnError:  func(err error) { f.log("error: " + filepath.Base(err.Error())) },
		}
		go func() { assert.ErrorIs(t, files.Watch(t.Context()), context.Canceled) }()
		f.after(settleTime+time.Millisecond, "first")
		test(f)
	})
}

func (f *folder) parse(files []File) (func() error, error) {
	var texts []string
	for _, file := range files {
		texts = append(texts, string(file.Data))
	}
	text := strings.Join(texts, "+")
	if text == "bad" {
		return nil, errors.New("bad")
	}
	return func() error {
		f.log(text)
		if text == "refused" {
			return f.refusal()
		}
		return nil
	}, nil
}

func (f *folder) log(event string) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.events = append(f.events, event)
}

// after lets d pass, and checks what was tried and reported in that time.
func (f *folder) after(d time.Duration, want ...string) {
	f.t.Helper()
	time.Sleep(d)
	f.mu.Lock()
	defer f.mu.Unlock()
	require.Equal(f.t, want, f.events)
	f.events = nil
}

func (f *folder) path(name string) string { return filepath.Join(f.dir, name) }

func (f *folder) write(name, text string) {
	require.NoError(f.t, os.WriteFile(f.path(name), []byte(text), 0o600))
}

func (f *folder) rename(name, text string) {
	f.write("new", text)
	require.NoError(f.t, os.Rename(f.path("new"), f.path(name)))
}

func (f *folder) remove(name string) { require.NoError(f.t, os.Remove(f.path(name))) }

func needRenames(t *testing.T) {
	if runtime.GOOS != "linux" {
		t.Skip("only Linux tells of renames")
	}
}

func TestRenamedFileAppliesAtOnce(t *testing.T) {
	needRenames(t)
	watching(t, func(f *folder) {
		for i := range 5 {
			f.rename("a.txt", fmt.Sprint(i))
			f.after(pollEvery, fmt.Sprint(i))
		}
		f.after(2 * settleTime)
	})
}

func TestSwappedLinkAppliesAtOnce(t *testing.T) {
	watching(t, func(f *folder) {
		for _, name := range []string{"one", "two", "three"} {
			f.write(name, name)
			if err := os.Symlink(name, f.path("link")); err != nil {
				f.t.Skip(err)
			}
			require.NoError(f.t, os.Rename(f.path("link"), f.path("a.txt")))
			f.after(pollEvery, name)
		}
		f.remove("a.txt")
		f.write("a.txt", "no link")
		f.after(settleTime - pollEvery)
		f.after(pollEvery, "no link")
	})
}

func TestFileBeingWrittenWaits(t *testing.T) {
	for name, start := range map[string]func(*folder){
		"in place":       func(*folder) {},
		"created anew":   func(f *folder) { f.remove("a.txt") },
		"after a rename": func(f *folder) { f.rename("a.txt", "renamed") },
		"moved aside":    func(f *folder) { require.NoError(f.t, os.Rename(f.path("a.txt"), f.path("a.old"))) },
	} {
		t.Run(name, func(t *testing.T) {
			watching(t, func(f *folder) {
				start(f)
				for _, text := range []string{"w", "wh", "whole"} {
					f.write("a.txt", text)
					f.after(settleTime - pollEvery)
				}
				f.after(pollEvery, "whole")
			})
		})
	}
}

func TestRenameWaitsForTheOtherFiles(t *testing.T) {
	needRenames(t)
	watching(t, func(f *folder) {
		f.write("b.txt", "b")
		f.after(pollEvery)
		f.rename("a.txt", "a")
		f.after(settleTime - pollEvery)
		f.after(pollEvery, "a+b")

		f.rename("c.txt", "c")
		f.after(pollEvery, "a+b+c")

		f.remove("b.txt")
		f.rename("a.txt", "A")
		f.after(settleTime - pollEvery)
		f.after(pollEvery, "A+c")
	})
}

func TestBadFileIsReportedOnce(t *testing.T) {
	watching(t, func(f *folder) {
		f.write("a.txt", "bad")
		f.after(4*settleTime, "error: bad")
		f.write("a.txt", strings.Repeat("x", 1<<20+1))
		f.after(4*settleTime, "error: a.txt: the file is over 1 MiB")
	})
}

func TestRefusedFileIsTriedAgain(t *testing.T) {
	watching(t, func(f *folder) {
		tries := 0
		f.refusal = func() error {
			tries++
			if tries == 2 {
				time.Sleep(time.Second) // a slow try earns a long rest
			}
			if tries < 3 {
				return errors.New("not yet")
			}
			return nil
		}
		f.write("a.txt", "refused")
		f.after(settleTime, "refused", "error: not yet")
		f.after(minRest, "refused")
		f.after(restFactor * time.Second)
		f.after(time.Second, "refused")
		f.after(time.Minute)
	})
}

func TestRefusedFileIsDroppedOnceItChanges(t *testing.T) {
	watching(t, func(f *folder) {
		f.refusal = func() error { return errors.New("not yet") }
		f.write("a.txt", "refused")
		f.after(settleTime, "refused", "error: not yet")
		f.write("a.txt", "bad")
		f.after(4*settleTime, "error: bad")
	})
}
