package engine

import (
	"context"
	"fmt"

	"github.com/weir/weir"
	"github.com/weir/weir/engine/internal/usage"
	"github.com/weir/weir/internal/state"
)

var (
	errNotOnce     = fmt.Errorf("engine: only Charge and Credit act once for an id: leave WithID out: %w", weir.ErrInvalid)
	errNoRoomForID = fmt.Errorf("engine: there is no room for a new id: %w: raise WithMaxKeys or WithMaxMemory", weir.ErrTableFull)
)

// runOnce is run for a call that may have an id. A store keeps the ids itself.
func (e *Engine) runOnce(ctx context.Context, c *usage.Call) error {
	if c.ID() == "" || e.remote != nil || len(c.Checks()) == 0 {
		return e.run(ctx, c)
	}
	status := e.grants.ids.Once(e.records, c, func() bool {
		if c.Op == usage.Credit {
			e.applyAdjustment(c)
		} else {
			e.records.Apply(c)
		}
		return !refused(c)
	})
	switch status {
	case state.Granted:
		e.observe(ctx, c)
	case state.Full:
		return errNoRoomForID
	default:
		c.Replace(nil, usage.Spend, 0) // a repeat has no limits to tell of
		c.Allowed = true
	}
	return nil
}
