package main

import (
	"bufio"
	"cmp"
	"context"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"time"

	"github.com/weir/weir/bench/cmd/fleet/trace"
)

const source = "cmd/fleet"

func runIn(ctx context.Context, dir, program string, args ...string) error {
	cmd := exec.CommandContext(ctx, program, args...)
	cmd.Dir = dir
	if out, err := cmd.CombinedOutput(); err != nil {
		return fmt.Errorf("%s: %w\n%s", cmd, err, out)
	}
	return nil
}

// buildAt builds today's worker against a commit's weir, without advances.
func buildAt(ctx context.Context, commit, dir, program string) error {
	archive, bench := filepath.Join(dir, "commit.tar"), filepath.Join(dir, "bench")
	if err := runIn(ctx, "..", "git", "archive", "-o", archive, "--end-of-options", commit); err != nil {
		return err
	}
	if err := runIn(ctx, dir, "tar", "-xf", archive); err != nil {
		return err
	}
	if err := os.RemoveAll(filepath.Join(bench, source)); err != nil {
		return err
	}
	if err := os.CopyFS(filepath.Join(bench, source), os.DirFS(source)); err != nil {
		return err
	}
	// Without -trimpath, each temporary folder would miss the build cache.
	return runIn(ctx, bench, "go", "build", "-trimpath", "-tags", "direct", "-o", program, "./"+source+"/worker")
}

// startRedis returns once the server's own log shows that it holds its port.
func startRedis(ctx context.Context, dir string) (addr string, stop func(), err error) {
	ln, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return "", nil, err
	}
	addr = ln.Addr().String()
	if err := ln.Close(); err != nil {
		return "", nil, err
	}
	host, port, _ := net.SplitHostPort(addr)
	cmd := exec.CommandContext(ctx, cmp.Or(os.Getenv("WEIR_REDIS_SERVER"), "redis-server"), "--bind", host, "--port", port, "--save", "", "--dir", dir)
	out, err := cmd.StdoutPipe()
	if err != nil {
		return "", nil, err
	}
	if err := cmd.Start(); err != nil {
		return "", nil, err
	}
	stop = func() { kill(cmd) }
	var last string
	for lines := bufio.NewScanner(out); lines.Scan(); {
		if last = lines.Text(); strings.Contains(last, "Ready to accept") {
			return addr, stop, nil
		}
	}
	stop()
	return "", nil, fmt.Errorf("%s did not start: %s", cmd.Path, last)
}

// kill sends SIGKILL, and waits for the end of a process that may have ended already.
func kill(cmd *exec.Cmd) {
	_ = cmd.Process.Kill()
	_ = cmd.Wait()
}

// worker is a process, and the file that has its trace.
type worker struct {
	*exec.Cmd
	log string
}

func startWorker(ctx context.Context, program, addr string, perSecond int, start time.Time) (worker, error) {
	log, err := os.CreateTemp(filepath.Dir(program), "trace")
	if err != nil {
		return worker{}, err
	}
	defer func() { _ = log.Close() }() // only the worker writes
	cmd := exec.CommandContext(ctx, program, "-redis", addr, "-limit", fmt.Sprintf("%d/s burst=%d", rate, burst),
		"-pace", fmt.Sprint(time.Second/time.Duration(perSecond)), "-start", fmt.Sprint(start.UnixNano()), "-end", fmt.Sprint(start.Add(length).UnixNano()))
	cmd.Stdout, cmd.Stderr = log, os.Stderr
	return worker{cmd, log.Name()}, cmd.Start()
}

func (w worker) trace() ([]trace.Request, error) {
	log, err := os.ReadFile(w.log)
	if err != nil {
		return nil, err
	}
	requests := trace.Parse(log)
	if len(requests) == 0 {
		return nil, fmt.Errorf("%s made no request", filepath.Base(w.Path))
	}
	return requests, nil
}
