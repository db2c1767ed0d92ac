package engine

import (
	"context"
	"errors"
	"fmt"

	"github.com/weir/weir"
	"github.com/weir/weir/internal/state"
	"github.com/weir/weir/internal/table"
)

// Settle corrects what *res was charged on its weighted limits to the actual cost,
// as weir.Limiter.Settle does: extra cost may leave a debt, and 0 refunds it all.
// It acts once on *res, and does nothing for a denial or a Peek. It goes on when
// ctx is cancelled.
func (e *Engine) Settle(ctx context.Context, res *Result, actual int64) error {
	if err := e.checkResult(res); err != nil {
		return err
	}
	if actual < 0 {
		return fmt.Errorf("engine: the actual cost is %d: %w", actual, weir.ErrInvalid)
	}
	g := &res.grant
	which := g.unsettled
	if g.unsettled = 0; which == 0 || actual == g.request.Cost {
		return nil
	}
	return e.correct(ctx, g, OpSettle, which, actual-g.request.Cost)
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
		return errors.New("engine: the Result is nil")
	case res.grant.engine != nil && res.grant.engine != e:
		return errors.New("engine: the Result is from another Engine")
	}
	return nil
}

// correct settles or finishes the checks of g that have a bit in which.
func (e *Engine) correct(ctx context.Context, g *grant, op Op, which uint16, extra int64) error {
	var room [maxChecks]check
	checks := g.binding.gather(room[:0], &g.request)
	if g.call != nil {
		return e.correctInStore(ctx, g, checks, op, which, extra)
	}
	if 2+len(g.request.Tenant)+len(g.request.Subject) > shortKey {
		e.correctLong(g, checks, op, which, extra)
		return nil
	}
	var buf [shortKey]byte
	e.correctHere(buf[:0], g, checks, op, which, extra)
	return nil
}

// correctLong is apart so that other calls do not carry its buffer in their frames.
//
//go:noinline
func (e *Engine) correctLong(g *grant, checks []check, op Op, which uint16, extra int64) {
	var buf [longKey]byte
	e.correctHere(buf[:0], g, checks, op, which, extra)
}

func (e *Engine) correctHere(buf []byte, g *grant, checks []check, op Op, which uint16, extra int64) {
	keys, receipts := e.hashKeys(buf, &g.request, e.hasher.Key(g.request.Tenant), checks), g.receipts[:]
	for i := range checks {
		if which&(1<<i) == 0 {
			continue
		}
		switch c, k := &checks[i], keys[checks[i].scope]; {
		case op == OpFinish:
			c.ledger.Refund(k, state.Refund{Units: c.cost, Receipt: state.Receipt{Mark: uint64(state.Never)}})
		case extra > 0:
			// Pinned, because a full ledger is no reason to forget what was spent.
			c.ledger.DoAs(k, table.Placement{Rule: c.meter, Pinned: true}, state.Op{Cost: extra, Mode: state.Charge, Brief: true})
		default:
			c.ledger.Refund(k, state.Refund{Units: -extra, Receipt: receipts[0]})
			receipts = receipts[1:]
		}
	}
}
