package weirredis

import (
	"context"
	"errors"
	"fmt"
	"runtime"
	"syscall"

	"github.com/redis/go-redis/v9"

	"github.com/weir/weir/engine"
)

var (
	errLate     = fmt.Errorf("no answer in time: %w", context.DeadlineExceeded)
	errUnsent   = fmt.Errorf("not sent in time: %w", context.DeadlineExceeded)
	errCutShort = errors.New("the caller stopped reading the reply, to look for an outage")
	errSilent   = fmt.Errorf("the server has stopped sending anything: %w", context.DeadlineExceeded)
	errDropped  = errors.New("the Ring has dropped a shard that did not answer its PING")
)

// outage is the error of a call whose server is out.
type outage struct {
	cause error
	lane  *lane
	sent  bool // the script may have run
}

func (o *outage) Error() string { return "not asking the server until it answers: " + o.cause.Error() }

func (o *outage) Unwrap() error { return o.cause }

func isOutage(err error) bool {
	_, ok := errors.AsType[*outage](err)
	return ok
}

// conclude sets the Fallback of a call that failed with err. It is the only way to the
// fallback, which nothing that a caller controls may open.
func (s *Store) conclude(call *engine.Call, err error) {
	// Callers that fail at once and loop would keep the replies of others from being read.
	defer runtime.Gosched()

	l := s.lanes.of(tenantTag(call.Tenant))
	if out, ok := errors.AsType[*outage](err); ok {
		l = out.lane
	} else if exhausted(err) {
		s.engines.tell(full, err)
	} else if answered(err) {
		s.engines.tell(refused, err)
	}
	call.Fallback = engine.FallbackDeny
	if isOutage(err) || answered(err) && !exhausted(err) {
		call.Fallback = s.fallback
	}
	if call.Fallback == engine.FallbackShare {
		call.Replicas = int(l.replicas.Load())
	}
}

// answered reports whether the server replied to a script. Its errors may concern one key only.
func answered(err error) bool {
	if err == nil {
		return true
	}
	_, fromServer := errors.AsType[redis.Error](err)
	return fromServer && !isOutage(err)
}

// exhausted reports whether err is a lack of something that a flood can use up.
func exhausted(err error) bool {
	return redis.IsOOMError(err) || redis.HasErrorPrefix(err, "OOM") || errors.Is(err, syscall.EMFILE)
}

func moved(err error) bool { return redis.HasErrorPrefix(err, "MOVED") }

// elsewhere reports whether a key's slot is not on the server, or is moving.
func elsewhere(err error) bool {
	return moved(err) || redis.HasErrorPrefix(err, "ASK") || redis.IsTryAgainError(err)
}

// turnedAway reports whether a script wrote nothing, for a reason that passes soon. After
// READONLY, the client connects anew, and so finds a master that has changed.
func turnedAway(err error) bool {
	if isOutage(err) {
		return false
	}
	return elsewhere(err) || redis.IsReadOnlyError(err) || errors.Is(err, redis.ErrPoolTimeout) || errors.Is(err, redis.ErrPoolExhausted)
}

func mayHaveRun(err error) bool {
	if out, ok := errors.AsType[*outage](err); ok {
		return out.sent
	}
	return !answered(err) && !errors.Is(err, errUnsent)
}
