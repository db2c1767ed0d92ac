// Package weirconnect puts a limiter or a quota engine in front of connect handlers.
//
// A refusal is resource_exhausted, with RetryInfo and QuotaFailure details, and Retry-After
// and grpc-retry-pushback-ms as metadata. An in-flight auto limit, no room for a new key, or a
// store that has failed closed, gives unavailable. A request that is invalid, such as a key over
// 4,096 bytes, gives invalid_argument.
//
// A stream is charged once, when it opens. On a client the interceptors do nothing.
package weirconnect

import (
	"context"
	"net/http"

	"connectrpc.com/connect"

	"github.com/weir/weir"
	"github.com/weir/weir/engine"
	"github.com/weir/weir/internal/admit"
)

// Call is what unary and streaming calls have in common.
type Call struct {
	// Procedure is the full name, such as /pkg.Service/Method.
	Procedure string
	// Peer's Addr has a port, which differs for each connection.
	Peer   connect.Peer
	Header http.Header
}

// Limit charges each call one unit under its key. It never delays a call.
func Limit(l *weir.Limiter[string], key func(context.Context, Call) string) connect.Interceptor {
	return gate(func(ctx context.Context, call Call, _ bool, next func(context.Context) error) error {
		v, err := admit.Limit(l, key(ctx, call), admit.DefaultName)
		if err != nil {
			return connect.NewError(connect.CodeInvalidArgument, err)
		}
		if !v.Allowed() {
			return refusal(ctx, &v)
		}
		return next(ctx)
	})
}

// Quota decides each call with e. When the handler returns or panics, it settles the costs
// given to ReportCost and ReportNamedCost, and frees the call's in-flight slots. Give the
// Procedure as Route. If req leaves Method empty it is POST, also for a call made by GET, so
// that a client's choice of method escapes no limit.
func Quota(e *engine.Engine, req func(context.Context, Call) engine.Request) connect.Interceptor {
	return gate(func(ctx context.Context, call Call, isStream bool, next func(context.Context) error) error {
		request := req(ctx, call)
		if request.Method == "" {
			request.Method = http.MethodPost
		}
		res, err := e.Take(ctx, request)
		if err != nil {
			return connect.NewError(connect.CodeInvalidArgument, err)
		}
		if !res.Allowed {
			v := admit.Verdict(&request, &res)
			return refusal(ctx, &v)
		}
		scope := new(admit.Scope)
		scope.Open(ctx, admit.Connect, e)
		scope.Keep(&request, &res)
		if isStream {
			scope.MarkStream()
		}
		defer scope.Finish()
		return next(scope)
	})
}

// gate calls next, or returns a refusal.
type gate func(ctx context.Context, call Call, isStream bool, next func(context.Context) error) error

func (g gate) WrapUnary(next connect.UnaryFunc) connect.UnaryFunc {
	return func(ctx context.Context, req connect.AnyRequest) (res connect.AnyResponse, err error) {
		if req.Spec().IsClient {
			return next(ctx, req)
		}
		err = g(ctx, Call{req.Spec().Procedure, req.Peer(), req.Header()}, false, func(ctx context.Context) (err error) {
			res, err = next(ctx, req)
			return err
		})
		return res, err
	}
}

func (g gate) WrapStreamingHandler(next connect.StreamingHandlerFunc) connect.StreamingHandlerFunc {
	return func(ctx context.Context, conn connect.StreamingHandlerConn) error {
		return g(ctx, Call{conn.Spec().Procedure, conn.Peer(), conn.RequestHeader()}, true, func(ctx context.Context) error {
			return next(ctx, conn)
		})
	}
}

func (gate) WrapStreamingClient(next connect.StreamingClientFunc) connect.StreamingClientFunc {
	return next
}
