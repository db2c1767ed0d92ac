package weirredis_test

import (
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/weir/weir/engine"
)

// alerts collects those of any number of engines.
type alerts struct {
	mu  sync.Mutex
	all []engine.Alert
}

func (a *alerts) option() engine.Option {
	return engine.WithAlerts(func(alert engine.Alert) {
		a.mu.Lock()
		defer a.mu.Unlock()
		a.all = append(a.all, alert)
	})
}

// drain returns what the engines have sent since it was last called.
func (a *alerts) drain(engines ...replica) (all []engine.Alert) {
	for _, e := range engines {
		require.NoError(e.t, e.Close())
	}
	all, a.all = a.all, nil
	return all
}

func (h *history) compareAlerts() {
	want := h.alerts.here.drain(h.here)
	require.Equal(h.t, want, h.alerts.there.drain(h.there))
	h.seen["alert in "+h.doing] += len(want)
}

// travel detaches a grant on both engines, and attaches it.
func (h *history) travel(g *grant) {
	h.note("detach and attach")
	for e, res := range map[replica]*engine.Result{h.here: &g.here, h.there: &g.there} {
		id, err := e.Detach(h.t.Context(), res, 366*24*time.Hour, engine.KeepCharge)
		require.NoError(h.t, err)
		*res, err = e.Attach(h.t.Context(), id)
		require.NoError(h.t, err)
	}
	h.seen["attached"]++
}

// maybeOnce gives every other call an id, which often repeats. Redis forgets ids by its own clock,
// and the process by the test's, so no id is used on two days.
func (h *history) maybeOnce(r engine.Request) engine.Request {
	h.calls++
	if h.calls%2 == 0 {
		return r
	}
	return r.WithID(fmt.Sprint(h.clock.Now().UTC().Format(time.DateOnly), h.calls/16))
}

func (h *history) charge(r engine.Request) {
	plain := r
	r = h.maybeOnce(r)
	h.note("charge %+v", r)
	want, err := h.here.Charge(h.t.Context(), r)
	require.NoError(h.t, err)
	got, err := h.there.Charge(h.t.Context(), r)
	require.NoError(h.t, err)
	h.agree(want, got)
	h.last, h.wait = plain, got.RetryAfter
	h.doing = "charge"
	if r != plain && got.Name == "" {
		h.seen["id repeated"]++
	}
	h.seen[fmt.Sprint("charge ", got.Allowed)]++
}

func (h *history) peekBatch() {
	rs := make([]engine.Request, h.IntN(6))
	for i := range rs {
		rs[i] = h.request()
	}
	h.note("peek at all of %+v", rs)
	want, got := make([]bool, len(rs)), make([]bool, len(rs))
	require.NoError(h.t, h.here.PeekBatch(h.t.Context(), rs, want))
	require.NoError(h.t, h.there.PeekBatch(h.t.Context(), rs, got))
	require.Equal(h.t, want, got)
	for _, ok := range got {
		h.seen[fmt.Sprint("batch ", ok)]++
	}
}

func (h *history) inspect(r engine.Request) []engine.Usage {
	want, err := h.here.Inspect(h.t.Context(), r)
	require.NoError(h.t, err)
	got, err := h.there.Inspect(h.t.Context(), r)
	require.NoError(h.t, err)
	require.Equal(h.t, inMicros(want), got, "the usage of %+v", r)
	for _, u := range got {
		if u.Lockout > 0 {
			h.seen["lockout"]++
		}
		if u.Used > u.Quota {
			h.seen["debt"]++
		}
	}
	return got
}

// counting makes a call on both engines, and counts it as kind if it changes r's usage.
func (h *history) counting(kind string, r engine.Request, call func(replica, *engine.Result) error, g *grant) {
	before := h.inspect(r)
	require.NoError(h.t, call(h.here, &g.here))
	require.NoError(h.t, call(h.there, &g.there))
	if !slices.Equal(before, h.inspect(r)) {
		h.seen[kind]++
	}
}

// adjust resets or credits one of r's limits.
func (h *history) adjust(r engine.Request) {
	ctx, f := h.t.Context(), pick(h.Rand, slices.Concat(h.global, h.tenant)...)
	name := f.rule.Name
	if f.algorithm != "in-flight" && h.IntN(2) == 0 {
		units := h.cost()
		h.note("credit %s of %+v with %d", name, r, units)
		once := h.maybeOnce(r)
		h.counting("credit", r, func(e replica, _ *engine.Result) error { return e.Credit(ctx, once, name, units) }, new(grant))
		return
	}
	kind := "reset"
	if slices.ContainsFunc(h.inspect(r), func(u engine.Usage) bool { return u.Name == name && u.Lockout > 0 }) {
		kind = "reset a lockout"
	}
	if f.rule.Per == "subject,ip" && h.IntN(2) == 0 {
		h.resetEveryAddress(r, name)
		return
	}
	h.note("reset %s of %+v", name, r)
	h.counting(kind, r, func(e replica, _ *engine.Result) error { return e.Reset(ctx, r, name) }, new(grant))
}

// resetEveryAddress resets a limit that is per subject and address, and names no address.
func (h *history) resetEveryAddress(r engine.Request, name string) {
	who := engine.Request{Tenant: r.Tenant, Subject: "u:1"}
	h.note("reset %s of %+v", name, who)
	resetAll := func(e replica, _ *engine.Result) error { return e.Reset(h.t.Context(), who, name) }
	h.counting("reset across labels", who.With("ip", ":"), resetAll, new(grant))
	h.inspect(who.With("ip", ""))
	h.compareLists()
}

func (h *history) dropGrants() {
	for i := range h.grants {
		require.NoError(h.t, h.here.Finish(h.t.Context(), &h.grants[i].here))
		require.NoError(h.t, h.there.Finish(h.t.Context(), &h.grants[i].there))
	}
	h.grants = nil
}
