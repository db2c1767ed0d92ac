package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
)

// slowdown is a statement to put first in a method, and the benchmark that must notice.
type slowdown struct{ file, method, statement, benchmark string }

// demonstrate requires the guard to pass tree against itself, and to fail each slowed copy.
func demonstrate(ctx context.Context, dir string, tree program, rounds int) error {
	slowed := program(filepath.Join(dir, "slowed.exe"))
	for _, s := range []slowdown{
		{"../limiter.go", "Allow", "time.Now()", allow},
		{"../limiter.go", "AllowBatch", "for range keys { time.Now() }", batch},
		{"../engine/take.go", "Take", "for range 3 { time.Now() }", take},
	} {
		overlay, err := s.writeOverlay(dir)
		if err != nil {
			return err
		}
		if err := slowed.build(ctx, ".", "-overlay", overlay); err != nil {
			return err
		}
		only := []benchmark{{s.benchmark, 5}}
		fmt.Printf("%s against itself:\n", s.method)
		if err := compare(ctx, tree, tree, only, rounds); err != nil {
			return err
		}
		fmt.Printf("%s with %q added:\n", s.method, s.statement)
		if err := compare(ctx, tree, slowed, only, rounds); err == nil {
			return fmt.Errorf("the slowed %s passed", s.method)
		} else if !errors.Is(err, errSlower) {
			return err
		}
	}
	fmt.Println("The guard passed the working tree, and failed each slowed copy.")
	return nil
}

// writeOverlay writes the slowed file to dir, and returns a path for go build -overlay.
func (s slowdown) writeOverlay(dir string) (string, error) {
	source, err := os.ReadFile(s.file)
	if err != nil {
		return "", err
	}
	opening := regexp.MustCompile(`(?m)^func \(.+?\) ` + s.method + `\(.*?\{`)
	if !opening.Match(source) {
		return "", fmt.Errorf("%s has no method %s to slow", s.file, s.method)
	}
	slowed, overlay := filepath.Join(dir, "slowed.go"), filepath.Join(dir, "overlay.json")
	data, err := json.Marshal(map[string]map[string]string{"Replace": {s.file: slowed}})
	return overlay, errors.Join(err,
		os.WriteFile(slowed, opening.ReplaceAll(source, []byte("$0 "+s.statement+";")), 0o600),
		os.WriteFile(overlay, data, 0o600))
}
