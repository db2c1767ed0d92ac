package engine

import (
	"context"
	"errors"
	"fmt"

	"github.com/weir/weir"
	"github.com/weir/weir/engine/internal/plan"
	"github.com/weir/weir/engine/internal/usage"
	"github.com/weir/weir/internal/state"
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
// for each name, and ignores a name that the policy does not use.
func (e *Engine) SettleCost(ctx context.Context, res *Result, name string, actual int64) error {
	if err := e.checkSettle(res, actual); err != nil || res.grant.open == 0 {
		return err
	}
	return e.correct(ctx, &res.grant, res.grant.terms.Plan.Costs[name], actual)
}

// Finish frees the in-flight slots that *res holds. It acts once on *res, and does
// nothing for a denial or a Peek. It goes on when ctx is cancelled.
func (e *Engine) Finish(ctx context.Context, res *Result) error {
	if err := e.checkResult(res); err != nil {
		return err
	}
	return e.correct(ctx, &res.grant, plan.Slots, 0)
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
	if parts &= g.open; parts == 0 {
		return nil
	}
	g.open &^= parts
	var room [maxWithLocks]*plan.Limit
	var who usage.Caller
	var remote []usage.Check
	var receipts []string
	g.request.fill(&who)
	who.Terms = g.terms
	locks := 0
	for i, l := range g.request.limits(g.terms, room[:0]) {
		if l.IsLock {
			locks++
			continue
		}
		c := [1]usage.Check{{Limit: l, Column: g.terms.Column(l.Index), Cost: actual - l.CostOf(who.Cost, who.Extras)}}
		mark := *g.mark(i - locks)
		if l.PartUnder(c[0].Column)&parts == 0 || c[0].Cost == 0 || mark == uncharged {
			continue
		}
		b := g.block(c[0].Ledger)
		switch receipt, inStore := g.receipt(c[0].Ledger); {
		case b != nil && b.Add(-c[0].Cost):
		case inStore:
			remote, receipts = append(remote, c[0]), append(receipts, receipt)
			continue
		case parts == plan.Slots:
			e.records.Correct(&who, &c[0], state.Receipt{Mark: c[0].Rule.Gate.Floor(0)})
		default:
			e.records.Correct(&who, &c[0], state.Receipt{At: g.at, Mark: mark})
		}
		if c[0].Cost < 0 {
			e.wake(c[0].Column, &who)
		} else if e.store == nil {
			e.alerts.check(&who, c[:])
		}
	}
	if len(remote) == 0 {
		return nil
	}
	return e.correctInStore(ctx, &who, remote, receipts, parts == plan.Slots)
}

func (e *Engine) correctInStore(ctx context.Context, who *usage.Caller, checks []usage.Check, receipts []string, finish bool) error {
	// Sending a limit that has since changed would put the old rate back.
	who.Terms = e.records.Terms(who.Tenant)
	for i := range checks {
		checks[i].Column, _ = who.Terms.Current(checks[i].Column)
	}
	call := e.callFor(OpSettle, who, checks)
	for i := range call.Checks {
		if call.Checks[i].Receipt = receipts[i]; finish {
			call.Op, call.Checks[i].Cost = OpFinish, -checks[i].Cost
		}
	}
	if err := e.store.Do(context.WithoutCancel(ctx), call); err != nil {
		return fmt.Errorf("engine: %w", err)
	}
	for i := range checks {
		c := &checks[i]
		if c.Answer(state.Outcome{}); c.Cost < 0 {
			e.wake(c.Column, who)
		} else {
			c.Charged, c.Used = true, call.Checks[i].Used
		}
	}
	e.alerts.check(who, checks)
	return nil
}
