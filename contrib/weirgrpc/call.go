package weirgrpc

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"slices"
	"sync"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/weir/weir/engine"
)

// call is one RPC on its way through one gate.
type call struct {
	gate   *gate
	ctx    context.Context
	method string
	outer  *call // of an interceptor further out
	told   *told // shared by all the interceptors of the RPC

	mu      sync.Mutex     // a stream may be read by a goroutine that outlives its handler
	grant   *engine.Result // the latest, and nil before the first
	first   engine.Result  // backs grant, until that is lent
	lent    bool           // ResultFrom has given grant out, so the next message needs another
	cost    int64          // as reported, or -1
	named   map[string]int64
	refusal error
	ended   bool
}

// told holds each interceptor's latest Result. Only the outermost writes the
// trailers: a client ignores a pushback that comes twice.
type told struct {
	mu     sync.Mutex
	latest []standing
}

// standing is what the trailers need of a Result.
type standing struct {
	gate                   *gate
	allowed, named         bool
	quota, remaining       int64
	retryAfter, resetAfter time.Duration
}

func (t *told) record(g *gate, res *engine.Result) {
	s := standing{g, res.Allowed, res.Name != "", res.Quota, atOnce(res.Algorithm(), res.Remaining), res.RetryAfter, res.ResetAfter}
	t.mu.Lock()
	defer t.mu.Unlock()
	t.latest = append(slices.DeleteFunc(t.latest, func(old standing) bool { return old.gate == g }), s)
}

// tightest returns a denial, or else the limit with the fewest units left.
func (t *told) tightest() (s standing, ok bool) {
	t.mu.Lock()
	defer t.mu.Unlock()
	for _, other := range t.latest {
		switch {
		case !other.allowed:
			return other, true
		case other.named && (!ok || cmp.Or(cmp.Compare(other.remaining, s.remaining), cmp.Compare(s.resetAfter, other.resetAfter)) < 0):
			s, ok = other, true
		}
	}
	return s, ok
}

type callKey struct{}

func (g *gate) begin(ctx context.Context, method string) *call {
	c := &call{gate: g, method: method, cost: -1}
	if c.outer, _ = ctx.Value(callKey{}).(*call); c.outer != nil {
		c.told = c.outer.told
	} else {
		c.told = new(told)
	}
	c.ctx = context.WithValue(ctx, callKey{}, c)
	return c
}

// ReportCost gives the true cost of the call whose context is ctx, or under
// WithPerMessage of its latest message, to every quota in front of the handler. It
// returns false, and does nothing, if cost is negative or there is no quota.
func ReportCost(ctx context.Context, cost int64) (heard bool) {
	for c, _ := ctx.Value(callKey{}).(*call); c != nil && cost >= 0; c = c.outer {
		c.mu.Lock()
		c.cost, heard = cost, heard || c.gate.engine != nil
		c.mu.Unlock()
	}
	return heard
}

// ReportNamedCost is ReportCost for one of a policy's named costs, also one that the
// request did not give. A quota whose policy does not use the name ignores it.
func ReportNamedCost(ctx context.Context, name string, cost int64) (heard bool) {
	for c, _ := ctx.Value(callKey{}).(*call); c != nil && cost >= 0; c = c.outer {
		if c.gate.engine == nil {
			continue
		}
		c.mu.Lock()
		if c.named == nil {
			c.named = map[string]int64{}
		}
		c.named[name], heard = cost, true
		c.mu.Unlock()
	}
	return heard
}

// ResultFrom returns the Result of the innermost quota that the call went through. Under
// WithPerMessage it is the latest message's, and there is none before the first.
//
// It is the very Result that the interceptor settles and finishes, so what a handler does to
// it with Engine.Cancel or Settle is not done again. Do not copy it, nor use it from two
// goroutines, after the handler returns, or under WithPerMessage during a RecvMsg.
func ResultFrom(ctx context.Context) (*engine.Result, bool) {
	for c, _ := ctx.Value(callKey{}).(*call); c != nil; c = c.outer {
		if c.gate.engine != nil {
			return c.lend()
		}
	}
	return nil, false
}

func (c *call) lend() (*engine.Result, bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.lent = c.grant != nil
	return c.grant, c.lent
}

// admit charges the call or its next message, and returns the refusal if any.
func (c *call) admit() error {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.ended {
		return status.Error(codes.Canceled, "the handler has returned")
	}
	res, err := c.gate.take(c.ctx, c.method)
	if err != nil {
		c.refusal = status.Error(codes.InvalidArgument, "the rate-limit key or a label is over 4096 bytes, a cost is negative, or there are too many labels or costs")
		return c.refusal
	}
	c.told.record(c.gate, &res)
	if c.grant == nil {
		c.grant = &c.first
	} else if c.lent {
		c.grant, c.lent = new(engine.Result), false
	}
	if *c.grant, c.cost, c.named = res, -1, nil; !res.Allowed {
		c.refusal = refusal(&res)
	}
	return c.refusal
}

func (c *call) refused() error {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.refusal
}

// finish settles and frees the latest grant. The engine does each only once.
func (c *call) finish() {
	e := c.gate.engine
	if e == nil {
		return
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.grant == nil {
		return
	}
	var err error
	if c.cost >= 0 {
		err = e.Settle(c.ctx, c.grant, c.cost)
	}
	for name, cost := range c.named {
		err = errors.Join(err, e.SettleCost(c.ctx, c.grant, name, cost))
	}
	if err = errors.Join(err, e.Finish(c.ctx, c.grant)); err != nil {
		slog.WarnContext(c.ctx, "weirgrpc: could not settle or finish a call", "error", err)
	}
}

func (c *call) end() {
	c.mu.Lock()
	c.ended = true
	c.mu.Unlock()
	c.finish()

	if c.outer != nil {
		return
	}
	if s, ok := c.told.tightest(); ok {
		_ = grpc.SetTrailer(c.ctx, s.trailers(c.ctx)) // it fails only if the client has gone
	}
}
