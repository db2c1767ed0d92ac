// Package pace lets a client's calls out as fast as its own limiter and the server allow.
package pace

import (
	"container/list"
	"context"
	"fmt"
	"math"
	"strings"
	"sync"
	"time"

	"github.com/weir/weir/internal/sleep"
)

// DefaultMaxWait is the longest that a server can delay a call, unless the user says otherwise.
const DefaultMaxWait = 10 * time.Minute

// maxIdle bounds the keys with no call under way: so many held ones, and so many others.
const maxIdle = 4096

// Limiter is a client's own limit.
type Limiter interface {
	// Wait blocks until it can charge key one unit.
	Wait(ctx context.Context, key string) (refund func() error, err error)
	// Delay estimates the wait of a caller with others ahead of it. An error means that it cannot join them.
	Delay(key string, ahead int64) (time.Duration, error)
}

// Config describes a Gate.
type Config struct {
	Limiter Limiter       // or nil
	MaxWait time.Duration // DefaultMaxWait if it is not positive
	// FirstAlone has a new key's first call go alone, to hear the server's advice.
	FirstAlone bool
	// ErrLimited is for a call that would wait too long, and ErrInvalid for a key that is too long.
	ErrLimited, ErrInvalid error
}

// Gate keeps a line of callers for each key, and serves it in order. It has no
// goroutine. Keys share only a lock, which nobody sleeps under.
type Gate struct {
	Config

	mu    sync.Mutex
	lanes map[string]*lane
	// Idle lanes, oldest first. Keys that were never held cannot push out one that is.
	idleHeld, idleOpen list.List
}

// lane is one key's callers and what its server has said.
type lane struct {
	schedule
	key     string
	line    list.List // of chan struct{}, which wakes a caller
	stalled stopwatch // runs while the head of the line waits for the server
	idleIn  *list.List
	idleAt  *list.Element
}

// New returns a Gate.
func New(c Config) *Gate {
	if c.MaxWait <= 0 {
		c.MaxWait = DefaultMaxWait
	}
	return &Gate{Config: c, lanes: map[string]*lane{}}
}

// Call is a call that has been let out. Its Done must be called.
type Call struct {
	gate *Gate
	key  string
	lane *lane // nil once done
	stamp
}

// Wait blocks until a call may go out under key, and charges the limiter one unit for it.
func (g *Gate) Wait(ctx context.Context, key string) (*Call, error) {
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	if len(key) > 4096 {
		return nil, g.ErrInvalid
	}
	g.mu.Lock()
	defer g.mu.Unlock()
	l := g.lane(key)
	defer g.markIdle(l)
	if err := g.checkDeadline(ctx, l); err != nil {
		return nil, err
	}
	wake := make(chan struct{}, 1)
	place := l.line.PushBack(wake)
	defer l.leave(place)

	for before := l.stalled.read(time.Now()); ; {
		now := time.Now()
		due := l.due().Sub(now)
		switch left := sleep.Left(ctx); {
		case ctx.Err() != nil:
			return nil, ctx.Err()
		case due > left:
			return nil, sleep.TooLate(g.ErrLimited, due, left)
		case due > 0 && l.stalled.read(now)-before > g.MaxWait-due:
			return nil, fmt.Errorf("%w: the server would delay the call by more than %v", g.ErrLimited, g.MaxWait)
		case l.line.Front() != place:
			g.sleepUnlocked(ctx, wake, math.MaxInt64)
		case l.opens().After(now):
			l.stalled.start(now)
			g.sleepUnlocked(ctx, wake, l.opens().Sub(now))
			l.stalled.stop(time.Now())
		default:
			paid, err := g.pay(ctx, l)
			if err != nil {
				return nil, err
			}
			if paid {
				return &Call{g, l.key, l, l.send(time.Now())}, nil
			}
		}
	}
}

// checkDeadline fails a newcomer whose turn, at the present pace, comes after its deadline.
func (g *Gate) checkDeadline(ctx context.Context, l *lane) error {
	ahead := int64(l.line.Len())
	if ahead == 0 {
		return nil
	}
	wait := float64(max(time.Until(l.due()), 0)) + float64(ahead)*float64(l.gap)
	if g.Limiter != nil {
		delay, err := g.Limiter.Delay(l.key, ahead)
		if err != nil {
			return err
		}
		wait = max(wait, float64(delay))
	}
	if wait, left := time.Duration(min(wait, 1<<62)), sleep.Left(ctx); wait > left {
		return sleep.TooLate(g.ErrLimited, wait, left)
	}
	return nil
}

// pay waits for the limiter, unlocked, and reports whether the lane is still open.
// Only the head of an open lane pays: units gathered during a hold would all be spent at its end.
func (g *Gate) pay(ctx context.Context, l *lane) (bool, error) {
	if g.Limiter == nil {
		return true, nil
	}
	g.mu.Unlock()
	refund, err := g.Limiter.Wait(ctx, l.key)
	g.mu.Lock()
	if err == nil && l.opens().After(time.Now()) {
		return false, refund()
	}
	return err == nil, err
}

// sleepUnlocked releases the lock, and sleeps for d at most.
func (g *Gate) sleepUnlocked(ctx context.Context, wake <-chan struct{}, d time.Duration) {
	g.mu.Unlock()
	defer g.mu.Lock()
	timer := time.NewTimer(d)
	defer timer.Stop()
	select {
	case <-timer.C:
	case <-wake:
	case <-ctx.Done():
	}
}

// Done takes the server's answer. If it is called again, as at the end of a stream, only a Hold counts.
func (c *Call) Done(a Advice) {
	g, now := c.gate, time.Now()
	a.Hold = min(a.Hold, g.MaxWait)
	a.Gap = min(a.Gap, g.MaxWait)
	a.Window = min(a.Window, g.MaxWait)
	g.mu.Lock()
	defer g.mu.Unlock()
	l := c.lane
	switch {
	case l != nil:
		c.lane = nil
		if a.Refused && a.Hold <= 0 {
			a.Hold = min(l.backOff(c.stamp), g.MaxWait)
		}
		l.answer(now, c.stamp, a, l.line.Len() > 0)
	case a.Hold > 0:
		l = g.lane(c.key)
	default:
		return
	}
	if a.Hold > 0 {
		l.hold(now.Add(a.Hold))
	}
	// A hold may outlast the deadline of anyone in the line. Other news is for its head.
	for e := l.line.Front(); e != nil; e = e.Next() {
		wakeCaller(e)
		if a.Hold <= 0 {
			break
		}
	}
	g.markIdle(l)
}

// lane returns key's lane, which is not dropped until it is given to markIdle.
func (g *Gate) lane(key string) *lane {
	l := g.lanes[key]
	if l == nil {
		l = &lane{key: strings.Clone(key)}
		l.counted, l.unheard = g.FirstAlone, g.FirstAlone
		g.lanes[l.key] = l
	} else if l.idleIn != nil {
		l.idleIn.Remove(l.idleAt)
		l.idleIn, l.idleAt = nil, nil
	}
	return l
}

// markIdle lists l as idle if it is, and drops the oldest idle lane if there are too many.
func (g *Gate) markIdle(l *lane) {
	if l.line.Len() > 0 || l.sent > l.answered {
		return
	}
	l.idleIn = &g.idleOpen
	if l.heldUntil.After(time.Now()) {
		l.idleIn = &g.idleHeld
	}
	l.idleAt = l.idleIn.PushBack(l.key)
	if l.idleIn.Len() > maxIdle {
		delete(g.lanes, l.idleIn.Remove(l.idleIn.Front()).(string))
	}
}

func (l *lane) leave(place *list.Element) {
	wasHead := l.line.Front() == place
	l.line.Remove(place)
	if wasHead && l.line.Len() > 0 {
		wakeCaller(l.line.Front())
	}
}

func wakeCaller(place *list.Element) {
	select {
	case place.Value.(chan struct{}) <- struct{}{}:
	default:
	}
}

type stopwatch struct {
	total time.Duration
	since time.Time // zero when stopped
}

func (s *stopwatch) start(now time.Time) { s.since = now }
func (s *stopwatch) stop(now time.Time)  { *s = stopwatch{total: s.read(now)} }

func (s *stopwatch) read(now time.Time) time.Duration {
	if s.since.IsZero() {
		return s.total
	}
	return s.total + now.Sub(s.since)
}
