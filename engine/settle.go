package engine

import (
	"context"
	"errors"
	"fmt"

	"github.com/weir/weir"
	"github.com/weir/weir/engine/internal/plan"
	"github.com/weir/weir/engine/internal/usage"
	"github.com/weir/weir/internal/stream"
)

// Settle corrects what *res was charged for its Cost to the actual cost, as
// weir.Limiter.Settle does: extra cost may leave a debt, and 0 refunds it all.
// It acts once on *res, and does nothing for a denial, a Peek or a Charge. It goes on when
// ctx is cancelled. A grant that e did not make, such as one decoded from JSON, is an
// error that matches weir.ErrInvalid.
func (e *Engine) Settle(ctx context.Context, res *Result, actual int64) error {
	if err := e.checkSettle(res, actual); err != nil {
		return err
	}
	return e.correct(ctx, &res.grant, plan.Weighted, actual)
}

// SettleCost is Settle for a named cost, also one that the request did not give. It acts once
// for each name. A name that the policy does not declare is ignored, unless it is nearly one that
// it does: that matches weir.ErrInvalid.
func (e *Engine) SettleCost(ctx context.Context, res *Result, name string, actual int64) error {
	if err := e.checkSettle(res, actual); err != nil {
		return err
	}
	part, err := res.grant.partOf(name)
	if err != nil {
		return fmt.Errorf("engine: %w: %w", err, weir.ErrInvalid)
	}
	return e.correct(ctx, &res.grant, part, actual)
}

// partOf returns the part of g that a named cost is, or 0.
func (g *grant) partOf(name string) (plan.Part, error) {
	switch d := g.detached; {
	case g.terms != nil:
		return g.terms.Plan.Names.Cost(name)
	case d == nil:
		return 0, nil
	case d.partOf(name) != 0:
		return d.partOf(name), nil
	default:
		_, err := d.who.Terms.Plan.Names.Cost(name)
		return 0, err
	}
}

// Finish frees the in-flight slots that *res holds. It acts once on *res and all its copies, and
// does nothing for a denial or a Peek. It goes on when ctx is cancelled. The slots of a Result
// that is dropped without it come back when that is garbage collected. The error handler hears
// of one such Result a minute.
//
// An auto limit learns from the time between Take and Finish, and counts a timeout if ctx has
// passed its deadline. It learns nothing from Cancel, or from a grant that was detached or dropped.
func (e *Engine) Finish(ctx context.Context, res *Result) error {
	if err := e.checkResult(res); err != nil {
		return err
	}
	return e.correctWith(ctx, &res.grant, plan.Slots, 0, res.grant.sample(ctx))
}

// sample returns what finishing g with ctx tells an auto limit.
func (g *grant) sample(ctx context.Context) usage.Sample {
	switch {
	case g.terms == nil || !g.terms.Plan.Guarded || stream.Is(ctx):
		return usage.NoSample
	case errors.Is(ctx.Err(), context.DeadlineExceeded):
		return usage.TimedOut
	}
	return usage.InTime
}

// Cancel undoes a grant: it refunds every limit, weighted or not, as Settle refunds, and frees
// the slots. A cost that has been settled stays so. Nothing acts on *res afterwards.
func (e *Engine) Cancel(ctx context.Context, res *Result) error {
	if err := e.checkResult(res); err != nil {
		return err
	}
	return errors.Join(e.correct(ctx, &res.grant, ^plan.Slots, 0), e.correct(ctx, &res.grant, plan.Slots, 0))
}

func (e *Engine) checkSettle(res *Result, actual int64) error {
	err := e.checkResult(res)
	if err == nil && actual < 0 {
		return fmt.Errorf("engine: the actual cost is %d: %w", actual, weir.ErrInvalid)
	}
	return err
}

func (e *Engine) checkResult(res *Result) error {
	switch {
	case res == nil:
		return fmt.Errorf("engine: the Result is nil: %w", weir.ErrInvalid)
	case res.grant.engine != e && (res.Allowed || res.grant.engine != nil):
		return fmt.Errorf("engine: the Result is from another Engine, or was rebuilt from its fields: %w", weir.ErrInvalid)
	}
	return nil
}

// correct makes actual the charge of those of parts that are open, which are Slots alone or not at all.
func (e *Engine) correct(ctx context.Context, g *grant, parts plan.Part, actual int64) error {
	return e.correctWith(ctx, g, parts, actual, usage.NoSample)
}

// correctWith is correct, with a sample for the auto limits.
func (e *Engine) correctWith(ctx context.Context, g *grant, parts plan.Part, actual int64, sample usage.Sample) error {
	if g.detached != nil {
		return e.settleDetached(ctx, g.detached, parts, actual)
	}
	asked := corrected
	if parts == plan.Slots {
		asked |= finished
	}
	parts &= g.open &^ (corrected | finished)
	g.open = g.open&^parts | asked
	if parts == 0 || parts == plan.Slots && g.ticket != nil && !g.returnTicket() {
		return nil
	}
	op := usage.Settle
	if parts == plan.Slots {
		op = usage.Finish
	}
	var c usage.Call
	c.Terms = g.terms
	c.Now = g.at
	c.Stamp = g.stamp
	c.Sample = sample
	_ = e.prepare(&c, op, &g.request) // it has passed once
	defer c.End()
	checks := c.Checks()
	for i := range checks {
		k := &checks[i]
		k.Receipt = g.receipt(i)
		k.Purpose = usage.Spend
		k.Cost = 0
		if k.Part()&parts != 0 && k.Mark != uncharged {
			k.Cost = actual - k.CostOf(g.request.Cost, &c.Extras)
		}
	}
	c.DropFree()
	return e.run(ctx, &c)
}
