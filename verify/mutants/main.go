// Command mutants shows that weir's checks can fail. It breaks a copy of the
// repository in one way at a time, and prints the first check that notices, or with
// -all every one. Run it from the verify directory; arguments pick mutants by a part of
// their name. With none, it first runs the long interleavings on the unbroken code.
package main

import (
	"bytes"
	"errors"
	"flag"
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

// check is the tests of a package that match a pattern.
type check struct {
	name, dir, pattern string
	long               bool
}

const interleaveDir = "verify/interleave"

func interleavings(pattern string, long bool) check {
	return check{"interleavings", interleaveDir, pattern, long}
}

// checks returns those that run m's file, the likeliest to notice first.
func (m mutant) checks() []check {
	if strings.HasPrefix(m.name, "advance: ") {
		return []check{{name: "fleet", dir: "verify/fleet", pattern: m.likely}}
	}
	tests := "Protocols|LockFreedom"
	others := []check{{name: "stress", dir: ".", pattern: "."}, {name: "linearizability", dir: "verify/linear", pattern: "."}}
	if strings.HasPrefix(m.file, "engine/") {
		tests = "Records"
		others = []check{{name: "engine's tests", dir: "engine", pattern: "."}}
	}
	likely := interleavings("("+tests+")/"+m.likely, false)
	return slices.Concat([]check{likely, interleavings(tests, false)}, others, []check{interleavings(tests, true)})
}

func main() {
	all := flag.Bool("all", false, "try every check on each mutant, and not only until one notices")
	flag.Parse()
	if err := run(flag.Args(), *all); err != nil {
		log.Fatal(err)
	}
}

func run(names []string, all bool) (err error) {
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
	// The driver only starts the interleavings, so one build of it serves every mutant.
	if out, err := command(filepath.Join(root, interleaveDir), "go", "test", "-vet=off", "-c", "-o", driver); err != nil {
		return fmt.Errorf("%w\n%s", err, out)
	}
	if len(names) == 0 {
		if err := passes(root, interleavings("Protocols|Records", true)); err != nil {
			return err
		}
	}
	var errs []error
	noticed := map[check][]string{} // the tests that have failed, by their check without its pattern
	for _, m := range picked {
		fmt.Println(m.name)
		failed, err := m.try(root, all)
		if err != nil {
			errs = append(errs, fmt.Errorf("%s: %w", m.name, err))
			fmt.Println("    NOT CAUGHT")
		}
		for _, c := range failed {
			fmt.Printf("    %-16s %s\n", c.name, strings.ReplaceAll(c.pattern, `\`, ""))
			test := c.pattern
			c.pattern = ""
			noticed[c] = append(noticed[c], test)
		}
	}
	// A test that fails on the sound code would seem to catch everything.
	for c, tests := range noticed {
		c.pattern = strings.Join(tests, "|")
		errs = append(errs, passes(root, c))
	}
	return errors.Join(errs...)
}

func passes(root string, c check) error {
	if out, err := c.run(root); err != nil {
		return fmt.Errorf("the unbroken copy fails: %w\n%s", err, out)
	}
	return nil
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

// try returns the checks that notice m, and leaves root as it was.
func (m mutant) try(root string, all bool) ([]check, error) {
	file := filepath.Join(root, m.file)
	sound, err := os.ReadFile(file)
	if err != nil {
		return nil, err
	}
	broken, err := m.apply(string(sound))
	if err != nil {
		return nil, err
	}
	if err := os.WriteFile(file, []byte(broken), 0o600); err != nil {
		return nil, err
	}
	failed, err := failures(root, m.checks(), all)
	return failed, errors.Join(err, os.WriteFile(file, sound, 0o600))
}

var failure = regexp.MustCompile(`--- FAIL: (\S+)`)

// failures returns the first check that fails, or all of them. Each is narrowed to the test
// that fails, if it names one.
func failures(root string, checks []check, all bool) (failed []check, _ error) {
	for _, c := range checks {
		if slices.ContainsFunc(failed, func(f check) bool { return !all || f.name == c.name }) {
			continue
		}
		out, err := c.run(root)
		if err == nil {
			continue
		}
		if bytes.Contains(out, []byte("[build failed]")) || bytes.Contains(out, []byte("[setup failed]")) {
			return nil, fmt.Errorf("it does not compile:\n%s", out)
		}
		names := failure.FindAllSubmatch(out, -1)
		if names != nil && string(names[len(names)-1][1]) != driverTest {
			c.pattern = regexp.QuoteMeta(string(names[len(names)-1][1]))
		}
		failed = append(failed, c)
	}
	if len(failed) == 0 {
		return nil, errors.New("no check noticed")
	}
	return failed, nil
}

const (
	driver     = "driver.exe"
	driverTest = "TestInterleavings"
)

func (c check) run(root string) ([]byte, error) {
	dir := filepath.Join(root, c.dir)
	if c.dir == interleaveDir {
		return command(dir, filepath.Join(dir, driver), "-test.run", driverTest, "-scenarios", c.pattern, fmt.Sprint("-long=", c.long))
	}
	return command(dir, "go", "test", "-vet=off", "-failfast", "-timeout=2m", "-run", c.pattern)
}

func command(dir, name string, args ...string) ([]byte, error) {
	cmd := exec.Command(name, args...)
	cmd.Dir = dir
	// The copy has no traces beside it, which under CI would count as a failure. Without
	// paths in them, its packages are cached from one copy to the next.
	cmd.Env = append(os.Environ(), "CI=", "GOFLAGS=-trimpath")
	return cmd.CombinedOutput()
}
