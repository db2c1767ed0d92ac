package weirredis

import (
	"errors"
	"fmt"
	"slices"

	"github.com/redis/go-redis/v9"

	"github.com/weir/weir/engine"
)

// errNotUndone ends a Take that is denied, and may still be charged in part.
var errNotUndone = errors.New("a denied request's charge is not undone")

// split divides call's checks by Cluster slot. The engine lists the global ones first. On a single
// server they go in the tenant's script.
func (s *Store) split(call *engine.Call) (global, tenant []engine.Check) {
	single := &s.lanes.single
	if t := tokenOf(call); t != nil {
		single = &t.single
	}
	i := 0
	for !single.Load() && i < len(call.Checks) && call.Checks[i].Scope == engine.ScopeGlobal {
		i++
	}
	return call.Checks[:i], call.Checks[i:]
}

// perform carries out a call that begin has seen, and clears its Pending if the outcome is certain. It calls
// e.refused as soon as call's checks hold a denial, which must stand whatever follows: a fallback could
// let the request through.
func (s *Store) perform(e *errand, call *engine.Call) error {
	t := tokenOf(call)
	err := s.attempt(e, call)
	if err != nil && redis.HasErrorPrefix(err, "CROSSSLOT") {
		// The one address leads to a Cluster, which has run nothing.
		s.lanes.single.Store(false)
		if t != nil {
			t.single.Store(false)
		}
		err = s.attempt(e, call)
	}
	if errors.Is(err, errNotUndone) {
		return nil
	}
	if err == nil || t != nil && t.untouched() {
		call.Pending = nil
	}
	return err
}

func (s *Store) attempt(e *errand, call *engine.Call) error {
	switch call.Op {
	case engine.OpTake:
		return s.take(e, call)
	case engine.OpPeek:
		return s.runAll(e, peek, call)
	case engine.OpFinish:
		return s.runAll(e, undo, call)
	case engine.OpSettle:
		if len(call.Checks) > 0 && call.Checks[0].Cost < 0 {
			return s.runAll(e, refund, call)
		}
		return s.runAll(e, charge, call)
	case engine.OpCharge:
		return s.runAll(e, spend, call)
	case engine.OpReset:
		return s.runAll(e, reset, call)
	case engine.OpCredit:
		return s.runAll(e, credit, call)
	case engine.OpDraw:
		return s.runAll(e, draw, call)
	case engine.OpVoid:
		return s.void(e, call)
	case engine.OpPeekBatch:
		return s.peekBatch(e, call.Batch)
	}
	return fmt.Errorf("operation %d is unknown: upgrade weirredis", call.Op)
}

func (s *Store) runAll(e *errand, o op, call *engine.Call) error {
	global, tenant := s.split(call)
	return errors.Join(s.run(e, o, call, tenantTag(call.Tenant), tenant), s.run(e, o, call, globalTag, global))
}

// take charges the tenant first, so that a tenant over its own limits never holds global units,
// not even until an undo. But an undone charge of a Watched limit could start a lockout or hide an
// alert. Such a tenant is only looked at first, and is charged last.
func (s *Store) take(e *errand, call *engine.Call) error {
	global, tenant := s.split(call)
	tag, first := tenantTag(call.Tenant), take
	if len(global) > 0 && slices.ContainsFunc(tenant, func(c engine.Check) bool { return c.Watched }) {
		first = look
	}
	if err := s.run(e, first, call, tag, tenant); err != nil {
		return err
	}
	if denied(tenant) {
		allow(global)
		e.refused(call)
		_ = s.run(e, peek, call, globalTag, global) // only to learn whether its wait is longer
		return nil
	}
	if err := s.run(e, take, call, globalTag, global); err != nil {
		return err
	}
	if first == look && !denied(global) {
		if err := s.run(e, take, call, tag, tenant); err != nil {
			return err
		}
	}
	if !denied(call.Checks) {
		return nil
	}
	e.refused(call)
	if s.void(e, call) != nil {
		return errNotUndone
	}
	return nil
}

func allow(checks []engine.Check) {
	for i := range checks {
		checks[i].Allowed = true
	}
}

func denied(checks []engine.Check) bool {
	return slices.ContainsFunc(checks, func(c engine.Check) bool { return !c.Allowed && !c.Shadow })
}
