package envoy

import (
	"fmt"
	"net"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	commonv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/common/ratelimit/v3"
	rlsv3 "github.com/envoyproxy/go-control-plane/envoy/service/ratelimit/v3"
	typev3 "github.com/envoyproxy/go-control-plane/envoy/type/v3"
	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/require"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/protobuf/types/known/wrapperspb"

	"github.com/weir/weir/contrib/weirredis"
	"github.com/weir/weir/engine"
	"github.com/weir/weir/internal/watch"
)

type clock struct{ now time.Time }

func (c *clock) Now() time.Time { return c.now }

// sunday is a day on which no week, month or year starts.
func sunday() *clock { return &clock{time.Date(2026, 12, 27, 12, 0, 0, 0, time.UTC)} }

func newEngine(tb testing.TB, p *engine.Policy, opts ...engine.Option) *engine.Engine {
	tb.Helper()
	e, err := engine.New(p, append([]engine.Option{engine.WithClock(sunday())}, opts...)...)
	require.NoError(tb, err)
	tb.Cleanup(func() { require.NoError(tb, e.Close()) })
	return e
}

func onRedis(t *testing.T, addr string, opts ...weirredis.Option) engine.Option {
	t.Helper()
	client := redis.NewClient(&redis.Options{Addr: addr, MaxRetries: -1, DialerRetries: 1})
	t.Cleanup(func() { _ = client.Close() })
	store, err := weirredis.NewStore(client, append(opts, weirredis.WithTimeout(time.Minute), weirredis.WithPrefix(t.Name()))...)
	require.NoError(t, err)
	return engine.WithStore(store)
}

func dial(tb testing.TB, s rlsv3.RateLimitServiceServer) rlsv3.RateLimitServiceClient {
	tb.Helper()
	ln, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(tb, err)
	server := grpc.NewServer()
	rlsv3.RegisterRateLimitServiceServer(server, s)
	go func() { _ = server.Serve(ln) }()
	tb.Cleanup(server.Stop)
	conn, err := grpc.NewClient(ln.Addr().String(), grpc.WithTransportCredentials(insecure.NewCredentials()))
	require.NoError(tb, err)
	tb.Cleanup(func() { _ = conn.Close() })
	return rlsv3.NewRateLimitServiceClient(conn)
}

func loadDir(o Options, dir string) (*Config, error) {
	files, err := o.Read(dir)
	if err != nil {
		return nil, err
	}
	return o.Parse(files)
}

func write(t *testing.T, dir, name, text string) {
	t.Helper()
	path := filepath.Join(dir, name)
	require.NoError(t, os.MkdirAll(filepath.Dir(path), 0o700))
	require.NoError(t, os.WriteFile(path, []byte(text), 0o600))
}

// domain returns a file for the domain d, with a descriptor for each item.
func domain(items ...string) string {
	return "domain: d\ndescriptors:\n- {" + strings.Join(items, "}\n- {") + "}\n"
}

func perDay(n int) string { return fmt.Sprintf("rate_limit: {unit: day, requests_per_unit: %d}", n) }

func newService(t *testing.T, text string, env map[string]string, opts ...engine.Option) *Service {
	t.Helper()
	o := OptionsFromEnv(func(name string) string { return env[name] })
	c, err := o.Parse([]watch.File{{Path: "d.yaml", Data: []byte(text)}})
	require.NoError(t, err)
	return New(newEngine(t, Policy(), opts...), c, o)
}

// call makes a request in the domain d from text such as "a=1 b=2 +5; c=3 @9". A semicolon
// divides descriptors, + gives one a cost, - a refund, and @ an override for each day.
func call(text string) *request {
	req := &request{Domain: "d"}
	for part := range strings.SplitSeq(text, ";") {
		d := new(commonv3.RateLimitDescriptor)
		for _, word := range strings.Fields(part) {
			var n uint64
			_, _ = fmt.Sscan(word[1:], &n)
			switch key, value, _ := strings.Cut(word, "="); word[0] {
			case '+':
				d.HitsAddend = wrapperspb.UInt64(n)
			case '-':
				d.HitsAddend = wrapperspb.UInt64(n)
				d.IsNegativeHits = true
			case '@':
				d.Limit = &commonv3.RateLimitDescriptor_RateLimitOverride{RequestsPerUnit: uint32(n), Unit: typev3.RateLimitUnit_DAY}
			default:
				d.Entries = append(d.Entries, &commonv3.RateLimitDescriptor_Entry{Key: key, Value: value})
			}
		}
		req.Descriptors = append(req.Descriptors, d)
	}
	return req
}

func ask(t *testing.T, s rlsv3.RateLimitServiceServer, text string) *response {
	t.Helper()
	resp, err := s.ShouldRateLimit(t.Context(), call(text))
	require.NoError(t, err)
	return resp
}

// play checks steps such as "a=1; b=2; c=3 -> no 4 0! -". The answer is the overall code, and
// then what remains for each descriptor, with ! if it is over, or - if it has no limit.
func play(t *testing.T, s rlsv3.RateLimitServiceServer, steps ...string) {
	t.Helper()
	for i, step := range steps {
		text, want, _ := strings.Cut(step, " -> ")
		resp := ask(t, s, text)
		got := map[rlsv3.RateLimitResponse_Code]string{codeOK: "ok", codeOver: "no"}[resp.OverallCode]
		for _, st := range resp.Statuses {
			if st.CurrentLimit == nil && st.LimitRemaining == 0 {
				got += " -"
			} else {
				got += fmt.Sprint(" ", st.LimitRemaining)
			}
			if st.Code == codeOver {
				got += "!"
			}
		}
		require.Equal(t, want, got, "step %d: %.80s", i+1, step)
	}
}

func headersOf(resp *response) (all []string) {
	for _, h := range resp.ResponseHeadersToAdd {
		all = append(all, h.Key+"="+h.Value)
	}
	return all
}
