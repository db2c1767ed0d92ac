package weirredis

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/weir/weir/engine"
)

func holdsSlots(c engine.Check) bool { return c.Algorithm == "in-flight" }

// leased reports whether granting c takes slots.
func leased(c engine.Check) bool { return holdsSlots(c) && !c.Probe }

// keepAlive renews the slots that a Take was granted, until letGo.
func (s *Store) keepAlive(call *engine.Call) {
	if call.Op != engine.OpTake || denied(call.Checks) {
		return
	}
	var held []engine.Check
	for _, c := range call.Checks {
		if c.Allowed && leased(c) {
			held = append(held, c)
		}
	}
	if len(held) == 0 {
		return
	}
	id := held[0].Receipt
	owner := &engine.Call{Tenant: call.Tenant, Subject: call.Subject, Checks: held}
	// The timer is stored before it can fire.
	timer := time.AfterFunc(1<<62, func() {
		if timer, ok := s.leases.Load(id); ok {
			timer.Reset(s.lease / 3)
			ctx, cancel := context.WithTimeout(context.Background(), s.lease/3)
			defer cancel()
			// After any other failure there is one more try before the lease lapses.
			if errors.Is(s.runAll(ctx, renew, owner), redis.ErrClosed) {
				s.letGo(held)
			}
		}
	})
	s.leases.Store(id, timer)
	timer.Reset(s.lease / 3)
}

// letGo stops renewing, so that the slots lapse even if freeing them fails.
func (s *Store) letGo(checks []engine.Check) {
	if i := slices.IndexFunc(checks, holdsSlots); i >= 0 {
		if timer, ok := s.leases.LoadAndDelete(checks[i].Receipt); ok {
			timer.Stop()
		}
	}
}
