package remote

import (
	"math"

	"github.com/weir/weir/engine/internal/usage"
	"github.com/weir/weir/internal/ratio"
	"github.com/weir/weir/internal/state"
)

// decideShare decides c against this replica's share of each limit. A cost that only
// the whole limit has room for needs all of the share, and leaves the rest as a debt.
func (r *Remote) decideShare(c *usage.Call) {
	checks := c.Checks()
	debts, waits := make([]int64, len(checks)), make([]int64, len(checks))
	for i := range checks {
		k := &checks[i]
		if share := k.Meter.Limit.Share(r.replicas); k.Cost <= k.Meter.Limit.Quota() {
			debts[i] = max(k.Cost-share.Quota(), 0)
			k.Cost -= debts[i]
		}
		if !k.Shadow {
			waits[i] = int64(r.owing.Peek(r.records.Hash(k.Ledger, &c.Caller), 0).ResetAfter)
		}
		if waits[i] > 0 {
			c.Op = usage.Peek
		}
	}
	r.records.Find(c)
	r.records.Apply(c)
	for i := range checks {
		k := &checks[i]
		switch wait := waits[i]; {
		case wait > 0:
			c.Allowed = false
			if k.Passed() || k.Out.RetryAfter < wait {
				k.Answer(state.Outcome{Status: state.Limited, RetryAfter: wait, ResetAfter: wait})
			}
		case k.Charged && debts[i] > 0:
			r.chargeDebt(c, k, debts[i])
		}
	}
}

func (r *Remote) chargeDebt(c *usage.Call, k *usage.Check, debt int64) {
	more := c.Aside(usage.Settle, k.Step, usage.Spend, debt)
	r.records.Apply(&more)
	if !k.Meter.Limit.Books() {
		wait := ratio.Ceil(uint64(k.Meter.Window(c.Now)), uint64(k.Cost+debt), uint64(k.Cost))
		// At its bound, owing leaves the key to its window alone.
		_ = r.owing.Charge(r.records.Hash(k.Ledger, &c.Caller), int64(min(ratio.Ceil(wait, 1, 1e6), math.MaxInt64)))
	}
}
