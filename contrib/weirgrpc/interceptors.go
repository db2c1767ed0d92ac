// Package weirgrpc puts a limiter or a quota engine in front of gRPC services.
//
// A refusal is ResourceExhausted, with RetryInfo and QuotaFailure details and a
// grpc-retry-pushback-ms trailer, which a client with a retry policy obeys. The
// pushback is -1 if the wait outlasts the call's deadline. An in-flight auto limit, no room for a
// new key, or a store that has failed closed, gives Unavailable, and a request that is invalid,
// such as a key over 4,096 bytes, InvalidArgument.
//
// A call that a limit decided ends with the trailers x-ratelimit-limit,
// x-ratelimit-remaining and, unless that is never, x-ratelimit-reset (seconds from
// now). No header is sent, since a client never retries after one.
package weirgrpc

import (
	"context"

	"google.golang.org/grpc"

	"github.com/weir/weir"
	"github.com/weir/weir/engine"
	"github.com/weir/weir/internal/admit"
	"github.com/weir/weir/internal/verdict"
)

// StreamOption configures StreamLimit or StreamQuota.
type StreamOption func(*gate)

// WithPerMessage charges each message that a stream receives, and not its opening.
// The first refusal ends the stream. A message holds its in-flight slots, and can
// have its cost reported, until the handler asks for the next.
func WithPerMessage() StreamOption { return func(g *gate) { g.perMessage = true } }

// WithSkip passes the streams for which skip returns true straight to the handler. They
// and their messages are charged nothing. Go by nothing that a client can forge.
func WithSkip(skip func(ctx context.Context, method string) bool) StreamOption {
	return func(g *gate) { g.skip = skip }
}

// UnarySkip is WithSkip for UnaryLimit and UnaryQuota. It returns an interceptor that
// runs limit, except on the calls for which skip returns true.
func UnarySkip(limit grpc.UnaryServerInterceptor, skip func(ctx context.Context, method string) bool) grpc.UnaryServerInterceptor {
	return func(ctx context.Context, req any, info *grpc.UnaryServerInfo, handler grpc.UnaryHandler) (any, error) {
		if skip != nil && skip(ctx, info.FullMethod) {
			return handler(ctx, req)
		}
		return limit(ctx, req, info, handler)
	}
}

// UnaryLimit charges each call one unit under its key. method is the full name,
// such as /pkg.Service/Method.
func UnaryLimit(l *weir.Limiter[string], key func(ctx context.Context, method string) string) grpc.UnaryServerInterceptor {
	return limitGate(l, key).unary
}

// StreamLimit charges each stream one unit under its key, when it opens.
func StreamLimit(l *weir.Limiter[string], key func(ctx context.Context, method string) string, opts ...StreamOption) grpc.StreamServerInterceptor {
	return limitGate(l, key).with(opts).stream
}

// UnaryQuota decides each call with e. When the handler returns or panics, it
// settles the costs given to ReportCost and ReportNamedCost, and frees the call's
// in-flight slots. If req leaves Method empty it is POST, as in every gRPC call's HTTP
// request. The full name, such as /pkg.Service/Method, is the path: give it as Route.
func UnaryQuota(e *engine.Engine, req func(ctx context.Context, method string) engine.Request) grpc.UnaryServerInterceptor {
	return quotaGate(e, req).unary
}

// StreamQuota is UnaryQuota for streams, which it decides when they open.
func StreamQuota(e *engine.Engine, req func(ctx context.Context, method string) engine.Request, opts ...StreamOption) grpc.StreamServerInterceptor {
	return quotaGate(e, req).with(opts).stream
}

// gate is one interceptor.
type gate struct {
	take       func(*call) (verdict.Verdict, error)
	engine     *engine.Engine // nil for a Limiter
	perMessage bool
	skip       func(ctx context.Context, method string) bool
}

func (g *gate) with(opts []StreamOption) *gate {
	for _, opt := range opts {
		if opt != nil {
			opt(g)
		}
	}
	return g
}

func limitGate(l *weir.Limiter[string], key func(context.Context, string) string) *gate {
	return &gate{take: func(c *call) (verdict.Verdict, error) {
		return admit.Limit(l, key(c.ctx, c.method), admit.DefaultName)
	}}
}

func quotaGate(e *engine.Engine, req func(context.Context, string) engine.Request) *gate {
	return &gate{engine: e, take: func(c *call) (verdict.Verdict, error) {
		r := req(c.ctx, c.method)
		if r.Method == "" {
			r.Method = "POST"
		}
		res, err := e.Take(c.ctx, r)
		if err != nil {
			return verdict.Verdict{}, err
		}
		c.scope.Keep(&r, &res)
		return admit.VerdictAfterCharge(c.ctx, e, &r, &res), nil
	}}
}

func (g *gate) unary(ctx context.Context, req any, info *grpc.UnaryServerInfo, handler grpc.UnaryHandler) (any, error) {
	c := g.begin(ctx, info.FullMethod)
	defer c.end()
	if err := c.admit(); err != nil {
		return nil, err
	}
	return handler(c.ctx, req)
}

func (g *gate) stream(srv any, ss grpc.ServerStream, info *grpc.StreamServerInfo, handler grpc.StreamHandler) error {
	if g.skip != nil && g.skip(ss.Context(), info.FullMethod) {
		return handler(srv, ss)
	}
	c := g.begin(ss.Context(), info.FullMethod)
	c.scope.MarkStream()
	defer c.end()
	if !g.perMessage {
		if err := c.admit(); err != nil {
			return err
		}
	}
	err := handler(srv, &stream{ss, c})
	// A handler that hides the refusal must not make a dropped message look delivered.
	if refusal := c.refused(); refusal != nil {
		return refusal
	}
	return err
}

type stream struct {
	grpc.ServerStream
	call *call
}

func (s *stream) Context() context.Context { return s.call.ctx }

func (s *stream) RecvMsg(m any) error {
	if !s.call.gate.perMessage {
		return s.ServerStream.RecvMsg(m)
	}
	s.call.scope.Finish()
	if err := s.call.refused(); err != nil {
		return err
	}
	// Receiving first keeps the end of the stream free.
	if err := s.ServerStream.RecvMsg(m); err != nil {
		return err
	}
	return s.call.admit()
}
