package weirgrpc_test

import (
	"context"
	"errors"
	"io"
	"net"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/genproto/googleapis/rpc/errdetails"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials/insecure"
	pb "google.golang.org/grpc/interop/grpc_testing"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"

	"github.com/weir/weir"
	"github.com/weir/weir/contrib/weirgrpc"
	"github.com/weir/weir/engine"
)

type clock struct{ nanos atomic.Int64 }

func (c *clock) Now() time.Time { return time.Unix(0, c.nanos.Load()) }

// service counts the messages that reach it, and calls each for every one.
type service struct {
	pb.UnimplementedTestServiceServer
	delivered atomic.Int64
	each      func(ctx context.Context)
}

func (s *service) deliver(ctx context.Context) {
	if s.delivered.Add(1); s.each != nil {
		s.each(ctx)
	}
}

func (s *service) EmptyCall(ctx context.Context, _ *pb.Empty) (*pb.Empty, error) {
	s.deliver(ctx)
	return new(pb.Empty), nil
}

// FullDuplexCall answers each message, and hides any error.
func (s *service) FullDuplexCall(stream pb.TestService_FullDuplexCallServer) error {
	for _, err := stream.Recv(); err == nil; _, err = stream.Recv() {
		s.deliver(stream.Context())
		_ = stream.Send(new(pb.StreamingOutputCallResponse))
	}
	return nil
}

const retryPolicy = `{"methodConfig": [{"name": [{}], "retryPolicy": {"maxAttempts": 2,
	"initialBackoff": "0.001s", "maxBackoff": "0.001s", "backoffMultiplier": 1, "retryableStatusCodes": ["RESOURCE_EXHAUSTED"]}}]}`

// connect starts a real server on loopback.
func (s *service) connect(t *testing.T, config string, opts ...grpc.ServerOption) pb.TestServiceClient {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	server := grpc.NewServer(opts...)
	pb.RegisterTestServiceServer(server, s)
	go func() { _ = server.Serve(listener) }()
	t.Cleanup(server.Stop)
	conn, err := grpc.NewClient("passthrough:///"+listener.Addr().String(), grpc.WithNoProxy(),
		grpc.WithTransportCredentials(insecure.NewCredentials()), grpc.WithDefaultServiceConfig(config))
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, conn.Close()) })
	return pb.NewTestServiceClient(conn)
}

func limiter(t *testing.T, limit weir.Limit, opts ...weir.Option) *weir.Limiter[string] {
	l, err := weir.New[string](limit, opts...)
	require.NoError(t, err)
	return l
}

func newEngine(t *testing.T, rules ...engine.Rule) *engine.Engine {
	e, err := engine.New(&engine.Policy{DefaultPlan: "p", Plans: map[string][]engine.Rule{"p": rules}}, engine.WithClock(new(clock)))
	require.NoError(t, err)
	return e
}

func request(ctx context.Context, method string) engine.Request {
	return engine.Request{Tenant: caller(ctx, method), Route: method, Cost: 10}
}

func TestRefusalSaysWhenToRetry(t *testing.T) {
	const name = "a\"b\r\né"
	e := newEngine(t, engine.Rule{Name: name, Limit: "1/2300001us"})
	client := new(service).connect(t, "{}", grpc.UnaryInterceptor(weirgrpc.UnaryQuota(e, request)))
	var trailer metadata.MD
	_, err := client.EmptyCall(t.Context(), nil, grpc.Trailer(&trailer))
	require.NoError(t, err)
	assert.Equal(t, metadata.Pairs("x-ratelimit-limit", "1", "x-ratelimit-remaining", "0", "x-ratelimit-reset", "3"), trailer)

	_, err = client.EmptyCall(t.Context(), nil, grpc.Trailer(&trailer))
	require.Equal(t, codes.ResourceExhausted, status.Code(err))
	assert.Equal(t, []string{"2301"}, trailer.Get("grpc-retry-pushback-ms"))
	details := status.Convert(err).Details()
	assert.Equal(t, name, details[0].(*errdetails.QuotaFailure).GetViolations()[0].GetSubject())
	assert.Equal(t, 2300001*time.Microsecond, details[1].(*errdetails.RetryInfo).GetRetryDelay().AsDuration())
}

// The policy's own backoff is 1 ms and it has one retry, so only the pushback can
// bring that retry to a limiter with room. Two interceptors must not spoil it.
func TestClientObeysThePushback(t *testing.T) {
	var attempts atomic.Int64
	l := limiter(t, weir.TokenBucket(1, 300*time.Millisecond, 1))
	useUpFirst := func(context.Context, string) string {
		if attempts.Add(1) == 1 {
			assert.NoError(t, l.Charge("k", 2))
		}
		return "k"
	}
	roomy := weirgrpc.UnaryLimit(limiter(t, weir.TokenBucket(100, time.Second, 100)), caller)
	client := new(service).connect(t, retryPolicy, grpc.ChainUnaryInterceptor(roomy, weirgrpc.UnaryLimit(l, useUpFirst)))
	_, err := client.EmptyCall(t.Context(), nil)
	require.NoError(t, err)
	assert.EqualValues(t, 2, attempts.Load())
}

func TestClientDoesNotRetryInVain(t *testing.T) {
	var attempts atomic.Int64
	count := func(context.Context, string) string { attempts.Add(1); return "" }
	client := new(service).connect(t, retryPolicy, grpc.UnaryInterceptor(weirgrpc.UnaryLimit(limiter(t, weir.FixedWindow(0, time.Second)), count)))
	_, err := client.EmptyCall(t.Context(), nil)
	assert.Equal(t, codes.ResourceExhausted, status.Code(err))
	assert.EqualValues(t, 1, attempts.Load())
}

func TestLongKeyIsRefused(t *testing.T) {
	for _, interceptor := range []grpc.UnaryServerInterceptor{
		weirgrpc.UnaryLimit(limiter(t, weir.FixedWindow(9, time.Second)), caller), weirgrpc.UnaryQuota(newEngine(t), request),
	} {
		s := new(service)
		ctx := metadata.AppendToOutgoingContext(t.Context(), "caller", strings.Repeat("k", 4097))
		_, err := s.connect(t, "{}", grpc.UnaryInterceptor(interceptor)).EmptyCall(ctx, nil)
		assert.Equal(t, codes.InvalidArgument, status.Code(err))
		assert.Zero(t, s.delivered.Load())
	}
}

// converse sends some messages on one stream, and returns how it ended.
func converse(t *testing.T, client pb.TestServiceClient, messages int) (header, trailer metadata.MD, code codes.Code) {
	stream, err := client.FullDuplexCall(t.Context())
	require.NoError(t, err)
	for range messages {
		_ = stream.Send(new(pb.StreamingOutputCallRequest)) // Recv reports a failure
	}
	require.NoError(t, stream.CloseSend())
	for err == nil {
		_, err = stream.Recv()
	}
	if errors.Is(err, io.EOF) {
		err = nil
	}
	header, _ = stream.Header()
	return header, stream.Trailer(), status.Code(err)
}

func TestStreamIsChargedForEachMessage(t *testing.T) {
	perMessage := func(n int64) grpc.StreamServerInterceptor {
		return weirgrpc.StreamLimit(limiter(t, weir.FixedWindow(n, time.Minute), weir.WithClock(new(clock))), caller, weirgrpc.WithPerMessage())
	}
	s := new(service)
	header, trailer, code := converse(t, s.connect(t, "{}", grpc.ChainStreamInterceptor(perMessage(9), perMessage(3))), 5)
	assert.Equal(t, codes.ResourceExhausted, code)
	assert.EqualValues(t, 3, s.delivered.Load())
	for field, want := range map[string]string{
		"x-ratelimit-limit": "3", "x-ratelimit-remaining": "0", "x-ratelimit-reset": "60", "grpc-retry-pushback-ms": "60000",
	} {
		assert.Empty(t, header.Get(field))
		assert.Equal(t, []string{want}, trailer.Get(field))
	}
}

func TestStreamIsChargedOnOpening(t *testing.T) {
	s, l := new(service), limiter(t, weir.FixedWindow(1, time.Minute), weir.WithClock(new(clock)))
	client := s.connect(t, "{}", grpc.StreamInterceptor(weirgrpc.StreamLimit(l, caller)))
	for _, want := range []codes.Code{codes.OK, codes.ResourceExhausted} {
		_, _, code := converse(t, client, 5)
		assert.Equal(t, want, code)
	}
	assert.EqualValues(t, 5, s.delivered.Load())
}

func TestQuotaSettlesAndFinishes(t *testing.T) {
	e := newEngine(t, engine.Rule{Name: "busy", Limit: "in-flight 1"}, engine.Rule{Name: "tokens", Limit: "100/h", Weighted: true})
	left := func() [2]int64 {
		usage, err := e.Usage(t.Context(), "")
		require.NoError(t, err)
		return [2]int64{usage[0].Remaining, usage[1].Remaining}
	}
	s := &service{each: func(ctx context.Context) { assert.True(t, weirgrpc.ReportCost(ctx, 3)) }}
	_, _, code := converse(t, s.connect(t, "{}", grpc.StreamInterceptor(weirgrpc.StreamQuota(e, request, weirgrpc.WithPerMessage()))), 4)
	assert.Equal(t, codes.OK, code)
	assert.Equal(t, [2]int64{1, 88}, left())

	assert.Panics(t, func() {
		_, _ = weirgrpc.UnaryQuota(e, request)(t.Context(), nil, &grpc.UnaryServerInfo{}, func(context.Context, any) (any, error) { panic("broken") })
	})
	assert.Equal(t, [2]int64{1, 78}, left())
}
