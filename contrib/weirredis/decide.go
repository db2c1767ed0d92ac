package weirredis

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/redis/go-redis/v9"

	"github.com/weir/weir/engine"
)

// split divides checks by Cluster slot. The engine lists the global ones first. On a single
// server they go in the tenant's script.
func (s *Store) split(checks []engine.Check) (global, tenant []engine.Check) {
	if s.lanes.single.Load() {
		return nil, checks
	}
	i := 0
	for i < len(checks) && checks[i].Scope == engine.ScopeGlobal {
		i++
	}
	return checks[:i], checks[i:]
}

// perform carries out call. It returns the checks among which are any that it has left
// charged, even if it then failed. It calls e.refused as soon as call's checks hold a denial, which
// must stand whatever follows: a fallback could let the request through.
func (s *Store) perform(e *errand, call *engine.Call) (charged []engine.Check, err error) {
	defer func() { call.Pending = nil }()
	single := s.lanes.single.Load()
	charged, err = s.attempt(e, call)
	if single && err != nil && redis.HasErrorPrefix(err, "CROSSSLOT") {
		// The one address leads to a Cluster, which has run nothing.
		s.lanes.single.Store(false)
		return s.attempt(e, call)
	}
	return charged, err
}

func (s *Store) attempt(e *errand, call *engine.Call) (charged []engine.Check, err error) {
	switch call.Op {
	case engine.OpTake:
		return s.take(e, call)
	case engine.OpPeek:
		return nil, s.runAll(e, peek, call, call.Checks)
	case engine.OpFinish:
		return nil, s.runAll(e, undo, call, call.Checks)
	case engine.OpSettle:
		if len(call.Checks) > 0 && call.Checks[0].Cost < 0 {
			return nil, s.runAll(e, refund, call, call.Checks)
		}
		return nil, s.runAll(e, charge, call, call.Checks)
	case engine.OpCharge:
		return nil, s.runAll(e, spend, call, call.Checks)
	case engine.OpReset:
		return nil, s.runAll(e, reset, call, call.Checks)
	case engine.OpCredit:
		return nil, s.runAll(e, credit, call, call.Checks)
	case engine.OpDraw:
		return nil, s.runAll(e, draw, call, call.Checks)
	case engine.OpPeekBatch:
		return nil, s.peekBatch(e, call.Batch)
	}
	return nil, fmt.Errorf("operation %d is unknown: upgrade weirredis", call.Op)
}

func (s *Store) runAll(e *errand, o op, call *engine.Call, checks []engine.Check) error {
	global, tenant := s.split(checks)
	return errors.Join(s.run(e, o, call, tenantTag(call.Tenant), tenant), s.run(e, o, call, globalTag, global))
}

// take charges the tenant first, so that a tenant over its own limits never holds
// global units, not even until an undo.
func (s *Store) take(e *errand, call *engine.Call) (charged []engine.Check, err error) {
	global, tenant := s.split(call.Checks)
	if len(global) > 0 && slices.ContainsFunc(tenant, func(c engine.Check) bool { return c.Watched }) {
		return s.takeTenantLast(e, call)
	}
	if err := s.run(e, take, call, tenantTag(call.Tenant), tenant); err != nil {
		return tenant, err
	}
	if denied(tenant) {
		s.refuse(e, call, global)
		return nil, nil
	}
	if err := s.run(e, take, call, globalTag, global); err != nil {
		return call.Checks, err
	}
	if denied(global) {
		s.retract(e, call, tenant)
		return nil, nil
	}
	return call.Checks, nil
}

// takeTenantLast is take for a tenant's limits where a charge that is undone could start a
// lockout or hide an alert. It looks first, so that only a lost race holds global units.
func (s *Store) takeTenantLast(e *errand, call *engine.Call) (charged []engine.Check, err error) {
	global, tenant := s.split(call.Checks)
	// The look has its own checks, since an allowed one in call counts as charged.
	tag, seen := tenantTag(call.Tenant), slices.Clone(tenant)
	if err := s.run(e, look, call, tag, seen); err != nil {
		return nil, err
	}
	if denied(seen) {
		copy(tenant, seen)
		s.refuse(e, call, global)
		return nil, nil
	}
	// A request that failing open is about to serve must still count for the tenant.
	outage := s.run(e, take, call, globalTag, global)
	if outage != nil && (s.fallback != engine.FallbackAllow || timedOut(outage) || exhausted(outage)) {
		return global, outage
	}
	if outage == nil && denied(global) {
		copy(tenant, seen)
		e.refused(call)
		return nil, nil
	}
	if err := s.run(e, take, call, tag, tenant); err != nil {
		return call.Checks, err
	}
	if denied(tenant) {
		taken := slices.Clone(global)
		if outage != nil {
			allow(global)
		}
		s.retract(e, call, taken)
		return nil, nil
	}
	return call.Checks, outage
}

// refuse ends a Take that the tenant's limits have denied.
func (s *Store) refuse(e *errand, call *engine.Call, global []engine.Check) {
	allow(global)
	e.refused(call)
	_ = s.run(e, peek, call, globalTag, global) // only to learn whether its wait is longer
}

// retract ends a Take that one script has denied after another charged it.
func (s *Store) retract(e *errand, call *engine.Call, charged []engine.Check) {
	e.refused(call)
	undone := make(chan []engine.Check, 1)
	go func() { undone <- s.giveBack(call, charged, func(engine.Check) bool { return true }) }()
	select {
	case checks := <-undone:
		markReturned(call, checks)
	case <-e.wanted.Done():
	}
}

// markReturned tells call what an undo has left of its Watched checks.
func markReturned(call *engine.Call, undone []engine.Check) {
	for i := range call.Checks {
		c := &call.Checks[i]
		j := slices.IndexFunc(undone, func(u engine.Check) bool { return u.ID == c.ID })
		if j >= 0 && undone[j].Returned {
			c.Returned = true
			c.Used = undone[j].Used
		}
	}
}

func allow(checks []engine.Check) {
	for i := range checks {
		checks[i].Allowed = true
	}
}

func denied(checks []engine.Check) bool {
	return slices.ContainsFunc(checks, func(c engine.Check) bool { return !c.Allowed && !c.Shadow })
}

// abandon cleans up after a Take that the server did not decide. Nobody will Finish its
// slots. Its units stay charged only if the request is sure to have been served.
func (s *Store) abandon(call *engine.Call, charged []engine.Check, served bool) {
	s.giveBack(call, charged, func(c engine.Check) bool { return !served || holdsSlots(c) })
}

// giveBack undoes the charged checks that match, and returns copies of them with the server's
// answers. If it fails their units stay charged, which lets nothing more through.
func (s *Store) giveBack(call *engine.Call, charged []engine.Check, match func(engine.Check) bool) []engine.Check {
	checks := slices.DeleteFunc(slices.Clone(charged), func(c engine.Check) bool { return c.Probe || !c.Allowed && !tallies(&c) || !match(c) })
	if len(checks) == 0 {
		return nil
	}
	s.spent.forget(call, checks)
	e, cancel := newErrand(context.Background(), s.timeout+probeTimeout)
	defer cancel()
	if s.runAll(e, undo, call, checks) != nil {
		s.freeLater(call, checks)
	}
	return checks
}
