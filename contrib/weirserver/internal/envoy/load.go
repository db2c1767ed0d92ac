package envoy

import (
	"context"
	"crypto/sha256"
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"github.com/weir/weir/internal/watch"
)

const (
	maxFileSize  = 4 << 20
	maxTotalSize = 32 << 20
	maxFiles     = 10_000 // directories too
)

type digest [sha256.Size]byte

func digestOf(files []watch.File) digest {
	h := sha256.New()
	for _, f := range files {
		_, _ = fmt.Fprintf(h, "%q %d %s", f.Path, len(f.Data), f.Data) // a hash cannot fail
	}
	return digest(h.Sum(nil))
}

// Load is Options.Load with no switch on.
func Load(dir string) (*Config, error) { return Options{}.Load(dir) }

// Load reads every file under dir, whatever its extension, and follows symbolic links. One bad
// file fails it, with an error that names the file, the line and the cause.
func (o Options) Load(dir string) (*Config, error) {
	paths, err := o.list(dir)
	if err != nil {
		return nil, err
	}
	files, err := watch.Read(paths, maxFileSize)
	if err != nil {
		return nil, err
	}
	return o.parse(files)
}

func (o Options) list(dir string) ([]string, error) {
	// Kubernetes keeps a ConfigMap's files under names that start with two dots, and links to them.
	l := lister{skip: "..", seen: map[string]bool{}}
	if o.IgnoreDotFiles {
		l.skip = "."
	}
	err := l.visit(dir)
	return l.paths, err
}

type lister struct {
	skip  string          // a prefix of names
	seen  map[string]bool // real paths, so that links neither repeat a file nor loop
	size  int64
	paths []string
}

func (l *lister) visit(path string) error {
	info, err := os.Stat(path)
	if err != nil {
		return err
	}
	target, err := filepath.EvalSymlinks(path)
	if err != nil || l.seen[target] {
		return err
	}
	l.seen[target] = true
	if len(l.seen) > maxFiles {
		return fmt.Errorf("%s: the configuration has more than %d files", path, maxFiles)
	}
	if !info.IsDir() {
		l.paths = append(l.paths, path)
		l.size += info.Size()
		if l.size > maxTotalSize {
			return fmt.Errorf("%s: the files are over %d MiB in all", path, maxTotalSize>>20)
		}
		return nil
	}
	entries, err := os.ReadDir(path)
	for i := 0; err == nil && i < len(entries); i++ {
		if name := entries[i].Name(); !strings.HasPrefix(name, l.skip) {
			err = l.visit(filepath.Join(path, name))
		}
	}
	return err
}

// Watch applies the files under dir whenever they differ from those in force, until ctx ends, and
// then returns ctx's error. A bad load goes to onError once, and the old configuration stands.
func (s *Service) Watch(ctx context.Context, dir string, onError func(error)) error {
	return watch.Files{
		List:     func() ([]string, error) { return s.options.list(dir) },
		MaxBytes: maxFileSize,
		Parse: func(files []watch.File) (func() error, error) {
			c, err := s.options.parse(files)
			return func() error {
				s.reload(c)
				return nil
			}, err
		},
		OnError: onError,
	}.Watch(ctx)
}

func (s *Service) reload(c *Config) {
	if old := s.config.Load(); old != nil && old.digest == c.digest {
		return
	}
	s.config.Store(c)
	if s.options.OnReload != nil {
		s.options.OnReload()
	}
}
