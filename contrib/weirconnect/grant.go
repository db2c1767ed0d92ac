package weirconnect

import (
	"context"

	"github.com/weir/weir/engine"
	"github.com/weir/weir/internal/admit"
)

// ResultFrom returns the Result of the innermost Quota that granted the call whose context is ctx.
//
// It is the very Result that Quota settles and finishes, so what a handler does to it with
// Engine.Cancel or Settle is not done again. Do not copy it, nor use it from two goroutines
// or after the handler returns.
func ResultFrom(ctx context.Context) (*engine.Result, bool) {
	return admit.Connect.ResultFrom(ctx)
}

// ReportCost gives the true cost of the call whose context is ctx, to every Quota in front
// of its handler. The last report counts. One that comes after the handler has returned is
// charged at once, but cannot lower an earlier report.
//
// It returns false if no Quota took the report, as when cost is negative.
func ReportCost(ctx context.Context, cost int64) (heard bool) {
	return admit.Connect.ReportCost(ctx, cost)
}

// ReportNamedCost is ReportCost for one of a policy's named costs, also one that the
// request did not give. A Quota whose policy does not use the name ignores it.
func ReportNamedCost(ctx context.Context, name string, cost int64) (heard bool) {
	return admit.Connect.ReportNamedCost(ctx, name, cost)
}
