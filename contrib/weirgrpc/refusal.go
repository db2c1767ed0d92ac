package weirgrpc

import (
	"context"
	"strconv"
	"time"

	"google.golang.org/genproto/googleapis/rpc/errdetails"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/protoadapt"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/weir/weir/internal/admit"
	"github.com/weir/weir/internal/verdict"
)

// refusal returns the error for a denial. The limit's name goes only into a
// detail, which is binary, and so cannot break the metadata.
func refusal(v *verdict.Verdict) error {
	code, message := admit.RPCStatus(v)
	var details []protoadapt.MessageV1
	if !v.ServersFault() {
		details = append(details, &errdetails.QuotaFailure{
			Violations: []*errdetails.QuotaFailure_Violation{{Subject: v.Name, Description: message}},
		})
	}
	if v.RetryAfter != verdict.Never {
		details = append(details, &errdetails.RetryInfo{RetryDelay: durationpb.New(v.RetryAfter)})
	}
	st, err := status.New(codes.Code(code), message).WithDetails(details...)
	if err != nil {
		return status.Errorf(codes.Code(code), "%s: %v", message, err)
	}
	return st.Err()
}

func trailers(ctx context.Context, v *verdict.Verdict) metadata.MD {
	md := metadata.MD{}
	set := func(key string, n int64) { md[key] = []string{strconv.FormatInt(n, 10)} }
	if v.HasQuota() {
		set("x-ratelimit-limit", v.Quota)
		set("x-ratelimit-remaining", v.Available)
		if reset := v.Reset(); reset != verdict.Never {
			set("x-ratelimit-reset", verdict.RoundUp(reset, time.Second))
		}
	}
	if !v.Allowed() {
		set("grpc-retry-pushback-ms", admit.Pushback(ctx, v))
	}
	return md
}
