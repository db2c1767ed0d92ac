package weirconnect_test

import (
	"cmp"
	"context"
	"errors"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"connectrpc.com/connect"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/genproto/googleapis/rpc/errdetails"
	"google.golang.org/protobuf/types/known/emptypb"

	"github.com/weir/weir"
	"github.com/weir/weir/contrib/weirconnect"
	"github.com/weir/weir/engine"
)

type (
	empty = emptypb.Empty
	// serve starts a server whose procedure runs work, and returns a function that calls it.
	serve func(work func(context.Context), chain ...connect.Interceptor) func(context.Context) error
)

type stopped struct{}

func (stopped) Now() time.Time { return time.Unix(1_800_000_000, 0) }

func eachKindOfCall(t *testing.T, test func(*testing.T, serve)) {
	for name, protocol := range map[string]connect.ClientOption{
		"connect": connect.WithProtoJSON(), "get": connect.WithHTTPGet(), "grpc": connect.WithGRPC(), "grpcweb": connect.WithGRPCWeb(),
	} {
		for kind, streams := range map[string]bool{"unary": false, "stream": true} {
			t.Run(name+"/"+kind, func(t *testing.T) {
				test(t, func(work func(context.Context), chain ...connect.Interceptor) func(context.Context) error {
					return start(t, protocol, streams, work, chain)
				})
			})
		}
	}
}

func start(t *testing.T, protocol connect.ClientOption, streams bool, work func(context.Context), chain []connect.Interceptor) func(context.Context) error {
	pure := connect.WithIdempotency(connect.IdempotencyNoSideEffects)
	options := connect.WithHandlerOptions(pure, connect.WithRecover(func(context.Context, connect.Spec, http.Header, any) error {
		return connect.NewError(connect.CodeInternal, nil)
	}), connect.WithInterceptors(chain...))
	handler := connect.NewUnaryHandlerSimple(procedure, func(ctx context.Context, m *empty) (*empty, error) {
		work(ctx)
		return m, nil
	}, options)
	if streams {
		handler = connect.NewServerStreamHandlerSimple(procedure, func(ctx context.Context, m *empty, out *connect.ServerStream[empty]) error {
			work(ctx)
			return cmp.Or(out.Send(m), out.Send(m))
		}, options)
	}
	server := httptest.NewUnstartedServer(handler)
	server.Config.Protocols = new(http.Protocols)
	server.Config.Protocols.SetUnencryptedHTTP2(true)
	server.Start()
	server.Client().Transport.(*http.Transport).Protocols = server.Config.Protocols
	t.Cleanup(server.Close)

	// The client has the same interceptors, and must be charged nothing by them.
	client := connect.NewClient[empty, empty](server.Client(), server.URL+procedure, protocol, pure, connect.WithInterceptors(chain...))
	return func(ctx context.Context) error {
		if !streams {
			_, err := client.CallUnary(ctx, connect.NewRequest(new(empty)))
			return err
		}
		stream, err := client.CallServerStream(ctx, connect.NewRequest(new(empty)))
		require.NoError(t, err)
		received := 0
		for stream.Receive() {
			received++
		}
		assert.Equal(t, stream.Err() == nil, received == 2)
		return cmp.Or(stream.Err(), stream.Close())
	}
}

// told is what a client learns from a refusal.
type told struct {
	code                 connect.Code
	limit                string
	delay                time.Duration
	retryAfter, pushback string
}

func read(t *testing.T, err error) told {
	var refusal *connect.Error
	require.ErrorAs(t, err, &refusal)
	got := told{
		code:       refusal.Code(),
		retryAfter: refusal.Meta().Get("Retry-After"), pushback: strings.Join(refusal.Meta().Values("Grpc-Retry-Pushback-Ms"), ","),
	}
	for _, detail := range refusal.Details() {
		m, err := detail.Value()
		require.NoError(t, err)
		switch m := m.(type) {
		case *errdetails.RetryInfo:
			got.delay = m.GetRetryDelay().AsDuration()
		case *errdetails.QuotaFailure:
			got.limit = m.GetViolations()[0].GetSubject()
		}
	}
	return got
}

func limit(t *testing.T, every time.Duration, key string) connect.Interceptor {
	l, err := weir.New[string](weir.TokenBucket(1, every, 1), weir.WithClock(stopped{}))
	require.NoError(t, err)
	return weirconnect.Limit(l, func(context.Context, weirconnect.Call) string { return key })
}

type downStore struct{ fallback engine.Fallback }

func (s downStore) Do(_ context.Context, call *engine.Call) error {
	if call.Replicas, call.Fallback = 1, s.fallback; call.Op == engine.OpValidate {
		return nil
	}
	return errors.New("down")
}

func TestRefusals(t *testing.T) {
	rules := []engine.Rule{{Name: "a\nb", Limit: "1/h", Weighted: true, Routes: []string{"POST " + procedure}}}
	quota := func(cost int64, opts ...engine.Option) connect.Interceptor {
		e := engineWith(rules, append(opts, engine.WithClock(stopped{}), engine.WithErrorHandler(func(error) {}))...)
		return weirconnect.Quota(e, func(_ context.Context, call weirconnect.Call) engine.Request {
			return engine.Request{Tenant: "acme", Route: call.Procedure, Cost: cost}
		})
	}
	const exhausted = connect.CodeResourceExhausted
	hour := told{exhausted, "a\nb", time.Hour, "3600", "3600000"}
	eachKindOfCall(t, func(t *testing.T, serve serve) {
		for name, tc := range map[string]struct {
			gate    connect.Interceptor
			granted int
			want    told
		}{
			"limit":         {limit(t, 1500500*time.Microsecond, "k"), 1, told{exhausted, "default", 1500500 * time.Microsecond, "2", "1501"}},
			"past deadline": {limit(t, 48*time.Hour, "k"), 1, told{exhausted, "default", 48 * time.Hour, "172800", "-1"}},
			"long key":      {limit(t, time.Hour, strings.Repeat("k", 4097)), 0, told{code: connect.CodeInvalidArgument}},
			"quota":         {quota(1), 1, hour},
			"never":         {quota(2), 0, told{exhausted, "a\nb", 0, "", "-1"}},
			"negative cost": {quota(-1), 0, told{code: connect.CodeInvalidArgument}},
			"failed closed": {quota(1, engine.WithStore(downStore{engine.FallbackDeny})), 0, told{connect.CodeUnavailable, "", time.Second, "1", "1000"}},
			"local share":   {quota(1, engine.WithStore(downStore{engine.FallbackLocal})), 1, hour},
		} {
			var handled atomic.Int64
			call := serve(func(context.Context) { handled.Add(1) }, tc.gate)
			ctx, cancel := context.WithTimeout(t.Context(), 24*time.Hour)
			for range tc.granted {
				require.NoError(t, call(ctx), name)
			}
			assert.Equal(t, tc.want, read(t, call(ctx)), name)
			assert.EqualValues(t, tc.granted, handled.Load(), name)
			cancel()
		}
	})
}

func TestEveryQuotaSettlesAndFinishesOnAPanic(t *testing.T) {
	rules := []engine.Rule{{Name: "busy", Limit: "in-flight 1"}, {Name: "tokens", Limit: "sliding-window 100/d", Weighted: true}}
	eachKindOfCall(t, func(t *testing.T, serve serve) {
		outer, inner := engineWith(rules), engineWith(rules)
		fits := func(e *engine.Engine, cost int64) bool {
			res, err := e.Peek(t.Context(), engine.Request{Tenant: "acme", Cost: cost})
			return assert.NoError(t, err) && res.Allowed
		}
		call := serve(func(ctx context.Context) {
			assert.False(t, fits(inner, 1), "the slot is held")
			assert.True(t, weirconnect.ReportCost(ctx, 90))
			assert.True(t, weirconnect.ReportCost(ctx, 60))
			assert.False(t, weirconnect.ReportCost(ctx, -1))
			panic("broken")
		}, weirconnect.Quota(outer, request), weirconnect.Quota(inner, request))
		require.Equal(t, connect.CodeInternal, connect.CodeOf(call(t.Context())))
		for _, e := range []*engine.Engine{outer, inner} {
			assert.True(t, fits(e, 40))
			assert.False(t, fits(e, 41))
		}
	})
}

func TestNothingHearsOutsideAQuota(t *testing.T) {
	assert.False(t, weirconnect.ReportCost(t.Context(), 1))
	assert.False(t, weirconnect.ReportNamedCost(t.Context(), "output", 1))
	_, ok := weirconnect.ResultFrom(t.Context())
	assert.False(t, ok)
}
