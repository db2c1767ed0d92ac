package engine

import (
	"github.com/weir/weir/internal/state"
	"github.com/weir/weir/internal/table"
	"github.com/weir/weir/internal/view"
)

// A subject's key is built on the stack, in the smaller of these that holds it.
const (
	shortKey = 128
	longKey  = 2 + 2*table.MaxKeyLen
)

// keys are a request's keys, by scope.
type keys [ScopeSubject + 1]table.Key

// hashKeys returns the keys that checks need. The subject's is built in buf if it fits.
func (e *Engine) hashKeys(buf []byte, r *Request, tenant table.Key, checks []check) (k keys) {
	k[ScopeTenant] = tenant
	hashed := [len(k)]bool{ScopeTenant: true}
	for i := range checks {
		if scope := checks[i].scope; !hashed[scope] {
			data := ""
			if scope == ScopeSubject {
				data = view.String(appendSubjectKey(buf, r.Tenant, r.Subject))
			}
			k[scope], hashed[scope] = e.hasher.Key(data), true
		}
	}
	return k
}

// decideHere decides checks in this process. listed tells whether the tenant has
// a binding of its own.
func (e *Engine) decideHere(r *Request, tenant table.Key, listed bool, checks []check, mode state.Mode, res *Result) {
	if 2+len(r.Tenant)+len(r.Subject) > shortKey {
		e.decideLong(r, tenant, listed, checks, mode, res)
		return
	}
	var buf [shortKey]byte
	d := decision{keys: e.hashKeys(buf[:0], r, tenant, checks), listed: listed}
	d.run(e, checks, mode, res)
}

// decideLong is apart so that other calls do not carry its buffer in their frames.
//
//go:noinline
func (e *Engine) decideLong(r *Request, tenant table.Key, listed bool, checks []check, mode state.Mode, res *Result) {
	var buf [longKey]byte
	d := decision{keys: e.hashKeys(buf[:0], r, tenant, checks), listed: listed}
	d.run(e, checks, mode, res)
}

// decision is one request on its way through the ledgers.
type decision struct {
	keys   keys
	listed bool
	stale  bool  // a change has taken an enforced limit away, so nothing was charged
	now    int64 // read after every check's slot
}

func (d *decision) run(e *Engine, checks []check, mode state.Mode, res *Result) {
	for i := range checks {
		checks[i].ledger.Prefetch(d.keys[checks[i].scope])
	}
	for i := range checks {
		checks[i].slot = checks[i].ledger.Find(d.keys[checks[i].scope])
	}
	d.now = e.clock.Now()

	allowed := true
	for i := range checks {
		c := &checks[i]
		// A grant's details will come from its charge.
		brief := mode == state.Take
		if d.do(c, state.Peek, brief); brief && !c.passed() {
			d.do(c, state.Peek, false)
		}
		allowed = allowed && (c.passed() || c.shadow)
	}
	if allowed && mode == state.Take {
		if allowed = d.charge(checks); d.stale {
			res.status = state.Gone
			return
		}
	}
	res.report(checks, allowed, d.now)
}

func (d *decision) do(c *check, mode state.Mode, brief bool) {
	op := state.Op{Cost: c.cost, Mode: mode, Brief: brief}
	if c.slot.Present() {
		if c.out, c.receipt = c.slot.Take(d.now, op); c.out.Status != state.Retry {
			return
		}
	}
	p := table.Placement{Rule: c.meter, Pinned: d.listed && c.scope == ScopeTenant}
	c.out, c.receipt = c.ledger.DoAs(d.keys[c.scope], p, op)
}

// charge charges checks that have all just had room, or undoes what it has charged.
// The global limits come last, since an undone charge there troubles the most callers.
func (d *decision) charge(checks []check) bool {
	for i := len(checks) - 1; i >= 0; i-- {
		c := &checks[i]
		if c.shadow {
			continue
		}
		if d.do(c, state.Take, false); c.out.Status != state.Granted {
			d.stale = c.out.Status == state.Gone
			d.undo(checks[i+1:])
			return false
		}
	}
	for i := range checks {
		if c := &checks[i]; c.shadow && c.passed() {
			d.do(c, state.Take, false)
		}
	}
	return true
}

func (d *decision) undo(checks []check) {
	for i := range checks {
		if c := &checks[i]; !c.shadow && c.out.Status == state.Granted {
			c.ledger.Refund(d.keys[c.scope], state.Refund{Units: c.cost, Receipt: c.receipt, Reason: state.Undone})
		}
	}
}
