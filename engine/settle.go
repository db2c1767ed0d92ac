package engine

import (
	"context"
	"fmt"
	"math/bits"

	"github.com/weir/weir"
	"github.com/weir/weir/engine/internal/plan"
	"github.com/weir/weir/engine/internal/usage"
	"github.com/weir/weir/internal/state"
)

// Settle corrects what *res was charged on its weighted limits to the actual cost,
// as weir.Limiter.Settle does: extra cost may leave a debt, and 0 refunds it all.
// It acts once on *res, and does nothing for a denial or a Peek. It goes on when
// ctx is cancelled. A grant that e did not make, such as one decoded from JSON, is an
// error that matches weir.ErrInvalid.
func (e *Engine) Settle(ctx context.Context, res *Result, actual int64) error {
	if err := e.checkResult(res); err != nil {
		return err
	}
	if actual < 0 {
		return fmt.Errorf("engine: the actual cost is %d: %w", actual, weir.ErrInvalid)
	}
	g := &res.grant
	which := g.unsettled
	if g.unsettled = 0; which == 0 || actual == max(g.request.Cost, 1) {
		return nil
	}
	return e.correct(ctx, g, OpSettle, which, actual-max(g.request.Cost, 1))
}

// Finish frees the in-flight slots that *res holds. It acts once on *res, and does
// nothing for a denial or a Peek. It goes on when ctx is cancelled.
func (e *Engine) Finish(ctx context.Context, res *Result) error {
	if err := e.checkResult(res); err != nil {
		return err
	}
	g := &res.grant
	which := g.unfinished
	if g.unfinished = 0; which == 0 {
		return nil
	}
	return e.correct(ctx, g, OpFinish, which, 0)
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

// correct settles or finishes the checks of g that have a bit in which.
func (e *Engine) correct(ctx context.Context, g *grant, op Op, which uint32, extra int64) error {
	var room [plan.MaxChecks]*plan.Limit
	r := &g.request
	who := usage.Caller{Tenant: r.Tenant, Subject: r.Subject, Terms: g.terms}
	var call *Call
	if g.call != nil {
		// Sending a limit that has since changed would put the old rate back.
		call, who.Terms = e.newCall(op, &who, bits.OnesCount32(which)), e.records.Terms(r.Tenant)
	}
	limits := g.terms.Plan.Select(r.Route, room[:0])
	for i, l := range limits {
		if which&(1<<i) == 0 {
			continue
		}
		c := usage.Check{Limit: l, Column: g.terms.Column(l.Index), Cost: extra}
		if op == OpFinish {
			c.Cost = l.CostOf(r.Cost)
		}
		switch {
		case call != nil:
			column, _ := who.Terms.Current(c.Column)
			sent := storeCheck(l, column, c.Cost)
			sent.Receipt = g.call.Checks[i].Receipt
			call.Checks = append(call.Checks, sent)
		case op == OpFinish:
			c.Cost = -c.Cost
			e.records.Correct(&who, &c, state.Receipt{Mark: c.Rule.Gate.Floor(0)})
		default:
			e.records.Correct(&who, &c, state.Receipt{At: g.at, Mark: *g.mark(i, len(limits), which)})
		}
	}
	if call == nil {
		return nil
	}
	if err := e.store.Do(context.WithoutCancel(ctx), call); err != nil {
		return fmt.Errorf("engine: %w", err)
	}
	return nil
}
