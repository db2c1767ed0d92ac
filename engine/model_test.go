package engine_test

import (
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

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
	seen    map[string]int // the kinds of event, over all seeds
}

type modelCall struct {
	result engine.Result
	grant  modelGrant
	step   int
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
	for seed := range uint64(50) {
		g := &modelGenerator{Rand: rand.New(rand.NewPCG(seed, 5)), zones: zones, usual: map[string]modelRule{}}
		r := &modelRun{gen: g, seen: seen}
		if !t.Run(fmt.Sprint("seed=", seed), r.run) {
			return
		}
	}
	t.Log(seen)
	for _, event := range []string{"allowed", "denied", "shadow", "settled", "finished", "changed", "refused"} {
		require.Positive(t, seen[event], event)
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
		now: start, counters: map[modelID]*modelCounter{}, denied: map[string]int64{},
		planStats: map[string]engine.PlanStats{}, limitStats: map[[2]string]engine.LimitStats{},
	}
	p := r.gen.policy()
	for !r.model.reload(p) {
		p = r.gen.policy()
	}
	r.note("New %+v", p.build())
	var err error
	r.engine, err = engine.New(p.build(), engine.WithClock(r))
	require.NoError(t, err)

	for range 400 {
		switch n := r.gen.IntN(100); {
		case n < 50:
			r.decide(n >= 5)
		case n < 59:
			r.settle()
		case n < 70:
			r.finish()
		case n < 82:
			r.model.now = r.gen.later(r.model.now)
			r.note("now %v", r.model.now.UTC())
		case n < 90:
			r.usage(r.gen.tenantID())
		case n < 91:
			r.stats()
		default:
			r.change()
		}
	}
	r.stats()
}

func (r *modelRun) note(format string, args ...any) {
	r.history = append(r.history, fmt.Sprint(len(r.history), " ")+fmt.Sprintf(format, args...))
}

func (r *modelRun) decide(take bool) {
	req, call := r.gen.request(), r.engine.Peek
	if take {
		call = r.engine.Take
	}
	r.note("take=%t %+v", take, req)
	got, err := call(r.t.Context(), req)
	require.NoError(r.t, err)
	want, grant := r.model.decide(req, take)
	require.Equal(r.t, want, engine.Result{
		Allowed: got.Allowed, Name: got.Name, Quota: got.Quota, Remaining: got.Remaining, Window: got.Window,
		RetryAfter: got.RetryAfter, ResetAfter: got.ResetAfter, Shadow: got.Shadow, StoreErr: got.StoreErr,
	})
	if got.Allowed {
		r.seen["allowed"]++
	} else {
		r.seen["denied"]++
	}
	if got.Shadow != "" {
		r.seen["shadow"]++
	}
	// Some denials and Peeks are kept too: settling or finishing them must do nothing.
	if take && got.Allowed || r.gen.oneIn(8) {
		r.open = append(r.open, &modelCall{got, grant, len(r.history) - 1})
	}
}

// recent returns a call, which may have been settled or finished already.
func (r *modelRun) recent() *modelCall {
	if len(r.open) == 0 {
		return &modelCall{}
	}
	return modelPick(r.gen, r.open[max(len(r.open)-modelPick(r.gen, 1, 4, 40), 0):]...)
}

func (r *modelRun) settle() {
	call, actual := r.recent(), modelPick[int64](r.gen, 0, 0, 1, 2, 4, 9, 40)
	r.note("Settle step %d at %d", call.step, actual)
	require.NoError(r.t, r.engine.Settle(r.t.Context(), &call.result, actual))
	for _, ch := range call.grant.weighted {
		ch.settle(r.model.now, actual)
		r.seen["settled"]++
	}
	call.grant.weighted = nil
}

func (r *modelRun) finish() {
	call := r.recent()
	r.note("Finish step %d", call.step)
	require.NoError(r.t, r.engine.Finish(r.t.Context(), &call.result))
	for _, ch := range call.grant.inFlight {
		ch.counter.used -= ch.cost
		r.seen["finished"]++
	}
	call.grant.inFlight = nil
}

func (r *modelRun) usage(tenant string) {
	r.note("Usage %q", tenant)
	got, err := r.engine.Usage(r.t.Context(), tenant)
	want, ok := r.model.usage(tenant)
	require.Equal(r.t, ok, err == nil, "error: %v", err)
	require.Equal(r.t, want, append([]engine.Usage(nil), got...))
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
}
