package envoy

import (
	"context"
	"math"
	"slices"
	"strings"
	"time"

	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	rlsv3 "github.com/envoyproxy/go-control-plane/envoy/service/ratelimit/v3"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/weir/weir/engine"
	"github.com/weir/weir/internal/admit"
	"github.com/weir/weir/internal/stream"
	"github.com/weir/weir/internal/verdict"
)

// maxValue is the engine's bound on a tenant, a subject or a label.
const maxValue = 4096

// ForPolicy serves e's own policy. Each descriptor is one engine.Request: its entries named
// tenant, subject, route and method are those, the others are labels, and hits_addend is the
// cost. A descriptor's own hits_addend of 0 is a Peek. The domain and limit overrides are ignored.
//
// Several descriptors are taken in order, and pass together or not at all: after a denial the
// earlier ones are cancelled, and the later ones only peeked at. A limit that two of them share
// is charged for both. In-flight slots are freed at once, as the protocol has no end of request.
func ForPolicy(e *engine.Engine) rlsv3.RateLimitServiceServer { return &policyServer{engine: e} }

type policyServer struct {
	rlsv3.UnimplementedRateLimitServiceServer
	engine *engine.Engine
}

// report is a status with room for its parts.
type report struct {
	status descriptorStatus
	limit  limit
	reset  durationpb.Duration
}

func (p *policyServer) ShouldRateLimit(ctx context.Context, req *request) (*response, error) {
	if err := checkSize(req); err != nil {
		return nil, err
	}
	// The usual answer, to one descriptor, is one allocation.
	a := new(struct {
		response
		statuses [1]*descriptorStatus
		first    report
	})
	a.OverallCode, a.Statuses = codeOK, a.statuses[:0]
	var grants []engine.Result
	for i := range req.Descriptors {
		res, v, err := p.decide(ctx, req, i, a.OverallCode == codeOK)
		if err != nil {
			p.cancel(ctx, grants)
			return nil, status.Errorf(codes.InvalidArgument, "descriptor %d: %v", i+1, err)
		}
		r := &a.first
		if i > 0 {
			r = new(report)
		}
		r.fill(&v)
		a.Statuses = append(a.Statuses, &r.status)
		switch {
		case a.OverallCode == codeOver:
		case !v.Allowed():
			// Also if the server is at fault: by default, Envoy lets a request through on an error.
			a.OverallCode = codeOver
			a.ResponseHeadersToAdd = denialHeaders(&r.status, &v)
			p.cancel(ctx, grants)
			grants = nil
		case i < len(req.Descriptors)-1:
			grants = append(grants, res)
		}
	}
	return &a.response, nil
}

// decide judges descriptor i, and charges it if take is set and it has a cost.
func (p *policyServer) decide(ctx context.Context, req *request, i int, take bool) (res engine.Result, v verdict.Verdict, err error) {
	d := req.Descriptors[i]
	if d.GetIsNegativeHits() {
		return res, v, errNegative
	}
	r := engine.Request{Cost: int64(min(hits(req, i), math.MaxInt64))}
	for _, e := range d.GetEntries() {
		switch key, value := e.GetKey(), e.GetValue(); {
		case key == "route":
			r.Route, _, _ = strings.Cut(value, "?") // Envoy's :path has the query
		case len(value) > maxValue:
			// A client can send such a header, and by default Envoy lets a request through on an error.
			return res, verdict.Verdict{Reason: engine.TooCostly, RetryAfter: verdict.Never}, nil
		case key == "tenant":
			r.Tenant = value
		case key == "subject":
			r.Subject = value
		case key == "method":
			r.Method = value
		default:
			r = r.With(key, value)
		}
	}
	if !take || r.Cost == 0 {
		res, err = p.engine.Peek(ctx, r)
		return res, admit.Verdict(&r, &res), err
	}
	res, err = p.engine.Take(ctx, r)
	// The request has not run yet, so an auto limit gets no sample. A store that fails here tries again by itself.
	_ = p.engine.Finish(stream.Mark(ctx), &res)
	return res, admit.VerdictAfterCharge(ctx, p.engine, &r, &res), err
}

func (p *policyServer) cancel(ctx context.Context, grants []engine.Result) {
	for i := range grants {
		_ = p.engine.Cancel(ctx, &grants[i]) // a charge that stays errs on the safe side
	}
}

func (r *report) fill(v *verdict.Verdict) {
	r.status.Code = codeOver
	if v.Allowed() {
		r.status.Code = codeOK
	}
	if !v.HasQuota() {
		return
	}
	r.limit.Name = v.Name
	r.limit.RequestsPerUnit = clamp(v.Quota)
	r.limit.Unit = unitOf(v.Window)
	r.status.CurrentLimit = &r.limit
	r.status.LimitRemaining = clamp(v.Available)

	reset := v.Reset()
	if reset == verdict.Never {
		reset = v.ResetAfter
	}
	r.reset.Seconds = seconds(reset)
	r.status.DurationUntilReset = &r.reset
}

// denialHeaders are not sent with a grant, whose status Envoy can turn into headers itself.
func denialHeaders(st *descriptorStatus, v *verdict.Verdict) (h []*corev3.HeaderValue) {
	if st.CurrentLimit != nil {
		h = new(Options).headers(st)
	}
	if wait, ok := v.RetrySeconds(); ok {
		h = append(h, header("Retry-After", wait))
	}
	return h
}

func clamp(n int64) uint32 { return uint32(min(max(n, 0), math.MaxUint32)) }

// unitOf returns UNKNOWN for a window that is no unit. A calendar's periods vary in length,
// and by an hour when the clocks change.
func unitOf(window time.Duration) unit {
	if days := window.Round(day); days > 0 && (window-days).Abs() <= time.Hour {
		window = days
		if days >= 28*day && days <= 31*day {
			return rlsv3.RateLimitResponse_RateLimit_MONTH
		}
	}
	return unit(max(slices.Index(windows[:], window), 0))
}
