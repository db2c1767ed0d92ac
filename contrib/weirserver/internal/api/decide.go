package api

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"time"

	"github.com/weir/weir"
	"github.com/weir/weir/engine"
	"github.com/weir/weir/internal/admit"
	"github.com/weir/weir/internal/stream"
	"github.com/weir/weir/internal/verdict"
)

const maxHoldSeconds = 3600

func (a *API) decisionRoutes() routes {
	return routes{
		{http.MethodPost, "/v1/take", a.take},
		{http.MethodPost, "/v1/peek", a.peek},
		{http.MethodPost, "/v1/charge", a.charge},
		{http.MethodPost, "/v1/settle", a.settle},
		{http.MethodPost, "/v1/cancel", a.cancel},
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
}

type takeBody struct {
	requestBody
	HoldSeconds int64 `json:"hold_seconds"`
}

type cancelBody struct {
	Grant string `json:"grant"`
}

type settleBody struct {
	cancelBody
	Cost  *int64           `json:"cost"`
	Costs map[string]int64 `json:"costs"`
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

func (a *API) take(w http.ResponseWriter, r *http.Request) {
	var body takeBody
	switch {
	case !readBody(w, r, &body):
	case body.HoldSeconds < 0 || body.HoldSeconds > maxHoldSeconds:
		refuse(w, http.StatusBadRequest, fmt.Sprintf(`"hold_seconds" must be from 0 to %d`, maxHoldSeconds))
	case body.HoldSeconds > 0:
		a.takeAndHold(w, r, body.request(), time.Duration(body.HoldSeconds)*time.Second)
	default:
		req := body.request()
		res, err := a.engine.Take(r.Context(), req)
		if err != nil {
			fail(w, err)
			return
		}
		finish(r.Context(), a.engine, &res)
		v := admit.VerdictAfterCharge(r.Context(), a.engine, &req, &res)
		sendDecision(w, &res, &v, "", "")
	}
}

// takeAndHold finds room first, so that a refusal has charged nothing.
func (a *API) takeAndHold(w http.ResponseWriter, r *http.Request, req engine.Request, d time.Duration) {
	place, err := a.holds.reserve(req.Tenant)
	if err != nil {
		refuseHold(w, err)
		return
	}
	res, err := a.engine.Take(r.Context(), req)
	var id string
	if err != nil || !res.Allowed {
		a.holds.release(place)
	} else {
		id = a.holds.keep(place, &res, d)
		if id == "" {
			warn(a.engine.Cancel(r.Context(), &res))
			refuseHold(w, errClosed)
			return
		}
	}
	if err != nil {
		fail(w, err)
		return
	}
	v := admit.VerdictAfterCharge(r.Context(), a.engine, &req, &res)
	sendDecision(w, &res, &v, id, "")
}

// refuseHold answers with a denial. A caller may fail open on a 5xx, and could then pass its
// limits by holding too much.
func refuseHold(w http.ResponseWriter, cause error) {
	v := verdict.Verdict{Reason: engine.Limited, RetryAfter: time.Second}
	sendDecision(w, &engine.Result{RetryAfter: v.RetryAfter}, &v, "", cause.Error())
}

func (a *API) peek(w http.ResponseWriter, r *http.Request) {
	var body requestBody
	if !readBody(w, r, &body) {
		return
	}
	req := body.request()
	res, err := a.engine.Peek(r.Context(), req)
	if err != nil {
		fail(w, err)
		return
	}
	v := admit.Verdict(&req, &res)
	sendDecision(w, &res, &v, "", "")
}

func (a *API) charge(w http.ResponseWriter, r *http.Request) {
	var body requestBody
	if !readBody(w, r, &body) {
		return
	}
	req := body.request()
	res, err := a.engine.Charge(r.Context(), req)
	if err != nil {
		a.failFor(w, r, req.Tenant, err)
		return
	}
	if res.Reason() == engine.Unavailable {
		// The store will be told later. A 503 would have the client send the charge again.
		res = engine.Result{Allowed: true, StoreErr: res.StoreErr}
	}
	v := admit.VerdictAfterCharge(r.Context(), a.engine, &req, &res)
	sendDecision(w, &res, &v, "", "")
}

// check comes before the grant is claimed, so that a mistake leaves it held.
func (b *settleBody) check() error {
	if b.Cost != nil && *b.Cost < 0 {
		return errors.New(`"cost" must not be negative`)
	}
	for name, n := range b.Costs {
		if n < 0 {
			return fmt.Errorf(`"costs" %.60q must not be negative`, name)
		}
	}
	return nil
}

func (a *API) settle(w http.ResponseWriter, r *http.Request) {
	var body settleBody
	if !readBody(w, r, &body) {
		return
	}
	if err := body.check(); err != nil {
		refuse(w, http.StatusBadRequest, err.Error())
		return
	}
	a.conclude(w, body.Grant, func(res *engine.Result) (err error) {
		if body.Cost != nil {
			err = a.engine.Settle(r.Context(), res, *body.Cost)
		}
		for name, n := range body.Costs {
			err = errors.Join(err, a.engine.SettleCost(r.Context(), res, name, n))
		}
		if errors.Is(err, weir.ErrInvalid) {
			return err // such as a misspelt name: the grant stays held for a second try
		}
		return errors.Join(err, a.engine.Finish(r.Context(), res))
	})
}

func (a *API) cancel(w http.ResponseWriter, r *http.Request) {
	var body cancelBody
	if readBody(w, r, &body) {
		a.conclude(w, body.Grant, func(res *engine.Result) error { return a.engine.Cancel(r.Context(), res) })
	}
}

func (a *API) conclude(w http.ResponseWriter, id string, f func(*engine.Result) error) {
	if id == "" {
		refuse(w, http.StatusBadRequest, `"grant" is missing: a take with "hold_seconds" returns one`)
		return
	}
	switch found, err := a.holds.end(id, f); {
	case !found:
		refuse(w, http.StatusNotFound, "no such grant is held: it was settled or cancelled, has lapsed, or is another server's")
	case err != nil:
		fail(w, err)
	default:
		w.WriteHeader(http.StatusNoContent)
	}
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
