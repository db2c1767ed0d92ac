//go:build unix

package main

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/weir/weir/internal/testing/redistest"
)

// redisSocket returns a path that is short enough for a socket, which t.TempDir's may not be.
func redisSocket(t *testing.T) string {
	dir, err := os.MkdirTemp("", "weir")
	require.NoError(t, err)
	t.Cleanup(func() { _ = os.RemoveAll(dir) })
	return filepath.Join(dir, "redis")
}

func TestRedisFallbacks(t *testing.T) {
	t.Parallel()
	policy, down := tempFile(t, "p.yaml", slowBucket(2)), "unix://"+redisSocket(t)
	for flag, want := range map[string][]int{
		"-redis-fallback=share":  {503, 503, 503}, // it has never reached Redis
		"-redis-fallback=local":  {200, 200, 429},
		"-redis-replicas=1":      {200, 200, 429},
		"-redis-replicas=2":      {200, 429, 429},
		"-redis-fallback=open":   {200, 200, 200},
		"-redis-fallback=closed": {503, 503, 503},
	} {
		t.Run(flag, func(t *testing.T) {
			t.Parallel()
			c := startChild(t, "-policy", policy, "-redis", down, flag)
			for _, want := range want {
				// On a busy machine a silence may be taken for overload, which is a 503 too.
				var got int
				pollUntil(t, "the fallback", func() bool { got = c.take(); return got != 503 || want == 503 })
				assert.Equal(t, want, got)
			}
		})
	}
}

func TestChargeInAStallSucceedsAndCountsOnce(t *testing.T) {
	t.Parallel()
	for _, fallback := range []string{"share", "closed"} {
		t.Run(fallback, func(t *testing.T) { chargeInAStall(t, fallback) })
	}
}

func chargeInAStall(t *testing.T, fallback string) {
	addr := redistest.Start(t).Addr
	admin := redis.NewClient(&redis.Options{Addr: addr, ReadTimeout: patience})
	t.Cleanup(func() { _ = admin.Close() })
	policy := tempFile(t, "p.yaml", policyOf("sliding-window 1000/24h, weighted: true"))
	stalled := startChild(t, "-policy", policy, "-redis", "redis://"+addr, "-redis-fallback", fallback)
	peek := func(c *child) (text string) {
		pollUntil(t, "an answer from Redis", func() bool {
			_, text = ask(t, "POST", "http://"+c.http+"/v1/peek", acmeBody)
			return !strings.Contains(text, "store_error")
		})
		return text
	}
	peek(stalled)

	require.NoError(t, admin.Do(t.Context(), "client", "pause", patience.Milliseconds(), "write").Err())
	code, text := ask(t, "POST", "http://"+stalled.http+"/v1/charge", `{"tenant":"acme","cost":500}`)
	assert.Equal(t, 200, code, text)
	assert.Contains(t, text, "store_error")
	require.NoError(t, admin.Do(t.Context(), "client", "unpause").Err())

	// A server that has exited cleanly owes nothing, and can send nothing twice.
	peek(stalled)
	stalled.terminate()
	require.Zero(t, stalled.exitCode())
	assert.Contains(t, peek(startChild(t, "-policy", policy, "-redis", "redis://"+addr)), `"remaining":499,`)
}

func TestHeldSlotsOutliveTheirServerInRedis(t *testing.T) {
	t.Parallel()
	if _, err := exec.LookPath("redis-server"); err != nil {
		require.Empty(t, os.Getenv("CI"), "CI needs redis-server")
		t.Skip("redis-server is not on the PATH")
	}
	socket := redisSocket(t)
	server := exec.Command("redis-server", "--port", "0", "--unixsocket", socket, "--save", "")
	server.Dir = filepath.Dir(socket)
	require.NoError(t, server.Start())
	t.Cleanup(func() { _ = server.Process.Kill(); _ = server.Wait() })
	pollUntil(t, "Redis", func() bool { _, err := os.Stat(socket); return err == nil })

	args := []string{"-policy", tempFile(t, "p.yaml", policyOf("in-flight 1")), "-redis", "unix://" + socket,
		"-redis-timeout=10s", "-redis-fallback=closed", "-advance=100ms"}
	holder, other, apart := startChild(t, args...), startChild(t, args...), startChild(t, append(args, "-redis-prefix=apart")...)
	code, text := ask(t, "POST", "http://"+holder.http+"/v1/take", `{"tenant":"acme","hold_seconds":300}`)
	require.Equal(t, 200, code, text)
	assert.Equal(t, 429, other.take())
	assert.Equal(t, 200, apart.take())
	holder.terminate()
	require.Zero(t, holder.exitCode())
	assert.Equal(t, 429, other.take())
	code, text = ask(t, "POST", "http://"+other.http+"/v1/settle", `{"grant":"`+grantIn(t, text)+`"}`)
	require.Equal(t, 204, code, text)
	assert.Equal(t, 200, other.take())
}
