package engine

import (
	"context"

	"github.com/weir/weir/engine/internal/plan"
	"github.com/weir/weir/engine/internal/usage"
	"github.com/weir/weir/internal/state"
)

// observeLockout starts k's lockout if a Take has found its limit out of units, and lifts it if
// units have come back.
//
// One side starts and then looks for room, and the other makes room and then lifts. So however
// they race, a lockout does not outlast the charge that caused it.
func (e *Engine) observeLockout(ctx context.Context, c *usage.Call, k *usage.Check) {
	if k.Returned && c.Op != usage.Finish {
		e.liftLockout(ctx, c, k.Lock)
	}
	if c.Op != usage.Take || c.Waiting || c.Unsure || k.LockedFor > 0 || !outOfUnits(k) {
		return
	}
	// Starting a timer that runs already does nothing, so no lockout is ever extended.
	timer, ok := e.aside(ctx, &c.Caller, usage.Take, k.Lock, k.Lock.Meter.Limit.Burst)
	if !ok || timer.Out.Status == state.Full {
		return
	}
	k.LockedFor = timer.ResetAfter(e.clock.Exact())
	again, ok := e.aside(ctx, &c.Caller, usage.Peek, k.Step, k.Cost)
	// Room that has come before it was due is a refund's.
	if ok && again.Passed() && e.clock.Exact()-c.Now < k.Out.RetryAfter {
		e.liftLockout(ctx, c, k.Lock)
		k.LockedFor = 0
	}
}

func (e *Engine) liftLockout(ctx context.Context, c *usage.Call, lock *plan.Step) {
	e.aside(ctx, &c.Caller, usage.Reset, lock, 0)
}

// outOfUnits reports whether k's limit has denied a cost that it will have room for again.
func outOfUnits(k *usage.Check) bool {
	limit := &k.Judge().Limit
	return (k.Out.Status == state.Limited || k.Out.Status == state.Overflow) && limit.N > 0 && k.Cost <= limit.Quota()
}
