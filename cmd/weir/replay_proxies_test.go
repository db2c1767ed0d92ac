package main

import (
	"bytes"
	"io"
	"net"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/weir/weir/internal/testing/testenv"
)

// Each proxy listens only on ADDR, answers by itself, and logs to its standard output.
var realProxies = map[string]struct {
	args      []string
	config    string
	forwarded bool // its log has X-Forwarded-For
}{
	"caddy": {[]string{"run", "--config", "conf.yml", "--adapter", "caddyfile"}, `{
	admin off
	auto_https off
	persist_config off
}
http://ADDR {
	bind 127.0.0.1
	log {
		output stdout
		format json
	}
	respond "no" 404
}
`, true},
	"traefik": {[]string{"--configFile", "conf.yml"}, `
global: {checkNewVersion: false, sendAnonymousUsage: false}
entryPoints: {web: {address: "ADDR", forwardedHeaders: {trustedIPs: [127.0.0.1/32]}}}
log: {filePath: messages}
accessLog: {format: json}
`, true},
	"haproxy": {[]string{"-db", "-f", "conf.yml"}, `
global
	log stdout local0
	maxconn 16
frontend web
	mode http
	log global
	option httplog
	option dontlognull
	timeout client 1m
	bind ADDR
	capture request header User-Agent len 40
	http-request return status 404
`, false},
}

func TestLogsOfRealProxies(t *testing.T) {
	for name, proxy := range realProxies {
		t.Run(name, func(t *testing.T) {
			program := testenv.Program(t, name)
			dir, addr := t.TempDir(), "127.0.0.1:"+testenv.FreePort(t)
			require.NoError(t, os.WriteFile(filepath.Join(dir, "conf.yml"), []byte(strings.ReplaceAll(proxy.config, "ADDR", addr)), 0o600))
			log, err := os.Create(filepath.Join(dir, "access.log"))
			require.NoError(t, err)
			cmd := exec.CommandContext(t.Context(), program, proxy.args...)
			cmd.Dir, cmd.Env, cmd.Stdout, cmd.Stderr = dir, []string{"HOME=" + dir}, log, t.Output()
			require.NoError(t, cmd.Start())
			t.Cleanup(func() { _, _ = cmd.Wait(), log.Close() })
			require.Eventually(t, func() bool {
				conn, err := net.Dial("tcp", addr)
				return err == nil && conn.Close() == nil
			}, time.Minute, 10*time.Millisecond)

			client := http.Client{Transport: &http.Transport{DisableKeepAlives: true}}
			send := func(path, forwarded string) {
				req, err := http.NewRequestWithContext(t.Context(), http.MethodPut, "http://"+addr+path, nil)
				require.NoError(t, err)
				req.Header = http.Header{"X-Forwarded-For": {forwarded}, "User-Agent": {`a" ] "} b`}}
				resp, err := client.Do(req)
				require.NoError(t, err)
				_, _ = io.Copy(io.Discard, resp.Body)
				require.NoError(t, resp.Body.Close())
			}
			logged := func(text string) int {
				all, _ := os.ReadFile(log.Name())
				return bytes.Count(all, []byte(text))
			}
			// Traefik listens before its log is in place.
			for deadline := time.Now().Add(time.Minute); logged("/ready") == 0; time.Sleep(20 * time.Millisecond) {
				require.True(t, time.Now().Before(deadline), "nothing is logged")
				send("/ready", "192.0.2.1")
			}
			for _, forwarded := range []string{"2001:db8::1", "203.0.113.9, 2001:db8::2", "2001:db8::3, 127.0.0.2"} {
				send("/a%20b?q=1", forwarded)
			}
			require.Eventually(t, func() bool { return logged("?q=1") == 3 }, time.Minute, 10*time.Millisecond)

			all, err := os.ReadFile(log.Name())
			require.NoError(t, err)
			var requests string
			for line := range strings.Lines(string(all)) {
				if strings.Contains(line, "?q=1") {
					requests += line
				}
			}
			path := named(t, "access.log", requests)
			network := map[bool]string{true: "2001:db8::/64", false: "127.0.0.1"}[proxy.forwarded]
			for want, args := range map[string][]string{
				"127.0.0.1": {"-trusted", "10.0.0.0/8"}, "PUT": {"-key", "method"}, "/a b": {"-key", "path"}, "404": {"-key", "status", "-cost", "bytes"},
				"-": {"-key", "user"}, network: {"-key", "network", "-trusted", "127.0.0.0/8"},
			} {
				got, _ := replayJSON(t, append(args, path, "-limit", "sliding-log 1/h")...)
				require.Equal(t, []int64{3, 1, 0}, []int64{got.Requests, got.Keys, got.Skipped}, requests)
				require.Len(t, got.Limits[0].MostDenied, 1, requests)
				assert.Equal(t, want, got.Limits[0].MostDenied[0].Key)
			}
		})
	}
}
