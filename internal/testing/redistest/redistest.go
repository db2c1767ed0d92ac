// Package redistest runs real Redis servers on loopback, for tests and benchmarks.
// It runs redis-server from the PATH, or the program that WEIR_REDIS_SERVER names.
package redistest

import (
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/weir/weir/internal/testing/testenv"
)

// Server is one process. It is killed when its test ends.
type Server struct {
	Addr string

	tb      testing.TB
	program string
	dir     string
	cmd     *exec.Cmd
	exited  chan struct{}
	flags   []string
}

// Start runs a server with these lines of configuration. A missing program skips the
// test, except under CI.
func Start(tb testing.TB, config ...string) *Server {
	tb.Helper()
	return start(tb, nil, config)
}

// StartSentinel is Start for a Sentinel.
func StartSentinel(tb testing.TB, config ...string) *Server {
	tb.Helper()
	return start(tb, []string{"--sentinel"}, config)
}

func start(tb testing.TB, flags, config []string) *Server {
	tb.Helper()
	program := os.Getenv("WEIR_REDIS_SERVER")
	if program == "" {
		program = testenv.Program(tb, "redis-server")
	}
	s := &Server{tb: tb, program: program, dir: tb.TempDir(), flags: flags}
	tb.Cleanup(s.Kill)
	// Another process may take a port between FreePort and the server's bind.
	for range 5 {
		port := testenv.FreePort(tb)
		s.Addr = "127.0.0.1:" + port
		lines := []string{"bind 127.0.0.1", "port " + port, "logfile log"}
		if flags == nil {
			lines = append(lines, `save ""`, "cluster-port "+testenv.FreePort(tb))
		}
		if err := os.WriteFile(filepath.Join(s.dir, "conf"), []byte(strings.Join(append(lines, config...), "\n")), 0o600); err != nil {
			tb.Fatal(err)
		}
		if s.launch() {
			return s
		}
	}
	s.fail()
	return nil
}

// launch waits for the server's own log to show that it holds its port, and reports
// whether it came up.
func (s *Server) launch() bool {
	_ = os.Remove(filepath.Join(s.dir, "log"))
	cmd, exited := exec.Command(s.program, append([]string{filepath.Join(s.dir, "conf")}, s.flags...)...), make(chan struct{})
	cmd.Dir, cmd.Stdout, cmd.Stderr = s.dir, io.Discard, os.Stderr
	cmd.SysProcAttr = endWithParent()
	if err := cmd.Start(); err != nil {
		s.tb.Fatal(err)
	}
	s.cmd, s.exited = cmd, exited
	go func() {
		_ = cmd.Wait() // being killed is how it ends
		close(exited)
	}()
	for deadline := time.After(time.Minute); ; {
		select {
		case <-exited:
			return false
		case <-deadline:
			s.fail()
		case <-time.After(5 * time.Millisecond):
		}
		if log := s.log(); strings.Contains(log, "Ready to accept") || strings.Contains(log, "+monitor") {
			return true
		}
	}
}

func (s *Server) log() string {
	log, _ := os.ReadFile(filepath.Join(s.dir, "log"))
	return string(log)
}

func (s *Server) fail() { s.tb.Fatalf("%s did not start:\n%s", s.program, s.log()) }

// Kill ends the process at once, as a crash does.
func (s *Server) Kill() {
	if s.cmd != nil {
		_ = s.cmd.Process.Kill() // it may have ended already
		<-s.exited
	}
}

// Restart runs the server again, on the same port and folder.
func (s *Server) Restart() {
	s.Kill()
	// A client's outgoing connection may hold the port for a moment.
	for tries := 0; !s.launch(); tries++ {
		if tries == 50 {
			s.fail()
		}
		time.Sleep(100 * time.Millisecond)
	}
}
