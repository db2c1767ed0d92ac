package main

import (
	"context"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	rlsv3 "github.com/envoyproxy/go-control-plane/envoy/service/ratelimit/v3"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/emptypb"

	"github.com/weir/weir/contrib/weirserver/internal/envoy"
)

const (
	callBytes = 16 << 10 // a stream and its goroutine
	itemBytes = 256      // a decoded descriptor or entry, and what is made of it
	// gRPC keeps an answer until the client reads it, and does not say when that is. Anyone may
	// call health and reflection, so their answers are charged until the connection ends.
	healthAnswerBytes     = 4 << 10
	reflectionAnswerBytes = 256 << 10

	// These bound the side calls, which are health and reflection.
	maxSideCalls        = 16 // open on one connection
	maxSideMessageBytes = 1 << 10
)

var errNoMemory = status.Error(codes.ResourceExhausted, noMemory)

// A grpcMeter follows the calls of one connection. It cannot tell which call the bytes that it
// reads are for, so the calls that wait for a message share them, and are shed together.
type grpcMeter struct {
	waiting   map[*call]struct{}
	undecoded int64 // at most this many bytes wait to be decoded
	calls     int64 // the sum of the open calls' charges
	answers   int64 // for side calls
	decisions int   // open, with their message
	sideCalls int   // open
}

type callKind int

const (
	decisionCall callKind = iota
	healthCall
	reflectionCall
)

// A call is one gRPC call's claim on memory.
type call struct {
	conn   *conn
	meter  *grpcMeter
	kind   callKind
	cancel context.CancelFunc
	// adopt reports whether the call is still open. The caller must then end it.
	adopt  func() bool
	stream atomic.Value // a statusWriter, once a handler has the call

	charge  int64
	decoded bool
	shed    bool
}

// A statusWriter is the stream that gRPC puts in a handler's context.
type statusWriter interface{ WriteStatus(*status.Status) error }

type callKey struct{}

func newGRPCMeter() meter { return &grpcMeter{waiting: map[*call]struct{}{}} }

func (m *grpcMeter) read(_ *conn, n int) { m.setUndecoded(m.undecoded + int64(n)) }

// setUndecoded forgets what the waiting calls cannot hold, such as the bytes of pings.
func (m *grpcMeter) setUndecoded(n int64) {
	m.undecoded = max(0, min(n, int64(len(m.waiting))*(maxMessageBytes+streamWindow)))
}

// bytes counts a message twice, since it is copied before it is checked.
func (m *grpcMeter) bytes() int64 { return 2*m.undecoded + m.calls + m.answers }

func (m *grpcMeter) deciding() bool { return m.decisions > 0 }

func (m *grpcMeter) canShed(*conn) bool {
	return len(m.waiting) > 0 || m.answers > 0 && !m.deciding()
}

func (m *grpcMeter) shed(c *conn) {
	if len(m.waiting) == 0 {
		c.drop(noMemory)
		return
	}
	for k := range m.waiting {
		k.shed = true
		k.setCharge(0)
		go k.refuse() // gRPC takes its own lock before the gate's, so this cannot run under it.
	}
	clear(m.waiting)
	m.undecoded = 0
}

func (m *grpcMeter) farewell(*conn, string) []byte { return nil }

// openCall charges c for a call that has sent its headers. cancel must end ctx.
func openCall(ctx context.Context, cancel context.CancelFunc, c *conn, kind callKind) (context.Context, error) {
	m := c.meter.(*grpcMeter)
	c.gate.mu.Lock()
	defer c.gate.mu.Unlock()
	if kind != decisionCall && m.sideCalls >= maxSideCalls {
		return nil, status.Errorf(codes.ResourceExhausted, "a connection may have %d health and reflection calls open", maxSideCalls)
	}
	if !c.gate.makeRoom(callBytes) {
		return nil, errNoMemory
	}
	if kind != decisionCall {
		m.sideCalls++
	}
	if kind == reflectionCall {
		m.answers += reflectionAnswerBytes
	} else if kind == healthCall && m.answers < maxStreams*healthAnswerBytes {
		m.answers += healthAnswerBytes
	}
	if len(m.waiting) == 0 {
		c.since = time.Now()
	}
	k := &call{conn: c, meter: m, kind: kind, cancel: cancel}
	m.waiting[k] = struct{}{}
	k.setCharge(callBytes)
	// Some calls never reach a handler, such as one with an unknown encoding.
	k.adopt = context.AfterFunc(ctx, k.end)
	return context.WithValue(ctx, callKey{}, k), nil
}

func (k *call) setCharge(bytes int64) {
	k.meter.calls += bytes - k.charge
	k.charge = bytes
	k.conn.recount()
}

// refuse ends a call that waits for its message. Cancelling alone would tell the client only
// "context canceled".
func (k *call) refuse() {
	if stream, ok := k.stream.Load().(statusWriter); ok {
		_ = stream.WriteStatus(status.Convert(errNoMemory))
	}
	k.cancel()
}

func (k *call) end() {
	k.conn.gate.mu.Lock()
	defer k.conn.gate.mu.Unlock()
	m := k.meter
	if k.kind != decisionCall {
		m.sideCalls--
	} else if k.decoded {
		m.decisions--
	}
	delete(m.waiting, k)
	m.setUndecoded(m.undecoded)
	k.setCharge(0)
}

// receive checks a message as bytes, finds room for it, and only then decodes it.
func (k *call) receive(recv func(any) error, into any) error {
	var raw emptypb.Empty // It keeps every field as bytes.
	if err := recv(&raw); err != nil {
		return k.explain(err)
	}
	wire := raw.ProtoReflect().GetUnknown()
	items, err := k.check(wire)
	if err != nil {
		return err
	}
	if !k.reserve(len(wire), items) {
		return errNoMemory
	}
	return decodeMessage(wire, into.(proto.Message))
}

func decodeMessage(wire []byte, into proto.Message) error {
	if err := envoy.Unmarshal(wire, into); err != nil {
		return status.Errorf(codes.InvalidArgument, "the message is malformed: %v", err)
	}
	return nil
}

// explain replaces the error of a call that was cancelled to free memory.
func (k *call) explain(err error) error {
	k.conn.gate.mu.Lock()
	defer k.conn.gate.mu.Unlock()
	if k.shed {
		return errNoMemory
	}
	return err
}

func (k *call) check(wire []byte) (items int, err error) {
	if k.kind == decisionCall {
		return envoy.CheckWire(wire)
	}
	if len(wire) > maxSideMessageBytes {
		return 0, status.Errorf(codes.ResourceExhausted, "a health or reflection request may have %d bytes", maxSideMessageBytes)
	}
	return 0, nil
}

// reserve moves a message's bytes from the connection's charge to the call's.
func (k *call) reserve(size, items int) bool {
	c, m := k.conn, k.meter
	c.gate.mu.Lock()
	defer c.gate.mu.Unlock()
	if k.shed || c.dropped {
		return false
	}
	// Reflection is a stream of requests, so it is always waiting for one.
	if k.kind != reflectionCall {
		delete(m.waiting, k)
	}
	if k.kind == decisionCall {
		k.decoded = true
		m.decisions++
	}
	c.answered = true
	m.setUndecoded(m.undecoded - int64(size))
	k.setCharge(int64(callBytes + size*bodyWeight + items*itemBytes))
	return c.gate.makeRoom(0)
}

// runCall gives a handler its call, and ends the call afterwards.
func runCall(ctx context.Context, handle func(*call) error) error {
	k := ctx.Value(callKey{}).(*call)
	k.stream.Store(grpc.ServerTransportStreamFromContext(ctx))
	if !k.adopt() {
		return k.explain(status.FromContextError(ctx.Err()).Err())
	}
	defer k.end()
	return handle(k)
}

// A meteredServer registers services so that their messages go through call.receive. An
// interceptor cannot do that for a unary method, whose message is decoded before it runs.
type meteredServer struct{ *grpc.Server }

func (s meteredServer) RegisterService(desc *grpc.ServiceDesc, impl any) {
	wrapped := *desc
	wrapped.Methods = slices.Clone(desc.Methods)
	for i, method := range desc.Methods {
		wrapped.Methods[i].Handler = func(srv any, ctx context.Context, recv func(any) error, next grpc.UnaryServerInterceptor) (answer any, err error) {
			err = runCall(ctx, func(k *call) (err error) {
				answer, err = method.Handler(srv, ctx, func(into any) error { return k.receive(recv, into) }, next)
				return err
			})
			return answer, err
		}
	}
	s.Server.RegisterService(&wrapped, impl)
}

// meterStream is the server's stream interceptor.
func meterStream(srv any, stream grpc.ServerStream, _ *grpc.StreamServerInfo, handle grpc.StreamHandler) error {
	return runCall(stream.Context(), func(k *call) error { return handle(srv, meteredStream{stream, k}) })
}

type meteredStream struct {
	grpc.ServerStream
	call *call
}

func (s meteredStream) RecvMsg(into any) error { return s.call.receive(s.ServerStream.RecvMsg, into) }

func kindOf(method string) callKind {
	switch {
	case method == rlsv3.RateLimitService_ShouldRateLimit_FullMethodName:
		return decisionCall
	case strings.HasPrefix(method, "/grpc.reflection."):
		return reflectionCall
	}
	return healthCall
}
