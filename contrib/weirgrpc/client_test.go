package weirgrpc_test

import (
	"context"
	"net"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials/insecure"
	pb "google.golang.org/grpc/interop/grpc_testing"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"
	"google.golang.org/grpc/test/bufconn"

	"github.com/weir/weir"
	"github.com/weir/weir/contrib/weirgrpc"
)

type rpc func(context.Context) error

// pacedCalls connects to a real server in memory, and returns a unary call and a streaming one.
func pacedCalls(t *testing.T, l *weir.Limiter[string], opts ...grpc.ServerOption) [2]rpc {
	listener, server := bufconn.Listen(1<<16), grpc.NewServer(opts...)
	pb.RegisterTestServiceServer(server, new(service))
	go func() { _ = server.Serve(listener) }()
	t.Cleanup(server.Stop)
	unary, stream := weirgrpc.ClientInterceptors(l, nil, time.Minute)
	conn, err := grpc.NewClient("passthrough:///memory", grpc.WithTransportCredentials(insecure.NewCredentials()),
		grpc.WithContextDialer(func(ctx context.Context, _ string) (net.Conn, error) { return listener.DialContext(ctx) }),
		grpc.WithUnaryInterceptor(unary), grpc.WithStreamInterceptor(stream))
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, conn.Close()) })
	client := pb.NewTestServiceClient(conn)
	return [2]rpc{
		func(ctx context.Context) error { _, err := client.EmptyCall(ctx, nil); return err },
		func(ctx context.Context) error {
			s, err := client.FullDuplexCall(ctx)
			if err == nil {
				_ = s.Send(new(pb.StreamingOutputCallRequest)) // Recv gives the status
				_, err = s.Recv()
			}
			return err
		},
	}
}

func TestClientWaitsForItsLimiter(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		calls, start := pacedCalls(t, limiter(t, weir.TokenBucket(1, time.Second, 1))), time.Now()
		for i := range 6 {
			require.NoError(t, calls[i%2](t.Context()))
		}
		assert.Equal(t, 5*time.Second, time.Since(start))
		ctx, cancel := context.WithCancel(t.Context())
		time.AfterFunc(time.Millisecond, cancel)
		assert.Equal(t, codes.Canceled, status.Code(calls[0](ctx)))
	})
}

func TestClientObeysAWeirServer(t *testing.T) {
	for i := range 2 {
		synctest.Test(t, func(t *testing.T) {
			l := limiter(t, weir.TokenBucket(1, 7*time.Second, 1))
			calls := pacedCalls(t, nil, grpc.UnaryInterceptor(weirgrpc.UnaryLimit(l, caller)), grpc.StreamInterceptor(weirgrpc.StreamLimit(l, caller)))
			start := time.Now()
			require.NoError(t, calls[i](t.Context()))
			// With this deadline the pushback is -1, and only RetryInfo has the wait.
			ctx, cancel := context.WithTimeout(t.Context(), time.Second)
			defer cancel()
			err := calls[i](ctx)
			assert.Equal(t, codes.ResourceExhausted, status.Code(err))
			assert.NotErrorIs(t, err, weir.ErrLimited, "the server refused it")
			err = calls[1-i](ctx)
			assert.Equal(t, codes.ResourceExhausted, status.Code(err))
			assert.ErrorIs(t, err, weir.ErrLimited, "it was not sent")
			assert.Zero(t, time.Since(start))
			require.NoError(t, calls[1-i](t.Context()))
			assert.Equal(t, 7*time.Second, time.Since(start))
		})
	}
}

func TestClientObeysABarePushback(t *testing.T) {
	for value, want := range map[string]time.Duration{"1500": 1500 * time.Millisecond, "2147483647": time.Minute, "-1": 0, "soon": 0} {
		for i := range 2 {
			synctest.Test(t, func(t *testing.T) {
				refuse := func(ctx context.Context) error {
					assert.NoError(t, grpc.SetTrailer(ctx, metadata.Pairs("grpc-retry-pushback-ms", value)))
					return status.Error(codes.Unavailable, "busy")
				}
				call := pacedCalls(t, nil,
					grpc.UnaryInterceptor(func(ctx context.Context, _ any, _ *grpc.UnaryServerInfo, _ grpc.UnaryHandler) (any, error) {
						return nil, refuse(ctx)
					}),
					grpc.StreamInterceptor(func(_ any, s grpc.ServerStream, _ *grpc.StreamServerInfo, _ grpc.StreamHandler) error {
						return refuse(s.Context())
					}))[i]
				start := time.Now()
				for range 2 {
					assert.Equal(t, codes.Unavailable, status.Code(call(t.Context())))
				}
				assert.Equal(t, want, time.Since(start), value)
			})
		}
	}
}
