package envoy

import (
	"context"
	"crypto/sha256"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"
	"time"
)

const (
	maxFileSize  = 4 << 20
	maxTotalSize = 32 << 20
	maxFiles     = 10_000 // directories too

	// Watch reads the files every watchEvery, and acts on what it has found settleReads times more.
	watchEvery  = 500 * time.Millisecond
	settleReads = 2
)

type file struct {
	path string
	data []byte
}

type digest [sha256.Size]byte

func digestOf(files []file) digest {
	h := sha256.New()
	for _, f := range files {
		_, _ = fmt.Fprintf(h, "%q %d %s", f.path, len(f.data), f.data) // a hash cannot fail
	}
	return digest(h.Sum(nil))
}

// Load is Options.Load with no switch on.
func Load(dir string) (*Config, error) { return Options{}.Load(dir) }

// Load reads every file under dir, whatever its extension, and follows symbolic links. One bad
// file fails it, with an error that names the file, the line and the cause.
func (o Options) Load(dir string) (*Config, error) {
	files, err := o.read(dir)
	if err != nil {
		return nil, err
	}
	return o.parse(files)
}

func (o Options) read(dir string) ([]file, error) {
	// Kubernetes keeps a ConfigMap's files under names that start with two dots, and links to them.
	r := reader{skip: "..", seen: map[string]bool{}}
	if o.IgnoreDotFiles {
		r.skip = "."
	}
	err := r.visit(dir)
	return r.files, err
}

type reader struct {
	skip  string          // a prefix of names
	seen  map[string]bool // real paths, so that links neither repeat a file nor loop
	size  int
	files []file
}

func (r *reader) visit(path string) error {
	info, err := os.Stat(path)
	if err != nil {
		return err
	}
	target, err := filepath.EvalSymlinks(path)
	if err != nil || r.seen[target] {
		return err
	}
	switch r.seen[target] = true; {
	case len(r.seen) > maxFiles:
		return fmt.Errorf("%s: the configuration has more than %d files", path, maxFiles)
	case info.Mode().IsRegular():
		return r.readFile(path)
	case !info.IsDir():
		return fmt.Errorf("%s: it is not a regular file", path) // a pipe could block for good
	}
	entries, err := os.ReadDir(path)
	for i := 0; err == nil && i < len(entries); i++ {
		if name := entries[i].Name(); !strings.HasPrefix(name, r.skip) {
			err = r.visit(filepath.Join(path, name))
		}
	}
	return err
}

func (r *reader) readFile(path string) error {
	f, err := os.Open(path)
	if err != nil {
		return err
	}
	defer func() { _ = f.Close() }()
	data, err := io.ReadAll(io.LimitReader(f, maxFileSize+1))
	switch r.size += len(data); {
	case err != nil:
		return err
	case len(data) > maxFileSize:
		return fmt.Errorf("%s: the file is over %d MiB", path, maxFileSize>>20)
	case r.size > maxTotalSize:
		return fmt.Errorf("%s: the files are over %d MiB in all", path, maxTotalSize>>20)
	}
	r.files = append(r.files, file{path, data})
	return nil
}

// Watch applies the files under dir whenever they differ from those in force, until ctx ends, and
// then returns ctx's error. It waits until they have stayed the same for a second, since half a
// file can be valid. A bad load goes to onError once, and the old configuration stands.
func (s *Service) Watch(ctx context.Context, dir string, onError func(error)) error {
	ticker := time.NewTicker(watchEvery)
	defer ticker.Stop()
	var last digest
	for same := 0; ; {
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-ticker.C:
		}
		files, err := s.options.read(dir)
		now := digestOf(files)
		if err != nil {
			now = sha256.Sum256([]byte(err.Error()))
		}
		if now != last {
			last, same = now, 0
			continue
		}
		c := s.config.Load()
		if same++; same != settleReads || c != nil && c.digest == now {
			continue
		}
		if err == nil {
			c, err = s.options.parse(files)
		}
		if err != nil {
			onError(err)
			continue
		}
		if s.config.Store(c); s.options.OnReload != nil {
			s.options.OnReload()
		}
	}
}
