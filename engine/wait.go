package engine

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/weir/weir"
	"github.com/weir/weir/engine/internal/plan"
	"github.com/weir/weir/engine/internal/queue"
	"github.com/weir/weir/engine/internal/usage"
	"github.com/weir/weir/internal/ratio"
	"github.com/weir/weir/internal/sleep"
	"github.com/weir/weir/internal/spec"
)

// The first in a queue asks a store again after a tenth of its wait, within these bounds,
// since it does not hear of other replicas' refunds. Without a store it tries every maxPoll,
// since a Take that loses a race gives its units back without a word.
const minPoll, maxPoll = 100 * time.Millisecond, time.Second

// Wait is Take, once r's turn has come. In this process, the waiters for one key of one limit
// are served in order of arrival, except that nobody queues behind a waiter whom that cannot
// help. Take does not queue, but a token bucket's first waiter books its units once it has been
// passed. A fair bucket has a queue for each tenant and priority, and serves first the tenants that
// have had least. Wait never starts a lockout.
//
// It fails at once, charging nothing, if ctx is done, if waiting cannot help, if a
// limit has no room for a new key, or if the wait is known to outlast ctx's deadline. The
// errors are those of weir.Limiter.Wait.
func (e *Engine) Wait(ctx context.Context, r Request) (res Result, err error) {
	if err := ctx.Err(); err != nil {
		return res, err
	}
	var w waiter
	defer e.leave(ctx, &w)
	for {
		res = Result{}
		pause, err := e.try(ctx, &w, &r, &res)
		if res.Allowed || err != nil {
			return res, err
		}
		// A change of limits that came during the try has not woken it.
		w.Tried()
		if e.records.Terms(r.Tenant) != w.terms {
			pause = 0
		}
		if err := w.sleep(ctx, pause); err != nil {
			return res, err
		}
	}
}

// waiter is the state of one Wait.
type waiter struct {
	*queue.Waiter             // nil until it has to queue
	terms         *plan.Terms // of its last try
	deniedBy      map[queue.Key]bool
	due           int64 // when it first expected to pass, or 0
	firstDenied   int64 // when a fair bucket first denied it at the head of its queue, or 0
	booking       *booking
}

func (e *Engine) leave(ctx context.Context, w *waiter) {
	if w.Waiter != nil {
		e.unbook(ctx, w)
		w.Leave()
	}
}

// try takes, unless w is behind another waiter, and returns how long to sleep after a denial.
// An error means that it is no use waiting.
func (e *Engine) try(ctx context.Context, w *waiter, r *Request, res *Result) (time.Duration, error) {
	var c usage.Call
	c.Waiting = true
	if err := e.prepare(&c, usage.Take, r); err != nil {
		return 0, err
	}
	defer c.End()
	behind := e.blockedOn(w, &c)
	if behind != nil || w.terms != c.Terms {
		e.unbook(ctx, w)
	}
	w.terms = c.Terms
	if behind != nil {
		c.Op = usage.Peek
	}
	e.applyBooked(ctx, w, &c)
	e.observe(ctx, &c)
	binds := e.fill(res, &c, r)
	if res.Allowed && behind != nil {
		*res = Result{Name: behind.Name}
	}
	fairBucket := binds != nil && sharesRate(binds)
	err := res.waitError(ctx, fairBucket && c.Guessed)
	switch {
	case res.Allowed || err != nil:
		e.count(&c, binds, res)
		return 0, err
	case behind != nil:
		return weir.Never, nil
	}
	e.arrive(w, &c)
	if binds == nil { // the store has failed, and w keeps its places
		return maxPoll, nil
	}
	pause := min(res.RetryAfter, maxPoll)
	if e.store != nil {
		pause = min(pause, max(res.RetryAfter/10, minPoll))
	}
	pause = min(pause, e.stand(ctx, w, &c))
	if fairBucket && pause > 0 && w.booking == nil {
		// Each tenant's first waiter polls. If there are thousands, they must not all try for each unit.
		w.firstDenied = cmp.Or(w.firstDenied, c.Now)
		pause = max(pause, min(time.Duration(c.Now-w.firstDenied)/8, maxPoll))
	}
	return pause, nil
}

// sharesRate reports whether k's limit is a fair token bucket.
func sharesRate(k *usage.Check) bool { return k.Guard.Fair() && !k.Holds }

func (e *Engine) arrive(w *waiter, c *usage.Call) {
	if w.Waiter == nil {
		w.Waiter = e.queues.Arrive(c.Tenant)
		w.deniedBy = map[queue.Key]bool{}
	}
}

// placeOf returns k's place in its queue. What is left of a window is of no use to a waiter
// that it is too small for, so smaller ones may have it.
func (e *Engine) placeOf(c *usage.Call, k *usage.Check) queue.Place {
	p := queue.Place{Key: queue.Key(e.records.Hash(k.Ledger, &c.Caller)), Cost: k.Cost, Blocks: queue.Everyone}
	if a := k.Meter.Limit.Algorithm; a == spec.FixedWindow || a == spec.Calendar || a == spec.Paced {
		p.Blocks = k.Cost
	}
	if sharesRate(k) {
		// The tags decide between tenants. In one queue, all would wait behind a tenant that has had its share.
		p.Key ^= queue.Key(e.records.Share(c, k))
	}
	return p
}

// blockedOn returns the step of c on which an earlier waiter blocks w, or nil.
func (e *Engine) blockedOn(w *waiter, c *usage.Call) *plan.Step {
	if !e.queues.Any() {
		return nil
	}
	var needs []queue.Place
	var steps []*plan.Step
	for _, k := range c.Checks() {
		if !k.Shadow {
			needs = append(needs, e.placeOf(c, &k))
			steps = append(steps, k.Step)
		}
	}
	if w.Waiter == nil && !slices.ContainsFunc(needs, func(p queue.Place) bool { return e.queues.Has(p.Key) }) {
		return nil
	}
	e.arrive(w, c)
	key, blocked := w.Behind(needs)
	if !blocked {
		return nil
	}
	w.deniedBy[key] = true
	return steps[slices.IndexFunc(needs, func(p queue.Place) bool { return p.Key == key })]
}

// stand gives w its places after the denial c, and books its turn if it may. It returns how
// long those places stay right.
//
// w blocks a key that has denied it only if its other limits will have room by the time that the
// key has gathered its cost. Nobody knows when a slot will be free, so that is never so while it
// lacks one. Until then it blocks only the costs that the key would deny anyway.
func (e *Engine) stand(ctx context.Context, w *waiter, c *usage.Call) time.Duration {
	var wait int64 // until all but the in-flight limits have room
	var lacksSlot bool
	for _, k := range c.Checks() {
		if k.Denies() && k.Holds {
			lacksSlot = true
		} else if k.Denies() {
			wait = max(wait, k.Wait())
		}
	}
	var places []queue.Place
	pause := weir.Never
	for _, k := range c.Checks() {
		p := e.placeOf(c, &k)
		if !k.Denies() && !w.deniedBy[p.Key] {
			continue
		}
		w.deniedBy[p.Key] = true
		early := wait - lead(&k, c.Now)
		if early > 0 {
			pause = min(pause, time.Duration(early))
		}
		switch {
		case !lacksSlot && (early <= 0 || k.Wait() == wait && !waitsForReset(&k)):
			p.Blocks = queue.Everyone
		case k.Denies():
			p.Blocks = k.Cost
			pause = min(pause, time.Duration(k.Wait()))
		default:
			continue
		}
		places = append(places, p)
	}
	joined := w.Stand(places)
	if lacksSlot {
		e.unbook(ctx, w)
	}
	booked := !lacksSlot && e.book(ctx, w, c)
	if joined || booked {
		return 0
	}
	return pause
}

// waitsForReset reports whether k has room only in a later window, whatever others take of this one.
func waitsForReset(k *usage.Check) bool {
	a := k.Meter.Limit.Algorithm
	return a == spec.FixedWindow || a == spec.Calendar || a == spec.Paced && k.Out.RetryAfter >= k.Out.ResetAfter
}

// lead returns for how long k's key must be left alone to have room for k's cost: half a second
// for 50 of 100/s. A window needs only a moment before it starts.
func lead(k *usage.Check, now int64) int64 {
	window := k.Meter.Window(now)
	if waitsForReset(k) {
		return int64(min(window/10, minPoll))
	}
	return int64(ratio.Ceil(uint64(window), uint64(k.Cost), uint64(max(k.Meter.Limit.Quota(), k.Cost))))
}

// wake wakes the waiters for the keys that c has given units back to.
func (e *Engine) wake(c *usage.Call) {
	if !e.queues.Any() {
		return
	}
	for _, k := range c.Checks() {
		if c.Op != usage.Settle || k.Cost < 0 {
			e.queues.Wake(e.placeOf(c, &k).Key)
		}
	}
}

func (w *waiter) sleep(ctx context.Context, pause time.Duration) error {
	if pause == 0 {
		return ctx.Err()
	}
	start := time.Now()
	timer := time.NewTimer(pause)
	defer timer.Stop()
	select {
	case <-timer.C:
	case <-w.Woken:
	case <-ctx.Done():
		// A sleep that ends just as ctx does has succeeded.
		if time.Since(start) < pause {
			return ctx.Err()
		}
	}
	return nil
}

// waitError returns why it is no use waiting after a denial, or nil. A wait that is guessed rules nothing out.
func (res *Result) waitError(ctx context.Context, guessed bool) error {
	if res.Allowed {
		return nil
	}
	switch left := sleep.Left(ctx); {
	case res.reason == TooCostly:
		return fmt.Errorf("engine: limit %q: %w", res.Name, weir.ErrTooCostly)
	case res.reason == Full:
		return fmt.Errorf("engine: limit %q: %w", res.Name, weir.ErrTableFull)
	case res.reason == UnknownTenant:
		return fmt.Errorf("engine: the tenant is not listed, and there is no default plan: %w", weir.ErrLimited)
	case res.RetryAfter == weir.Never:
		return fmt.Errorf("engine: limit %q: %w", res.Name, weir.ErrLimited)
	case res.RetryAfter > left && !guessed && res.algorithm != spec.InFlight: // whose wait is only a hint
		return sleep.TooLate(weir.ErrLimited, res.RetryAfter, left)
	}
	return nil
}
