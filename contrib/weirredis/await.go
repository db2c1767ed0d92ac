package weirredis

import (
	"context"
	"fmt"
	"slices"
	"sync/atomic"
	"time"

	"github.com/weir/weir/engine"
)

// await performs call within the timeout.
//
// Cancelling ctx does not end the wait, or a client could get the fallback's verdict
// by hanging up. A deadline that falls during the wait does.
func (s *Store) await(ctx context.Context, call *engine.Call) error {
	work, cancel := context.WithTimeout(context.WithoutCancel(ctx), s.timeout)
	wait := work
	if deadline, ok := ctx.Deadline(); ok {
		if left := time.Until(deadline); left > 0 && left < s.timeout {
			var stop context.CancelFunc
			wait, stop = context.WithDeadline(work, deadline)
			defer stop()
		}
	}
	// Slots need a goroutine that outlasts the wait, to free them after a late grant.
	if s.punctual && wait == work && !slices.ContainsFunc(call.Checks, holdsSlots) {
		defer cancel()
		charged, err := s.perform(work, call, func() {})
		if err != nil && len(charged) > 0 {
			go s.abandon(call, charged)
		}
		return err
	}

	// The goroutine has its own copy of call, since it may outlast the wait.
	own := *call
	own.Checks = slices.Clone(call.Checks)
	var charged []engine.Check
	var denial atomic.Pointer[[]engine.Check]
	outcome := make(chan error) // unbuffered, so that both sides agree on whether it came in time
	go func() {
		defer cancel()
		var err error
		charged, err = s.perform(lingering{work}, &own, func() { denial.Store(new(slices.Clone(own.Checks))) })
		select {
		case outcome <- err:
			if err == nil {
				return
			}
		case <-wait.Done():
		}
		s.abandon(&own, charged)
	}()

	select {
	case err := <-outcome:
		if err == nil {
			copy(call.Checks, own.Checks)
			s.keepAlive(call, charged)
		}
		return err
	case <-wait.Done():
	}
	if checks := denial.Load(); checks != nil {
		copy(call.Checks, *checks)
		return nil
	}
	return fmt.Errorf("no answer in time: %w", context.DeadlineExceeded)
}

// lingering is the context of work that no caller is blocked in. Nothing is sent once
// it is done. But it gives the client a later deadline, so that a late reply is still read.
type lingering struct{ context.Context }

func (l lingering) Deadline() (time.Time, bool) {
	deadline, ok := l.Context.Deadline()
	return deadline.Add(probeTimeout), ok
}
