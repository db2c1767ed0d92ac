package weirredis

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"
)

const (
	maxFailures   = 5
	probeInterval = 200 * time.Millisecond
	// probeTimeout leaves time to connect, which may take longer than a call is given.
	probeTimeout = 2 * time.Second
	// A Cluster has a breaker for each range of slots, so that a dead node fails only
	// its own tenants, and those in a range that it shares.
	clusterBreakers = 64
)

// breaker stops calls from waiting on a server that keeps failing to answer. A
// goroutine then probes it, until it answers or the client is closed.
type breaker struct {
	client   redis.UniversalClient
	prefix   string
	failures atomic.Int32          // in a row
	open     atomic.Pointer[error] // what calls fail with, or nil
}

func newBreakers(c redis.UniversalClient, prefix string) []breaker {
	count := 1
	if _, ok := c.(*redis.ClusterClient); ok {
		count = clusterBreakers
	}
	breakers := make([]breaker, count)
	for i := range breakers {
		breakers[i].client, breakers[i].prefix = c, prefix
	}
	return breakers
}

func (s *Store) breakerFor(tag string) *breaker {
	if len(s.breakers) == 1 {
		return &s.breakers[0]
	}
	return &s.breakers[slot(tag)*len(s.breakers)/slotCount]
}

// guard sends cmd, unless the breaker is open. Running out of time is the server's
// failure only if it had fair: an earlier script may have used the time up.
func (b *breaker) guard(ctx context.Context, tag string, cmd redis.Cmder, fair time.Duration) error {
	if err := b.open.Load(); err != nil {
		return *err
	}
	due := ctx
	l, lingers := ctx.(lingering)
	if lingers {
		due = l.Context
	}
	if deadline, _ := due.Deadline(); time.Until(deadline) < fair {
		return b.client.Process(ctx, cmd)
	}

	var inTime func() bool
	if lingers {
		// The client stays blocked past the deadline, which is when it has failed.
		inTime = context.AfterFunc(due, func() { b.failed(tag, context.DeadlineExceeded) })
	}
	err := b.client.Process(ctx, cmd)
	switch {
	case lingers && !inTime():
	case !answered(err):
		b.failed(tag, err)
	case b.failures.Load() != 0:
		b.failures.Store(0)
	}
	return err
}

// answered reports whether the server replied. Its errors cost no wait, and may
// concern one key only.
func answered(err error) bool {
	_, fromServer := errors.AsType[redis.Error](err)
	return err == nil || fromServer
}

func (b *breaker) failed(tag string, cause error) {
	if b.failures.Add(1) < maxFailures {
		return
	}
	err := fmt.Errorf("not asking the server until it answers a probe, after %d failures in a row: %w", maxFailures, cause)
	if b.open.CompareAndSwap(nil, &err) {
		go b.probe(b.prefix + ":{" + tag + "}")
	}
}

// probe names a key, so that a Cluster client asks the node that failed.
func (b *breaker) probe(key string) {
	for {
		time.Sleep(probeInterval)
		ctx, cancel := context.WithTimeout(context.Background(), probeTimeout)
		if cluster, ok := b.client.(*redis.ClusterClient); ok {
			cluster.ReloadState(ctx) // a replica may have taken over
		}
		err := b.client.Eval(ctx, "return 1", []string{key}).Err()
		cancel()
		if errors.Is(err, redis.ErrClosed) {
			b.open.Store(&err)
			return
		}
		if answered(err) {
			b.failures.Store(0)
			b.open.Store(nil)
			return
		}
	}
}
