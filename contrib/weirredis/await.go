package weirredis

import (
	"context"
	"math/rand/v2"
	"slices"
	"sync/atomic"
	"time"

	"github.com/weir/weir/engine"
)

// errand is the work for one call, and the context that the client gets for it. The client
// starts nothing once it is done. But unless a caller is blocked in it, it gives a later
// deadline, so that a handshake is finished and a late reply is still read.
type errand struct {
	context.Context
	// wanted is done when a script that is still unsent is of no more use.
	wanted context.Context
	start  time.Time
	id     uint64
	// inline is set if it runs on its caller's goroutine.
	inline bool
	// asked is set once it has tried a script, and answered once one has had a reply.
	asked    bool
	answered atomic.Bool
	// asking is the lane whose silence would explain a timeout, if any would.
	asking atomic.Pointer[lane]
	denial atomic.Pointer[[]engine.Check]
}

func (e *errand) Deadline() (time.Time, bool) {
	deadline, ok := e.Context.Deadline()
	if e.inline {
		return deadline, ok
	}
	return deadline.Add(probeTimeout), ok
}

// refused keeps a denial for the caller, who may stop waiting before the errand ends.
func (e *errand) refused(call *engine.Call) {
	if !e.inline {
		e.denial.Store(new(slices.Clone(call.Checks)))
	}
}

func newErrand(ctx context.Context, limit time.Duration) (*errand, context.CancelFunc) {
	start := time.Now()
	work, cancel := context.WithDeadline(context.WithoutCancel(ctx), start.Add(limit))
	return &errand{Context: work, wanted: work, start: start, id: rand.Uint64() | 1}, cancel
}

// await performs call within the timeout. If it fails, it has set call.Fallback.
//
// Cancelling ctx does not end the wait. A deadline that falls during the wait does.
func (s *Store) await(ctx context.Context, call *engine.Call) error {
	s.lanes.crowd.enter()
	defer s.lanes.crowd.leave()

	limit, hurried := s.timeout, false
	if deadline, ok := ctx.Deadline(); ok {
		if left := time.Until(deadline); left > 0 && left < limit {
			limit, hurried = left, true
		}
	}
	decides := call.Op == engine.OpTake || call.Op == engine.OpPeek || call.Op == engine.OpPeekBatch
	s.begin(call)
	// A correction outlasts its caller's wait in the queue, or a flood could dodge a charge.
	lasts := s.timeout
	if !decides {
		lasts += probeTimeout
	}
	e, cancel := newErrand(ctx, lasts)
	first := s.lanes.of(s.firstTag(call))
	e.asking.Store(first)

	// The client throws away a connection whose deadline passes, so only a call that is
	// likely to be in time stays here. Slots need a goroutine, to free a late grant.
	if s.punctual && decides && !hurried && call.Batch == nil && !slices.ContainsFunc(call.Checks, leased) && first.ready() {
		defer cancel()
		e.inline = true
		if err := s.perform(e, call); err != nil {
			return s.conclude(e, call, err)
		}
		return nil
	}

	wait := e.Context
	if limit != lasts {
		var stop context.CancelFunc
		wait, stop = context.WithDeadline(context.Background(), e.start.Add(limit))
		defer stop()
	}
	if decides || call.Op == engine.OpDraw {
		e.wanted = wait
	}
	// The goroutine has its own copy of call, since it may outlast the wait.
	own := clone(call)
	outcome := make(chan error, 1)
	go func() {
		outcome <- s.perform(e, own)
	}()

	var err error
	ended := true
	select {
	case err = <-outcome:
	case <-wait.Done():
		// Both may be ready, if this goroutine had to wait for a core.
		select {
		case err = <-outcome:
		default:
			err, ended = context.DeadlineExceeded, false
		}
	}
	if ended {
		call.Pending = own.Pending
	}
	if err == nil {
		cancel()
		copy(call.Checks, own.Checks)
		call.Drawn, call.Lasts = own.Drawn, own.Lasts
		for i, part := range own.Batch {
			copy(call.Batch[i].Checks, part.Checks)
		}
		s.keepAlive(call)
		return nil
	}
	if hurried && wait.Err() != nil && timedOut(err) {
		err = errHurried
	}
	err = s.conclude(e, call, err)
	go func() {
		defer cancel()
		if !ended {
			<-outcome
		}
	}()
	return err
}

func clone(call *engine.Call) *engine.Call {
	own := *call
	own.Checks, own.Batch = slices.Clone(call.Checks), slices.Clone(call.Batch)
	for i, part := range own.Batch {
		own.Batch[i] = clone(part)
	}
	return &own
}

func (s *Store) firstTag(call *engine.Call) string {
	if _, tenant := s.split(call); len(tenant) == 0 {
		return globalTag
	}
	return tenantTag(call.Tenant)
}
