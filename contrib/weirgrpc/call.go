package weirgrpc

import (
	"context"
	"errors"
	"log/slog"
	"sync"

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

	mu      sync.Mutex // a stream may be read by a goroutine that outlives its handler
	grant   engine.Result
	cost    int64 // as reported, or -1
	refusal error
	ended   bool
}

// told is the Result that the trailers will describe. Only the outermost
// interceptor writes them: a client ignores a pushback that comes twice.
type told struct {
	mu  sync.Mutex
	res engine.Result
	set bool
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

// admit charges the call or its next message, and returns the refusal if any.
func (c *call) admit() error {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.ended {
		return status.Error(codes.Canceled, "the handler has returned")
	}
	res, err := c.gate.take(c.ctx, c.method)
	if err != nil {
		c.refusal = status.Error(codes.InvalidArgument, "the rate-limit key is over 4096 bytes, or the cost is negative")
		return c.refusal
	}
	c.told.mu.Lock()
	c.told.res, c.told.set = res, true
	c.told.mu.Unlock()
	if c.grant, c.cost = res, -1; !res.Allowed {
		c.refusal = exhausted(res)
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
	var err error
	if c.cost >= 0 {
		err = e.Settle(c.ctx, &c.grant, c.cost)
	}
	if err = errors.Join(err, e.Finish(c.ctx, &c.grant)); err != nil {
		slog.WarnContext(c.ctx, "weirgrpc: could not settle or finish a call", "error", err)
	}
}

func (c *call) end() {
	c.mu.Lock()
	c.ended = true
	c.mu.Unlock()
	c.finish()

	c.told.mu.Lock()
	defer c.told.mu.Unlock()
	if c.outer == nil && c.told.set {
		_ = grpc.SetTrailer(c.ctx, trailers(c.told.res)) // it fails only if the client has gone
	}
}
