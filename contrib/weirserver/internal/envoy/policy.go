package envoy

import (
	"context"
	"math"
	"slices"
	"strings"
	"time"

	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	commonv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/common/ratelimit/v3"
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

// PolicyServer serves an engine's own policy. Each descriptor is one engine.Request: its entries
// named tenant, subject, route and method are those, the others are labels, and hits_addend is the
// cost. The domain and limit overrides are ignored.
//
// Several descriptors are taken in order, and pass together or not at all: after a denial the
// earlier ones are cancelled, and the later ones only peeked at. A limit that two of them share
// is charged for both. In-flight slots are freed at once, as the protocol has no end of request.
//
// A descriptor's own hits_addend of 0 is a Probe. Any other may report what a response has cost
// already, and the protocol does not say so. So after a denial it goes to ChargeOwn.
// Negative hits go to RefundOwn.
type PolicyServer struct {
	rlsv3.UnimplementedRateLimitServiceServer
	// OnTake, if set, sees each Result of a Take before its slots are freed.
	OnTake func(engine.Result)
	engine *engine.Engine
}

// ForPolicy returns the PolicyServer of e.
func ForPolicy(e *engine.Engine) *PolicyServer { return &PolicyServer{engine: e} }

// report is a status with room for its parts.
type report struct {
	status descriptorStatus
	limit  limit
	reset  durationpb.Duration
}

// ShouldRateLimit decides a request. One that is an error has been charged nothing.
func (p *PolicyServer) ShouldRateLimit(ctx context.Context, req *request) (*response, error) {
	if req.GetDomain() == unreadable {
		return &response{OverallCode: codeOver}, nil
	}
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
	var denial verdict.Verdict
	var denied int // the first descriptor that is over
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
			denial, denied = v, i
			p.cancel(ctx, grants)
			grants = nil
		case i < len(req.Descriptors)-1:
			grants = append(grants, res)
		}
	}
	if a.OverallCode == codeOK {
		p.refund(ctx, req, a.Statuses)
		return &a.response, nil
	}
	// A refund must not give back a cost that was never charged.
	if p.recordReported(ctx, req) {
		p.refund(ctx, req, a.Statuses)
	}
	if isReported(req.Descriptors[denied]) {
		// The charge has made the wait longer.
		if _, v, err := p.decide(ctx, req, denied, false); err == nil && !v.Allowed() {
			denial = v
			a.Statuses[denied] = statusOf(&v)
		}
	}
	a.ResponseHeadersToAdd = denialHeaders(a.Statuses[denied], &denial)
	return &a.response, nil
}

// isReported reports whether d has a cost of its own, which may have been spent already.
func isReported(d *commonv3.RateLimitDescriptor) bool {
	return d.GetHitsAddend().GetValue() > 0 && !d.GetIsNegativeHits()
}

// recordReported charges the reported costs of a denied request. It returns whether that was all of its costs.
func (p *PolicyServer) recordReported(ctx context.Context, req *request) (complete bool) {
	complete = true
	for i, d := range req.Descriptors {
		if isReported(d) {
			r, ok := requestOf(req, i)
			// It fails only where a Take is denied too: for an unknown tenant, or with no room for a key.
			if !ok || p.engine.ChargeOwn(ctx, r) != nil {
				complete = false
			}
		} else if d.GetHitsAddend() == nil && !d.GetIsNegativeHits() {
			complete = false
		}
	}
	return complete
}

// refund carries out the descriptors with negative hits, and describes what they leave. Those always pass.
func (p *PolicyServer) refund(ctx context.Context, req *request, statuses []*descriptorStatus) {
	for i, d := range req.Descriptors {
		if !d.GetIsNegativeHits() {
			continue
		}
		r, ok := requestOf(req, i)
		if !ok {
			continue
		}
		if r.Cost > 0 {
			_ = p.engine.RefundOwn(ctx, r) // a charge that stays errs on the safe side
		}
		if res, err := p.engine.Probe(ctx, r); err == nil {
			v := admit.Verdict(&r, &res)
			statuses[i] = statusOf(&v)
			statuses[i].Code = codeOK
		}
	}
}

// requestOf returns the request of descriptor i, or false if one of its values is too long.
func requestOf(req *request, i int) (engine.Request, bool) {
	r := engine.Request{Cost: int64(min(hits(req, i), math.MaxInt64))}
	for _, e := range req.Descriptors[i].GetEntries() {
		switch key, value := e.GetKey(), e.GetValue(); {
		case key == "route":
			r.Route, _, _ = strings.Cut(value, "?") // Envoy's :path has the query
		case len(value) > maxValue:
			return r, false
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
	return r, true
}

// decide judges descriptor i, and charges it if take is set and it has a cost.
func (p *PolicyServer) decide(ctx context.Context, req *request, i int, take bool) (res engine.Result, v verdict.Verdict, err error) {
	r, ok := requestOf(req, i)
	switch {
	case !ok:
		// A client can send such a header, and by default Envoy lets a request through on an error.
		return res, verdict.Verdict{Reason: engine.TooCostly, RetryAfter: verdict.Never}, nil
	case req.Descriptors[i].GetIsNegativeHits():
		_, err = p.engine.Probe(ctx, r) // finds a bad request before anything is refunded
		return res, verdict.Verdict{Reason: engine.Granted}, err
	case r.Cost == 0:
		res, err = p.engine.Probe(ctx, r)
		return res, admit.Verdict(&r, &res), err
	case !take:
		res, err = p.engine.Peek(ctx, r)
		return res, admit.Verdict(&r, &res), err
	}
	res, err = p.engine.Take(ctx, r)
	if p.OnTake != nil {
		p.OnTake(res)
	}
	// The request has not run yet, so an auto limit gets no sample. A store that fails here tries again by itself.
	_ = p.engine.Finish(stream.Mark(ctx), &res)
	return res, admit.VerdictAfterCharge(ctx, p.engine, &r, &res), err
}

func (p *PolicyServer) cancel(ctx context.Context, grants []engine.Result) {
	for i := range grants {
		_ = p.engine.Cancel(ctx, &grants[i]) // a charge that stays errs on the safe side
	}
}

func statusOf(v *verdict.Verdict) *descriptorStatus {
	r := new(report)
	r.fill(v)
	return &r.status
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
	if reset == verdict.Never || v.Algorithm == "total" {
		return // its units never come back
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
