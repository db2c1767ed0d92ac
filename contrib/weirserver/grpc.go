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
)

func (s *server) newGRPCServer() *grpc.Server {
	opts := []grpc.ServerOption{
		grpc.MaxRecvMsgSize(maxMessageBytes),
		grpc.MaxConcurrentStreams(maxStreams),
		grpc.NumStreamWorkers(streamWorkers),
		grpc.MaxHeaderListSize(maxHeaderBytes),
		grpc.ConnectionTimeout(s.readTimeout),
		grpc.KeepaliveParams(keepalive.ServerParameters{MaxConnectionIdle: idleTimeout, Time: time.Minute}),
		// By default, a proxy that pings more often than every five minutes is cut off.
		grpc.KeepaliveEnforcementPolicy(keepalive.EnforcementPolicy{MinTime: time.Second, PermitWithoutStream: true}),
		grpc.InTapHandle(s.admit),
	}
	if s.tls != nil {
		opts = append(opts, grpc.Creds(credentials.NewTLS(s.tls)))
	}
	g := grpc.NewServer(opts...)
	rlsv3.RegisterRateLimitServiceServer(g, s.backend.envoy)
	// "ratelimit" is the name that envoyproxy/ratelimit's probes ask for.
	for _, name := range []string{"ratelimit", rlsv3.RateLimitService_ServiceDesc.ServiceName} {
		s.health.SetServingStatus(name, grpc_health_v1.HealthCheckResponse_SERVING)
	}
	grpc_health_v1.RegisterHealthServer(g, s.health)
	reflection.Register(g)
	return g
}

// admit runs before a call's message is read, which an interceptor does not.
func (s *server) admit(ctx context.Context, call *tap.Info) (context.Context, error) {
	if call.FullMethodName != rlsv3.RateLimitService_ShouldRateLimit_FullMethodName {
		return ctx, nil
	}
	if s.grpc.exposed {
		if p, ok := peer.FromContext(ctx); !ok || !isTrusted(s.api.Trusted, p.Addr.String()) {
			return nil, status.Error(codes.PermissionDenied, untrustedPeer)
		}
	}
	// A call whose message never comes must end. Envoy's own deadline saves the timer.
	if deadline, ok := ctx.Deadline(); ok && time.Until(deadline) <= s.readTimeout {
		return ctx, nil
	}
	ctx, cancel := context.WithTimeout(ctx, s.readTimeout)
	_ = cancel // The end of the call cancels the parent.
	return ctx, nil
}
