package adapters

import (
	"context"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"connectrpc.com/connect"
	commonv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/common/ratelimit/v3"
	rlsv3 "github.com/envoyproxy/go-control-plane/envoy/service/ratelimit/v3"
	"github.com/gin-gonic/gin"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/grpc"
	"google.golang.org/protobuf/types/known/emptypb"

	"github.com/weir/weir/contrib/weirconnect"
	"github.com/weir/weir/contrib/weirgin"
	"github.com/weir/weir/contrib/weirgrpc"
	"github.com/weir/weir/contrib/weirserver/internal/api"
	"github.com/weir/weir/contrib/weirserver/internal/envoy"
	"github.com/weir/weir/engine"
	"github.com/weir/weir/weirhttp"
)

// caller runs work as the handler of one call, behind a quota.
type caller func(ctx context.Context, e *engine.Engine, work func())

func httpCaller(contentType, upgrade string) caller {
	return func(ctx context.Context, e *engine.Engine, work func()) {
		r := httptest.NewRequestWithContext(ctx, http.MethodGet, "/", nil)
		if upgrade != "" {
			r.Header.Set("Upgrade", upgrade)
		}
		quota := weirhttp.Quota(e, func(*http.Request) engine.Request { return engine.Request{} })
		quota(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
			w.Header().Set("Content-Type", contentType)
			work()
		})).ServeHTTP(httptest.NewRecorder(), r)
	}
}

func ginCaller(handle func(*gin.Context)) caller {
	return func(ctx context.Context, e *engine.Engine, work func()) {
		gin.SetMode(gin.TestMode)
		router := gin.New()
		router.GET("/", weirgin.Quota(e, func(*gin.Context) engine.Request { return engine.Request{} }), handle, func(*gin.Context) { work() })
		router.ServeHTTP(httptest.NewRecorder(), httptest.NewRequestWithContext(ctx, http.MethodGet, "/", nil))
	}
}

func grpcRequest(context.Context, string) engine.Request { return engine.Request{} }

func grpcUnary(ctx context.Context, e *engine.Engine, work func()) {
	_, _ = weirgrpc.UnaryQuota(e, grpcRequest)(ctx, nil, new(grpc.UnaryServerInfo), func(_ context.Context, req any) (any, error) {
		work()
		return req, nil
	})
}

type serverStream struct {
	grpc.ServerStream
	ctx context.Context
}

func (s serverStream) Context() context.Context { return s.ctx }
func (serverStream) RecvMsg(any) error          { return nil }

func grpcStream(opts ...weirgrpc.StreamOption) caller {
	return func(ctx context.Context, e *engine.Engine, work func()) {
		_ = weirgrpc.StreamQuota(e, grpcRequest, opts...)(nil, serverStream{ctx: ctx}, new(grpc.StreamServerInfo), func(_ any, s grpc.ServerStream) error {
			err := s.RecvMsg(nil)
			work()
			return err
		})
	}
}

func connectQuota(e *engine.Engine) connect.Interceptor {
	return weirconnect.Quota(e, func(context.Context, weirconnect.Call) engine.Request { return engine.Request{} })
}

func connectUnary(ctx context.Context, e *engine.Engine, work func()) {
	_, _ = connectQuota(e).WrapUnary(func(context.Context, connect.AnyRequest) (connect.AnyResponse, error) {
		work()
		return connect.NewResponse(new(emptypb.Empty)), nil
	})(ctx, connect.NewRequest(new(emptypb.Empty)))
}

type handlerConn struct{ connect.StreamingHandlerConn }

func (handlerConn) Spec() connect.Spec         { return connect.Spec{} }
func (handlerConn) Peer() connect.Peer         { return connect.Peer{} }
func (handlerConn) RequestHeader() http.Header { return nil }

func connectStream(ctx context.Context, e *engine.Engine, work func()) {
	_ = connectQuota(e).WrapStreamingHandler(func(context.Context, connect.StreamingHandlerConn) error {
		work()
		return nil
	})(ctx, handlerConn{})
}

// The server answers these before the work is done, so it cannot time that any more than a stream.
func serverTake(ctx context.Context, e *engine.Engine, work func()) {
	server := api.New(e, api.Config{})
	work() // only so that ctx ends
	serve(server.Decisions(), httptest.NewRequestWithContext(ctx, http.MethodPost, "/v1/take", strings.NewReader(`{"tenant":"a"}`)))
}

func envoyTake(ctx context.Context, e *engine.Engine, work func()) {
	work() // only so that ctx ends
	_, _ = envoy.ForPolicy(e).ShouldRateLimit(ctx, &rlsv3.RateLimitRequest{
		Descriptors: []*commonv3.RateLimitDescriptor{{Entries: []*commonv3.RateLimitDescriptor_Entry{{Key: "tenant", Value: "a"}}}},
	})
}

// freeSlots takes slots until it is refused, and cancels them, which gives no sample.
func freeSlots(t *testing.T, e *engine.Engine) int {
	res, err := e.Take(t.Context(), engine.Request{})
	require.NoError(t, err)
	if !res.Allowed {
		return 0
	}
	defer func() { require.NoError(t, e.Cancel(t.Context(), &res)) }()
	return 1 + freeSlots(t, e)
}

// Calls that outlast their deadlines or their clients lower an auto limit, unless they are streams.
func TestTimeoutsLowerAnAutoLimitAndStreamsDoNot(t *testing.T) {
	for name, c := range map[string]struct {
		call     caller
		isStream bool
	}{
		"http":             {httpCaller("text/plain", ""), false},
		"http events":      {httpCaller("text/event-stream", ""), true},
		"http upgrade":     {httpCaller("", "websocket"), true},
		"gin":              {ginCaller(func(*gin.Context) {}), false},
		"gin events":       {ginCaller(func(c *gin.Context) { c.SSEvent("a", "b") }), true},
		"grpc":             {grpcUnary, false},
		"grpc stream":      {grpcStream(), true},
		"grpc per message": {grpcStream(weirgrpc.WithPerMessage()), true},
		"connect":          {connectUnary, false},
		"connect stream":   {connectStream, true},
		"take":             {serverTake, true},
		"envoy":            {envoyTake, true},
	} {
		t.Run(name, func(t *testing.T) {
			assert.False(t, lowersLimit(t, c.call, time.Second, time.Second), "in time")
			assert.Equal(t, !c.isStream, lowersLimit(t, c.call, 50*time.Millisecond, time.Second), "past the deadline")
			assert.Equal(t, !c.isStream, lowersLimit(t, c.call, time.Second, 50*time.Millisecond), "the client hung up")
		})
	}
}

// lowersLimit makes enough calls of 100 ms for an auto limit to judge them once.
func lowersLimit(t *testing.T, call caller, timeout, hangUp time.Duration) (lowered bool) {
	synctest.Test(t, func(t *testing.T) {
		e := newEngine(t, &engine.Policy{
			DefaultPlan: "p", Plans: map[string][]engine.Rule{"p": nil},
			Global: []engine.Rule{{Name: "busy", Limit: "in-flight auto max=5"}},
		})
		for range 150 {
			ctx, cancel := context.WithTimeout(t.Context(), timeout)
			time.AfterFunc(hangUp, cancel)
			call(ctx, e, func() { time.Sleep(100 * time.Millisecond) })
			cancel()
		}
		require.EqualValues(t, 150, e.Stats().Plans[0].Allowed)
		lowered = freeSlots(t, e) < 5
	})
	return lowered
}
