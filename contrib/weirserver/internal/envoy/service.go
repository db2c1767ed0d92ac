package envoy

import (
	"context"
	"math"
	"sync/atomic"

	rlsv3 "github.com/envoyproxy/go-control-plane/envoy/service/ratelimit/v3"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/weir/weir/engine"
)

// Service gives the answers of envoyproxy/ratelimit, and keeps its counters in an engine. Like
// that service, it charges each descriptor on its own, and also for a request that it denies.
type Service struct {
	rlsv3.UnimplementedRateLimitServiceServer
	engine  *engine.Engine
	options Options
	config  atomic.Pointer[Config]
	share   atomic.Int64 // of capacity in the latest outage
}

// New returns a Service on an engine made with Policy. If c is nil, calls fail until Files
// has applied a configuration.
func New(e *engine.Engine, c *Config, o Options) *Service {
	s := &Service{engine: e, options: o}
	s.config.Store(c)
	return s
}

// ShouldRateLimit decides a request. One that is an error has been charged nothing.
func (s *Service) ShouldRateLimit(ctx context.Context, req *request) (*response, error) {
	if req.GetDomain() == unreadable {
		if s.options.Shadow {
			return &response{OverallCode: codeOK}, nil
		}
		return &response{OverallCode: codeOver}, nil
	}
	counters, err := s.match(req)
	if err != nil {
		return nil, err
	}
	if s.options.StopWhenOver {
		s.spare(ctx, counters)
	}
	resp := &response{OverallCode: codeOK, Statuses: make([]*descriptorStatus, len(counters))}
	var denied, tightest *descriptorStatus
	var quotas, quotasOver int
	for i := range counters {
		c := &counters[i]
		st := s.status(ctx, c)
		resp.Statuses[i] = st
		quota := c.rule == nil && s.options.Quota || c.counts() && (s.options.Quota || c.rule.quota)
		// Negative hits always pass, so they must not stand for a quota that has room.
		if quota && !req.Descriptors[i].GetIsNegativeHits() {
			quotas++
		}
		if st.Code == codeOver && quota {
			quotasOver++
		} else if st.Code == codeOver {
			denied = st
		}
		if c.counts() && (tightest == nil || st.LimitRemaining < tightest.LimitRemaining) {
			tightest = st
		}
	}
	if !s.options.Shadow && (denied != nil || quotas > 0 && quotasOver == quotas) {
		resp.OverallCode = codeOver
	}
	if denied != nil {
		tightest = denied
	}
	if s.options.Headers && tightest != nil {
		resp.ResponseHeadersToAdd = s.options.headers(tightest)
	}
	if s.options.Metadata {
		// It fails only on text that is not UTF-8, which no decoder lets in, and the verdict must stand.
		resp.DynamicMetadata, _ = dynamicMetadata(req, counters, resp.Statuses)
	}
	return resp, nil
}

// match checks req, and returns a counter for each of its descriptors.
func (s *Service) match(req *request) ([]counter, error) {
	if req.GetDomain() == "" {
		return nil, status.Error(codes.Unknown, "rate limit domain must not be empty")
	}
	if err := checkSize(req); err != nil {
		return nil, err
	}
	config := s.config.Load()
	if config == nil {
		return nil, status.Error(codes.Unknown, "no rate limit configuration loaded")
	}
	counters := make([]counter, len(req.Descriptors))
	root := config.domains[req.Domain]
	if root == nil {
		return counters, nil
	}
	replaced := map[string]bool{}
	for i, d := range req.Descriptors {
		if u := d.GetLimit().GetUnit(); d.GetLimit() != nil && (u <= 0 || int(u) >= len(windows)) {
			return nil, status.Errorf(codes.InvalidArgument, "the limit of descriptor %d has no known unit", i+1)
		}
		if r, key := root.match(req.Domain, d); r != nil {
			counters[i] = counter{rule: r, key: key, cost: int64(min(hits(req, i), tooMany)), negative: d.GetIsNegativeHits()}
			for _, name := range r.replaces {
				replaced[name] = true
			}
		}
	}
	for i := range counters {
		if c := &counters[i]; c.counts() && replaced[c.rule.name] {
			c.rule = nil
		}
	}
	return counters, nil
}

// spare sets the cost of the counters that have room to 0, if any other has none. A shadow or
// quota rule is no cause, since the request may pass it, and would then pass the rest for free.
// Negative hits are spared too, since what they give back may not have been charged.
func (s *Service) spare(ctx context.Context, counters []counter) {
	var roomy []*counter
	denied := false
	for i := range counters {
		if c := &counters[i]; c.counts() {
			if left, _ := s.charge(ctx, c, 0); left >= c.cost || c.negative {
				roomy = append(roomy, c)
			} else if !c.rule.shadow && !c.rule.quota && !s.options.Quota {
				denied = true
				c.over = true
			}
		}
	}
	for i := 0; denied && i < len(roomy); i++ {
		roomy[i].cost = 0
	}
}

// status charges c, and describes it.
func (s *Service) status(ctx context.Context, c *counter) *descriptorStatus {
	st := &descriptorStatus{Code: codeOK}
	if !c.counts() {
		if c.rule != nil {
			st.LimitRemaining = math.MaxUint32
		}
		return st
	}
	cost := c.cost
	if c.negative {
		s.refund(ctx, c)
		cost = 0
	}
	left, reset := s.charge(ctx, c, cost)
	if c.over {
		left = -1
	}
	if left < 0 && !c.rule.shadow && !c.negative {
		st.Code = codeOver
	}
	st.CurrentLimit = &limit{Name: c.rule.name, RequestsPerUnit: c.rule.perUnit, Unit: c.rule.unit}
	st.LimitRemaining, st.DurationUntilReset = uint32(max(left, 0)), &durationpb.Duration{Seconds: seconds(reset)}
	return st
}
