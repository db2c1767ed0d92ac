package admit

import (
	"context"
	"math"
	"time"

	"github.com/weir/weir/internal/reason"
	"github.com/weir/weir/internal/sleep"
	"github.com/weir/weir/internal/verdict"
)

// The status codes of a refusal, which gRPC and connect number alike.
const (
	resourceExhausted = 8
	unavailable       = 14
)

// RPCStatus returns the code and the message of a denial.
func RPCStatus(v *verdict.Verdict) (code uint32, message string) {
	if v.Reason == reason.Overloaded {
		return unavailable, "the server is overloaded"
	}
	if v.ServersFault() {
		return unavailable, "the rate limiter is unavailable"
	}
	return resourceExhausted, "rate limit exceeded"
}

// Pushback returns a denial's grpc-retry-pushback-ms: the wait, or -1 for "do not retry".
// A client told to wait past its deadline would report that in place of the refusal.
func Pushback(ctx context.Context, v *verdict.Verdict) int64 {
	ms := verdict.RoundUp(v.RetryAfter, time.Millisecond)
	if ms > math.MaxInt32 || ms >= sleep.Left(ctx).Milliseconds() {
		return -1
	}
	return ms
}
