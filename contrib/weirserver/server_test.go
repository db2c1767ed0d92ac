//go:build unix

package main

import (
	"bufio"
	"bytes"
	"crypto/ed25519"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"encoding/json"
	"encoding/pem"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	rlsv3 "github.com/envoyproxy/go-control-plane/envoy/service/ratelimit/v3"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/health/grpc_health_v1"
	"google.golang.org/grpc/reflection/grpc_reflection_v1"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/emptypb"
)

// slowBucket gets no unit back while a test runs, at any time of day.
func slowBucket(burst int) string {
	return policyOf(fmt.Sprintf("token-bucket 1/h burst=%d", burst))
}

func replaceFile(t *testing.T, path, text string) {
	require.NoError(t, os.Rename(tempFile(t, "next", text), path))
}

func (c *child) metrics() string {
	_, text := ask(c.t, "GET", "http://"+c.admin+"/metrics", "")
	return text
}

func TestSIGTERMUnderLoadLosesNoUsage(t *testing.T) {
	t.Parallel()
	const burst, clients = 100_000, 8
	args := []string{"-policy", tempFile(t, "p.yaml", slowBucket(burst)), "-snapshot", filepath.Join(t.TempDir(), "usage"), "-snapshot-every=0"}
	var seen, unanswered atomic.Int64
	for range 2 {
		c := startChild(t, args...)
		web := &http.Client{Transport: &http.Transport{MaxIdleConnsPerHost: clients}}
		rls := rlsv3.NewRateLimitServiceClient(dialGRPC(t, c.grpc, nil))
		calls := [2]func() bool{func() bool {
			res, err := web.Post("http://"+c.http+"/v1/take", "application/json", strings.NewReader(acmeBody))
			if err != nil {
				return false
			}
			defer func() { _ = res.Body.Close() }()
			_, _ = io.Copy(io.Discard, res.Body)
			return assert.Equal(t, 200, res.StatusCode)
		}, func() bool {
			res, err := rls.ShouldRateLimit(t.Context(), tenantCall("acme"))
			return err == nil && assert.Equal(t, rlsv3.RateLimitResponse_OK, res.GetOverallCode())
		}}
		var granted [2]atomic.Int64
		var load sync.WaitGroup
		for i := range clients {
			load.Go(func() {
				for calls[i%2]() {
					granted[i%2].Add(1)
					seen.Add(1)
				}
				unanswered.Add(1)
			})
		}
		pollUntil(t, "load", func() bool { return granted[0].Load() > 100 && granted[1].Load() > 100 })
		c.terminate()
		require.Zero(t, c.exitCode())
		load.Wait()
	}
	_, text := ask(t, "POST", "http://"+startChild(t, args...).http+"/v1/take", acmeBody)
	var last struct{ Remaining int64 }
	require.NoError(t, json.Unmarshal([]byte(text), &last))
	used := burst - 1 - last.Remaining
	assert.GreaterOrEqual(t, used, seen.Load())
	assert.LessOrEqual(t, used, seen.Load()+unanswered.Load())
}

func TestSIGTERMWaitsForARequestAndCountsIt(t *testing.T) {
	t.Parallel()
	args := []string{"-policy", tempFile(t, "p.yaml", slowBucket(1)), "-snapshot", filepath.Join(t.TempDir(), "usage"), "-read-timeout=1m"}
	c := startChild(t, args...)
	conn := sendRaw(t, c.http, takeHead(len(acmeBody), "Expect: 100-continue\r\n"))
	answers := bufio.NewReader(conn)
	code, _ := readAnswer(t, answers)
	require.Equal(t, 100, code)
	c.terminate()
	c.awaitLog("msg=stopping")
	_, err := io.WriteString(conn, acmeBody)
	require.NoError(t, err)
	code, _ = readAnswer(t, answers)
	require.Equal(t, 200, code)
	require.Zero(t, c.exitCode())
	assert.Equal(t, 429, startChild(t, args...).take())
}

func TestHealthFailsAtSIGTERMWhileDecisionsGoOn(t *testing.T) {
	t.Parallel()
	c := startChild(t, "-policy", tempFile(t, "p.yaml", slowBucket(1)), "-shutdown-delay=1h")
	conn := dialGRPC(t, c.grpc, nil)
	check := func(wantHTTP int, wantGRPC grpc_health_v1.HealthCheckResponse_ServingStatus) {
		code, _ := ask(t, "GET", "http://"+c.http+"/healthcheck", "")
		assert.Equal(t, wantHTTP, code)
		for _, name := range []string{"", "ratelimit", "envoy.service.ratelimit.v3.RateLimitService"} {
			res, err := grpc_health_v1.NewHealthClient(conn).Check(t.Context(), &grpc_health_v1.HealthCheckRequest{Service: name})
			require.NoError(t, err)
			assert.Equal(t, wantGRPC, res.GetStatus(), name)
		}
	}
	check(200, grpc_health_v1.HealthCheckResponse_SERVING)
	c.terminate()
	c.awaitLog("msg=stopping")
	check(500, grpc_health_v1.HealthCheckResponse_NOT_SERVING)
	assert.Equal(t, 200, c.take())

	stream, err := grpc_reflection_v1.NewServerReflectionClient(conn).ServerReflectionInfo(t.Context())
	require.NoError(t, err)
	require.NoError(t, stream.Send(&grpc_reflection_v1.ServerReflectionRequest{MessageRequest: &grpc_reflection_v1.ServerReflectionRequest_ListServices{}}))
	services, err := stream.Recv()
	require.NoError(t, err)
	assert.Contains(t, services.String(), "envoy.service.ratelimit.v3.RateLimitService")
}

func TestBadReloadLeavesThePolicyStanding(t *testing.T) {
	t.Parallel()
	path := tempFile(t, "p.yaml", slowBucket(1))
	c := startChild(t, "-policy", path)
	assert.Equal(t, 200, c.take())
	assert.Contains(t, c.metrics(), "weirserver_failed_reloads_total 0\n")

	replaceFile(t, path, policyOf("plenty"))
	c.awaitLog(`level=ERROR msg="reload failed.*plenty`)
	assert.Equal(t, 429, c.take())
	require.NoError(t, os.Remove(path))
	c.awaitLog(`level=ERROR msg="reload failed.*no such file`)
	assert.Equal(t, 429, c.take())

	replaceFile(t, path, slowBucket(2))
	pollUntil(t, "the new policy", func() bool { return c.take() == 200 })
	assert.Equal(t, 429, c.take())
	assert.Contains(t, c.metrics(), "weirserver_failed_reloads_total 2\n")
}

func TestBadReloadLeavesTheEnvoyConfigurationStanding(t *testing.T) {
	t.Parallel()
	path := tempFile(t, "d.yaml", envoyRules)
	c := startChild(t, "-envoy-config", filepath.Dir(path))
	replaceFile(t, path, envoyRules+"surprise: 1\n")
	c.awaitLog(`level=ERROR msg="reload failed.*surprise`)
	res, err := rlsv3.NewRateLimitServiceClient(dialGRPC(t, c.grpc, nil)).ShouldRateLimit(t.Context(), tenantCall("acme"))
	require.NoError(t, err)
	assert.EqualValues(t, 99, res.GetStatuses()[0].GetLimitRemaining())
	assert.Contains(t, c.metrics(), "weirserver_failed_reloads_total 1\n")
}

func TestFailedSaveIsNoFailedReloadAndFailsTheExit(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	c := startChild(t, "-policy", tempFile(t, "p.yaml", slowBucket(1)), "-snapshot", filepath.Join(dir, "usage"), "-snapshot-every=20ms")
	require.NoError(t, os.Rename(dir, filepath.Join(t.TempDir(), "gone")))
	c.awaitLog("saving the snapshot")
	assert.Contains(t, c.metrics(), "weirserver_failed_reloads_total 0\n")
	c.terminate()
	assert.Equal(t, 1, c.exitCode())
}

func TestFailedStartSaysWhy(t *testing.T) {
	t.Parallel()
	policy := "-policy=" + tempFile(t, "p.yaml", slowBucket(1))
	taken, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	defer func() { _ = taken.Close() }()
	for want, args := range map[string][]string{
		"plenty":             {"-policy", tempFile(t, "p.yaml", policyOf("plenty"))},
		"-admin: listen":     {policy, "-admin", taken.Addr().String()},
		"-redis: want a URL": {policy, "-redis", "redis://u:hunter2@127.0.0.1:port"},
		"-tls-cert":          {policy, "-tls-cert", tempFile(t, "c", ""), "-tls-key", tempFile(t, "k", "")},
	} {
		c := spawnChild(t, "server", args...)
		assert.Equal(t, 1, c.exitCode())
		assert.Contains(t, c.logged(), want)
		assert.NotContains(t, c.logged(), "hunter2")
		assert.NotContains(t, c.logged(), "msg=listening")
	}
}

func sendRaw(t *testing.T, addr, text string) net.Conn {
	conn, err := net.Dial("tcp", addr)
	require.NoError(t, err)
	t.Cleanup(func() { _ = conn.Close() })
	require.NoError(t, conn.SetDeadline(time.Now().Add(patience)))
	// The server may answer, and stop reading, before all of a long text is sent.
	head := min(len(text), 1024)
	_, err = io.WriteString(conn, text[:head])
	require.NoError(t, err)
	if head < len(text) {
		go func() { _, _ = io.WriteString(conn, text[head:]) }()
	}
	return conn
}

func takeHead(length int, headers string) string {
	return fmt.Sprintf("POST /v1/take HTTP/1.1\r\nHost: localhost\r\nContent-Type: application/json\r\nContent-Length: %d\r\n%s\r\n", length, headers)
}

func readAnswer(t *testing.T, from *bufio.Reader) (int, string) {
	res, err := http.ReadResponse(from, nil)
	require.NoError(t, err)
	defer func() { _ = res.Body.Close() }()
	text, _ := io.ReadAll(res.Body)
	return res.StatusCode, string(text)
}

// The read timeout is out of reach, so a refusal that waited for the rest of a body would hang.
func TestRefusalsDoNotWait(t *testing.T) {
	t.Parallel()
	c := startChild(t, "-policy", tempFile(t, "p.yaml", slowBucket(1)), "-token-file", tempFile(t, "token", "secret\n"), "-read-timeout=1h")
	const bearer, unknown = "Authorization: Bearer secret\r\n", `{"tenant":"acme","tennant":"x"}`
	for _, tt := range []struct {
		send string
		want int
		why  string
	}{
		{takeHead(100, ""), 401, "token is missing"},
		{takeHead(100, bearer+"Origin: https://site.example\r\n"), 403, "foreign Origin"},
		{takeHead(1<<30, bearer) + strings.Repeat(" ", 2<<20), 413, "body"},
		{takeHead(0, "Cookie: "+strings.Repeat("x", 2*maxHeaderBytes)+"\r\n"), 431, "Too Large"},
		{takeHead(len(unknown), bearer) + unknown, 400, "tennant"},
		{takeHead(len(acmeBody), bearer) + acmeBody, 200, "allowed"},
	} {
		code, text := readAnswer(t, bufio.NewReader(sendRaw(t, c.http, tt.send)))
		assert.Equal(t, tt.want, code, text)
		assert.Contains(t, text, tt.why)
	}
	_, err := rlsv3.NewRateLimitServiceClient(dialGRPC(t, c.grpc, nil)).ShouldRateLimit(t.Context(), tenantCall(strings.Repeat("x", maxMessageBytes)))
	assert.Equal(t, codes.ResourceExhausted, status.Code(err))
}

func TestSlowClientsAreCutOff(t *testing.T) {
	t.Parallel()
	c := startChild(t, "-policy", tempFile(t, "p.yaml", slowBucket(1)), "-read-timeout=1s")
	body := sendRaw(t, c.http, takeHead(100, "")+"{")
	silent := []net.Conn{sendRaw(t, c.http, "POST /v1/take HTTP/1.1\r\n"), sendRaw(t, c.admin, ""), sendRaw(t, c.grpc, "")}

	call, err := dialGRPC(t, c.grpc, nil).NewStream(t.Context(), &grpc.StreamDesc{ClientStreams: true},
		rlsv3.RateLimitService_ShouldRateLimit_FullMethodName, grpc.WaitForReady(true))
	require.NoError(t, err)
	defer time.AfterFunc(patience, func() { _ = c.cmd.Process.Kill() }).Stop()
	assert.Equal(t, codes.DeadlineExceeded, status.Code(call.RecvMsg(new(rlsv3.RateLimitResponse))))

	code, text := readAnswer(t, bufio.NewReader(body))
	assert.Equal(t, 408, code, text)
	for _, conn := range silent {
		_, err := io.ReadAll(conn)
		assert.NotErrorIs(t, err, os.ErrDeadlineExceeded)
	}
}

// selfSigned returns a certificate and key in PEM, and a client's configuration that trusts only it.
func selfSigned(t *testing.T, name string) (cert, key string, client *tls.Config) {
	public, secret, err := ed25519.GenerateKey(nil)
	require.NoError(t, err)
	template := &x509.Certificate{DNSNames: []string{name}, NotAfter: time.Now().Add(time.Hour)}
	der, err := x509.CreateCertificate(rand.Reader, template, template, public, secret)
	require.NoError(t, err)
	keyDER, err := x509.MarshalPKCS8PrivateKey(secret)
	require.NoError(t, err)
	cert = string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: der}))
	client = &tls.Config{ServerName: name, RootCAs: x509.NewCertPool()}
	require.True(t, client.RootCAs.AppendCertsFromPEM([]byte(cert)))
	return cert, string(pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: keyDER})), client
}

func TestTLSAndANewCertificate(t *testing.T) {
	t.Parallel()
	cert, key, first := selfSigned(t, "first.example")
	certFile, keyFile := tempFile(t, "cert", cert), tempFile(t, "key", key)
	c := startChild(t, "-policy", tempFile(t, "p.yaml", slowBucket(1)), "-tls-cert", certFile, "-tls-key", keyFile)
	reach := func(config *tls.Config) {
		web := &http.Client{Transport: &http.Transport{TLSClientConfig: config}}
		for _, url := range []string{c.http + "/healthcheck", c.admin + "/metrics"} {
			res, err := web.Get("https://" + url)
			require.NoError(t, err)
			require.NoError(t, res.Body.Close())
			assert.Equal(t, 200, res.StatusCode)
		}
		_, err := rlsv3.NewRateLimitServiceClient(dialGRPC(t, c.grpc, credentials.NewTLS(config))).ShouldRateLimit(t.Context(), tenantCall("acme"))
		require.NoError(t, err)
	}
	reach(first)
	_, err := rlsv3.NewRateLimitServiceClient(dialGRPC(t, c.grpc, nil)).ShouldRateLimit(t.Context(), tenantCall("acme"))
	assert.Equal(t, codes.Unavailable, status.Code(err))

	cert, key, second := selfSigned(t, "the-second.example")
	replaceFile(t, certFile, cert)
	reach(first)
	c.awaitLog("reload failed.*does not match")
	replaceFile(t, keyFile, key)
	require.Eventually(t, func() bool {
		conn, err := tls.Dial("tcp", c.http, second)
		return err == nil && conn.Close() == nil
	}, time.Minute, 50*time.Millisecond)
	reach(second)
}

func TestSIGHUPReloads(t *testing.T) {
	t.Parallel()
	path := tempFile(t, "p.yaml", slowBucket(1))
	c := startChild(t, "-policy", path)
	require.Equal(t, 200, c.take())
	require.NoError(t, os.WriteFile(path, []byte(slowBucket(2)), 0o600))
	require.NoError(t, c.cmd.Process.Signal(syscall.SIGHUP))
	c.awaitLog(`(?s)reloading on SIGHUP.*msg=reloaded`)
	assert.Equal(t, 200, c.take())
	assert.Equal(t, 429, c.take())
	c.terminate()
	assert.Zero(t, c.exitCode())
}

func TestTextThatIsNotUTF8IsDeniedOnTheWire(t *testing.T) {
	t.Parallel()
	c := startChild(t, "-policy", tempFile(t, "p.yaml", slowBucket(1)))
	wire, err := proto.Marshal(tenantCall("alice"))
	require.NoError(t, err)
	// A message of unknown fields is sent as it is.
	var call emptypb.Empty
	call.ProtoReflect().SetUnknown(bytes.Replace(wire, []byte("alice"), []byte("al\xffce"), 1))
	var answer rlsv3.RateLimitResponse
	conn := dialGRPC(t, c.address("grpc"), insecure.NewCredentials())
	require.NoError(t, conn.Invoke(t.Context(), rlsv3.RateLimitService_ShouldRateLimit_FullMethodName, &call, &answer))
	assert.Equal(t, rlsv3.RateLimitResponse_OVER_LIMIT, answer.GetOverallCode())
}
