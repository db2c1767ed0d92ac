package envoy

import (
	"context"
	"fmt"
	"math"
	"strings"
	"time"

	"github.com/weir/weir/engine"
)

// The engine only counts: its windows hold more than any rule allows, and the Service
// compares. So a denied request is charged too, and a reload has nothing to tell the engine.
const (
	// tooMany is over every limit, and costs stop there.
	tooMany = math.MaxUint32 + 1
	// capacity is about the most that a window of a second can hold. A window that has no room
	// for a cost is over every limit already, so leaving that cost out changes no answer.
	capacity = 3 * tooMany
)

// routes pick the window of each unit.
var routes = func() (r [len(windows)]string) {
	for u := range r {
		r[u] = "/" + strings.ToLower(unit(u).String())
	}
	return r
}()

// Policy returns the policy that the engine of a Service must have. That engine must not
// use engine.WithAdvance, under which its counts are estimates.
func Policy() *engine.Policy {
	var rules []engine.Rule
	for u := 1; u < len(windows); u++ {
		rules = append(rules, engine.Rule{
			Name: routes[u][1:], Routes: []string{routes[u]}, Weighted: true,
			Limit: fmt.Sprintf("fixed-window %d/%v", int64(capacity), windows[u]),
		})
	}
	return &engine.Policy{DefaultPlan: "envoy", Plans: map[string][]engine.Rule{"envoy": rules}}
}

// counter is what one descriptor has matched.
type counter struct {
	rule     *rule // or nil
	key      string
	cost     int64
	negative bool // the cost is given back
	over     bool // others were spared on its account, so it denies even if its window has ended since
}

func (c *counter) counts() bool { return c.rule != nil && !c.rule.unlimited }

// refund takes c's cost off it, down to 0. If that fails the count stays, which errs on the safe side.
func (s *Service) refund(ctx context.Context, c *counter) {
	_ = s.engine.Credit(ctx, engine.Request{Tenant: c.key}, routes[c.rule.unit][1:], c.cost)
}

// charge adds cost, which may be 0, to c. It returns what is left of the limit, which is
// negative past it, and the time until the window ends.
func (s *Service) charge(ctx context.Context, c *counter, cost int64) (left int64, reset time.Duration) {
	r := engine.Request{Tenant: c.key, Route: routes[c.rule.unit], Cost: cost}
	var res engine.Result
	var err error
	if cost > 0 {
		res, err = s.engine.Take(ctx, r)
	} else {
		res, err = s.engine.Peek(ctx, r)
		res.Remaining++ // a Peek answers as if it had taken 1
	}
	allowed := int64(c.rule.perUnit)
	switch {
	case err != nil || !res.Allowed: // a full table, or a store that fails closed
		left = -1
	case res.StoreErr == nil:
		left = allowed - (capacity - res.Remaining)
	case res.Name == "": // a store that fails open: all that is known is this cost
		left = allowed - cost
	default:
		left = s.leftOfShare(ctx, allowed, res.Remaining)
	}
	reset = res.ResetAfter
	if reset <= 0 {
		window := windows[c.rule.unit]
		reset = window - time.Duration(time.Now().UnixNano())%window
	}
	return left, reset
}

// leftOfShare is for a fallback that has shares, under which the engine's remaining is of this replica's
// share of capacity. The rule is cut to the same share, but not from 1 to 0.
func (s *Service) leftOfShare(ctx context.Context, allowed, remaining int64) int64 {
	// No counter has the empty key, so all of its share is there. That changes as replicas
	// come and go. If the store is back by now, the last share stands.
	res, err := s.engine.Peek(ctx, engine.Request{Route: routes[1]})
	if err == nil && res.Allowed && res.StoreErr != nil {
		s.share.Store(res.Remaining + 1)
	}
	share := s.share.Load()
	if share == 0 {
		return -1
	}
	replicas := (capacity + share/2) / share
	return max(allowed/replicas, min(allowed, 1)) - (share - remaining)
}
