//go:build unix

package main

import (
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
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

func TestSIGTERMFreesHeldSlotsInRedis(t *testing.T) {
	t.Parallel()
	if _, err := exec.LookPath("redis-server"); err != nil {
		require.Empty(t, os.Getenv("CI"), "CI needs redis-server")
		t.Skip("redis-server is not on the PATH")
	}
	socket := redisSocket(t)
	redis := exec.Command("redis-server", "--port", "0", "--unixsocket", socket, "--save", "")
	redis.Dir = filepath.Dir(socket)
	require.NoError(t, redis.Start())
	t.Cleanup(func() { _ = redis.Process.Kill(); _ = redis.Wait() })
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
	assert.Equal(t, 200, other.take())
}
