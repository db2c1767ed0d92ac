package weirredis

import (
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/weir/weir/engine"
)

// leases are the in-flight slots that this process holds: a *time.Timer for each
// request, under the receipt of its first in-flight check.
type leases struct{ sync.Map }

func holdsSlots(c engine.Check) bool { return c.Algorithm == "in-flight" }

// keepAlive renews the slots among charged until letGo.
func (s *Store) keepAlive(call *engine.Call, charged []engine.Check) {
	var held []engine.Check
	for _, c := range charged {
		if c.Allowed && holdsSlots(c) {
			held = append(held, c)
		}
	}
	if len(held) == 0 {
		return
	}
	id, owner := held[0].Receipt, &engine.Call{Tenant: call.Tenant, Subject: call.Subject}
	// The timer is stored before it can fire.
	timer := time.AfterFunc(1<<62, func() {
		if timer, ok := s.leases.Load(id); ok {
			timer.(*time.Timer).Reset(s.lease / 3)
			ctx, cancel := context.WithTimeout(context.Background(), s.lease/3)
			defer cancel()
			// After any other failure there is one more try before the lease lapses.
			if errors.Is(s.runAll(lingering{ctx}, renew, owner, held), redis.ErrClosed) {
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
			timer.(*time.Timer).Stop()
		}
	}
}
