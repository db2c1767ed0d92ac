package main

import (
	"bufio"
	"context"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"slices"
	"sync"
	"testing"
	"time"

	rlsv3 "github.com/envoyproxy/go-control-plane/envoy/service/ratelimit/v3"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/grpc"
)

const (
	loadClients = 32
	loadTenants = 1024
	loadRounds  = 9
	loadTurn    = 350 * time.Millisecond
)

type nothing struct {
	rlsv3.UnimplementedRateLimitServiceServer
}

func (nothing) ServeHTTP(http.ResponseWriter, *http.Request) {}

func (nothing) ShouldRateLimit(context.Context, *rlsv3.RateLimitRequest) (*rlsv3.RateLimitResponse, error) {
	return &rlsv3.RateLimitResponse{OverallCode: rlsv3.RateLimitResponse_OK}, nil
}

// serveNothing is the yardstick: the same libraries and tuning, with no timeouts, routes or guards.
func serveNothing() {
	listen := func(name string) net.Listener {
		l, err := net.Listen("tcp", "127.0.0.1:0")
		if err != nil {
			panic(err)
		}
		fmt.Fprintf(os.Stderr, "msg=listening name=%s addr=%s\n", name, l.Addr())
		return l
	}
	g := grpc.NewServer(grpc.NumStreamWorkers(streamWorkers))
	rlsv3.RegisterRateLimitServiceServer(g, nothing{})
	go func() { panic(g.Serve(listen("grpc"))) }()
	panic(http.Serve(listen("http"), nothing{}))
}

// A caller makes one call for a tenant, and fails unless it is granted.
type caller func(tenant int) error

// httpCallers write requests made beforehand, since a slow client would hide the server's cost.
func httpCallers(b *testing.B, addr, format string) (callers []caller) {
	var requests [loadTenants][]byte
	for i := range requests {
		requests[i] = fmt.Appendf(nil, format, i)
	}
	for range loadClients {
		conn, err := net.Dial("tcp", addr)
		require.NoError(b, err)
		b.Cleanup(func() { _ = conn.Close() })
		answers := bufio.NewReader(conn)
		callers = append(callers, func(tenant int) error {
			if _, err := conn.Write(requests[tenant]); err != nil {
				return err
			}
			res, err := http.ReadResponse(answers, nil)
			if err != nil {
				return err
			}
			defer func() { _ = res.Body.Close() }()
			if res.StatusCode != http.StatusOK {
				return fmt.Errorf("answered %s", res.Status)
			}
			_, err = io.Copy(io.Discard, res.Body)
			return err
		})
	}
	return callers
}

// grpcCallers share a connection, as the calls of one of Envoy's workers do.
func grpcCallers(b *testing.B, addr string) []caller {
	var requests [loadTenants]*rlsv3.RateLimitRequest
	for i := range requests {
		requests[i] = tenantCall(fmt.Sprintf("t%04d", i))
	}
	client := rlsv3.NewRateLimitServiceClient(dialGRPC(b, addr, nil))
	return slices.Repeat([]caller{func(tenant int) error {
		res, err := client.ShouldRateLimit(context.Background(), requests[tenant])
		if err == nil && res.GetOverallCode() != rlsv3.RateLimitResponse_OK {
			return fmt.Errorf("answered %v", res.GetOverallCode())
		}
		return err
	}}, loadClients)
}

// turn has each caller call again as soon as it is answered.
func turn(b *testing.B, callers []caller) (perSecond float64, latencies []time.Duration) {
	took := make([][]time.Duration, len(callers))
	start := time.Now()
	var wg sync.WaitGroup
	for i, call := range callers {
		wg.Go(func() {
			for n, at := i*loadTenants/loadClients, time.Now(); at.Sub(start) < loadTurn; n++ {
				if err := call(n % loadTenants); err != nil {
					b.Error(err)
					return
				}
				now := time.Now()
				took[i], at = append(took[i], now.Sub(at)), now
			}
		})
	}
	wg.Wait()
	elapsed := time.Since(start)
	latencies = slices.Concat(took...)
	return float64(len(latencies)) / elapsed.Seconds(), latencies
}

func quantile[T float64 | time.Duration](values []T, q float64) T {
	slices.Sort(values)
	return values[int(q*float64(len(values)-1))]
}

// BenchmarkServer loads weirserver and a server that does nothing in turns, each in its own
// process. Its share is the median of the rounds' ratios, so the machine's drift cancels out.
func BenchmarkServer(b *testing.B) {
	weir := startChild(b, "-policy", tempFile(b, "p.yaml", policyOf("calendar 1000000/day")), "-tenant-header", "X-Tenant")
	idle := spawnChild(b, "nothing")
	idle.http, idle.grpc = idle.address("http"), idle.address("grpc")
	const (
		take = "POST /v1/take HTTP/1.1\r\nHost: localhost\r\nContent-Type: application/json\r\nContent-Length: 18\r\n\r\n{\"tenant\":\"t%04d\"}"
		auth = "GET /v1/auth HTTP/1.1\r\nHost: localhost\r\nX-Forwarded-Uri: /search\r\nX-Forwarded-Method: GET\r\nX-Tenant: t%04d\r\n\r\n"
	)
	for _, route := range []struct {
		name    string
		callers func(*testing.B, *child) []caller
	}{
		{"take", func(b *testing.B, c *child) []caller { return httpCallers(b, c.http, take) }},
		{"auth", func(b *testing.B, c *child) []caller { return httpCallers(b, c.http, auth) }},
		{"grpc", func(b *testing.B, c *child) []caller { return grpcCallers(b, c.grpc) }},
	} {
		b.Run("route="+route.name, func(b *testing.B) {
			sides := [2][]caller{route.callers(b, weir), route.callers(b, idle)}
			turn(b, sides[0]) // to warm up
			turn(b, sides[1])
			var rates [2][]float64
			var latencies [2][]time.Duration
			var shares []float64
			for round := range loadRounds {
				for _, side := range []int{round % 2, 1 - round%2} {
					rate, took := turn(b, sides[side])
					rates[side], latencies[side] = append(rates[side], rate), append(latencies[side], took...)
				}
				shares = append(shares, 100*rates[0][round]/rates[1][round])
			}
			if b.Failed() {
				return
			}
			b.ReportMetric(0, "ns/op")
			for side, name := range []string{"weir", "nothing"} {
				b.ReportMetric(quantile(rates[side], 0.5), name+"-req/s")
				b.ReportMetric(float64(quantile(latencies[side], 0.99).Microseconds()), name+"-p99-µs")
			}
			b.ReportMetric(quantile(shares, 0.5), "share-%")
			b.ReportMetric(quantile(shares, 0), "share-min-%")
			b.ReportMetric(quantile(shares, 1), "share-max-%")
		})
	}
	_, metrics := ask(b, "GET", "http://"+weir.admin+"/metrics", "")
	assert.Regexp(b, `weir_requests_total\{[^}]*"allowed"[^}]*\} [1-9]`, metrics, "the engine decided nothing")
}
