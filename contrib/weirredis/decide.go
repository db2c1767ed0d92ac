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

// perform carries out call. It returns the checks that it has charged and left so,
// even if it then failed. It calls refused as soon as call's checks hold a denial, which
// must stand whatever follows: a fallback could let the request through.
func (s *Store) perform(ctx context.Context, call *engine.Call, refused func()) (charged []engine.Check, err error) {
	switch call.Op {
	case engine.OpTake:
		return s.take(ctx, call, refused)
	case engine.OpPeek:
		return nil, s.runAll(ctx, peek, call, call.Checks)
	case engine.OpFinish:
		return nil, s.runAll(ctx, undo, call, call.Checks)
	case engine.OpSettle:
		if len(call.Checks) > 0 && call.Checks[0].Cost < 0 {
			return nil, s.runAll(ctx, refund, call, call.Checks)
		}
		return nil, s.runAll(ctx, charge, call, call.Checks)
	}
	return nil, fmt.Errorf("operation %d is unknown: upgrade weirredis", call.Op)
}

func (s *Store) runAll(ctx context.Context, o op, call *engine.Call, checks []engine.Check) error {
	global, tenant := split(checks)
	return errors.Join(s.run(ctx, o, call, tenantTag(call.Tenant), tenant), s.run(ctx, o, call, globalTag, global))
}

// take charges the tenant first, so that a tenant over its own limits never holds
// global units, not even until an undo.
func (s *Store) take(ctx context.Context, call *engine.Call, refused func()) (charged []engine.Check, err error) {
	global, tenant := split(call.Checks)
	tag := tenantTag(call.Tenant)
	if err := s.run(ctx, take, call, tag, tenant); err != nil {
		return nil, err
	}
	if denied(tenant) {
		for i := range global {
			global[i].Allowed = true
		}
		refused()
		_ = s.run(ctx, peek, call, globalTag, global) // only to learn whether its wait is longer
		return nil, nil
	}
	if err := s.run(ctx, take, call, globalTag, global); err != nil {
		return tenant, err
	}
	if denied(global) {
		refused()
		undone := make(chan struct{})
		go func() {
			defer close(undone)
			s.giveBack(call, tenant, func(engine.Check) bool { return true })
		}()
		select {
		case <-undone:
		case <-ctx.Done():
		}
		return nil, nil
	}
	return call.Checks, nil
}

func denied(checks []engine.Check) bool {
	return slices.ContainsFunc(checks, func(c engine.Check) bool { return !c.Allowed && !c.Shadow })
}

// abandon cleans up after a Take that the fallback decided. Nobody will Finish its
// slots. Its units stay charged only if the request is sure to have been served.
func (s *Store) abandon(call *engine.Call, charged []engine.Check) {
	s.giveBack(call, charged, func(c engine.Check) bool { return s.fallback != engine.FallbackAllow || holdsSlots(c) })
}

// giveBack undoes the charged checks that match, on a timeout of its own. If it fails
// they stay charged, which lets nothing more through.
func (s *Store) giveBack(call *engine.Call, charged []engine.Check, match func(engine.Check) bool) {
	ctx, cancel := context.WithTimeout(context.Background(), s.timeout)
	defer cancel()
	checks := slices.DeleteFunc(slices.Clone(charged), func(c engine.Check) bool { return !c.Allowed && !c.Charged || !match(c) })
	_ = s.runAll(lingering{ctx}, undo, call, checks)
}
