package envoy

import (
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

// Read reads every file under dir, whatever its extension, and follows symbolic links.
func (o Options) Read(dir string) ([]watch.File, error) {
	paths, err := o.list(dir)
	if err != nil {
		return nil, err
	}
	return watch.Read(paths, maxFileSize)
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

// Files says how to find the files under dir, and how to put them in force. It has no OnError.
func (s *Service) Files(dir string) watch.Files {
	return watch.Files{
		List:     func() ([]string, error) { return s.options.list(dir) },
		MaxBytes: maxFileSize,
		Parse: func(files []watch.File) (func() error, error) {
			c, err := s.options.Parse(files)
			return func() error {
				s.config.Store(c)
				return nil
			}, err
		},
	}
}
