package weirgrpc

import (
	"math"
	"strconv"
	"time"

	"google.golang.org/genproto/googleapis/rpc/errdetails"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/protoadapt"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/weir/weir"
	"github.com/weir/weir/engine"
)

// exhausted returns the error for a denial. The limit's name goes only into a
// detail, which is binary, and so cannot break the metadata.
func exhausted(res engine.Result) error {
	details := []protoadapt.MessageV1{&errdetails.QuotaFailure{
		Violations: []*errdetails.QuotaFailure_Violation{{Subject: res.Name, Description: "rate limit exceeded"}},
	}}
	if res.RetryAfter != weir.Never {
		details = append(details, &errdetails.RetryInfo{RetryDelay: durationpb.New(res.RetryAfter)})
	}
	st, err := status.New(codes.ResourceExhausted, "rate limit exceeded").WithDetails(details...)
	if err != nil {
		return status.Errorf(codes.ResourceExhausted, "rate limit exceeded: %v", err)
	}
	return st.Err()
}

// roundUp counts d in units, or clients would come back early.
func roundUp(d, unit time.Duration) int64 { return int64(d/unit + min(d%unit, 1)) }

func trailers(res engine.Result) metadata.MD {
	md := metadata.MD{}
	set := func(key string, n int64) { md[key] = []string{strconv.FormatInt(n, 10)} }
	if res.Name != "" {
		set("x-ratelimit-limit", res.Quota)
		set("x-ratelimit-remaining", res.Remaining)
		if res.ResetAfter != weir.Never {
			set("x-ratelimit-reset", roundUp(res.ResetAfter, time.Second))
		}
	}
	switch {
	case res.Allowed:
	case res.RetryAfter == weir.Never:
		set("grpc-retry-pushback-ms", -1) // do not retry
	default:
		set("grpc-retry-pushback-ms", min(roundUp(res.RetryAfter, time.Millisecond), math.MaxInt32))
	}
	return md
}
