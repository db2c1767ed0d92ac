// Command mutants shows that weir's checks can fail. It breaks a copy of the
// repository in one way at a time, and prints which checks notice. Run it from
// the verify directory; arguments pick mutants by a part of their name.
package main

import (
	"bytes"
	"errors"
	"fmt"
	"log"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
)

// check is a go test, run in dir.
type check struct{ name, dir, pkg string }

func checks() []check {
	return []check{
		{"stress", ".", "."},
		{"linearizability", "verify", "./linear"},
		{"interleavings", "verify", "./interleave"},
	}
}

func main() {
	// A check that fails on the sound code would seem to catch everything.
	if failed, err := try(mutant{file: "go.mod", old: "module ", new: "module "}); err != nil || len(failed) > 0 {
		log.Fatalf("the unbroken copy fails %v: %v", failed, err)
	}
	var errs []error
	for _, m := range mutants() {
		if len(os.Args) > 1 && !slices.ContainsFunc(os.Args[1:], func(s string) bool { return strings.Contains(m.name, s) }) {
			continue
		}
		caught, err := try(m)
		if err == nil && len(caught) == 0 {
			err = errors.New("no check noticed")
		}
		if err != nil {
			errs = append(errs, fmt.Errorf("%s: %w", m.name, err))
		}
		fmt.Printf("%-36s caught by: %s\n", m.name, strings.Join(caught, ", "))
	}
	if err := errors.Join(errs...); err != nil {
		log.Fatal(err)
	}
}

// apply returns the mutant's version of its file in the repository at root.
func (m mutant) apply(root string) ([]byte, error) {
	source, err := os.ReadFile(filepath.Join(root, m.file))
	if err != nil {
		return nil, err
	}
	if n := bytes.Count(source, []byte(m.old)); n != 1 {
		return nil, fmt.Errorf("its text is in %s %d times, not once", m.file, n)
	}
	return bytes.Replace(source, []byte(m.old), []byte(m.new), 1), nil
}

func try(m mutant) (caught []string, err error) {
	root, err := os.MkdirTemp("", "weir-mutant")
	if err != nil {
		return nil, err
	}
	defer func() { err = errors.Join(err, os.RemoveAll(root)) }()
	broken, err := m.apply("..")
	if err != nil {
		return nil, err
	}
	if err := os.CopyFS(root, os.DirFS("..")); err != nil {
		return nil, err
	}
	if err := os.WriteFile(filepath.Join(root, m.file), broken, 0o600); err != nil {
		return nil, err
	}
	for _, c := range checks() {
		// A check that does not compile has caught nothing.
		if out, err := goTest(root, c, "-run=^$"); err != nil {
			return nil, fmt.Errorf("%w\n%s", err, out)
		}
		if _, err := goTest(root, c, "-failfast"); err != nil {
			caught = append(caught, c.name)
		}
	}
	return caught, nil
}

func goTest(root string, c check, flag string) ([]byte, error) {
	cmd := exec.Command("go", "test", "-trimpath", "-vet=off", "-timeout=3m", flag, c.pkg)
	cmd.Dir = filepath.Join(root, c.dir)
	// The copy has no traces beside it, which under CI would count as a failure.
	cmd.Env = append(os.Environ(), "CI=")
	return cmd.CombinedOutput()
}
