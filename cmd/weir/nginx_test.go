package main

import (
	"bytes"
	"encoding/base64"
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/weir/weir/cmd/weir/internal/safe"
	"github.com/weir/weir/internal/testing/testenv"
)

const nginxConfig = `
daemon off; master_process off; pid pid; error_log stderr;
events {}
http {
	client_body_temp_path t; proxy_temp_path t; fastcgi_temp_path t; uwsgi_temp_path t; scgi_temp_path t;
	log_format json escape=json '{"time":$msec,"ip":"$remote_addr","user":"$remote_user"}';
	access_log access.log combined;
	access_log access.jsonl json;
	server { listen %s; return 200 "ok"; }
}`

// nginxLogs sends raw requests to a real nginx, and returns the folder of its logs.
func nginxLogs(t *testing.T, requests []string) string {
	dir, addr := t.TempDir(), "127.0.0.1:"+testenv.FreePort(t)
	require.NoError(t, os.WriteFile(filepath.Join(dir, "conf"), fmt.Appendf(nil, nginxConfig, addr), 0o600))
	nginx := exec.CommandContext(t.Context(), testenv.Program(t, "nginx"), "-p", dir, "-c", "conf", "-e", "stderr")
	nginx.Stderr = os.Stderr
	require.NoError(t, nginx.Start())
	t.Cleanup(func() { _ = nginx.Wait() })
	// nginx writes its pid once it listens.
	require.Eventually(t, func() bool {
		_, err := os.Stat(filepath.Join(dir, "pid"))
		return err == nil
	}, time.Minute, 10*time.Millisecond)

	for _, request := range requests {
		conn, err := net.Dial("tcp", addr)
		require.NoError(t, err)
		_, err = io.WriteString(conn, request)
		require.NoError(t, err)
		_, _ = io.Copy(io.Discard, conn) // a bad request may end in a reset
		require.NoError(t, conn.Close())
	}
	require.Eventually(t, func() bool {
		log, _ := os.ReadFile(filepath.Join(dir, "access.jsonl"))
		return bytes.Count(log, []byte("\n")) == len(requests)
	}, time.Minute, 10*time.Millisecond)
	return dir
}

func TestLogsOfARealNginx(t *testing.T) {
	users := []string{`a b] "GET / HTTP/1.1" [x`, "\xff\t\\x22\n\x1b[2J", "\xfe\t\\x22\n\x1b[2J", "<script>é\\"}
	var requests []string
	for i, user := range users {
		for range 6 - i {
			requests = append(requests, "GET /a%20b/\"c\"?q=\xff HTTP/1.0\r\nUser-Agent: ] \"\r\nAuthorization: Basic "+
				base64.StdEncoding.EncodeToString([]byte(user+":pw"))+"\r\n\r\n")
		}
	}
	dir := nginxLogs(t, append(requests, "\x16\x03\x01 not http\r\n\r\n"))

	// The bad request has no user, which one log writes as "-" and the other leaves empty.
	for name, want := range map[string][]int64{"access.log": {19, 5, 0, 9}, "access.jsonl": {18, 4, 1, 8}} {
		got, _ := replayJSON(t, filepath.Join(dir, name), "-key", "user", "-limit", "sliding-log 2/h")
		assert.Equal(t, want, []int64{got.Requests, got.Keys, got.Skipped, got.Limits[0].Allowed}, name)
		require.Len(t, got.Limits[0].MostDenied, len(users))
		for i, k := range got.Limits[0].MostDenied {
			assert.Equal(t, safe.Text(users[i]), k.Key, name)
			assert.EqualValues(t, 4-i, k.Denied, name)
		}
	}
	got, _ := replayJSON(t, filepath.Join(dir, "access.log"), "-key", "path", "-cost", "bytes", "-limit", "sliding-log 10/h")
	assert.Equal(t, `/a b/"c"`, got.Limits[0].MostDenied[0].Key)
	assert.EqualValues(t, 5, got.Limits[0].Allowed)
}
