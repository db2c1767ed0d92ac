package overload

import (
	"context"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/weir/weir/engine"
)

// Engine is a Limiter that is a real engine, on the simulation's clock.
type Engine struct {
	t       testing.TB
	engine  *engine.Engine
	now     time.Duration
	expired context.Context
}

// NewEngine returns an Engine whose Limit is that of p's first global rule. Priorities go in
// the label "class".
func NewEngine(t testing.TB, p *engine.Policy) *Engine {
	expired, cancel := context.WithDeadline(context.Background(), time.Time{})
	t.Cleanup(cancel)
	e := &Engine{t: t, expired: expired}
	var err error
	e.engine, err = engine.New(p, engine.WithClock(e))
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, e.engine.Close()) })
	return e
}

// Policy returns a policy with one global rule, and a default plan with none.
func Policy(r engine.Rule) *engine.Policy {
	r.Name = "busy"
	return &engine.Policy{DefaultPlan: "free", Plans: map[string][]engine.Rule{"free": {}}, Global: []engine.Rule{r}}
}

// Now is the engine's clock.
func (e *Engine) Now() time.Time { return time.Unix(1_735_689_600, int64(e.now)) }

// Acquire is Take.
func (e *Engine) Acquire(now time.Duration, tenant, priority string) Permit {
	e.now = now
	r := engine.Request{Tenant: tenant}
	if priority != "" {
		r = r.With("class", priority)
	}
	res, err := e.engine.Take(context.Background(), r)
	e.check(err)
	if !res.Allowed {
		return nil
	}
	return &grant{e, res}
}

// Limit reads the quota from Usage.
func (e *Engine) Limit() int {
	usage, err := e.engine.Usage(context.Background(), "observer")
	e.check(err)
	return int(usage[0].Quota)
}

func (e *Engine) check(err error) {
	if err != nil {
		e.t.Fatal(err)
	}
}

type grant struct {
	*Engine
	result engine.Result
}

func (g *grant) Release(now time.Duration, timedOut bool) {
	g.now = now
	ctx := context.Background()
	if timedOut {
		ctx = g.expired
	}
	g.check(g.engine.Finish(ctx, &g.result))
}
