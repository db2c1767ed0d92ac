package api

import (
	"context"
	"fmt"
	"log/slog"
	"net/http"

	"github.com/weir/weir/engine"
	"github.com/weir/weir/internal/admit"
	"github.com/weir/weir/internal/stream"
)

func (a *API) decisionRoutes() routes {
	return routes{
		{http.MethodPost, "/v1/take", a.take},
		{http.MethodPost, "/v1/peek", a.peek},
		{http.MethodPost, "/v1/charge", a.charge},
		{http.MethodPost, "/v1/settle", a.settle},
		{http.MethodPost, "/v1/cancel", a.cancel},
		{http.MethodPost, "/v1/extend", a.extend},
	}
}

type requestBody struct {
	Tenant  string            `json:"tenant"`
	Subject string            `json:"subject"`
	Route   string            `json:"route"`
	Method  string            `json:"method"`
	Cost    int64             `json:"cost"`
	Labels  map[string]string `json:"labels"`
	Costs   map[string]int64  `json:"costs"`
	Explain bool              `json:"explain"`
}

type takeBody struct {
	requestBody
	HoldSeconds int64 `json:"hold_seconds"`
}

func (b *requestBody) request() engine.Request {
	r := engine.Request{Tenant: b.Tenant, Subject: b.Subject, Route: b.Route, Method: b.Method, Cost: b.Cost}
	for label, value := range b.Labels {
		r = r.With(label, value)
	}
	for name, n := range b.Costs {
		r = r.WithCost(name, n)
	}
	return r
}

// decide asks the engine. The list is nil unless an explanation is wanted.
func (a *API) decide(ctx context.Context, op engine.Op, req engine.Request, explain bool) (res engine.Result, limits []appliedLimit, err error) {
	switch {
	case explain:
		var applied []engine.Applied
		res, applied, err = a.engine.Explain(ctx, op, req)
		limits = appliedLimits(applied)
	case op == engine.OpTake:
		res, err = a.engine.Take(ctx, req)
	case op == engine.OpPeek:
		res, err = a.engine.Peek(ctx, req)
	default:
		res, err = a.engine.Charge(ctx, req)
	}
	return res, limits, err
}

func (a *API) take(w http.ResponseWriter, r *http.Request) {
	var body takeBody
	if !readBody(w, r, &body) || refuseKey(w, r, "a take") {
		return
	}
	if body.HoldSeconds < 0 || body.HoldSeconds > maxHoldSeconds {
		refuse(w, http.StatusBadRequest, fmt.Sprintf(`"hold_seconds" must be from 0 to %d`, maxHoldSeconds))
		return
	}
	req := body.request()
	res, limits, err := a.decide(r.Context(), engine.OpTake, req, body.Explain)
	if err != nil {
		fail(w, err)
		return
	}
	more := additions{limits: limits}
	if body.HoldSeconds > 0 && res.Allowed {
		more.grant, err = a.hold(r.Context(), &res, body.HoldSeconds)
		if err != nil {
			refuseHold(w, err)
			return
		}
	} else {
		finish(r.Context(), a.engine, &res)
	}
	v := admit.VerdictAfterCharge(r.Context(), a.engine, &req, &res)
	sendDecision(w, &res, &v, more)
}

func (a *API) peek(w http.ResponseWriter, r *http.Request) {
	var body requestBody
	if !readBody(w, r, &body) {
		return
	}
	req := body.request()
	res, limits, err := a.decide(r.Context(), engine.OpPeek, req, body.Explain)
	if err != nil {
		fail(w, err)
		return
	}
	v := admit.Verdict(&req, &res)
	sendDecision(w, &res, &v, additions{limits: limits})
}

func (a *API) charge(w http.ResponseWriter, r *http.Request) {
	var body requestBody
	if !readBody(w, r, &body) {
		return
	}
	req := body.request()
	once, err := withKey(req, r, chargeKeys)
	if err != nil {
		refuse(w, http.StatusBadRequest, err.Error())
		return
	}
	res, limits, err := a.decide(r.Context(), engine.OpCharge, once, body.Explain)
	if err != nil {
		a.failFor(w, r, req.Tenant, err)
		return
	}
	// A charge with a key is safe to send again, so it can be refused until it is saved.
	if hasKey(r) && res.StoreErr == nil {
		if err := a.sync(r.Context()); err != nil {
			refuse(w, http.StatusServiceUnavailable, err.Error())
			return
		}
	}
	if res.Reason() == engine.Unavailable {
		// The store will be told later. A 503 would have the client send the charge again.
		res = engine.Result{Allowed: true, StoreErr: res.StoreErr}
	}
	v := admit.VerdictAfterCharge(r.Context(), a.engine, &req, &res)
	sendDecision(w, &res, &v, additions{limits: limits})
}

// finish frees the slots of a request whose end the server has not heard of, so an auto limit gets no sample.
func finish(ctx context.Context, e *engine.Engine, res *engine.Result) {
	warn(e.Finish(stream.Mark(ctx), res))
}

// warn is for a store's failure that changes no answer.
func warn(err error) {
	if err != nil {
		slog.Warn("could not release a grant", "error", err)
	}
}
