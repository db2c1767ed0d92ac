// Package envoy answers Envoy's rate limit protocol from an engine: for a weir policy with
// ForPolicy, and for the configuration of envoyproxy/ratelimit with a Service.
package envoy

import (
	"strconv"
	"time"

	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	rlsv3 "github.com/envoyproxy/go-control-plane/envoy/service/ratelimit/v3"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/weir/weir/internal/verdict"
)

type (
	request          = rlsv3.RateLimitRequest
	response         = rlsv3.RateLimitResponse
	descriptorStatus = rlsv3.RateLimitResponse_DescriptorStatus
	limit            = rlsv3.RateLimitResponse_RateLimit
	unit             = rlsv3.RateLimitResponse_RateLimit_Unit
)

const (
	codeOK   = rlsv3.RateLimitResponse_OK
	codeOver = rlsv3.RateLimitResponse_OVER_LIMIT

	maxDescriptors = 256 // in a request
	maxEntries     = 64  // in a descriptor

	day = 24 * time.Hour
)

// windows holds the length of each unit, and 0 for UNKNOWN.
var windows = [...]time.Duration{
	rlsv3.RateLimitResponse_RateLimit_SECOND: time.Second,
	rlsv3.RateLimitResponse_RateLimit_MINUTE: time.Minute,
	rlsv3.RateLimitResponse_RateLimit_HOUR:   time.Hour,
	rlsv3.RateLimitResponse_RateLimit_DAY:    day,
	rlsv3.RateLimitResponse_RateLimit_WEEK:   7 * day,
	rlsv3.RateLimitResponse_RateLimit_MONTH:  30 * day,
	rlsv3.RateLimitResponse_RateLimit_YEAR:   365 * day,
}

// checkSize bounds the work that one request can ask for.
func checkSize(req *request) error {
	if n := len(req.GetDescriptors()); n == 0 {
		return status.Error(codes.Unknown, "rate limit descriptor list must not be empty")
	} else if n > maxDescriptors {
		return status.Errorf(codes.InvalidArgument, "the request has %d descriptors, and the most is %d", n, maxDescriptors)
	}
	for i, d := range req.GetDescriptors() {
		if n := len(d.GetEntries()); n > maxEntries {
			return status.Errorf(codes.InvalidArgument, "descriptor %d has %d entries, and the most is %d", i+1, n, maxEntries)
		}
	}
	return nil
}

// hits returns the cost of descriptor i, which is 0 only if the descriptor itself says so.
func hits(req *request, i int) uint64 {
	if own := req.Descriptors[i].GetHitsAddend(); own != nil {
		return own.GetValue()
	}
	return uint64(max(req.GetHitsAddend(), 1))
}

// seconds rounds up, so that a client never comes back early.
func seconds(d time.Duration) int64 { return verdict.RoundUp(d, time.Second) }

func header(name string, n int64) *corev3.HeaderValue {
	return &corev3.HeaderValue{Key: name, Value: strconv.FormatInt(n, 10)}
}
