package main

import (
	"net"
	"net/http"
	"net/http/httptest"
	"path/filepath"
	"strings"
	"testing"

	rlsv3 "github.com/envoyproxy/go-control-plane/envoy/service/ratelimit/v3"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/health"
	"google.golang.org/grpc/health/grpc_health_v1"
	"google.golang.org/grpc/status"
)

const (
	envoyRules = "domain: d\ndescriptors:\n  - key: tenant\n    rate_limit: {unit: day, requests_per_unit: 100}\n"
	envoyBody  = `{"domain":"d","descriptors":[{"entries":[{"key":"tenant","value":"acme"}]}]}`
)

// unbound returns a server that believes the addresses in line, and listens on none.
func unbound(t *testing.T, line, token string) *server {
	c, err := parseLine(line, token)
	require.NoError(t, err)
	b, err := openBackend(c)
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, b.close()) })
	return &server{config: c, backend: b, health: health.NewServer()}
}

func TestWhoIsAnswered(t *testing.T) {
	policy := "-policy " + tempFile(t, "p.yaml", policyOf("calendar 100/day"))
	rules := "-envoy-config " + filepath.Dir(tempFile(t, "d.yaml", envoyRules))
	const bearer, root = "Authorization: Bearer secret", "Authorization: Bearer root"
	admin := policy + " -admin-token-file " + tempFile(t, "token", "root")
	proxied := policy + " -trusted 192.0.2.1 -tenant-header x-tenant -subject-header X-Subject -label-header model=X-Model"
	for _, tt := range []struct {
		flags, token, route, headers string
		want                         int
		why                          string
	}{
		{policy, "", "POST /v1/take", "", 200, ""},
		{policy, "", "POST /v1/take", "Host: [::1]:8080", 200, ""},
		{policy, "", "POST /v1/take", "Origin: http://localhost:8080", 200, ""},
		{policy, "", "POST /v1/take", "Origin: http://localhost:3000", 403, "foreign Origin"},
		{policy, "", "POST /v1/take", "Origin: https://site.example", 403, "foreign Origin"},
		{policy, "", "POST /v1/take", "Origin: null", 403, "foreign Origin"},
		{policy, "", "POST /v1/take", "Host: localhost.site.example", 403, "foreign Host"},
		{policy, "", "GET /v1/stats", "", 200, ""},
		{policy, "", "GET /v1/stats", "Host: site.example:6070", 403, "foreign Host"},
		{policy, "", "GET /debug/pprof/", "", 200, "goroutine"},
		{policy, "", "GET /debug/pprof/", "Sec-Fetch-Site: cross-site", 403, "foreign Origin"},
		{policy, "", "GET /debug/pprof/cmdline", "", 404, ""},
		{policy, "secret", "GET /v1/auth", "Host: site.example|Origin: https://other.example", 200, ""},
		{policy, "secret", "GET /healthcheck", "Host: site.example", 200, "OK"},

		{policy, "secret", "POST /v1/take", "", 401, "token is missing"},
		{policy, "secret", "POST /v1/take", bearer + "s", 401, "token"},
		{policy, "secret", "POST /v1/take", "Authorization: Basic secret", 401, "token"},
		{policy, "secret", "POST /v1/take", "Authorization: bearer secret", 200, ""},
		{policy + " -admin :1", "secret", "GET /metrics", "", 401, "token"},
		{policy + " -admin :1", "secret", "GET /v1/stats", "", 403, "-admin-token-file"},
		{policy, "secret", "GET /v1/stats", bearer, 403, "-admin-token-file"},
		{policy, "secret", "GET /debug/pprof/", bearer, 403, "-admin-token-file"},
		{admin, "secret", "GET /v1/stats", bearer, 401, "token"},
		{admin, "secret", "GET /v1/stats", root, 200, ""},
		{admin, "secret", "GET /metrics", root, 200, "weir_"},
		{admin, "secret", "POST /v1/take", root, 401, "token"},
		{admin, "", "GET /v1/stats", "", 401, "token"},
		{admin, "", "GET /metrics", "Authorization: Bearer ", 401, "token"},
		{proxied, "secret", "GET /v1/auth", "X-Tenant: acme", 401, "Weir-Token"},
		{proxied, "secret", "GET /v1/auth", "X-Subject: bob|Weir-Token: guess", 401, "X-Subject"},
		{proxied, "secret", "GET /v1/auth", "X-Model: large", 401, "X-Model"},
		{proxied, "secret", "GET /v1/auth", "X-Tenant: acme|Weir-Token: secret|Authorization: Bearer other", 200, ""},
		{proxied, "secret", "GET /v1/auth", "X-Tenant: acme|" + bearer, 200, ""},
		{proxied, "secret", "GET /v1/auth", "X-Tenant: ", 200, ""},
		{proxied, "", "GET /v1/auth", "X-Tenant: acme", 200, ""},
		{policy, "secret", "OPTIONS /healthcheck", "", 200, "OK"},
		{policy, "secret", "POST /v1/extend", "", 401, "token"},
		{policy + " -admin :1", "secret", "GET /metrics", bearer + "|Host: weir.example", 200, "weir_"},

		{policy + " -http :1", "", "POST /v1/take", "", 403, "-token-file"},
		{policy + " -http :1", "", "POST /v1/peek", "", 403, "-token-file"},
		{policy + " -http :1", "", "POST /v1/charge", "", 403, "-token-file"},
		{policy + " -http :1", "", "POST /v1/settle", "", 403, "-token-file"},
		{policy + " -http :1", "", "POST /v1/cancel", "Authorization: Bearer ", 403, "-token-file"},
		{policy + " -http :1", "", "GET /v1/auth", "Host: site.example", 200, ""},
		{policy + " -http :1", "secret", "POST /v1/take", bearer + "|Host: weir.example", 200, ""},

		{rules, "secret", "POST /json", "", 200, "OK"},
		{rules, "", "POST /v1/take", "", 404, ""},
		{rules, "", "POST /json", "Origin: https://site.example", 403, "foreign Origin"},
		{rules + " -http :1", "", "POST /json", "", 403, "-trusted"},
		{rules + " -http :1 -trusted 192.0.2.0/24", "", "POST /json", "Host: weir.example", 200, "OK"},
		{rules + " -http :1 -trusted 192.0.2.0/24", "", "POST /json", "Host: site.example|Origin: http://site.example", 403, "foreign Origin"},
	} {
		s := unbound(t, tt.flags, tt.token)
		method, path, _ := strings.Cut(tt.route, " ")
		body, routes := acmeBody, s.decisionRoutes
		if path == "/json" {
			body = envoyBody
		} else if path == "/metrics" || path == "/v1/stats" || strings.HasPrefix(path, "/debug/") {
			routes = s.adminRoutes
		}
		r := httptest.NewRequest(method, "http://localhost:8080"+path, strings.NewReader(body))
		r.RemoteAddr = "192.0.2.1:1234"
		r.Header = http.Header{"Content-Type": {"application/json"}}
		for h := range strings.SplitSeq(tt.headers, "|") {
			if name, value, ok := strings.Cut(h, ": "); name == "Host" {
				r.Host = value
			} else if ok {
				r.Header.Set(name, value)
			}
		}
		w := httptest.NewRecorder()
		routes().ServeHTTP(w, r)
		assert.Equal(t, tt.want, w.Code, "%+v", tt)
		assert.Contains(t, w.Body.String(), tt.why, "%+v", tt)
	}
}

func TestExposedGRPCAnswersOnlyTrustedPeers(t *testing.T) {
	policy := tempFile(t, "p.yaml", policyOf("calendar 100/day"))
	for trusted, want := range map[string]codes.Code{"127.0.0.0/8": codes.OK, "192.0.2.0/24": codes.PermissionDenied} {
		g := unbound(t, "-policy "+policy+" -grpc :1 -trusted "+trusted, "secret").newGRPCServer()
		l, err := net.Listen("tcp", "127.0.0.1:0")
		require.NoError(t, err)
		go func() { _ = g.Serve(newGate(l, "grpc", capacity{8, leastRequestBytes}, newGRPCMeter)) }()
		t.Cleanup(g.Stop)
		conn := dialGRPC(t, l.Addr().String(), nil)
		_, err = rlsv3.NewRateLimitServiceClient(conn).ShouldRateLimit(t.Context(), tenantCall("acme"))
		assert.Equal(t, want, status.Code(err))
		_, err = grpc_health_v1.NewHealthClient(conn).Check(t.Context(), &grpc_health_v1.HealthCheckRequest{})
		assert.NoError(t, err)
	}
}
