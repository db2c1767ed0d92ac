package main

import (
	"context"
	"time"

	rlsv3 "github.com/envoyproxy/go-control-plane/envoy/service/ratelimit/v3"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/health/grpc_health_v1"
	"google.golang.org/grpc/keepalive"
	"google.golang.org/grpc/peer"
	"google.golang.org/grpc/reflection"
	"google.golang.org/grpc/status"
	"google.golang.org/grpc/tap"
)

const (
	maxMessageBytes = 1 << 20
	maxStreams      = 1024 // on one connection
	// A worker keeps its grown stack from call to call. When all are busy, a call gets a new goroutine.
	streamWorkers = 64
	// The windows are fixed: a window that grows would let a client send more than is being read.
	streamWindow     = 64 << 10
	connectionWindow = 1 << 20
	maxMetadataBytes = 16 << 10
	maxMetadataKeys  = 64
)

// newGRPCServer returns a server for a gate with gRPC meters.
func (s *server) newGRPCServer() *grpc.Server {
	opts := []grpc.ServerOption{
		grpc.MaxRecvMsgSize(maxMessageBytes),
		grpc.MaxConcurrentStreams(maxStreams),
		grpc.NumStreamWorkers(streamWorkers),
		grpc.MaxHeaderListSize(maxMetadataBytes),
		grpc.StaticStreamWindowSize(streamWindow),
		grpc.StaticConnWindowSize(connectionWindow),
		grpc.ReadBufferSize(16 << 10),
		grpc.StreamInterceptor(meterStream),
		grpc.ConnectionTimeout(s.readTimeout),
		grpc.KeepaliveParams(keepalive.ServerParameters{MaxConnectionIdle: idleTimeout, Time: time.Minute}),
		// By default, a proxy that pings more often than every five minutes is cut off.
		grpc.KeepaliveEnforcementPolicy(keepalive.EnforcementPolicy{MinTime: time.Second, PermitWithoutStream: true}),
		grpc.InTapHandle(s.admit),
	}
	if s.tls != nil {
		opts = append(opts, grpc.Creds(credentials.NewTLS(s.tls)))
	}
	g := meteredServer{grpc.NewServer(opts...)}
	rlsv3.RegisterRateLimitServiceServer(g, s.backend.envoy)
	// "ratelimit" is the name that envoyproxy/ratelimit's probes ask for.
	for _, name := range []string{"ratelimit", rlsv3.RateLimitService_ServiceDesc.ServiceName} {
		s.health.SetServingStatus(name, grpc_health_v1.HealthCheckResponse_SERVING)
	}
	grpc_health_v1.RegisterHealthServer(g, s.health)
	reflection.Register(g)
	return g.Server
}

// admit runs before a call's message is read, which an interceptor does not.
func (s *server) admit(ctx context.Context, call *tap.Info) (context.Context, error) {
	kind := kindOf(call.FullMethodName)
	p, _ := peer.FromContext(ctx)
	if kind == decisionCall && s.grpc.exposed && !isTrusted(s.api.Trusted, p.Addr.String()) {
		return nil, status.Error(codes.PermissionDenied, untrustedPeer)
	}
	if len(call.Header) > maxMetadataKeys {
		return nil, status.Errorf(codes.ResourceExhausted, "a call may have %d metadata keys", maxMetadataKeys)
	}
	// No service reads the metadata, and the call would keep it alive.
	clear(call.Header)
	ctx, cancel := s.callContext(ctx, kind)
	ctx, err := openCall(ctx, cancel, p.LocalAddr.(connAddr).conn, kind)
	if err != nil {
		cancel()
	}
	return ctx, err
}

// callContext ends a decision whose message never comes. Envoy's own deadline saves the timer.
func (s *server) callContext(ctx context.Context, kind callKind) (context.Context, context.CancelFunc) {
	deadline, ok := ctx.Deadline()
	if kind != decisionCall || ok && time.Until(deadline) <= s.readTimeout {
		return context.WithCancel(ctx)
	}
	return context.WithTimeout(ctx, s.readTimeout)
}
