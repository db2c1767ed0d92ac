package weirgrpc

import (
	"context"
	"errors"
	"io"
	"slices"
	"strconv"
	"time"

	"google.golang.org/genproto/googleapis/rpc/errdetails"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"

	"github.com/weir/weir"
	"github.com/weir/weir/internal/admit"
	"github.com/weir/weir/internal/pace"
)

// ClientInterceptors returns interceptors that charge each call, and each stream when it
// opens, one unit of l, and wait for it. When a call fails with a pushback trailer or
// RetryInfo, both hold its key back for that long. They never retry.
//
// With a nil l they obey the server only. With a nil key, a call's key is its connection's
// target. maxWait bounds how long a server can delay a call, and is 10 minutes if it is not positive.
//
// A call whose wait would outlast its deadline or maxWait fails unsent with
// ResourceExhausted, and its error matches [weir.ErrLimited].
func ClientInterceptors(l *weir.Limiter[string], key func(ctx context.Context, method string) string, maxWait time.Duration) (grpc.UnaryClientInterceptor, grpc.StreamClientInterceptor) {
	c := &pacedClient{admit.NewGate(l, maxWait, false), key}
	return c.unary, c.stream
}

type pacedClient struct {
	gate *pace.Gate
	key  func(context.Context, string) string
}

func (c *pacedClient) wait(ctx context.Context, cc *grpc.ClientConn, method string) (*pace.Call, error) {
	var key string
	if c.key != nil {
		key = c.key(ctx, method)
	} else {
		key = cc.Target()
	}
	call, err := c.gate.Wait(ctx, key)
	if err != nil {
		return nil, unsentError{err}
	}
	return call, nil
}

func (c *pacedClient) unary(ctx context.Context, method string, req, reply any, cc *grpc.ClientConn, invoke grpc.UnaryInvoker, opts ...grpc.CallOption) error {
	call, err := c.wait(ctx, cc, method)
	if err != nil {
		return err
	}
	var advice pace.Advice
	defer func() { call.Done(advice) }()
	var trailer metadata.MD
	err = invoke(ctx, method, req, reply, cc, append(slices.Clip(opts), grpc.Trailer(&trailer))...)
	advice = readAdvice(err, trailer)
	return err
}

func (c *pacedClient) stream(ctx context.Context, desc *grpc.StreamDesc, cc *grpc.ClientConn, method string, open grpc.Streamer, opts ...grpc.CallOption) (grpc.ClientStream, error) {
	call, err := c.wait(ctx, cc, method)
	if err != nil {
		return nil, err
	}
	// OnFinish sees the end of a stream that nobody reads, but not its trailers.
	finish := func(err error) { call.Done(readAdvice(err, nil)) }
	s, err := open(ctx, desc, cc, method, append(slices.Clip(opts), grpc.OnFinish(finish))...)
	if err != nil {
		finish(err)
		return nil, err
	}
	return &pacedStream{ClientStream: s, call: call}, nil
}

type pacedStream struct {
	grpc.ClientStream
	call         *pace.Call
	heard, ended bool
}

func (s *pacedStream) RecvMsg(m any) error {
	err := s.ClientStream.RecvMsg(m)
	if err != nil && !errors.Is(err, io.EOF) && !s.ended {
		s.ended = true
		s.call.Done(readAdvice(err, s.Trailer()))
	} else if !s.heard {
		s.heard = true
		s.call.Done(pace.Advice{Served: true})
	}
	return err
}

// readAdvice returns what the end of a call asks of the client. A negative pushback only
// forbids a retry, and leaves the wait to RetryInfo.
func readAdvice(err error, trailer metadata.MD) pace.Advice {
	if err == nil {
		return pace.Advice{Served: true}
	}
	st := status.Convert(err)
	var a pace.Advice
	for _, detail := range st.Details() {
		if info, ok := detail.(*errdetails.RetryInfo); ok {
			a.Hold = max(a.Hold, info.GetRetryDelay().AsDuration())
		}
	}
	if values := trailer.Get("grpc-retry-pushback-ms"); len(values) == 1 {
		if ms, err := strconv.ParseInt(values[0], 10, 32); err == nil {
			a.Hold = max(a.Hold, time.Duration(ms)*time.Millisecond)
		}
	}
	switch st.Code() {
	case codes.ResourceExhausted, codes.Unavailable, codes.Canceled, codes.DeadlineExceeded:
	default:
		a.Served = true
	}
	return a
}

// unsentError is a status that keeps its cause for errors.Is.
type unsentError struct{ error }

func (e unsentError) Unwrap() error { return e.error }

func (e unsentError) GRPCStatus() *status.Status {
	switch {
	case errors.Is(e.error, weir.ErrInvalid):
		return status.New(codes.InvalidArgument, e.Error())
	case !errors.Is(e.error, weir.ErrLimited) && (errors.Is(e.error, context.Canceled) || errors.Is(e.error, context.DeadlineExceeded)):
		return status.FromContextError(e.error)
	}
	return status.New(codes.ResourceExhausted, e.Error())
}
