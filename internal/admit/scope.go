package admit

import (
	"context"
	"errors"
	"log/slog"
	"math"
	"sync"

	"github.com/weir/weir/engine"
)

// Protocol is the context key of a Scope. A handler's reports reach only the middleware of
// the package that it reports to, since HTTP may count bytes where the RPC inside counts tokens.
type Protocol uint8

// The protocols.
const (
	HTTP Protocol = iota
	GRPC
	Connect
)

// Scope is the context of a handler behind a quota. It holds the request's Result, collects the
// costs that the handler reports, and settles them. It is safe for concurrent use.
//
// A handler may outlive its middleware, as under http.TimeoutHandler. A cost that it
// reports after Finish is charged at once.
type Scope struct {
	context.Context
	outer    *Scope // of a quota further out
	engine   *engine.Engine
	protocol Protocol

	finished bool
	isStream bool
	lent     bool // ResultFrom has given result out, so a stream's next message needs another
	mu       sync.Mutex
	result   *engine.Result // nil until Keep
	request  engine.Request // has the estimates that Take charged
	reports  *reports       // nil until the first report
	first    engine.Result  // what result points to at first, to save an allocation
}

// reports are the latest costs that a handler has given.
type reports struct {
	cost  int64 // or notReported
	named map[string]int64
	// unsettled is the Result from before anything was settled. A Result settles only once, so
	// a later rise is charged through a copy of this.
	unsettled engine.Result
}

const notReported = -1

// Open makes the zero Scope s a child of ctx.
func (s *Scope) Open(ctx context.Context, p Protocol, e *engine.Engine) {
	s.Context = ctx
	s.outer = p.scope(ctx)
	s.engine = e
	s.protocol = p
}

// Value implements context.Context.
func (s *Scope) Value(key any) any {
	if p, ok := key.(Protocol); ok && p == s.protocol {
		return s
	}
	return s.Context.Value(key)
}

func (p Protocol) scope(ctx context.Context) *Scope {
	s, _ := ctx.Value(p).(*Scope)
	return s
}

// Keep takes over the Result of r, for which Finish must then be called. After that, Keep may
// be called again for a stream's next message.
func (s *Scope) Keep(r *engine.Request, res *engine.Result) {
	s.mu.Lock()
	defer s.mu.Unlock()
	switch {
	case s.result == nil:
		s.result = &s.first
	case s.lent:
		s.result = new(engine.Result)
	}
	*s.result = *res
	s.request = *r
	s.reports = nil
	s.lent, s.finished = false, false
}

// MarkStream says that the call is a stream, whose length tells an auto limit nothing about load.
// The handler's own context stays unmarked, since it may finish other grants with that.
func (s *Scope) MarkStream() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.isStream = true
}

// Finish settles what has been reported, and frees the in-flight slots. It acts once for each Keep.
func (s *Scope) Finish() {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.result == nil || s.finished {
		return
	}
	s.finished = true
	var err error
	if r := s.reports; r != nil {
		r.unsettled = *s.result
		if r.cost != notReported {
			err = s.engine.Settle(s, s.result, r.cost)
		}
		for name, cost := range r.named {
			err = errors.Join(err, s.engine.SettleCost(s, s.result, name, cost))
		}
	}
	s.check(errors.Join(err, s.engine.Finish(FinishContext(s, s.isStream), s.result)))
}

// check reports whether err is nil. It logs any other, since the response may be gone already.
func (s *Scope) check(err error) bool {
	if err != nil {
		slog.WarnContext(s, "weir: could not settle or finish a request", "error", err)
	}
	return err == nil
}

// ResultFrom returns the Result of the innermost Scope, if it has one.
func (p Protocol) ResultFrom(ctx context.Context) (*engine.Result, bool) {
	s := p.scope(ctx)
	if s == nil {
		return nil, false
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.lent = s.result != nil
	return s.result, s.lent
}

// ReportCost gives a request's true cost to every Scope in ctx, and reports whether any took it.
func (p Protocol) ReportCost(ctx context.Context, cost int64) bool {
	return cost >= 0 && p.report(ctx, func(s *Scope) bool { return s.reportCost(cost) })
}

// ReportNamedCost is ReportCost for a named cost.
func (p Protocol) ReportNamedCost(ctx context.Context, name string, cost int64) bool {
	return cost >= 0 && p.report(ctx, func(s *Scope) bool { return s.reportNamedCost(name, cost) })
}

// report calls record for each Scope that holds a grant, under its lock.
func (p Protocol) report(ctx context.Context, record func(*Scope) bool) (heard bool) {
	for s := p.scope(ctx); s != nil; s = s.outer {
		if s.report(record) {
			heard = true
		}
	}
	return heard
}

func (s *Scope) report(record func(*Scope) bool) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.result == nil || !s.result.Allowed {
		return false
	}
	if s.reports == nil {
		s.reports = &reports{cost: notReported, unsettled: *s.result}
	}
	return record(s)
}

func (s *Scope) reportCost(cost int64) bool {
	return s.revise(&s.reports.cost, cost, max(s.request.Cost, 1), func(res *engine.Result, actual int64) error {
		return s.engine.Settle(s, res, actual)
	})
}

func (s *Scope) reportNamedCost(name string, cost int64) bool {
	r := s.reports
	if r.named == nil {
		r.named = map[string]int64{}
	}
	latest, ok := r.named[name]
	if !ok {
		latest = notReported
	}
	heard := s.revise(&latest, cost, s.request.NamedCost(name), func(res *engine.Result, actual int64) error {
		return s.engine.SettleCost(s, res, name, actual)
	})
	r.named[name] = latest
	return heard
}

// revise makes cost the latest report of one cost. After Finish, it also settles the difference.
func (s *Scope) revise(latest *int64, cost, estimate int64, settle func(*engine.Result, int64) error) bool {
	before := *latest
	if s.finished && cost <= before {
		// A second refund could give back units that the first has given back already.
		return cost == before
	}
	*latest = cost
	switch {
	case !s.finished:
		return true
	case before == notReported:
		return s.check(settle(s.result, cost))
	}
	// A settlement charges what is over the estimate.
	again := s.reports.unsettled
	return s.check(settle(&again, estimate+min(cost-before, math.MaxInt64-estimate)))
}
