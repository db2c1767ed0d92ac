// Package testenv finds what tests need from outside the repository. Something that is
// missing skips the test, except under CI, where it fails it.
package testenv

import (
	"errors"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"testing"
)

func need(tb testing.TB, err error) {
	tb.Helper()
	if err != nil && os.Getenv("CI") != "" {
		tb.Fatalf("required under CI: %v", err)
	} else if err != nil {
		tb.Skip(err)
	}
}

// Program returns the path of a program on the PATH.
func Program(tb testing.TB, name string) string {
	tb.Helper()
	path, err := exec.LookPath(name)
	need(tb, err)
	return path
}

// Data returns the path of public data such as "traces/nasa_19950701.tsv", which lives
// in a folder named shared beside the repository.
func Data(tb testing.TB, rel string) string {
	tb.Helper()
	path := filepath.Join(filepath.Dir(Root(tb)), "shared", filepath.FromSlash(rel))
	_, err := os.Stat(path)
	need(tb, err)
	return path
}

// Root returns the repository's folder. It looks for this package, not for go.mod,
// which nested modules have too.
func Root(tb testing.TB) string {
	tb.Helper()
	dir, err := os.Getwd()
	if err != nil {
		tb.Fatal(err)
	}
	for {
		if _, err := os.Stat(filepath.Join(dir, "internal", "testing", "testenv", "testenv.go")); err == nil {
			return dir
		}
		parent := filepath.Dir(dir)
		if parent == dir {
			need(tb, errors.New("the working directory is outside the repository"))
		}
		dir = parent
	}
}

// FreePort returns a loopback port that nothing listens on.
func FreePort(tb testing.TB) string {
	tb.Helper()
	ln, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		tb.Fatal(err)
	}
	_, port, _ := net.SplitHostPort(ln.Addr().String())
	_ = ln.Close()
	return port
}
