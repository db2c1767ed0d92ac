package engine_test

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/weir/weir"
	"github.com/weir/weir/engine"
)

// modelRun makes the same calls on an Engine and on the model.
type modelRun struct {
	t       *testing.T
	gen     *modelGenerator
	model   *modelEngine
	engine  *engine.Engine
	open    []*modelCall
	history []string
	seen    map[string]int // the model's
	last    modelRequest
	// With a snapshot, alerts are compared only at a restart, since Close ends the saves.
	snapshot string
	alerts   []engine.Alert
}

type modelCall struct {
	result  engine.Result
	grant   []modelCharge // those still open
	step    int
	settled bool // in part at least
}

func (r *modelRun) Now() time.Time { return r.model.now }

func TestEngineMatchesModel(t *testing.T) {
	var zones []*time.Location
	for _, name := range []string{"UTC", "Asia/Tokyo", "America/New_York", "Australia/Lord_Howe"} {
		zone, err := time.LoadLocation(name)
		require.NoError(t, err)
		zones = append(zones, zone)
	}
	seen := map[string]int{}
	for seed := range uint64(45) {
		g := &modelGenerator{Rand: rand.New(rand.NewPCG(seed, 5)), zones: zones, usual: map[string]modelRule{}, plain: seed%3 == 0}
		r := &modelRun{gen: g, seen: seen}
		if !t.Run(fmt.Sprint("seed=", seed), r.run) {
			return
		}
	}
	t.Log(seen)
	for _, event := range []string{
		"allowed", "denied", "shadow", "settled", "finished", "changed", "refused",
		"denied per label", "denied per list", "denied globally per label", "denied at no cost", "denied by a named cost",
		"when met", "when unmet", "route met", "route unmet", "method unmet", "route excepted", "route met only as cleaned",
		"lockout started", "lockout alone denies", "lockout not extended", "lockout of another length", "lockout lifted",
		"lockout inspected", "lockout restored", "no lockout for a Peek or Charge", "no lockout for too large a cost",
		"alert in Take", "alert in Charge", "alert in Settle", "alert per label",
		"charged with room", "charged without room", "charged past in-flight", "debt inspected",
		"named cost settled", "absent cost settled", "cancelled unweighted", "cancelled slots", "cancelled after settling",
		"batch allowed", "batch denied", "reset", "credited in part", "credited to 0", "adjustment refused",
		"tenant found", "tenant not found", "restarted", "restarted with a new policy", "usage per label restored",
	} {
		assert.Positive(t, seen[event], event)
	}
}

func (r *modelRun) run(t *testing.T) {
	r.t = t
	defer func() {
		if t.Failed() {
			t.Log("the last steps:\n" + strings.Join(r.history[max(len(r.history)-40, 0):], "\n"))
		}
	}()
	// Shortly before a short month's end, a leap day, or a change of the clocks.
	start := time.Date(2027+r.gen.IntN(2), modelPick[time.Month](r.gen, 1, 2, 3, 9, 10), 25, 7, 0, 0, r.gen.IntN(1000)*1e6, time.UTC)
	r.model = &modelEngine{
		now: start, counters: map[modelID]*modelCounter{}, locks: map[modelID]time.Time{}, denied: map[string]int64{}, seen: r.seen,
		planStats: map[string]engine.PlanStats{}, limitStats: map[[2]string]engine.LimitStats{},
	}
	p := r.gen.policy()
	for !r.model.reload(p) {
		p = r.gen.policy()
	}
	if r.gen.oneIn(2) {
		r.snapshot = filepath.Join(t.TempDir(), "usage.snap")
	}
	r.start(p)
	r.last = r.gen.request()

	for range 400 {
		switch n := r.gen.IntN(130); {
		case n < 5:
			r.decide(modelPeek, r.engine.Peek)
		case n < 52:
			r.decide(modelTake, r.engine.Take)
		case n < 57:
			r.decide(modelSpend, r.engine.Charge)
		case n < 70:
			r.settle()
		case n < 79:
			r.finish()
		case n < 84:
			r.cancel()
		case n < 97:
			r.pass()
		case n < 101:
			r.usage(r.gen.tenantID())
		case n < 109:
			r.inspect(r.request())
		case n < 116:
			r.adjust()
		case n < 118:
			r.peekBatch()
		case n < 119:
			r.stats()
		case n < 120:
			r.restart()
		default:
			r.change()
		}
		if r.snapshot == "" {
			r.close()
		}
	}
	r.stats()
	r.close()
}

func (r *modelRun) start(p modelPolicy) {
	r.note("New %+v", p.build())
	opts := []engine.Option{engine.WithClock(r), engine.WithAlerts(func(a engine.Alert) { r.alerts = append(r.alerts, a) })}
	if r.snapshot != "" {
		opts = append(opts, engine.WithSnapshot(r.snapshot, 0))
	}
	var err error
	r.engine, err = engine.New(p.build(), opts...)
	require.NoError(r.t, err)
}

// close waits for the alerts, and compares them.
func (r *modelRun) close() {
	require.NoError(r.t, r.engine.Close())
	require.Equal(r.t, r.model.alerts, r.alerts)
	r.model.alerts, r.alerts = nil, nil
}

func (r *modelRun) pass() {
	r.model.now = r.gen.later(r.model.now)
	r.note("now %v", r.model.now.UTC())
}

func (r *modelRun) restart() {
	if r.snapshot == "" {
		return
	}
	r.close()
	if r.gen.oneIn(2) {
		r.pass()
	}
	p := r.model.modelPolicy
	p.tenants = r.model.listed
	for draw := r.gen.oneIn(2); ; draw = true {
		if draw {
			if p = r.gen.policy(); r.gen.oneIn(2) {
				maps.Copy(p.tenants, r.model.listed)
			}
		}
		if r.model.restart(p) {
			r.model.saw("restarted", !draw)
			r.model.saw("restarted with a new policy", draw)
			break
		}
	}
	r.start(p)
	r.open = nil
	r.tenants()
	plan, rules, _ := r.model.rules(r.model.tenants[r.last.Tenant])
	for i, u := range r.inspect(r.last) {
		r.model.saw("lockout restored", u.Lockout > 0)
		r.model.saw("usage per label restored", u.Used > 0 && rules[i].id(plan, r.last).labels != "")
	}
}

// request often repeats the last, so that its keys fill up.
func (r *modelRun) request() modelRequest {
	if r.gen.oneIn(2) {
		r.last = r.gen.request()
	}
	return r.last
}

func (r *modelRun) note(format string, args ...any) {
	r.history = append(r.history, fmt.Sprint(len(r.history), " ")+fmt.Sprintf(format, args...))
}

func (r *modelRun) decide(mode modelMode, call func(context.Context, engine.Request) (engine.Result, error)) {
	req := r.request()
	r.note("%s %v", mode, req)
	got, err := call(r.t.Context(), req.Request)
	require.NoError(r.t, err)
	want, grant := r.model.decide(req, mode)
	require.Equal(r.t, want, public(got))
	r.model.saw("allowed", got.Allowed)
	r.model.saw("denied", !got.Allowed)
	r.model.saw("shadow", got.Shadow != "")
	// Some denials, Peeks and Charges are kept too: nothing may act on them.
	if mode == modelTake && got.Allowed || r.gen.oneIn(8) {
		r.open = append(r.open, &modelCall{result: got, grant: grant, step: len(r.history) - 1})
	}
}

func (r *modelRun) peekBatch() {
	var reqs []engine.Request
	want := make([]bool, modelPick(r.gen, 0, 1, 3, 3, 5, 35))
	for i := range want {
		req := r.request()
		res, _ := r.model.decide(req, modelPeek)
		reqs, want[i] = append(reqs, req.Request), res.Allowed
		r.model.saw("batch allowed", res.Allowed)
		r.model.saw("batch denied", !res.Allowed)
	}
	r.note("PeekBatch of %d", len(reqs))
	got := slices.Repeat([]bool{r.gen.oneIn(2)}, len(reqs))
	require.NoError(r.t, r.engine.PeekBatch(r.t.Context(), reqs, got))
	require.Equal(r.t, want, got)
}

// recent returns a call, which may have been settled or finished already.
func (r *modelRun) recent() *modelCall {
	if len(r.open) == 0 {
		return &modelCall{}
	}
	return modelPick(r.gen, r.open[max(len(r.open)-modelPick(r.gen, 1, 4, 40), 0):]...)
}

// correct closes those of a call's charges that are due, at the actual cost.
func (r *modelRun) correct(call *modelCall, actual int64, due func(modelCharge) bool) (closed []modelCharge) {
	call.grant = slices.DeleteFunc(call.grant, func(ch modelCharge) bool {
		if !due(ch) {
			return false
		}
		r.model.correct(ch, actual)
		closed = append(closed, ch)
		return true
	})
	return closed
}

func (r *modelRun) settle() {
	call, name, actual := r.recent(), "", modelPick[int64](r.gen, 0, 0, 1, 2, 4, 9, 40)
	if !r.gen.plain && r.gen.oneIn(2) {
		name = r.gen.costName()
	}
	if actual > 0 && slices.ContainsFunc(call.grant, r.model.mayBeForgotten) {
		actual = 0
	}
	r.note("Settle %q of step %d at %d", name, call.step, actual)
	if name == "" {
		require.NoError(r.t, r.engine.Settle(r.t.Context(), &call.result, actual))
	} else {
		require.NoError(r.t, r.engine.SettleCost(r.t.Context(), &call.result, name, actual))
	}
	for _, ch := range r.correct(call, actual, func(ch modelCharge) bool {
		return !ch.rule.holds() && ch.rule.Cost == name && (name != "" || ch.rule.Weighted)
	}) {
		call.settled = true
		r.model.saw("settled", name == "")
		r.model.saw("named cost settled", name != "" && ch.cost > 0)
		r.model.saw("absent cost settled", ch.cost == 0 && actual > 0)
	}
}

func (r *modelRun) finish() {
	call := r.recent()
	r.note("Finish step %d", call.step)
	require.NoError(r.t, r.engine.Finish(r.t.Context(), &call.result))
	r.seen["finished"] += len(r.correct(call, 0, func(ch modelCharge) bool { return ch.rule.holds() }))
}

func (r *modelRun) cancel() {
	call := r.recent()
	r.note("Cancel step %d", call.step)
	require.NoError(r.t, r.engine.Cancel(r.t.Context(), &call.result))
	for _, ch := range r.correct(call, 0, func(modelCharge) bool { return true }) {
		r.model.saw("cancelled slots", ch.rule.holds())
		r.model.saw("cancelled unweighted", !ch.rule.holds() && !ch.rule.Weighted && ch.rule.Cost == "")
		r.model.saw("cancelled after settling", call.settled)
	}
}

func (r *modelRun) usage(tenant string) {
	r.note("Usage %q", tenant)
	got, err := r.engine.Usage(r.t.Context(), tenant)
	want, ok := r.model.inspect(modelRequest{Request: engine.Request{Tenant: tenant}}, func(rule modelRule) bool {
		subject, labels := rule.per()
		return !subject && len(labels) == 0
	})
	require.Equal(r.t, ok, err == nil, "error: %v", err)
	require.Equal(r.t, want, append([]engine.Usage(nil), got...))
}

func (r *modelRun) inspect(req modelRequest) []engine.Usage {
	r.note("Inspect %v", req)
	got, err := r.engine.Inspect(r.t.Context(), req.Request)
	want, ok := r.model.inspect(req, func(modelRule) bool { return true })
	require.Equal(r.t, ok, err == nil, "error: %v", err)
	require.Equal(r.t, want, append([]engine.Usage(nil), got...))
	for _, u := range got {
		r.model.saw("debt inspected", u.Used > u.Quota)
		r.model.saw("lockout inspected", u.Lockout > 0)
	}
	return got
}

func (r *modelRun) adjust() {
	req, name := r.request(), modelPick(r.gen, "g", "H", "p", "P", "q", "r", "s")
	var got, want error
	if units := modelPick[int64](r.gen, -1, 0, 1, 1, 2, 3, 50); r.gen.oneIn(3) {
		r.note("Reset %s %v", name, req)
		got, want = r.engine.Reset(r.t.Context(), req.Request, name), r.model.reset(req, name)
	} else {
		r.note("Credit %s with %d %v", name, units, req)
		got, want = r.engine.Credit(r.t.Context(), req.Request, name, units), r.model.credit(req, name, units)
	}
	require.Equal(r.t, want == nil, got == nil, "error: %v", got)
	require.Equal(r.t, errors.Is(want, weir.ErrInvalid), errors.Is(got, weir.ErrInvalid), "error: %v", got)
	r.model.saw("adjustment refused", got != nil)
	r.inspect(req)
}

func (r *modelRun) tenants() {
	lower := func(t engine.Tenant) engine.Tenant {
		overrides := map[string]string{}
		for name, limit := range t.Overrides {
			overrides[strings.ToLower(name)] = limit
		}
		t.Overrides = overrides
		return t
	}
	want, got := map[string]engine.Tenant{}, map[string]engine.Tenant{}
	for id, t := range r.model.tenants {
		want[id] = t.canonical()
	}
	for id, t := range r.engine.Tenants() {
		require.NotContains(r.t, got, id)
		got[id] = lower(t)
	}
	require.Equal(r.t, want, got)

	id := r.gen.tenantID()
	t, found := r.engine.Tenant(id)
	if _, ok := want[id]; ok {
		t = lower(t)
	}
	require.Equal(r.t, want[id], t)
	require.Equal(r.t, want[id].Overrides != nil, found)
	r.model.saw("tenant found", found)
	r.model.saw("tenant not found", !found)
}

func (r *modelRun) stats() {
	got, denied := r.engine.Stats(), map[string]int64{}
	require.Equal(r.t, r.model.stats(), got.Plans)
	require.Equal(r.t, r.model.unknown, got.UnknownTenant)
	require.Zero(r.t, got.StoreErrors)
	for i, tenant := range got.MostDenied {
		denied[tenant.Tenant] = tenant.Denied
		require.LessOrEqual(r.t, tenant.Denied, got.MostDenied[max(i-1, 0)].Denied)
	}
	require.Equal(r.t, r.model.denied, denied)
}

func (r *modelRun) change() {
	id, tenant := r.gen.tenantID(), r.gen.tenant(&r.model.modelPolicy)
	var ok bool
	var err error
	switch n := r.gen.IntN(12); {
	case n < 5:
		r.note("SetTenant %q %+v", id, tenant.build())
		ok, err = r.model.setTenant(id, tenant), r.engine.SetTenant(id, tenant.build())
	case n < 9:
		p := r.gen.policy()
		r.note("Reload %+v", p.build())
		ok, err = r.model.reload(p), r.engine.Reload(p.build())
	case n < 10:
		r.note("DeleteTenant %q", id)
		delete(r.model.tenants, id)
		r.model.convert()
		ok, err = true, r.engine.DeleteTenant(id)
	case n < 11:
		r.note("bad SetTenant %q", id)
		err = r.engine.SetTenant(id, r.gen.spoilTenant(tenant.build()))
	default:
		r.note("bad Reload")
		p := r.gen.policy()
		err = r.engine.Reload(r.gen.spoilPolicy(p.build(), tenant.build()))
	}
	require.Equal(r.t, ok, err == nil, "error: %v", err)
	if ok {
		r.seen["changed"]++
	} else {
		r.seen["refused"]++
	}
	r.usage(id)
	r.inspect(r.last)
	r.tenants()
}
