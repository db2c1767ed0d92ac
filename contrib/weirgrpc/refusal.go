package weirgrpc

import (
	"context"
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

// refusal returns the error for a denial. The limit's name goes only into a
// detail, which is binary, and so cannot break the metadata.
func refusal(res *engine.Result) error {
	code, message := codes.ResourceExhausted, "rate limit exceeded"
	var details []protoadapt.MessageV1
	if res.StoreErr != nil && res.Name == "" {
		code, message = codes.Unavailable, "the rate limiter is unavailable"
	} else {
		details = append(details, &errdetails.QuotaFailure{
			Violations: []*errdetails.QuotaFailure_Violation{{Subject: res.Name, Description: message}},
		})
	}
	if res.RetryAfter != weir.Never {
		details = append(details, &errdetails.RetryInfo{RetryDelay: durationpb.New(res.RetryAfter)})
	}
	st, err := status.New(code, message).WithDetails(details...)
	if err != nil {
		return status.Errorf(code, "%s: %v", message, err)
	}
	return st.Err()
}

// roundUp counts d in units, or clients would come back early.
func roundUp(d, unit time.Duration) int64 { return int64(d/unit + min(d%unit, 1)) }

func (s *standing) trailers(ctx context.Context) metadata.MD {
	md := metadata.MD{}
	set := func(key string, n int64) { md[key] = []string{strconv.FormatInt(n, 10)} }
	if s.named {
		set("x-ratelimit-limit", s.quota)
		set("x-ratelimit-remaining", s.remaining)
		if s.resetAfter != weir.Never {
			set("x-ratelimit-reset", roundUp(s.resetAfter, time.Second))
		}
	}
	if !s.allowed {
		set("grpc-retry-pushback-ms", pushback(ctx, s.retryAfter))
	}
	return md
}

// pushback returns the wait in milliseconds, or -1 for "do not retry". A client told
// to wait past its deadline would report DeadlineExceeded in place of the refusal.
func pushback(ctx context.Context, wait time.Duration) int64 {
	ms := roundUp(wait, time.Millisecond)
	if deadline, ok := ctx.Deadline(); ms > math.MaxInt32 || ok && ms >= time.Until(deadline).Milliseconds() {
		return -1
	}
	return ms
}
