// Package adapters holds every middleware, and each protocol of the server, to the same answers.
package adapters

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/weir/weir"
	"github.com/weir/weir/engine"
	"github.com/weir/weir/internal/reason"
)

// scenario is one request, made at midnight with the clock stopped.
type scenario struct {
	limit   string
	earlier int // calls that were made before it
	reason  engine.Reason
	// What the client is told. advice is the units and the seconds of the RateLimit field.
	status, quota, available, reset, retry, advice string
}

var scenarios = []scenario{
	{"3/m", 0, engine.Granted, "200", "3", "2", "20", "", "2 20"},
	{"3/m", 2, engine.Granted, "200", "3", "0", "20", "", "0 20"},
	{"3/m", 3, engine.Limited, "429", "3", "0", "20", "20", "0 20"},
	{"leaky-bucket 3/m capacity=5", 0, engine.Granted, "200", "5", "0", "20", "", "0 20"},
	{"leaky-bucket 3/m capacity=5", 1, engine.Limited, "429", "5", "0", "20", "20", "0 20"},
	{"fixed-window 3/m", 0, engine.Granted, "200", "3", "2", "60", "", "2 60"},
	{"fixed-window 3/m", 3, engine.Limited, "429", "3", "0", "60", "60", "0 60"},
	{"sliding-window 3/m slots=6", 2, engine.Granted, "200", "3", "0", "70", "", "0 70"},
	{"sliding-window 3/m slots=6", 3, engine.Limited, "429", "3", "0", "70", "70", "0 70"},
	{"sliding-log 3/m", 2, engine.Granted, "200", "3", "0", "60", "", "0 60"},
	{"sliding-log 3/m", 3, engine.Limited, "429", "3", "0", "60", "60", "0 60"},
	{"calendar 3/day", 0, engine.Granted, "200", "3", "2", "86400", "", "2 86400"},
	{"calendar 3/day", 3, engine.Limited, "429", "3", "0", "86400", "86400", "0 86400"},
	{"paced 240/day ahead=0s", 0, engine.Granted, "200", "240", "0", "360", "", "0 360"},
	{"paced 240/day ahead=0s", 1, engine.Limited, "429", "240", "0", "360", "360", "0 360"},
	{"in-flight 3", 0, engine.Granted, "200", "3", "2", "0", "", "2"},
	{"in-flight 3", 3, engine.Limited, "429", "3", "0", "1", "1", "0 1"},
	{"3/m", 4, engine.LockedOut, "429", "3", "0", "3600", "3600", "0 3600"},
	{"fixed-window 0/m", 0, engine.Limited, "429", "0", "0", "", "", "0"},
	{"3/m", 0, engine.TooCostly, "429", "3", "3", "", "", "3"},
	{"3/m", 0, engine.UnknownTenant, "429", "", "", "", "", ""},
	{"3/m", 0, engine.Full, "503", "", "", "", "1", ""},
	{"3/m", 0, engine.Unavailable, "503", "", "", "", "1", ""},
	{"in-flight auto max=3", 3, engine.Overloaded, "503", "", "", "", "1", ""},
	{"in-flight auto max=3", 2, engine.Granted, "200", "", "", "", "", ""},
}

func (s scenario) want() answer {
	var field string
	var units, seconds int
	switch n, _ := fmt.Sscan(s.advice, &units, &seconds); n {
	case 1:
		field = fmt.Sprintf(`"default";a=%[1]d;r=%[1]d`, units)
	case 2:
		field = fmt.Sprintf(`"default";a=%[1]d;r=%[1]d;w=%[2]d;t=%[2]d`, units, seconds)
	}
	return answer{
		"reason": s.reason.String(), "allowed": fmt.Sprint(s.reason == engine.Granted), "status": s.status,
		"quota": s.quota, "available": s.available, "reset": s.reset, "retry": s.retry, "field": field,
	}
}

type downStore struct{}

func (downStore) Do(_ context.Context, call *engine.Call) error {
	call.Replicas = 1
	call.Fallback = engine.FallbackDeny
	if call.Op == engine.OpValidate {
		return nil
	}
	return errors.New("down")
}

func newEngine(t *testing.T, p *engine.Policy, opts ...engine.Option) *engine.Engine {
	e, err := engine.New(p, opts...)
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, e.Close()) })
	return e
}

// onEngine makes the earlier calls, and returns an engine that is ready for the request.
func (s scenario) onEngine(t *testing.T) target {
	rules := []engine.Rule{{Name: "default", Limit: s.limit}}
	policy := &engine.Policy{DefaultPlan: "p", Plans: map[string][]engine.Rule{"p": rules}}
	if strings.HasPrefix(s.limit, "in-flight auto") {
		policy.Global, policy.Plans["p"] = rules, nil
	}
	var opts []engine.Option
	cost := int64(1)
	switch s.reason {
	case engine.LockedOut:
		rules[0].Lockout = "1h"
	case engine.TooCostly:
		rules[0].Weighted = true
		cost = 4
	case engine.UnknownTenant:
		policy.DefaultPlan = ""
	case engine.Full:
		opts = append(opts, engine.WithMaxKeys(1))
	case engine.Unavailable:
		opts = append(opts, engine.WithStore(downStore{}), engine.WithErrorHandler(func(error) {}))
	default:
	}
	e := newEngine(t, policy, opts...)
	tenant := s.prepare(t, func(tenant string) bool {
		res, err := e.Take(t.Context(), engine.Request{Tenant: tenant})
		require.NoError(t, err)
		t.Cleanup(func() { assert.NoError(t, e.Finish(context.Background(), &res)) })
		return res.Allowed
	})
	return target{engine: e, request: engine.Request{Tenant: tenant, Cost: cost}}
}

// suitsLimiter reports whether a weir.Limiter has the scenario's algorithm and reason.
func (s scenario) suitsLimiter() bool {
	_, err := weir.ParseLimit(s.limit)
	return err == nil && (s.reason == engine.Granted || s.reason == engine.Limited || s.reason == engine.Full)
}

func (s scenario) onLimiter(t *testing.T) target {
	limit, err := weir.ParseLimit(s.limit)
	require.NoError(t, err)
	l, err := weir.New[string](limit, weir.WithMaxKeys(1))
	require.NoError(t, err)
	return target{limiter: l, request: engine.Request{Tenant: s.prepare(t, l.Allow)}}
}

// prepare makes the earlier calls with take, and returns the tenant of the request.
func (s scenario) prepare(t *testing.T, take func(tenant string) bool) string {
	if s.reason != engine.Full {
		for range s.earlier {
			take("acme")
		}
		return "acme"
	}
	for i := range 1000 {
		if tenant := strconv.Itoa(i); !take(tenant) {
			return tenant
		}
	}
	require.Fail(t, "the table never filled")
	return ""
}

func TestEveryAdapterGivesTheSameAnswer(t *testing.T) {
	reasons := map[engine.Reason]bool{}
	for _, s := range scenarios {
		reasons[s.reason] = true
		for _, a := range adapters {
			if a.name == "auth" && s.reason == engine.TooCostly {
				continue // its requests cost 1
			}
			check := func(form string, prepare func(*testing.T) target) {
				t.Run(fmt.Sprintf("%s after %d/%v/%s/%s", s.limit, s.earlier, s.reason, a.name, form), func(t *testing.T) {
					synctest.Test(t, func(t *testing.T) {
						to := prepare(t)
						to.handle = func(context.Context) { assert.Equal(t, engine.Granted, s.reason, "the handler ran") }
						assert.Subset(t, s.want(), a.call(t, to))
					})
				})
			}
			check("quota", s.onEngine)
			if a.reportCost != nil && s.suitsLimiter() {
				check("limit", s.onLimiter)
			}
		}
	}
	assert.Len(t, reasons, reason.Count, "each reason needs a scenario")
}

func TestEveryMiddlewareChargesLateReports(t *testing.T) {
	for _, a := range adapters {
		if a.reportCost == nil {
			continue
		}
		t.Run(a.name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				e := newEngine(t, &engine.Policy{DefaultPlan: "p", Costs: []string{"out"}, Plans: map[string][]engine.Rule{"p": {
					{Name: "cost", Limit: "calendar 1000/day", Weighted: true},
					{Name: "out", Limit: "calendar 1000/day", Cost: "out"},
				}}})
				var kept context.Context
				a.call(t, target{engine: e, request: engine.Request{Cost: 10}, handle: func(ctx context.Context) {
					kept = ctx
					assert.True(t, a.reportCost(ctx, 100))
				}})
				assert.True(t, a.reportCost(kept, 900))
				assert.True(t, a.reportNamedCost(kept, "out", 70))
				usage, err := e.Usage(t.Context(), "")
				require.NoError(t, err)
				assert.EqualValues(t, 900, usage[0].Used)
				assert.EqualValues(t, 70, usage[1].Used)
			})
		})
	}
}
