package weirredis

import (
	"context"
	"sync/atomic"
	"time"
)

// deadlines gives calls that begin close together one timer, since a timer for each is a large
// part of a call's cost. The price is that a call may get up to 1/256 less time than span.
type deadlines struct {
	span   time.Duration
	latest atomic.Pointer[deadline]
}

// deadline is a context that only its timer ends.
type deadline struct {
	context.Context
	cancel context.CancelFunc // never called, since others may still wait
	at     time.Time
}

// bounded has the end of one context, and the values of another.
type bounded struct {
	context.Context
	values context.Context
}

func (b *bounded) Value(key any) any { return b.values.Value(key) }

// bound returns a context that has ctx's values, and ends after the span. The end of ctx does not end it.
func (d *deadlines) bound(ctx context.Context) context.Context {
	end := d.latest.Load()
	if end == nil || time.Until(end.at) < d.span-d.span/256 {
		end = &deadline{at: time.Now().Add(d.span)}
		end.Context, end.cancel = context.WithDeadline(context.Background(), end.at)
		d.latest.Store(end)
	}
	return &bounded{end, context.WithoutCancel(ctx)}
}
