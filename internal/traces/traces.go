// Package traces finds the public data that tests read in place. The data is
// not part of the repository: it lives in a folder named shared beside it.
package traces

import (
	"os"
	"path/filepath"
	"testing"
)

// Path returns the absolute path of rel, such as "traces/nasa_19950701.tsv".
// It works from any package or nested module. If the file is absent the test
// is skipped, except under CI=true, where it fails.
func Path(t testing.TB, rel string) string {
	t.Helper()
	path := filepath.Join(filepath.Dir(root(t)), "shared", filepath.FromSlash(rel))
	if _, err := os.Stat(path); err != nil {
		if os.Getenv("CI") == "true" {
			t.Fatalf("test data is required under CI=true: %v", err)
		}
		t.Skipf("test data is absent: %v", err)
	}
	return path
}

// root looks for this package, not for go.mod, which nested modules have too.
func root(t testing.TB) string {
	t.Helper()
	dir, err := os.Getwd()
	if err != nil {
		t.Fatal(err)
	}
	for {
		if _, err := os.Stat(filepath.Join(dir, "internal", "traces", "traces.go")); err == nil {
			return dir
		}
		parent := filepath.Dir(dir)
		if parent == dir {
			t.Fatal("the working directory is outside the repository")
		}
		dir = parent
	}
}
