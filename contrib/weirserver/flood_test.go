//go:build linux

package main

import (
	"bufio"
	"bytes"
	"context"
	"flag"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"

	rlsv3 "github.com/envoyproxy/go-control-plane/envoy/service/ratelimit/v3"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/health/grpc_health_v1"
	"google.golang.org/grpc/mem"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/encoding/protowire"
)

const (
	floodMiB    = 512
	floodPolicy = "default_plan: p\nplans:\n  p:\n    - {name: calls, limit: calendar 1000000/month}\ntenants:\n  acme: {plan: p}\n"
	decide      = rlsv3.RateLimitService_ShouldRateLimit_FullMethodName
)

// Filling the engine's share takes time in proportion to the budget.
var fillMiB = flag.Int("fill-mib", 256, "memory budget of the flood tests that fill the engine")

// A flooded server is the real program, under a memory budget and 256 descriptors. Its read
// timeout is out of reach, so only the budget can end a stalled request.
type flooded struct {
	*child
	t         *testing.T
	snapshot  string
	budgetMiB int
}

func startFlooded(t *testing.T, binary string, budgetMiB int, args ...string) flooded {
	t.Parallel()
	snapshot := filepath.Join(t.TempDir(), "usage")
	common := []string{fmt.Sprintf("-max-memory=%dMiB", budgetMiB), "-read-timeout=1h", "-snapshot", snapshot, "-snapshot-every=200ms"}
	args = slices.Concat(common, args)
	c := spawnCommand(t, "", exec.Command("/bin/sh", "-c", `ulimit -n 256 && exec "$0" "$@"`, binary), args...)
	c.http, c.grpc, c.admin = c.address("http"), c.address("grpc"), c.address("admin")
	return flooded{c, t, snapshot, budgetMiB}
}

// requireWell checks that new connections are served on every port, that a save is made, and
// that the server has never been over its budget.
func (f flooded) requireWell() {
	for _, url := range []string{f.http + "/healthcheck", f.admin + "/metrics"} {
		code, _ := ask(f.t, "GET", "http://"+url, "", "Connection", "close")
		require.Equal(f.t, 200, code, url)
	}
	before, _ := os.Stat(f.snapshot)
	res, err := rlsv3.NewRateLimitServiceClient(dialGRPC(f.t, f.grpc, nil)).ShouldRateLimit(f.t.Context(), tenantCall("acme"))
	require.NoError(f.t, err)
	require.Equal(f.t, rlsv3.RateLimitResponse_OK, res.GetOverallCode())
	pollUntil(f.t, "a save", func() bool {
		now, err := os.Stat(f.snapshot)
		return err == nil && (before == nil || !now.ModTime().Equal(before.ModTime()))
	})
	require.NotContains(f.t, f.logged(), "too many open files")

	text, err := os.ReadFile(fmt.Sprintf("/proc/%d/status", f.cmd.Process.Pid))
	require.NoError(f.t, err)
	peakKiB, err := strconv.Atoi(string(regexp.MustCompile(`VmHWM:\s*(\d+)`).FindSubmatch(text)[1]))
	require.NoError(f.t, err)
	f.t.Logf("peak: %d MiB", peakKiB>>10)
	require.Less(f.t, peakKiB>>10, f.budgetMiB)
}

// stall opens n connections that send text and no more, and returns the first.
func (f flooded) stall(addr string, n int, text string) net.Conn {
	first := sendRaw(f.t, addr, text)
	for range n - 1 {
		sendRaw(f.t, addr, text)
	}
	return first
}

func (f flooded) requireRefused(conn net.Conn, why string) {
	code, text := readAnswer(f.t, bufio.NewReader(conn))
	require.Equal(f.t, 503, code)
	require.Regexp(f.t, why, text)
}

// rawCodec sends bytes as they are, so that the test's client spends no time on them.
type rawCodec struct{}

func (rawCodec) Name() string { return "proto" }

func (rawCodec) Marshal(v any) (mem.BufferSlice, error) {
	return mem.BufferSlice{mem.SliceBuffer(v.([]byte))}, nil
}

func (rawCodec) Unmarshal(mem.BufferSlice, any) error { return nil }

func field(number protowire.Number, value []byte) []byte {
	return protowire.AppendBytes(protowire.AppendTag(nil, number, protowire.BytesType), value)
}

// open begins a call, and sends its message if it has one. An error comes from RecvMsg.
func (f flooded) open(conn *grpc.ClientConn, method string, message []byte) grpc.ClientStream {
	ctx, cancel := context.WithTimeout(f.t.Context(), patience)
	f.t.Cleanup(cancel)
	desc := &grpc.StreamDesc{ClientStreams: true, ServerStreams: true}
	stream, err := conn.NewStream(ctx, desc, method, grpc.ForceCodecV2(rawCodec{}))
	require.NoError(f.t, err)
	if message != nil {
		_ = stream.SendMsg(message)
		_ = stream.CloseSend()
	}
	return stream
}

// refuseAll makes n calls at once, on one connection.
func (f flooded) refuseAll(n int, method string, message []byte, why string) {
	conn := dialGRPC(f.t, f.grpc, nil)
	var streams []grpc.ClientStream
	for range n {
		streams = append(streams, f.open(conn, method, message))
	}
	for _, stream := range streams {
		require.Regexp(f.t, why, status.Convert(stream.RecvMsg(nil)).Message())
	}
}

// fill posts takes until one is refused, and returns that answer. Each has a new number in place
// of the body's ########.
func (f flooded) fill(body string) (int, string) {
	const batch = 64
	request := takeHead(len(body), "") + body
	at := strings.Index(request, "########")
	requests := bytes.Repeat([]byte(request), batch)
	conn := sendRaw(f.t, f.http, "")
	answers := bufio.NewReader(conn)
	for i := 0; i < 1<<20; i += batch {
		for j := range batch {
			copy(requests[j*len(request)+at:], fmt.Sprintf("%08d", i+j))
		}
		_, err := conn.Write(requests)
		require.NoError(f.t, err)
		for range batch {
			if code, text := readAnswer(f.t, answers); code != 200 {
				f.t.Logf("refused after about %d", i)
				return code, text
			}
		}
	}
	return 200, ""
}

// fillByEnvoy makes up tenants until one is denied. It is quicker than fill, with 200 to a call.
func (f flooded) fillByEnvoy(pad string) {
	client := rlsv3.NewRateLimitServiceClient(dialGRPC(f.t, f.grpc, nil))
	for i := range 1000 {
		req := &rlsv3.RateLimitRequest{Domain: "d"}
		for j := range 200 {
			req.Descriptors = append(req.Descriptors, tenantCall(fmt.Sprint(i, "-", j, pad)).GetDescriptors()...)
		}
		res, err := client.ShouldRateLimit(f.t.Context(), req)
		require.NoError(f.t, err)
		if res.GetOverallCode() != rlsv3.RateLimitResponse_OK {
			return
		}
	}
	f.t.Fatal("no tenant was denied")
}

// denseHeaders returns 64 KB of the headers that take the most memory, and promises a body.
func denseHeaders() string {
	var headers strings.Builder
	for i := int64(0); headers.Len() < 64000; i++ {
		headers.WriteString("_" + strconv.FormatInt(i, 36) + ":\n")
	}
	return takeHead(100, headers.String())
}

func TestFloodsAreRefusedWithinTheBudget(t *testing.T) {
	binary := filepath.Join(t.TempDir(), "weirserver")
	out, err := exec.Command("go", "build", "-race=false", "-buildvcs=false", "-ldflags=-s -w", "-o", binary, ".").CombinedOutput()
	require.NoError(t, err, "%s", out)
	policy := "-policy=" + tempFile(t, "p.yaml", floodPolicy)

	t.Run("made-up tenants", func(t *testing.T) {
		f := startFlooded(t, binary, *fillMiB, policy, "-snapshot-every=1s")
		pad := strings.Repeat("x", 4000)
		f.fillByEnvoy(pad)
		code, text := f.fill(`{"tenant":"########` + pad + `"}`)
		assert.Equal(t, 503, code)
		assert.Contains(t, text, "full")
		// The shares of the budget must also fit together.
		f.requireRefused(f.stall(f.http, 96, denseHeaders()), "no memory|too many connections")
		f.refuseAll(32, decide, bytes.Repeat(field(2, nil), maxMessageBytes/2), "the most is 256|no memory")
		f.requireWell()
	})
	t.Run("held grants", func(t *testing.T) {
		f := startFlooded(t, binary, *fillMiB, policy, "-snapshot-every=1s")
		pad := strings.Repeat("x", 4000)
		code, text := f.fill(`{"tenant":"########` + pad + `","hold_seconds":3600,"route":"/` + pad + pad + pad + `"}`)
		assert.Contains(t, []int{429, 503}, code, text)
		code, text = ask(t, "POST", "http://"+f.http+"/v1/take", `{"tenant":"acme","hold_seconds":60}`)
		assert.Equal(t, 200, code)
		assert.Contains(t, text, `"grant"`)
		f.requireWell()
	})
	t.Run("large health and reflection requests", func(t *testing.T) {
		f := startFlooded(t, binary, floodMiB, policy)
		name := field(1, bytes.Repeat([]byte("x"), maxMessageBytes-8))
		f.refuseAll(373, grpc_health_v1.Health_Watch_FullMethodName, name, "health (and|or) reflection")
		f.refuseAll(64, "/grpc.reflection.v1.ServerReflection/ServerReflectionInfo", name, "health (and|or) reflection")
		f.requireWell()
	})
	t.Run("calls with no message", func(t *testing.T) {
		f := startFlooded(t, binary, floodMiB, policy)
		var calls []grpc.ClientStream
		for range 4 {
			conn := dialGRPC(t, f.grpc, nil)
			for range maxStreams {
				calls = append(calls, f.open(conn, decide, nil))
			}
		}
		refusal := status.Convert(calls[0].RecvMsg(nil))
		assert.Equal(t, codes.ResourceExhausted, refusal.Code())
		assert.Equal(t, noMemory, refusal.Message())
		f.requireWell()
	})
	t.Run("empty descriptors", func(t *testing.T) {
		f := startFlooded(t, binary, floodMiB, "-envoy-config", filepath.Dir(tempFile(t, "d.yaml", envoyRules)))
		const why = "the most is (256|64)|no memory"
		f.refuseAll(32, decide, bytes.Repeat(field(2, nil), maxMessageBytes/2), why)
		f.refuseAll(8, decide, field(2, bytes.Repeat(field(1, nil), maxMessageBytes/2-8)), why)
		body := `{"descriptors":[` + strings.Repeat("{},", maxMessageBytes/3-10) + "{}]}"
		request := strings.Replace(takeHead(len(body), ""), "/v1/take", "/json", 1) + body
		var conns []net.Conn
		for range 48 {
			conns = append(conns, sendRaw(t, f.http, request))
		}
		for _, conn := range conns {
			_, text := readAnswer(t, bufio.NewReader(conn))
			assert.Regexp(t, why, text)
		}
		f.requireWell()
	})
	t.Run("tiny headers and no body", func(t *testing.T) {
		f := startFlooded(t, binary, floodMiB, policy)
		request := denseHeaders()
		f.requireRefused(f.stall(f.http, 500, request), "no memory|too many connections")
		put := strings.Replace(request, "POST /v1/take", "PUT /v1/tenants/a", 1)
		f.requireRefused(f.stall(f.admin, 40, put), "no memory|too many connections")
		f.requireWell()
	})
	t.Run("idle connections", func(t *testing.T) {
		f := startFlooded(t, binary, floodMiB, policy)
		take := takeHead(len(acmeBody), "") + acmeBody
		resting := sendRaw(t, f.http, take)
		answers := bufio.NewReader(resting)
		code, _ := readAnswer(t, answers)
		require.Equal(t, 200, code)

		f.stall(f.grpc, 300, "")
		f.stall(f.admin, 50, "")
		f.requireRefused(f.stall(f.http, 600, ""), "too many connections")
		f.requireWell()

		_, err := io.WriteString(resting, take)
		require.NoError(t, err)
		code, _ = readAnswer(t, answers)
		assert.Equal(t, 200, code, "a client that works keeps its connection")
	})
	t.Run("a new certificate among idle connections", func(t *testing.T) {
		cert, key, _ := selfSigned(t, "first.example")
		certFile, keyFile := tempFile(t, "cert", cert), tempFile(t, "key", key)
		f := startFlooded(t, binary, floodMiB, policy, "-tls-cert", certFile, "-tls-key", keyFile)
		f.stall(f.http, 300, "")
		cert, key, client := selfSigned(t, "second.example")
		replaceFile(t, certFile, cert)
		replaceFile(t, keyFile, key)
		require.NoError(t, f.cmd.Process.Signal(syscall.SIGHUP))
		web := &http.Client{Timeout: patience, Transport: &http.Transport{TLSClientConfig: client, ForceAttemptHTTP2: true}}
		pollUntil(t, "the new certificate", func() bool {
			res, err := web.Get("https://" + f.http + "/healthcheck")
			if err != nil {
				return false
			}
			assert.Equal(t, "HTTP/1.1", res.Proto, "the budget cannot meter HTTP/2")
			return assert.NoError(t, res.Body.Close())
		})
	})
}
