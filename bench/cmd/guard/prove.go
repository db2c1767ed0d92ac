package main

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"time"
)

// slowdowns make each of the guarded methods read the clock once more for a key.
var slowdowns = []struct{ file, method, statement string }{
	{"limiter.go", "Allow", "time.Now()"},
	{"limiter.go", "AllowBatch", "for range keys { time.Now() }"},
	{"single.go", "Allow", "time.Now()"},
}

// demonstrate requires the guard to pass this build and to fail a slowed one.
func demonstrate(path string, budget time.Duration) error {
	fmt.Println("This build:")
	unslowed := check(path, budget)
	if unslowed != nil && !errors.Is(unslowed, errSlower) {
		return unslowed
	}
	dir, err := os.MkdirTemp("", "weir-guard")
	if err != nil {
		return err
	}
	defer func() { _ = os.RemoveAll(dir) }()
	overlay, err := writeOverlay("..", dir)
	if err != nil {
		return err
	}
	slowed := filepath.Join(dir, "guard.exe")
	if err := run("go", "build", "-overlay", overlay, "-o", slowed, "./cmd/guard"); err != nil {
		return fmt.Errorf("building the slowed guard: %w", err)
	}

	fmt.Println("\nWith one more reading of the clock for each key:")
	err = run(slowed, "-baseline", path, "-time", budget.String())
	if err == nil {
		return errors.New("the slowed build passed")
	}
	if exit, ok := errors.AsType[*exec.ExitError](err); !ok || exit.ExitCode() != exitSlower {
		return fmt.Errorf("running the slowed guard: %w", err)
	}
	if unslowed != nil {
		return fmt.Errorf("the slowed build failed, but this one is also %w", unslowed)
	}
	fmt.Println("\nThe guard passed this build and failed the slowed one.")
	return nil
}

func run(name string, args ...string) error {
	cmd := exec.Command(name, args...)
	cmd.Stdout, cmd.Stderr = os.Stdout, os.Stderr
	return cmd.Run()
}

// writeOverlay writes slowed copies of files in root to dir, and returns the
// path of a file that names them for go build -overlay.
func writeOverlay(root, dir string) (string, error) {
	copies := map[string]string{}
	for _, s := range slowdowns {
		original := filepath.Join(root, s.file)
		from, copied := copies[original]
		if !copied {
			from = original
		}
		source, err := os.ReadFile(from)
		if err != nil {
			return "", err
		}
		opening := regexp.MustCompile(`(?m)^func \(.+?\) ` + s.method + `\(.*?\{`)
		if !opening.Match(source) {
			return "", fmt.Errorf("%s has no method %s to slow", original, s.method)
		}
		copies[original] = filepath.Join(dir, s.file)
		if err := os.WriteFile(copies[original], opening.ReplaceAll(source, []byte("$0 "+s.statement+";")), 0o600); err != nil {
			return "", err
		}
	}
	data, err := json.Marshal(map[string]any{"Replace": copies})
	if err != nil {
		return "", err
	}
	overlay := filepath.Join(dir, "overlay.json")
	return overlay, os.WriteFile(overlay, data, 0o600)
}
