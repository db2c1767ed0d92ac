package weirconnect

import (
	"context"
	"errors"
	"math"
	"strconv"
	"time"

	"connectrpc.com/connect"
	"google.golang.org/genproto/googleapis/rpc/errdetails"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/weir/weir"
	"github.com/weir/weir/engine"
)

func invalid() error {
	return connect.NewError(connect.CodeInvalidArgument,
		errors.New("the rate-limit key or a label is over 4096 bytes, a cost is negative, or there are too many labels or costs"))
}

// refusal returns the error for a denial. The limit's name goes only into a detail, which
// is binary, and so cannot break the metadata.
func refusal(ctx context.Context, res *engine.Result) error {
	var err *connect.Error
	if res.StoreErr != nil && res.Name == "" {
		err = connect.NewError(connect.CodeUnavailable, errors.New("the rate limiter is unavailable"))
	} else {
		err = connect.NewError(connect.CodeResourceExhausted, errors.New("rate limit exceeded"))
		addDetail(err, &errdetails.QuotaFailure{
			Violations: []*errdetails.QuotaFailure_Violation{{Subject: res.Name, Description: err.Message()}},
		})
	}
	if res.RetryAfter != weir.Never {
		addDetail(err, &errdetails.RetryInfo{RetryDelay: durationpb.New(res.RetryAfter)})
		err.Meta().Set("Retry-After", strconv.FormatInt(max(roundUp(res.RetryAfter, time.Second), 1), 10))
	}
	err.Meta().Set("Grpc-Retry-Pushback-Ms", strconv.FormatInt(pushback(ctx, res.RetryAfter), 10))
	return err
}

func addDetail(to *connect.Error, m proto.Message) {
	// Only invalid UTF-8 could fail, and the engine accepts no such name.
	if detail, err := connect.NewErrorDetail(m); err == nil {
		to.AddDetail(detail)
	}
}

// roundUp counts d in units, or clients would come back early.
func roundUp(d, unit time.Duration) int64 { return int64(d/unit + min(d%unit, 1)) }

// pushback returns the wait in milliseconds, or -1 for "do not retry". A client told
// to wait past its deadline would report that in place of the refusal.
func pushback(ctx context.Context, wait time.Duration) int64 {
	ms := roundUp(wait, time.Millisecond)
	if deadline, ok := ctx.Deadline(); ms > math.MaxInt32 || ok && ms >= time.Until(deadline).Milliseconds() {
		return -1
	}
	return ms
}
