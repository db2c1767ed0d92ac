package main

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/weir/weir/internal/testing/testenv"
)

func TestMoreLogsNeedNoFlags(t *testing.T) {
	dir := testenv.Data(t, "logs/more")
	files, err := os.ReadDir(dir)
	require.NoError(t, err)
	require.NotEmpty(t, files)
	for _, f := range files {
		want := map[string]int64{"192.0.2.1": 2, "192.0.2.2": 1}
		switch f.Name() {
		case "caddy-client-ip.log":
			want = map[string]int64{"192.0.2.1": 1, "192.0.2.2": 1, "192.0.2.3": 1, "192.0.2.4": 1}
		case "vhost-ipv6-hostnames.log":
			want = map[string]int64{"a.example.net": 1, "b.example.net": 1, "c.example.net": 1}
		}
		path := filepath.Join(dir, f.Name())
		result, stderr := replayJSON(t, path, "-limit", "0/s")
		assert.Empty(t, stderr, f.Name())
		got := map[string]int64{}
		for _, client := range result.Limits[0].MostDenied {
			got[client.Key] = client.Requests
		}
		assert.Equal(t, want, got, f.Name())

		result, _ = replayJSON(t, path, "-limit", "0/s", "-key", "path")
		assert.Equal(t, "/a", result.Limits[0].MostDenied[0].Key, f.Name())
		// The requests are one second apart.
		result, _ = replayJSON(t, path, "-limit", "sliding-log 1/s", "-limit", "sliding-log 1/1001ms", "-key", "method")
		assert.Zero(t, result.Limits[0].Denied, f.Name())
		assert.EqualValues(t, 2, result.Limits[1].Allowed, f.Name())
	}
}

func TestLogFormatFlag(t *testing.T) {
	path := named(t, "a.log", "1700158620.000 a\n1700158621.000 b\n")
	status, stdout, stderr := command("suggest", "-log-format", "$msec $http_x_key", "-key", "http_x_key", path)
	require.Zero(t, status, stderr)
	assert.Contains(t, stdout, "2 requests, 2 clients")
	assert.Contains(t, stdout, "-log-format '$msec $http_x_key'")

	status, _, stderr = command("suggest", "-log-format", "$msec", "-format", "csv", path)
	assert.Equal(t, 2, status)
	assert.Contains(t, stderr, "give only one")
}
