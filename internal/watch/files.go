package watch

import (
	"bytes"
	"fmt"
	"io"
	"os"
	"path/filepath"

	"github.com/cespare/xxhash/v2"
)

// File is a file and its content.
type File struct {
	Path string
	Data []byte
}

// version tells one content of a file from another, without keeping it.
type version struct {
	path   string
	target string // the path with its symbolic links followed
	isLink bool   // the last part of the path is one
	hash   uint64
}

// Read reads regular files of at most maxBytes each.
func Read(paths []string, maxBytes int64) ([]File, error) {
	files := make([]File, len(paths))
	for i, path := range paths {
		var data bytes.Buffer
		if err := copyFile(&data, path, maxBytes); err != nil {
			return nil, err
		}
		files[i] = File{path, data.Bytes()}
	}
	return files, nil
}

func versionOf(path string, maxBytes int64) (version, error) {
	hash := xxhash.New()
	if err := copyFile(hash, path, maxBytes); err != nil {
		return version{}, err
	}
	info, err := os.Lstat(path)
	if err != nil {
		return version{}, err
	}
	target, err := filepath.EvalSymlinks(path)
	return version{path: path, target: target, isLink: info.Mode()&os.ModeSymlink != 0, hash: hash.Sum64()}, err
}

// relinkedFrom reports whether a link on the way to the file has been swapped. A link that gave
// way to a plain file was not: that file may still be being written.
func (v version) relinkedFrom(old version) bool {
	return v.path == old.path && v.target != old.target && (v.isLink || !old.isLink)
}

func (v version) matches(f File) bool { return v.path == f.Path && v.hash == xxhash.Sum64(f.Data) }

// copyFile refuses a pipe, which could block for good and cannot be read twice.
func copyFile(to io.Writer, path string, maxBytes int64) error {
	if info, err := os.Stat(path); err == nil && !info.Mode().IsRegular() {
		return fmt.Errorf("%s: it is not a regular file", path)
	}
	file, err := os.Open(path)
	if err != nil {
		return err
	}
	defer func() { _ = file.Close() }()
	size, err := io.Copy(to, io.LimitReader(file, maxBytes+1))
	if size > maxBytes {
		return fmt.Errorf("%s: the file is over %d MiB", path, maxBytes>>20)
	}
	return err
}
