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
	// With crowdSize calls waiting, the process may be too busy to read its replies. Only
	// crowdSilence without any is then an outage.
	crowdSize    = 100
	crowdSilence = 500 * time.Millisecond
	// crowdPause is the longest that a crowd waits for a denial from memory.
	crowdPause = 40 * time.Millisecond
	// A process that notices its timeouts late is as late for each step of a handshake, so
	// the silence must be longer by lagSteps times that lag.
	lagSteps, maxLag = 20, 500 * time.Millisecond
)

// crowd counts the calls that are waiting.
type crowd struct {
	calls atomic.Int32
	last  atomic.Pointer[time.Time] // when there were last crowdSize
}

func (c *crowd) present() bool { return c.calls.Load() >= crowdSize }

func (c *crowd) enter() { c.calls.Add(1) }

func (c *crowd) leave() {
	if c.present() {
		c.last.Store(new(time.Now()))
	}
	c.calls.Add(-1)
}

func (c *crowd) recent() bool {
	if c.present() {
		return true
	}
	last := c.last.Load()
	return last != nil && time.Since(*last) < crowdSilence
}

// health is what a lane knows of its server.
type health struct {
	failures int           // in a row
	replied  time.Time     // the last reply
	heard    time.Time     // the last reply that came within the timeout
	asked    time.Time     // the first script since the last reply, or zero
	lag      time.Duration // the latest that a crowd has noticed a timeout since the last reply
	brisk    bool          // the last trip was quick enough for a handshake to fit in the timeout
	probing  bool
}

// hear notes a reply to what was sent at began. Even a late one closes the breaker.
// The caller holds l.mu.
func (l *lane) hear(began time.Time) {
	now := time.Now()
	took := now.Sub(began)
	if took < l.all.timeout {
		l.heard = now
	}
	l.failures, l.replied, l.asked, l.brisk = 0, now, time.Time{}, took < l.all.timeout/10
	l.lag = 0
	l.open.Store(nil)
}

// ready reports whether a script is likely to go soon and be answered in time, even
// on a new connection.
func (l *lane) ready() bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.trips < maxTrips && !l.all.crowd.present() && l.brisk && time.Since(l.replied) < time.Second
}

// silent reports whether an outage is why a call that began at start ran out of time.
func (l *lane) silent(start time.Time) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.open.Load() != nil || l.heard.Before(start) && !l.drowned(start)
}

// drowned reports whether a crowd could explain why a call that began at start has had no
// reply. The caller holds l.mu.
func (l *lane) drowned(start time.Time) bool {
	if !l.all.crowd.recent() {
		return false
	}
	l.lag = max(l.lag, min(time.Since(start)-l.all.timeout, maxLag))
	return l.asked.IsZero() || time.Since(l.asked) < crowdSilence+lagSteps*l.lag
}

// guard sends cmds, unless the breaker is open. That stops calls from waiting on a server
// that keeps failing to answer. Running out of time is its failure only if t.blame is set.
func (l *lane) guard(e *errand, t trip, cmds []once) error {
	if err := l.open.Load(); err != nil {
		return *err
	}
	var overdue *time.Timer
	if t.blame && !e.inline {
		// The client stays blocked past the timeout, which is when it has failed.
		overdue = time.AfterFunc(l.all.timeout-time.Since(e.start), func() { l.failed(t.tag, e.start, errSilent) })
	}
	err := l.send(e, t, cmds)
	switch {
	case errors.Is(err, errUnsent) && overdue != nil: // left to tell of a silence that lasts
	case overdue != nil && !overdue.Stop():
	case answered(err), turnedAway(err), exhausted(err):
	case t.blame || !timedOut(err):
		l.failed(t.tag, e.start, err)
	}
	return err
}

// failed counts a failure of a call that began at start, unless the server has replied since.
func (l *lane) failed(tag string, start time.Time, cause error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.replied.After(start) || timedOut(cause) && l.drowned(start) {
		return
	}
	if l.failures++; l.failures < maxFailures {
		return
	}
	l.open.Store(new(fmt.Errorf("%w, after %d failures in a row: %w", errOpen, maxFailures, cause)))
	if !l.probing {
		l.probing = true
		go l.probe(l.all.keyOf(tag))
	}
}

// probe runs until the breaker or the client is closed. It names a key, so that the
// client asks the node that failed.
func (l *lane) probe(key string) {
	for again := true; again; {
		time.Sleep(probeInterval)
		began := time.Now()
		ctx, cancel := context.WithTimeout(context.Background(), probeTimeout)
		if cluster, ok := l.all.client.(*redis.ClusterClient); ok {
			cluster.ReloadState(ctx) // a replica may have taken over
			if _, err := cluster.MasterForKey(ctx, key); err == nil {
				l.all.reached()
			}
		}
		err := l.all.client.Eval(ctx, "return 1", []string{key}).Err()
		cancel()

		l.mu.Lock()
		closed := errors.Is(err, redis.ErrClosed)
		if closed {
			l.open.Store(new(fmt.Errorf("%w: %w", errOpen, err)))
		} else if answered(err) && l.open.Load() != nil {
			l.hear(began)
			l.era, l.trips = l.era+1, 0
			l.dispatch()
		}
		again = !closed && l.open.Load() != nil
		l.probing = again
		l.mu.Unlock()
	}
}
