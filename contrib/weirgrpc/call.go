package weirgrpc

import (
	"cmp"
	"context"
	"slices"
	"sync"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/weir/weir/engine"
	"github.com/weir/weir/internal/admit"
	"github.com/weir/weir/internal/verdict"
)

// ReportCost gives the true cost of the call whose context is ctx, or under WithPerMessage of
// its latest message, to every quota in front of the handler. The last report counts. One that
// comes after the handler has returned is charged at once, but cannot lower an earlier report.
//
// It returns false if no quota took the report, as when cost is negative.
func ReportCost(ctx context.Context, cost int64) (heard bool) {
	return admit.GRPC.ReportCost(ctx, cost)
}

// ReportNamedCost is ReportCost for one of a policy's named costs, also one that the
// request did not give. A quota whose policy does not use the name ignores it.
func ReportNamedCost(ctx context.Context, name string, cost int64) (heard bool) {
	return admit.GRPC.ReportNamedCost(ctx, name, cost)
}

// ResultFrom returns the Result of the innermost quota that the call went through. Under
// WithPerMessage it is the latest message's, and there is none before the first.
//
// It is the very Result that the interceptor settles and finishes, so what a handler does to
// it with Engine.Cancel or Settle is not done again. Do not copy it, nor use it from two
// goroutines, after the handler returns, or under WithPerMessage during a RecvMsg.
func ResultFrom(ctx context.Context) (*engine.Result, bool) {
	return admit.GRPC.ResultFrom(ctx)
}

// call is one RPC on its way through one gate.
type call struct {
	gate      *gate
	ctx       context.Context
	method    string
	scope     admit.Scope // unused by a Limiter, which has nothing to finish
	verdicts  *verdicts
	outermost bool

	mu      sync.Mutex // a stream may be read by a goroutine that outlives its handler
	refusal error
	ended   bool
}

// verdicts holds the latest verdict of each interceptor of an RPC. Only the outermost writes the
// trailers: a client ignores a pushback that comes twice.
type verdicts struct {
	mu     sync.Mutex
	latest []gateVerdict
}

type gateVerdict struct {
	gate *gate
	verdict.Verdict
}

type verdictsKey struct{}

func (vs *verdicts) record(g *gate, v *verdict.Verdict) {
	vs.mu.Lock()
	defer vs.mu.Unlock()
	vs.latest = slices.DeleteFunc(vs.latest, func(old gateVerdict) bool { return old.gate == g })
	vs.latest = append(vs.latest, gateVerdict{g, *v})
}

// tightest returns a denial, or else the limit with the fewest units left.
func (vs *verdicts) tightest() (best verdict.Verdict, found bool) {
	vs.mu.Lock()
	defer vs.mu.Unlock()
	for _, v := range vs.latest {
		if !v.Allowed() {
			return v.Verdict, true
		}
		tighter := cmp.Or(cmp.Compare(v.Available, best.Available), cmp.Compare(best.Reset(), v.Reset())) < 0
		if v.HasQuota() && (!found || tighter) {
			best, found = v.Verdict, true
		}
	}
	return best, found
}

func (g *gate) begin(ctx context.Context, method string) *call {
	c := &call{gate: g, ctx: ctx, method: method}
	c.verdicts, _ = ctx.Value(verdictsKey{}).(*verdicts)
	if c.verdicts == nil {
		c.outermost = true
		c.verdicts = new(verdicts)
		c.ctx = context.WithValue(ctx, verdictsKey{}, c.verdicts)
	}
	if g.engine != nil {
		c.scope.Open(c.ctx, admit.GRPC, g.engine)
		c.ctx = &c.scope
	}
	return c
}

// admit charges the call or its next message, and returns the refusal if any.
func (c *call) admit() error {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.ended {
		return status.Error(codes.Canceled, "the handler has returned")
	}
	v, err := c.gate.take(c)
	if err != nil {
		c.refusal = status.Error(codes.InvalidArgument, err.Error())
		return c.refusal
	}
	c.verdicts.record(c.gate, &v)
	if !v.Allowed() {
		c.refusal = refusal(&v)
	}
	return c.refusal
}

func (c *call) refused() error {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.refusal
}

func (c *call) end() {
	c.mu.Lock()
	c.ended = true
	c.mu.Unlock()
	c.scope.Finish()

	if !c.outermost {
		return
	}
	if v, ok := c.verdicts.tightest(); ok {
		_ = grpc.SetTrailer(c.ctx, trailers(c.ctx, &v)) // it fails only if the client has gone
	}
}
