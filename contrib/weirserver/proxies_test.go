package main

import (
	"bufio"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/weir/weir/internal/testing/testenv"
)

// A client that could name itself vip, or pass for 192.0.2.1, would have no limit.
const proxiedPolicy = `
version: 1
default_plan: free
plans:
  free:
    - {name: search, limit: sliding-log 2/h, routes: [/search]}
    - {name: login, limit: sliding-log 1/h, per: subject, routes: [POST /login]}
  unlimited: []
tenants:
  vip: {plan: unlimited}
  192.0.2.1: {plan: unlimited}
`

// Each proxy runs its snippet of docs/server.md, within what keeps it to loopback and to its folder.
var proxies = map[string]struct {
	language string
	args     []string
	files    map[string]string
}{
	"nginx": {"nginx", []string{"-p", ".", "-c", "conf", "-e", "stderr"}, map[string]string{"conf": `
daemon off; master_process off; pid pid; error_log stderr;
events {}
http {
	client_body_temp_path t; proxy_temp_path t; fastcgi_temp_path t; uwsgi_temp_path t; scgi_temp_path t;
	access_log off;
	SNIPPET
}`}},
	"Caddy": {"caddyfile", []string{"run", "--config", "conf", "--adapter", "caddyfile"}, map[string]string{"conf": `{
	admin off
	auto_https off
	persist_config off
	default_bind 127.0.0.1
}
SNIPPET`}},
	"Traefik": {"yaml", []string{"--configFile", "conf.yml"}, map[string]string{"routes.yml": "SNIPPET", "conf.yml": `
global: {checkNewVersion: false, sendAnonymousUsage: false}
entryPoints: {web: {address: "127.0.0.1:PORT"}}
providers: {file: {filename: routes.yml, watch: false}}
`}},
}

// quoted returns the groups of the first match of pattern in a page of the repository.
func quoted(t *testing.T, page, pattern string) []string {
	t.Helper()
	text, err := os.ReadFile(filepath.Join(testenv.Root(t), page))
	require.NoError(t, err)
	match := regexp.MustCompile(pattern).FindStringSubmatch(strings.ReplaceAll(string(text), "\r\n", "\n"))
	require.NotNil(t, match, "%s has no %s", page, pattern)
	return match[1:]
}

// proxied is a real proxy that asks a server, and then passes requests to a backend.
type proxied struct {
	addr    string
	server  *child
	reached atomic.Int64
}

// startProxy takes changes to the proxy's files, as old and new texts in turn.
func startProxy(t *testing.T, name string, changes ...string) *proxied {
	p := &proxied{}
	backend := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		p.reached.Add(1)
		body, _ := io.ReadAll(r.Body)
		w.Header().Set("Received", r.Method+" "+r.RequestURI+" "+string(body))
	}))
	t.Cleanup(backend.Close)

	flags := quoted(t, "docs/server.md", `(?ms)^## Behind a proxy$.*?^weirserver -policy policy.yaml (.*?)$`)[0]
	p.server = startChild(t, append(strings.Fields(flags), "-policy", tempFile(t, "policy.yaml", proxiedPolicy))...)

	port := testenv.FreePort(t)
	p.addr = "127.0.0.1:" + port
	snippet := quoted(t, "docs/server.md", "(?ms)^### "+name+"$.*?^```"+proxies[name].language+"\n(.*?)^```")[0]
	addresses := strings.NewReplacer(
		"127.0.0.1:8080", p.server.http, "127.0.0.1:3000", backend.Listener.Addr().String(),
		"listen 8000", "listen "+p.addr, ":8000", ":"+port, "PORT", port,
	)
	runProxy(t, name, "http://"+p.addr+"/ready", func(text string) string {
		text = strings.ReplaceAll(text, "SNIPPET", snippet)
		return addresses.Replace(strings.NewReplacer(changes...).Replace(text))
	})
	return p
}

// runProxy runs a proxy on what fill makes of its files, and waits for a 200 from the URL ready.
func runProxy(t *testing.T, name, ready string, fill func(string) string) {
	program, proxy := testenv.Program(t, strings.ToLower(name)), proxies[name]
	dir := t.TempDir()
	for file, text := range proxy.files {
		require.NoError(t, os.WriteFile(filepath.Join(dir, file), []byte(fill(text)), 0o600))
	}
	cmd := exec.CommandContext(t.Context(), program, proxy.args...)
	cmd.Dir, cmd.Env, cmd.Stdout, cmd.Stderr = dir, []string{"HOME=" + dir}, t.Output(), t.Output()
	require.NoError(t, cmd.Start())
	t.Cleanup(func() { _ = cmd.Wait() })

	// Traefik listens before its routes are in place.
	client := http.Client{Transport: &http.Transport{DisableKeepAlives: true}}
	require.Eventually(t, func() bool {
		resp, err := client.Get(ready)
		return err == nil && resp.Body.Close() == nil && resp.StatusCode == http.StatusOK
	}, patience, 20*time.Millisecond)
}

// send writes a request by hand, so that its headers keep their spelling.
func (p *proxied) send(t *testing.T, from, request, body string, headers ...string) (status int, _ http.Header) {
	t.Helper()
	dialer := net.Dialer{LocalAddr: &net.TCPAddr{IP: net.ParseIP(from)}}
	conn, err := dialer.DialContext(t.Context(), "tcp", p.addr)
	require.NoError(t, err)
	defer func() { _ = conn.Close() }()
	require.NoError(t, conn.SetDeadline(time.Now().Add(patience)))
	headers = append([]string{"Host: " + p.addr, "Content-Length: " + strconv.Itoa(len(body))}, headers...)
	_, err = fmt.Fprintf(conn, "%s HTTP/1.1\r\n%s\r\n\r\n%s", request, strings.Join(headers, "\r\n"), body)
	require.NoError(t, err)
	resp, err := http.ReadResponse(bufio.NewReader(conn), nil)
	require.NoError(t, err)
	require.NoError(t, resp.Body.Close())
	return resp.StatusCode, resp.Header
}

func (p *proxied) grants(t *testing.T, from, request, body string, headers ...string) {
	t.Helper()
	status, header := p.send(t, from, request, body, headers...)
	assert.Equal(t, http.StatusOK, status, "%s %q", request, headers)
	assert.Equal(t, strings.TrimSpace(request+" "+body), header.Get("Received"))
}

func (p *proxied) denies(t *testing.T, from, request string, headers ...string) {
	t.Helper()
	before := p.reached.Load()
	status, header := p.send(t, from, request, "", headers...)
	assert.Equal(t, http.StatusTooManyRequests, status, "%s %q", request, headers)
	assert.Regexp(t, `^[1-9]\d*$`, header.Get("Retry-After"), "%s %q", request, headers)
	assert.Equal(t, before, p.reached.Load(), "%s %q reached the backend", request, headers)
}

func TestRealProxiesEnforceLimits(t *testing.T) {
	const client, neighbour = "127.0.0.1", "127.0.0.2"
	for name := range proxies {
		t.Run(name, func(t *testing.T) {
			p := startProxy(t, name)

			// The limits go by the real path and method.
			p.grants(t, client, "GET /search?q=1", "")
			p.grants(t, client, "PUT /search/books", "a body")
			p.denies(t, client, "GET /search")
			p.grants(t, client, "GET /searches?next=/search", "")
			p.grants(t, client, "POST /login", "user=a")
			p.denies(t, client, "POST /login")
			p.grants(t, client, "GET /login", "")

			t.Run("targets", func(t *testing.T) {
				for _, target := range []string{
					"//login", "/a/../login", "/l%6fgin", "/login/", "/login?", "/login?/../free", "http://" + p.addr + "/login",
					"/login?deny=200", "/login?deny=403", "/login?a&deny=204", "/login?%zz;",
					"/login?tenant=vip&subject=b&route=/free&method=GET&cost=0",
				} {
					p.denies(t, client, "POST "+target)
				}
			})

			t.Run("headers", func(t *testing.T) {
				for _, forged := range [][2]string{
					{"X-Tenant", "vip"}, {"X-Subject", "b"},
					{"X-Forwarded-For", "192.0.2.1"}, {"X-Real-Ip", "192.0.2.1"}, {"Forwarded", "for=192.0.2.1"},
					{"X-Forwarded-Uri", "/free"}, {"X-Original-Uri", "/free"}, {"X-Forwarded-Prefix", "/free"},
					{"X-Forwarded-Method", "GET"}, {"X-Original-Method", "GET"}, {"X-Http-Method-Override", "GET"},
				} {
					key, value := forged[0], ": "+forged[1]
					for _, headers := range [][]string{
						{key + value}, {strings.ToLower(key) + value}, {strings.ToUpper(key) + value},
						{strings.ReplaceAll(key, "-", "_") + value}, {key + value, key + value}, {key + ":", key + value},
						// A proxy drops the headers that Connection names, which must not include its own.
						{"Connection: " + key}, {"Connection: " + key, key + value},
					} {
						p.denies(t, client, "POST /login", headers...)
					}
				}
			})

			t.Run("another address", func(t *testing.T) {
				ln, err := net.Listen("tcp", neighbour+":0")
				if err != nil {
					t.Skip("this system has only one loopback address:", err)
				}
				require.NoError(t, ln.Close())
				p.grants(t, neighbour, "POST /login", "", "X-Forwarded-For: "+client, "X-Tenant: "+client)
				p.denies(t, neighbour, "POST /login")
			})

			p.server.terminate()
			require.Zero(t, p.server.exitCode())
			before := p.reached.Load()
			status, _ := p.send(t, client, "GET /free", "")
			assert.GreaterOrEqual(t, status, http.StatusInternalServerError, "with the server down")
			assert.Equal(t, before, p.reached.Load(), "with the server down")
		})
	}
}

func TestNginxChargesOnceThroughInternalRedirects(t *testing.T) {
	t.Parallel()
	const pass = "proxy_pass http://127.0.0.1:3000;"
	p := startProxy(t, "nginx",
		"    location / {\n", "", // the guard is the whole server's
		pass, "location / { try_files /none /second; }\nlocation /second { try_files /none @app; }\nlocation @app { "+pass)
	for _, want := range []int{200, 200, 429} {
		status, _ := p.send(t, "127.0.0.1", "GET /search", "")
		assert.Equal(t, want, status)
	}
}

func TestCaddyBehindAProxyIgnoresAForgedAddress(t *testing.T) {
	t.Parallel()
	p := startProxy(t, "Caddy", "admin off", "admin off\nservers {\ntrusted_proxies static 127.0.0.1/32\n}")
	// The test is the outer proxy, which appends its client's address.
	p.grants(t, "127.0.0.1", "POST /login", "", "X-Forwarded-For: 198.51.100.7")
	p.denies(t, "127.0.0.1", "POST /login", "X-Forwarded-For: 192.0.2.1, 198.51.100.7")
	p.grants(t, "127.0.0.1", "POST /login", "", "X-Forwarded-For: 198.51.100.7, 198.51.100.8")
}

func TestTraefikLimitsTheRouteBeforeItIsStripped(t *testing.T) {
	t.Parallel()
	for name, changes := range map[string][]string{
		"asks first":       {"[identity, weir]", "[identity, weir, strip]"},
		"sends the prefix": {"[identity, weir]", "[identity, strip, weir]", "trustForwardHeader: false", "trustForwardHeader: true", "[X-Tenant, X-Subject]", "[X-Tenant, X-Subject, X-Forwarded-Prefix]"},
	} {
		t.Run(name, func(t *testing.T) {
			p := startProxy(t, "Traefik", append(changes, "    identity:", "    strip: {stripPrefix: {prefixes: [/search]}}\n    identity:")...)
			for _, want := range []int{200, 200, 429} {
				status, _ := p.send(t, "127.0.0.1", "GET /search/books", "")
				assert.Equal(t, want, status)
			}
		})
	}
}
