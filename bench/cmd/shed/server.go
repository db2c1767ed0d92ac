package main

import (
	"bufio"
	"crypto/sha256"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"os/exec"
	"strings"
	"time"

	"github.com/weir/weir/weirhttp"
)

const (
	hashRounds = 50_000 // several milliseconds
	poolSize   = 8
	poolWork   = 20 * time.Millisecond
)

// burn does a fixed amount of work, and never blocks.
func burn(w http.ResponseWriter, _ *http.Request) {
	var sum [sha256.Size]byte
	for range hashRounds {
		sum = sha256.Sum256(sum[:])
	}
	_, _ = w.Write(sum[:])
}

// pooled acts as a database's pool does. A request whose client has gone leaves the queue, but work that has begun goes on.
func pooled() http.HandlerFunc {
	pool := make(chan struct{}, poolSize)
	return func(_ http.ResponseWriter, r *http.Request) {
		select {
		case pool <- struct{}{}:
			time.Sleep(poolWork)
			<-pool
		case <-r.Context().Done():
		}
	}
}

// serve prints its URL, and serves until standard input ends, so that it never outlives its parent.
func serve(kind string, guarded bool) error {
	handler, ok := map[string]http.Handler{"cpu": http.HandlerFunc(burn), "pool": pooled()}[kind]
	if !ok {
		return fmt.Errorf("unknown server %q: use cpu or pool", kind)
	}
	if guarded {
		handler = weirhttp.Shed()(handler)
	}
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return err
	}
	go func() {
		_, _ = io.Copy(io.Discard, os.Stdin)
		os.Exit(0)
	}()
	fmt.Printf("http://%s/\n", listener.Addr())
	return http.Serve(listener, handler)
}

// startServer runs this program again as a server.
func startServer(kind string, guarded bool, procs int) (url string, stop func(), err error) {
	self, err := os.Executable()
	if err != nil {
		return "", nil, err
	}
	cmd := exec.Command(self, "-serve", kind, fmt.Sprint("-shed=", guarded))
	cmd.Env = append(os.Environ(), fmt.Sprint("GOMAXPROCS=", procs))
	cmd.Stderr = os.Stderr
	if _, err := cmd.StdinPipe(); err != nil { // open until Wait
		return "", nil, err
	}
	out, err := cmd.StdoutPipe()
	if err != nil {
		return "", nil, err
	}
	if err := cmd.Start(); err != nil {
		return "", nil, err
	}
	stop = func() {
		_ = cmd.Process.Kill() // an overloaded server would be slow to notice anything else
		_ = cmd.Wait()
	}
	line, err := bufio.NewReader(out).ReadString('\n')
	if err != nil {
		stop()
		return "", nil, fmt.Errorf("the %s server did not start: %w", kind, err)
	}
	return strings.TrimSpace(line), stop, nil
}
