package weirredis_test

import (
	"fmt"
	"io"
	"os"
	"os/exec"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/weir/weir/engine"
)

// shared are limits of 300, each on a route of its own.
var shared = []string{"token-bucket 300/h", "fixed-window 300/h", "sliding-window 300/h", "sliding-log 300/h", "calendar 300/day", "in-flight 300"}

func TestFourProcessesGetExactlyTheLimit(t *testing.T) {
	t.Parallel()
	if addr := os.Getenv("WEIR_TEST_REPLICA_OF"); addr != "" {
		actAsReplica(t, addr)
		return
	}
	addr := oneServer(t).Options().Addr
	var starts []io.Writer
	var reports []io.Reader
	for range 4 {
		cmd := exec.CommandContext(t.Context(), os.Args[0], "-test.run=^"+t.Name()+"$")
		cmd.Env, cmd.Stderr = append(os.Environ(), "WEIR_TEST_REPLICA_OF="+addr), os.Stderr
		in, inErr := cmd.StdinPipe()
		out, outErr := cmd.StdoutPipe()
		require.NoError(t, inErr)
		require.NoError(t, outErr)
		require.NoError(t, cmd.Start())
		t.Cleanup(func() { _ = cmd.Wait() })
		starts, reports = append(starts, in), append(reports, out)
	}
	for _, limit := range append(shared, "global") {
		for _, start := range starts {
			_, err := fmt.Fprintln(start, "go")
			require.NoError(t, err)
		}
		total := 0
		for _, report := range reports {
			var granted int
			_, err := fmt.Fscanln(report, &granted)
			require.NoError(t, err)
			total += granted
		}
		assert.Equal(t, 300, total, limit)
	}
}

// actAsReplica asks for 160 units of each limit in turn, and prints how many it got.
func actAsReplica(t *testing.T, addr string) {
	var limits []string
	for i, limit := range shared {
		limits = append(limits, fmt.Sprintf("name: n%d, routes: [/%[1]d], limit: %s", i, limit))
	}
	p := plan(t, append(limits, "name: all, limit: 100000/h")...)
	p.Global = []engine.Rule{{Name: "site", Limit: "300/h", Routes: []string{fmt.Sprint("/", len(shared))}}}
	e := newReplica(t, p, withStore(t, connect(t, addr)), engine.WithClock(newClock()))
	for route := range len(shared) + 1 {
		_, err := fmt.Scanln(new(string))
		require.NoError(t, err)
		var granted atomic.Int64
		var wg sync.WaitGroup
		for range 4 {
			wg.Go(func() { granted.Add(int64(e.granted(engine.Request{Route: fmt.Sprint("/", route)}, 40))) })
		}
		wg.Wait()
		fmt.Println(granted.Load())
	}
}
