package weirredis

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/weir/weir/engine"
)

// split divides checks by Cluster slot. The engine lists the global ones first.
func split(checks []engine.Check) (global, tenant []engine.Check) {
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
	}
	return nil, fmt.Errorf("operation %d is unknown: upgrade weirredis", call.Op)
}

func (s *Store) runAll(e *errand, o op, call *engine.Call, checks []engine.Check) error {
	global, tenant := split(checks)
	return errors.Join(s.run(e, o, call, tenantTag(call.Tenant), tenant), s.run(e, o, call, globalTag, global))
}

// take charges the tenant first, so that a tenant over its own limits never holds
// global units, not even until an undo.
func (s *Store) take(e *errand, call *engine.Call) (charged []engine.Check, err error) {
	global, tenant := split(call.Checks)
	tag := tenantTag(call.Tenant)
	if err := s.run(e, take, call, tag, tenant); err != nil {
		return tenant, err
	}
	if denied(tenant) {
		for i := range global {
			global[i].Allowed = true
		}
		e.refused(call)
		_ = s.run(e, peek, call, globalTag, global) // only to learn whether its wait is longer
		return nil, nil
	}
	if err := s.run(e, take, call, globalTag, global); err != nil {
		return call.Checks, err
	}
	if denied(global) {
		e.refused(call)
		undone := make(chan struct{})
		go func() {
			defer close(undone)
			s.giveBack(call, tenant, func(engine.Check) bool { return true })
		}()
		select {
		case <-undone:
		case <-e.wanted.Done():
		}
		return nil, nil
	}
	return call.Checks, nil
}

func denied(checks []engine.Check) bool {
	return slices.ContainsFunc(checks, func(c engine.Check) bool { return !c.Allowed && !c.Shadow })
}

// abandon cleans up after a Take that the server did not decide. Nobody will Finish its
// slots. Its units stay charged only if the request is sure to have been served.
func (s *Store) abandon(call *engine.Call, charged []engine.Check, served bool) {
	s.giveBack(call, charged, func(c engine.Check) bool { return !served || holdsSlots(c) })
}

// giveBack undoes the charged checks that match. If it fails their units stay charged,
// which lets nothing more through.
func (s *Store) giveBack(call *engine.Call, charged []engine.Check, match func(engine.Check) bool) {
	checks := slices.DeleteFunc(slices.Clone(charged), func(c engine.Check) bool { return !c.Allowed && !c.Charged || !match(c) })
	if len(checks) == 0 {
		return
	}
	s.spent.forget(call, checks)
	e, cancel := newErrand(context.Background(), s.timeout+probeTimeout)
	defer cancel()
	if s.runAll(e, undo, call, checks) != nil {
		s.freeLater(call, checks)
	}
}
