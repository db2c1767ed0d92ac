package weirredis

import (
	"context"
	"errors"
	"fmt"
	"net"
	"runtime"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/weir/weir/engine"
)

var (
	errHurried = fmt.Errorf("the caller's deadline came before the answer: %w", context.DeadlineExceeded)
	errBusy    = fmt.Errorf("no answer in time, from a server that is overloaded or moving the key: %w", context.DeadlineExceeded)
	errSilent  = fmt.Errorf("no answer in time: %w", context.DeadlineExceeded)
	errUnsent  = fmt.Errorf("not sent in time: %w", context.DeadlineExceeded)
	errOpen    = errors.New("not asking the server until it answers")
)

// conclude decides a call that failed with err. It is the only way to the fallback, which
// nothing that a caller controls may open. It returns nil if call holds a known denial.
func (s *Store) conclude(e *errand, call *engine.Call, err error) error {
	if checks := e.denial.Load(); checks != nil {
		copy(call.Checks, *checks)
		return nil
	}
	call.Fallback = engine.FallbackDeny
	switch l := e.asking.Load(); {
	case errors.Is(err, errHurried):
	case !timedOut(err):
		if !exhausted(err) {
			call.Fallback = s.fallback
		}
		s.reports.offer(call, err)
		// Callers that fail at once and loop would keep the replies from being read.
		runtime.Gosched()
	case l != nil && l.silent(e.start):
		call.Fallback, err = s.fallback, errSilent
	default:
		err = errBusy
	}
	return err
}

// answered reports whether the server replied. Its errors cost no wait, and may
// concern one key only.
func answered(err error) bool {
	_, fromServer := errors.AsType[redis.Error](err)
	return err == nil || fromServer
}

// timedOut reports whether err is a wait that ran out, which has not told why.
func timedOut(err error) bool {
	cause, ok := errors.AsType[net.Error](err)
	return ok && cause.Timeout() && !errors.Is(err, errOpen)
}

// exhausted reports whether err is a lack of something that a flood can use up.
func exhausted(err error) bool {
	return redis.IsOOMError(err) || redis.HasErrorPrefix(err, "OOM") || errors.Is(err, syscall.EMFILE)
}

// turnedAway reports whether a script did not run, for a reason that passes soon.
func turnedAway(err error) bool {
	_, moved := redis.IsMovedError(err)
	_, ask := redis.IsAskError(err)
	return moved || ask || redis.IsTryAgainError(err) || errors.Is(err, redis.ErrPoolTimeout) || errors.Is(err, redis.ErrPoolExhausted)
}

func mayHaveRun(err error) bool {
	return !answered(err) && !errors.Is(err, errOpen) && !errors.Is(err, errUnsent)
}

const reportInterval = time.Minute

// reports holds when the error handler was last told of a failure. The server's own errors
// count apart, so that an outage cannot hide one that needs a person.
type reports struct{ replied, other atomic.Pointer[time.Time] }

func (r *reports) offer(call *engine.Call, err error) {
	if call.Op != engine.OpTake && call.Op != engine.OpPeek {
		return // its caller gets the error
	}
	last := &r.other
	if answered(err) {
		last = &r.replied
	}
	if old := last.Load(); (old == nil || time.Since(*old) >= reportInterval) && last.CompareAndSwap(old, new(time.Now())) {
		call.Report = fmt.Errorf("weirredis: the server is not deciding requests: %w", err)
	}
}
