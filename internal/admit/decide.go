// Package admit is what the HTTP, gRPC and connect middleware and the server have in common. It
// turns a decision into a verdict, keeps a grant while its handler runs, and words a refusal.
package admit

import (
	"context"
	"errors"
	"math"
	"time"

	"github.com/weir/weir"
	"github.com/weir/weir/engine"
	"github.com/weir/weir/internal/ratio"
	"github.com/weir/weir/internal/verdict"
)

// DefaultName is what responses call a Limiter's limit.
const DefaultName = "default"

// Limit charges key one unit, and returns the verdict under this name. The only error is weir.ErrInvalid.
func Limit(l *weir.Limiter[string], key, name string) (verdict.Verdict, error) {
	d := l.Take(key, 1)
	limit := l.Limit()
	// The limit may have changed since the Take, so either can show that there is none.
	if (limit == weir.Unlimited() || d.Remaining == math.MaxInt64) && !errors.Is(d.Err(), weir.ErrInvalid) {
		return verdict.Verdict{Reason: engine.Granted}, nil
	}
	v := verdict.Verdict{
		Name: name, Algorithm: limit.Algorithm(), Quota: limit.Burst(),
		Window: window(limit), RetryAfter: d.RetryAfter, ResetAfter: d.ResetAfter,
	}
	switch err := d.Err(); {
	case err == nil:
		v.Reason = engine.Granted
		v.Remaining = d.Remaining
		// A leaky bucket's Remaining is room in its queue, which middleware never joins.
		if v.Algorithm != verdict.LeakyBucket {
			v.Available = d.Remaining
		}
	case errors.Is(err, weir.ErrLimited):
		v.Reason = engine.Limited
	case errors.Is(err, weir.ErrTooCostly):
		v.Reason = engine.TooCostly
	case errors.Is(err, weir.ErrTableFull):
		v.Reason = engine.Full
	default:
		return v, err
	}
	if v.NeedsPeek() {
		v.RetryAfter = l.Peek(key, 1).RetryAfter
	}
	return v, nil
}

// window returns the time that a limit's Burst is for.
func window(l weir.Limit) time.Duration {
	if l.N() == 0 {
		return l.Period()
	}
	return time.Duration(min(ratio.Ceil(uint64(l.Burst()), uint64(l.Period()), uint64(l.N())), uint64(weir.Never)))
}

// Verdict returns the verdict on r, whose Result is res. It does not call the engine.
func Verdict(r *engine.Request, res *engine.Result) verdict.Verdict {
	v := verdict.Verdict{
		Reason: res.Reason(), ByFallback: res.StoreErr != nil,
		Name: res.Name, Algorithm: res.Algorithm(),
		Quota: res.Quota, Remaining: res.Remaining, Available: res.Available(),
		Window: res.Window, RetryAfter: res.RetryAfter, ResetAfter: res.ResetAfter,
	}
	if v.NeedsPeek() {
		v.RetryAfter = v.LongestWait(max(r.Cost, 1))
	}
	return v
}

// VerdictAfterCharge is Verdict for a request that e has charged. If that took the last
// available unit, it may Peek to learn when the next one comes.
func VerdictAfterCharge(ctx context.Context, e *engine.Engine, r *engine.Request, res *engine.Result) verdict.Verdict {
	v := Verdict(r, res)
	if v.NeedsPeek() && !v.ByFallback {
		next, err := e.Peek(ctx, *r)
		if err == nil && next.StoreErr == nil {
			v.RetryAfter = next.RetryAfter
		}
	}
	return v
}
