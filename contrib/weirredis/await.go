package weirredis

import (
	"context"
	"errors"
	"time"

	"github.com/weir/weir/engine"
)

// await performs call within the timeout. If it fails, it has set call.Fallback.
//
// Cancelling ctx does not end the wait. A deadline that falls during the wait does.
func (s *Store) await(ctx context.Context, call *engine.Call) error {
	ctx, cancel := s.limit(ctx)
	defer cancel()

	err := s.admit(ctx, call)
	if err == nil {
		s.begin(call)
		err = s.perform(ctx, call)
	}
	if errors.Is(err, errCutShort) {
		err = s.repeat(ctx, call)
	}
	if err != nil {
		s.conclude(call, err)
		return err
	}
	s.keepAlive(call)
	return nil
}

// limit returns the context that a call waits in.
func (s *Store) limit(ctx context.Context) (context.Context, context.CancelFunc) {
	if deadline, ok := ctx.Deadline(); ok {
		if left := time.Until(deadline); left > 0 && left < s.timeout {
			return context.WithDeadline(context.WithoutCancel(ctx), deadline)
		}
	}
	return s.lanes.forCall.bound(ctx), func() {}
}

// repeat sends a Take again, after its reply was given up on though the server is up.
func (s *Store) repeat(ctx context.Context, call *engine.Call) error {
	first := call.Pending
	s.begin(call)
	err := s.perform(ctx, call)
	if err == nil && denied(call.Checks) {
		call.Pending = first // the first copy may still come, and find room
	}
	return err
}

// admit returns an error if call must not begin. A Charge or Settle needs both of its servers
// to be up. Other calls go on, since the server that is up may still deny them.
func (s *Store) admit(ctx context.Context, call *engine.Call) error {
	err := s.lanes.whole.ready(ctx)
	if err != nil || call.Op != engine.OpCharge && call.Op != engine.OpSettle {
		return err
	}
	global, tenant := s.split(call)
	if len(tenant) > 0 {
		err = s.lanes.of(tenantTag(call.Tenant)).ready(ctx)
	}
	if len(global) > 0 && err == nil {
		err = s.lanes.of(globalTag).ready(ctx)
	}
	return err
}
