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

// keepAlive renews the slots among charged until letGo.
func (s *Store) keepAlive(call *engine.Call, charged []engine.Check) {
	var held []engine.Check
	for _, c := range charged {
		if c.Allowed && leased(c) {
			held = append(held, c)
		}
	}
	if len(held) == 0 {
		return
	}
	id := held[0].Receipt
	owner := &engine.Call{Tenant: call.Tenant, Subject: call.Subject}
	// The timer is stored before it can fire.
	timer := time.AfterFunc(1<<62, func() {
		if timer, ok := s.leases.Load(id); ok {
			timer.Reset(s.lease / 3)
			e, cancel := newErrand(context.Background(), s.lease/3)
			defer cancel()
			// After any other failure there is one more try before the lease lapses.
			if errors.Is(s.runAll(e, renew, owner, held), redis.ErrClosed) {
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

// freeLater keeps trying to free the slots among checks, until they have lapsed anyway.
// Freeing a lease twice does no harm.
func (s *Store) freeLater(call *engine.Call, checks []engine.Check) {
	slots := slices.DeleteFunc(slices.Clone(checks), func(c engine.Check) bool { return !holdsSlots(c) })
	if len(slots) == 0 {
		return
	}
	finish := &engine.Call{Op: engine.OpFinish, Tenant: call.Tenant, Subject: call.Subject, Checks: slots}
	go func() {
		for lapse := time.Now().Add(s.lease); time.Now().Before(lapse); {
			time.Sleep(probeInterval)
			if err := s.await(context.Background(), finish); err == nil || errors.Is(err, redis.ErrClosed) {
				return
			}
		}
	}()
}
