package engine

import (
	"context"
	"errors"
	"strings"
	"time"

	"github.com/weir/weir/engine/internal/advance"
	"github.com/weir/weir/engine/internal/plan"
	"github.com/weir/weir/engine/internal/usage"
	"github.com/weir/weir/internal/clock"
	"github.com/weir/weir/internal/state"
)

// advances reports whether c's key may have blocks. A Cost of 0 reads the store's balance.
func advances(c *usage.Check) bool {
	return c.Rule.Spec.Advances() && !c.Limit.Watched && !c.Limit.Shadow && c.Cost > 0
}

// keyOf returns who's key in a column, which lasts as room's does. last may have it already.
func (e *Engine) keyOf(room *usage.KeyRoom, who *usage.Caller, c *plan.Column, last advance.Key) advance.Key {
	if last.Column == nil || last.Ledger.Group != c.Ledger.Group {
		last.Text, last.Hash = e.records.KeyOf(room, c.Ledger.Group, who)
	}
	last.Column = c
	return last
}

// judgeLocally answers the checks that it can from blocks, and marks them Local. It returns how
// many are left for the store, which is 0 after a denial.
func (e *Engine) judgeLocally(who *usage.Caller, checks []usage.Check, mode state.Mode, res *Result) (rest int) {
	now := e.clock.Read()
	if len(checks) > 1 && e.stocks.Barred(who.Tenant, now.Steady) && e.judgeAt(now, who, checks, state.Peek, res) > 0 {
		// It needs the store anyway, which then judges all its limits at once.
		for i := range checks {
			checks[i].Local, checks[i].Spared = false, checks[i].Local
		}
		return len(checks)
	}
	return e.judgeAt(now, who, checks, mode, res)
}

func (e *Engine) judgeAt(now clock.Reading, who *usage.Caller, checks []usage.Check, mode state.Mode, res *Result) (rest int) {
	g := &res.grant
	var denier *advance.Stock
	var denials, deniedCost int64
	rest, g.at = len(checks), now.Steady
	var room usage.KeyRoom
	var k advance.Key
	// The global limits come last, so that a tenant over its own never holds their units.
	for i := len(checks) - 1; i >= 0; i-- {
		c := &checks[i]
		if c.Local = false; !advances(c) {
			continue
		}
		k = e.keyOf(&room, who, c.Column, k)
		s := e.stocks.Find(k)
		if s == nil {
			continue
		}
		var out state.Outcome
		peek := mode == state.Peek || c.Probe || denials > 0
		b, answered := s.Take(now, c.Cost, peek, &out)
		switch {
		case !answered:
			continue
		case b == nil:
			denier, deniedCost, denials = s, c.Cost, denials+1
		case c.Probe:
			if out.Remaining += c.Cost; mode == state.Take {
				g.addBlock(b) // for SettleCost
			}
		case !peek:
			c.Charged = true
			g.addBlock(b)
		}
		c.Answer(out)
		c.Local, rest = true, rest-1
	}
	e.records.Free(&room)
	if res.Allowed = denials == 0; res.Allowed {
		return rest
	}
	if denials == 1 && mode == state.Take {
		denier.Denied(deniedCost)
	}
	e.undoBlocks(who, checks, g)
	for i := range checks {
		if c := &checks[i]; !c.Local {
			c.Answer(state.Outcome{Status: state.Granted})
		}
	}
	return 0
}

// judgeAhead is judge for an Engine with advances.
func (e *Engine) judgeAhead(ctx context.Context, who *usage.Caller, checks []usage.Check, mode state.Mode, res *Result) []usage.Check {
	left := e.judgeLocally(who, checks, mode, res)
	if res.local = left == 0; res.local {
		return checks
	}
	rest := notLocal(checks, left)
	barred := len(checks) > 1 && e.stocks.Barred(who.Tenant, res.grant.at)
	res.Allowed = false
	judged := e.judgeInStore(ctx, who, rest, mode, res)
	if mode == state.Take && res.StoreErr == nil {
		e.notice(who, rest, res.Allowed, !barred || e.allStocked(who, rest))
		if !res.Allowed && (barred || left < len(checks)) {
			e.stocks.Bar(who.Tenant)
		}
	}
	if !res.Allowed {
		e.undoBlocks(who, checks, &res.grant)
	}
	if judged == nil {
		return nil
	}
	for i := range checks {
		if !checks[i].Local {
			checks[i], rest = rest[0], rest[1:]
		}
	}
	return checks
}

func notLocal(checks []usage.Check, n int) []usage.Check {
	rest := make([]usage.Check, 0, n)
	for _, c := range checks {
		if !c.Local {
			rest = append(rest, c)
		}
	}
	return rest
}

func (e *Engine) allStocked(who *usage.Caller, checks []usage.Check) bool {
	var room usage.KeyRoom
	defer e.records.Free(&room)
	for i := range checks {
		if c := &checks[i]; !advances(c) || e.stocks.Find(e.keyOf(&room, who, c.Column, advance.Key{})) == nil {
			return false
		}
	}
	return true
}

// notice learns from the store's answer to a Take which keys are busy, and which are short.
// Only a request that could use blocks counts as demand for them.
func (e *Engine) notice(who *usage.Caller, checks []usage.Check, allowed, usesBlocks bool) {
	denials := 0
	for i := range checks {
		if !checks[i].Passed() && !checks[i].Limit.Shadow {
			denials++
		}
	}
	var room usage.KeyRoom
	defer e.records.Free(&room)
	for i := range checks {
		c := &checks[i]
		if !advances(c) || c.Passed() && (!allowed || c.Probe) {
			continue
		}
		k := e.keyOf(&room, who, c.Column, advance.Key{})
		s := e.stocks.Find(k)
		if s == nil {
			s = e.stocks.Notice(k, e.records.Hash(c.Ledger, who), c.Cost, func() advance.Source { return e.sourceOf(who, c) })
		}
		switch demand := usesBlocks && !c.Spared; {
		case s == nil:
		case !allowed:
			if e.stocks.Short(s, c.Cost, c.Out); denials == 1 && demand {
				s.Denied(c.Cost)
			}
		case demand:
			s.Granted(c.Cost)
		}
	}
}

// undoBlocks gives back what a denied request took from blocks.
func (e *Engine) undoBlocks(who *usage.Caller, checks []usage.Check, g *grant) {
	for i := 0; g.blocks[0] != nil && i < len(checks); i++ {
		c := &checks[i]
		if b := g.block(c.Ledger); b != nil && !c.Probe && !b.Add(c.Cost) && !c.Rule.Spec.Books() {
			e.sourceOf(who, c).HandBack(b.Receipt, c.Cost)
		}
	}
	g.blocks, g.rare = [len(g.blocks)]*advance.Block{}, nil
}

// refilled stops a key that has got units back in the store from being denied here.
func (e *Engine) refilled(who *usage.Caller, c *plan.Column) {
	var room usage.KeyRoom
	if s := e.stocks.Find(e.keyOf(&room, who, c, advance.Key{})); s != nil {
		s.Refilled()
	}
	e.records.Free(&room)
}

// source is the store, for one key.
type source struct {
	e     *Engine
	who   usage.Caller
	check usage.Check
}

func (e *Engine) sourceOf(who *usage.Caller, c *usage.Check) *source {
	s := &source{e: e, check: usage.Check{Limit: c.Limit, Column: c.Column}}
	s.who.Tenant, s.who.Subject, s.who.Extras = strings.Clone(who.Tenant), strings.Clone(who.Subject), who.Extras
	return s
}

var errChanged = errors.New("the limit has changed")

func (s *source) Draw(most, lot int64, hold time.Duration) (advance.Drawn, error) {
	if !s.e.records.InForce(s.who.Tenant, s.check.Column) {
		return advance.Drawn{}, errChanged
	}
	call := s.e.callFor(OpDraw, &s.who, []usage.Check{s.check})
	c := &call.Checks[0]
	c.Cost, call.Lot, call.Hold = most, lot, hold
	err := s.e.do(context.Background(), call)
	return advance.Drawn{Units: call.Drawn, Lasts: call.Lasts, Remaining: c.Remaining, RetryAfter: c.RetryAfter, ResetAfter: c.ResetAfter, Receipt: c.Receipt}, err
}

func (s *source) HandBack(receipt string, units int64) {
	who, check := s.who, s.check
	check.Cost = -units
	// If it fails the units stay charged, which lets nothing more through.
	_ = s.e.correctInStore(context.Background(), &who, []usage.Check{check}, []string{receipt}, false)
}
