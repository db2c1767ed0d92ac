package remote

import (
	"context"
	"errors"
	"time"

	"github.com/weir/weir/engine/internal/advance"
	"github.com/weir/weir/engine/internal/plan"
	"github.com/weir/weir/engine/internal/usage"
	"github.com/weir/weir/internal/clock"
	"github.com/weir/weir/internal/state"
)

// advances reports whether k's key may have blocks.
func advances(k *usage.Check) bool {
	return k.Meter.Limit.Advances() && k.Guard == nil && !k.Watched && !k.Shadow && k.Purpose != usage.Read
}

// stockKey returns who's key in a column, which lasts as room's does. last may have it already.
func (r *Remote) stockKey(room *usage.KeyRoom, who *usage.Caller, c *plan.Column, last advance.Key) advance.Key {
	if last.Column == nil || last.Ledger.Group != c.Ledger.Group {
		last.Text, last.Hash = r.Records.KeyOf(room, c.Ledger.Group, who)
	}
	last.Column = c
	return last
}

// stockOf returns the Stock of k's key, or nil.
func (r *Remote) stockOf(c *usage.Call, k *usage.Check) *advance.Stock {
	var room usage.KeyRoom
	defer r.Records.Free(&room)
	return r.stocks.Find(r.stockKey(&room, &c.Caller, k.Column, advance.Key{}))
}

// useBlocks answers the checks that it can from blocks, and marks them Local. It returns how
// many are left for the store, which is 0 after a denial.
func (r *Remote) useBlocks(c *usage.Call) (left int) {
	checks := c.Checks()
	if r.stocks == nil || len(checks) == 0 {
		c.Now = r.clock.Exact()
		return len(checks)
	}
	now := r.clock.Read()
	c.Now = now.Steady
	if len(checks) > 1 && r.stocks.Barred(c.Tenant, c.Now) && r.takeBlocks(now, c, true) > 0 {
		// It needs the store anyway, which then judges all its limits at once.
		for i := range checks {
			checks[i].Spared = checks[i].Local
			checks[i].Local = false
		}
		return len(checks)
	}
	left = r.takeBlocks(now, c, c.Op == usage.Peek)
	c.Local = left == 0
	return left
}

func (r *Remote) takeBlocks(now clock.Reading, c *usage.Call, peek bool) (left int) {
	var room usage.KeyRoom
	var key advance.Key
	var denier *advance.Stock
	var denials, deniedCost int64
	checks := c.Checks()
	left = len(checks)
	// The global limits come last, so that a tenant over its own never holds their units.
	for i := len(checks) - 1; i >= 0; i-- {
		k := &checks[i]
		k.Local = false
		if !advances(k) {
			continue
		}
		key = r.stockKey(&room, &c.Caller, k.Column, key)
		stock := r.stocks.Find(key)
		if stock == nil {
			continue
		}
		charges := !peek && k.Purpose == usage.Spend && denials == 0
		block, out := stock.Take(now, k.Cost, !charges)
		switch {
		case block != nil:
			if k.Purpose == usage.Require {
				out.Remaining += k.Cost
			}
			k.Answer(out)
			k.Charged = charges
			k.Stored = &block.Stored
		case r.repeatDenial(c, k, stock):
			denier, deniedCost = stock, k.Cost
			denials++
		default:
			continue
		}
		k.Local = true
		left--
	}
	r.Records.Free(&room)
	c.Allowed = denials == 0
	if c.Allowed {
		return left
	}
	if denials == 1 && !peek {
		denier.Denied(deniedCost)
	}
	r.undoBlocks(c)
	for i := range checks {
		if k := &checks[i]; !k.Local {
			k.Skip()
		}
	}
	return 0
}

// repeatDenial denies k from what is known, if its busy key has just been found short.
func (r *Remote) repeatDenial(c *usage.Call, k *usage.Check, stock *advance.Stock) bool {
	short, untilDraw := stock.Short(c.Now)
	if !short {
		return false
	}
	b := r.balanceOf(c, k)
	wait := max(b.wait(k, c.Now), untilDraw)
	if b == nil || k.Cost <= b.left(k) || wait == 0 {
		return false
	}
	b.deny(k, max(wait, int64(time.Millisecond)), c.Now)
	return true
}

// undoBlocks gives back what a denied request took from blocks.
func (r *Remote) undoBlocks(c *usage.Call) {
	checks := c.Checks()
	for i := range checks {
		k := &checks[i]
		if k.Local && k.Charged && !k.Stored.Block.Add(k.Cost) && !k.Meter.Limit.Books() {
			r.sourceOf(c, k).HandBack(k.Stored.Text, k.Cost)
		}
		k.Charged = false
	}
}

// noteDemand learns from the store's answer to the rest of a Take which keys are busy, and which are short.
func (r *Remote) noteDemand(whole, c *usage.Call) {
	if r.stocks == nil || c.Op != usage.Take || c.StoreErr != nil {
		return
	}
	checks := c.Checks()
	barred := len(whole.Checks()) > 1 && r.stocks.Barred(c.Tenant, c.Now)
	if !c.Allowed && (barred || len(checks) < len(whole.Checks())) {
		r.stocks.Bar(c.Tenant)
	}
	// Only a request that could use blocks counts as demand for them.
	usesBlocks, denials := true, 0
	for i := range checks {
		k := &checks[i]
		usesBlocks = usesBlocks && (!barred || advances(k) && r.stockOf(c, k) != nil)
		if k.Denies() {
			denials++
		}
	}
	for i := range checks {
		k := &checks[i]
		if !advances(k) || k.Passed() && (!c.Allowed || k.Purpose == usage.Require) {
			continue
		}
		stock, demand := r.notice(c, k), usesBlocks && !k.Spared
		switch {
		case stock == nil:
		case !c.Allowed:
			if !k.Passed() {
				r.stocks.NoteDenial(stock)
			}
			if denials == 1 && demand {
				stock.Denied(k.Cost)
			}
		case demand:
			stock.Granted(k.Cost)
		}
	}
}

// notice returns the Stock of k's key, if it has one or is now busy enough for one.
func (r *Remote) notice(c *usage.Call, k *usage.Check) *advance.Stock {
	var room usage.KeyRoom
	defer r.Records.Free(&room)
	key := r.stockKey(&room, &c.Caller, k.Column, advance.Key{})
	if stock := r.stocks.Find(key); stock != nil {
		return stock
	}
	return r.stocks.Notice(key, r.Records.Hash(k.Ledger, &c.Caller), k.Cost, func() advance.Source { return r.sourceOf(c, k) })
}

// refilled stops a key that has got units back in the store from being denied here.
func (r *Remote) refilled(c *usage.Call, k *usage.Check) {
	if r.stocks == nil {
		return
	}
	if stock := r.stockOf(c, k); stock != nil {
		stock.Refilled(c.Op == usage.Reset)
	}
}

// source is the store, for one key.
type source struct {
	*Remote
	who  usage.Caller
	step *plan.Step
}

func (r *Remote) sourceOf(c *usage.Call, k *usage.Check) *source {
	return &source{r, ownCopy(&c.Caller), k.Step}
}

var errChanged = errors.New("the limit has changed")

func (s *source) Draw(most, lot int64, hold time.Duration) (advance.Drawn, error) {
	if !s.Records.InForce(s.who.Tenant, s.step.Column) {
		return advance.Drawn{}, errChanged
	}
	c := s.who.Aside(usage.Take, s.step, usage.Spend, most)
	sent, heard := &Call{Call: &c}, s.known.heard.Load()
	drawn := s.Store.Draw(sent, lot, hold)
	s.void(sent)
	if c.StoreErr == nil {
		// The answer is that of a Peek at one more lot.
		k := &c.Checks()[0]
		k.Cost, k.Purpose = lot, usage.Require
		out := state.Outcome{Remaining: drawn.Remaining, RetryAfter: int64(drawn.RetryAfter), ResetAfter: int64(drawn.ResetAfter)}
		if drawn.RetryAfter == 0 {
			out.Status = state.Granted
		}
		k.Answer(out)
		s.learn(&c, heard)
	}
	return drawn, c.StoreErr
}

func (s *source) HandBack(receipt string, units int64) {
	c := s.who.Aside(usage.Settle, s.step, usage.Spend, -units)
	c.Checks()[0].Stored = &usage.Stored{Text: receipt}
	s.record(context.Background(), &c)
}
