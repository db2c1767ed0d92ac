package engine

import (
	"context"
	"errors"
	"slices"

	"github.com/weir/weir/engine/internal/plan"
)

// Conclude ends a grant: the costs that have not been settled stand as they are, and it is finished
// as by Finish. Nothing acts on *res afterwards, and Attach no longer finds a grant that was detached.
func (e *Engine) Conclude(ctx context.Context, res *Result) error {
	if err := e.checkResult(res); err != nil {
		return err
	}
	var err error
	if d := res.grant.detached; d != nil {
		d.mu.Lock()
		charges := slices.Clone(d.charges)
		d.mu.Unlock()
		for _, ch := range charges {
			if ch.part&(plan.Slots|plan.Unweighted) == 0 {
				err = errors.Join(err, e.settleDetached(ctx, d, ch.part, ch.cost))
			}
		}
	}
	err = errors.Join(err, e.Finish(ctx, res))
	res.grant = grant{engine: e}
	return err
}
