package weirconnect

import (
	"context"
	"errors"
	"strconv"

	"connectrpc.com/connect"
	"google.golang.org/genproto/googleapis/rpc/errdetails"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/weir/weir/internal/admit"
	"github.com/weir/weir/internal/verdict"
)

// refusal returns the error for a denial. The limit's name goes only into a detail, which
// is binary, and so cannot break the metadata.
func refusal(ctx context.Context, v *verdict.Verdict) error {
	code, message := admit.RPCStatus(v)
	err := connect.NewError(connect.Code(code), errors.New(message))
	if !v.ServersFault() {
		addDetail(err, &errdetails.QuotaFailure{
			Violations: []*errdetails.QuotaFailure_Violation{{Subject: v.Name, Description: message}},
		})
	}
	if seconds, ok := v.RetrySeconds(); ok {
		addDetail(err, &errdetails.RetryInfo{RetryDelay: durationpb.New(v.RetryAfter)})
		err.Meta().Set("Retry-After", strconv.FormatInt(seconds, 10))
	}
	err.Meta().Set("Grpc-Retry-Pushback-Ms", strconv.FormatInt(admit.Pushback(ctx, v), 10))
	return err
}

func addDetail(to *connect.Error, m proto.Message) {
	// Only invalid UTF-8 could fail, and the engine accepts no such name.
	if detail, err := connect.NewErrorDetail(m); err == nil {
		to.AddDetail(detail)
	}
}
