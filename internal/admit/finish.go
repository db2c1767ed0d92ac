package admit

import (
	"context"
	"time"

	"github.com/weir/weir/internal/stream"
)

// FinishContext returns the context to give Engine.Finish when a handler has ended. It tells
// an auto limit of a stream, and of a timeout.
//
// A client that has hung up counts as a timeout, since that is all that an HTTP server sees of one.
// Otherwise requests that leave a long queue at their clients' deadline would all take the same
// time, whatever the limit, and that looks like a service with no queue.
func FinishContext(ctx context.Context, isStream bool) context.Context {
	switch {
	case isStream:
		return stream.Mark(ctx)
	case ctx.Err() == nil:
		return ctx
	}
	late, cancel := context.WithDeadline(context.WithoutCancel(ctx), time.Time{})
	cancel() // it has ended already, with DeadlineExceeded
	return late
}
