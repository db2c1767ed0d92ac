// Command mutants shows that weir's checks can fail. It breaks a copy of the
// repository in one way at a time, and prints which checks notice. Run it from
// the verify directory; arguments pick mutants by a part of their name. With none,
// it first runs the long interleavings on the unbroken code.
package main

import (
	"errors"
	"fmt"
	"io/fs"
	"log"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
)

// check is a go test, run in dir. Its flag picks tests by a pattern.
type check struct{ name, dir, pkg, flag, pattern string }

func interleavings(pattern string) check {
	return check{"interleavings", "verify", "./interleave", "-scenarios", pattern}
}

// checks returns those that run m's file.
func (m mutant) checks() []check {
	if strings.HasPrefix(m.name, "advance: ") {
		return []check{{"fleet", "verify", "./fleet", "-run", "Faults"}}
	}
	if strings.HasPrefix(m.file, "engine/") {
		return []check{{"engine's tests", ".", "./engine", "-run", "."}, interleavings("Records")}
	}
	return []check{{"stress", ".", ".", "-run", "."}, {"linearizability", "verify", "./linear", "-run", "."}, interleavings("Protocols|LockFreedom")}
}

func main() {
	if err := run(os.Args[1:]); err != nil {
		log.Fatal(err)
	}
}

func run(names []string) (err error) {
	root, err := os.MkdirTemp("", "weir-mutant")
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, os.RemoveAll(root)) }()
	if err := os.CopyFS(root, sources{os.DirFS("..")}); err != nil {
		return err
	}
	picked := slices.DeleteFunc(mutants(), func(m mutant) bool {
		return len(names) > 0 && !slices.ContainsFunc(names, func(s string) bool { return strings.Contains(m.name, s) })
	})
	if len(picked) == 0 {
		return fmt.Errorf("no mutant's name has any of %q", names)
	}
	if len(names) == 0 {
		if out, err := interleavings("Protocols|Records").run(root, "-long"); err != nil {
			return fmt.Errorf("the unbroken copy fails: %w\n%s", err, out)
		}
	}
	var errs []error
	for _, m := range picked {
		fmt.Println(m.name)
		if err := m.try(root); err != nil {
			errs = append(errs, fmt.Errorf("%s: %w", m.name, err))
		}
	}
	return errors.Join(errs...)
}

// sources is a repository without its history and its built programs.
type sources struct{ fs.FS }

func (s sources) ReadDir(name string) ([]fs.DirEntry, error) {
	entries, err := fs.ReadDir(s.FS, name)
	return slices.DeleteFunc(entries, func(e fs.DirEntry) bool { return e.Name() == ".git" || e.Name() == "bin" }), err
}

// apply returns the mutant's version of its file.
func (m mutant) apply(source string) (string, error) {
	for _, e := range m.edits {
		if n := strings.Count(source, e.old); n != 1 {
			return "", fmt.Errorf("%q is in %s %d times, not once", e.old, m.file, n)
		}
		source = strings.Replace(source, e.old, e.new, 1)
	}
	return source, nil
}

// try prints the test by which each check notices m, and leaves root as it was.
func (m mutant) try(root string) error {
	file := filepath.Join(root, m.file)
	sound, err := os.ReadFile(file)
	if err != nil {
		return err
	}
	broken, err := m.apply(string(sound))
	if err != nil {
		return err
	}
	if err := os.WriteFile(file, []byte(broken), 0o600); err != nil {
		return err
	}
	failed, err := failures(root, m.checks())
	if err := errors.Join(err, os.WriteFile(file, sound, 0o600)); err != nil {
		return err
	}
	for _, c := range failed {
		// A test that fails on the sound code would seem to catch everything.
		if out, err := c.run(root); err != nil {
			return fmt.Errorf("the unbroken copy fails too: %w\n%s", err, out)
		}
		fmt.Printf("    %-16s %s\n", c.name, strings.ReplaceAll(c.pattern, `\`, ""))
	}
	return nil
}

var failure = regexp.MustCompile(`--- FAIL: (\S+)`)

// failures returns the checks that fail, each narrowed to the test that does if it names one.
func failures(root string, checks []check) (failed []check, _ error) {
	// A mutant that does not compile has not been caught.
	if out, err := goTool(root, "build", ".", "./engine"); err != nil {
		return nil, fmt.Errorf("%w\n%s", err, out)
	}
	for _, c := range checks {
		out, err := c.run(root)
		if err == nil && c.name == "interleavings" {
			out, err = c.run(root, "-long")
		}
		if names := failure.FindAllSubmatch(out, -1); names != nil {
			c.pattern = regexp.QuoteMeta(string(names[len(names)-1][1]))
		}
		if err != nil {
			failed = append(failed, c)
		}
	}
	if len(failed) == 0 {
		return nil, errors.New("no check noticed")
	}
	return failed, nil
}

func (c check) run(root string, flags ...string) ([]byte, error) {
	timeout := "-timeout=2m"
	if slices.Contains(flags, "-long") {
		timeout = "-timeout=10m"
	}
	return goTool(filepath.Join(root, c.dir), append([]string{"test", "-vet=off", "-failfast", timeout, c.pkg, c.flag, c.pattern}, flags...)...)
}

func goTool(dir string, args ...string) ([]byte, error) {
	cmd := exec.Command("go", args...)
	cmd.Dir = dir
	// The copy has no traces beside it, which under CI would count as a failure. Without
	// paths in them, its packages are cached from one copy to the next.
	cmd.Env = append(os.Environ(), "CI=", "GOFLAGS=-trimpath")
	return cmd.CombinedOutput()
}
