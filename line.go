package weir

import (
	"context"
	"errors"
	"fmt"
	"math/bits"

	"github.com/puzpuzpuz/xsync/v3"
)

// line holds the waiters for one key of a window or log, which cannot book turns. Only the
// first of them asks for room, so that a grant does not wake all the others.
type line struct {
	first   chan struct{} // full while a waiter is first. The others wait to send, in order.
	waiters int
}

// lineID parts a key's waiters by cost: 1, 2 to 3, 4 to 7 and so on. So a small request
// never waits behind a large one.
type lineID struct {
	key      uint64
	costBits int
}

// lineUp blocks until the caller is first in its line. It must then call leave.
func (s *shards) lineUp(ctx context.Context, key string, cost int64) (leave func(), err error) {
	if s.lines.Load() == nil {
		s.lines.CompareAndSwap(nil, xsync.NewMapOf[lineID, line]())
	}
	id := lineID{s.fingerprint(key), bits.Len64(uint64(cost))}
	first := s.countWaiters(id, 1)
	select {
	case first <- struct{}{}:
		return func() {
			<-first
			s.countWaiters(id, -1)
		}, nil
	case <-ctx.Done():
		s.countWaiters(id, -1)
		if errors.Is(ctx.Err(), context.DeadlineExceeded) {
			return nil, fmt.Errorf("%w: others were still ahead: %w", ErrLimited, ctx.Err())
		}
		return nil, ctx.Err()
	}
}

// countWaiters adds to a line's waiters, and returns its channel. An empty line is dropped.
func (s *shards) countWaiters(id lineID, more int) chan struct{} {
	l, _ := s.lines.Load().Compute(id, func(l line, found bool) (_ line, remove bool) {
		if !found {
			l.first = make(chan struct{}, 1)
		}
		l.waiters += more
		return l, l.waiters == 0
	})
	return l.first
}
