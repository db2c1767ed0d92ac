package api

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"net/http"
	"strings"
	"time"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/weir/weir"
	"github.com/weir/weir/engine"
)

// syncTimeout is the longest that an answer waits for the disk or the store.
const syncTimeout = 5 * time.Second

func (a *API) sync(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), syncTimeout)
	defer cancel()
	if err := a.engine.Sync(ctx); err != nil {
		return fmt.Errorf("the change has been made, but is not saved yet: %w", err)
	}
	return nil
}

// acknowledge saves, logs and answers an administrative change, for which the engine has returned err.
func (a *API) acknowledge(w http.ResponseWriter, r *http.Request, err error, action string, details ...any) {
	if err == nil {
		err = a.sync(r.Context())
	}
	log := slog.With("action", action, "tenant", r.PathValue("id"), "peer", r.RemoteAddr).With(details...)
	if err == nil {
		log.Info("administrative change")
		w.WriteHeader(http.StatusNoContent)
		return
	}
	if !errors.Is(err, weir.ErrInvalid) {
		log.Warn("administrative change is not confirmed", "error", err)
	}
	fail(w, err)
}

func (a *API) putTenant(w http.ResponseWriter, r *http.Request) {
	var t engine.Tenant
	if readBody(w, r, &t) {
		a.acknowledge(w, r, a.engine.SetTenant(r.PathValue("id"), t), "put", "settings", t)
	}
}

func (a *API) deleteTenant(w http.ResponseWriter, r *http.Request) {
	a.acknowledge(w, r, a.engine.DeleteTenant(r.PathValue("id")), "delete")
}

// tenantPatch is a JSON merge patch (RFC 7396) of an engine.Tenant.
type tenantPatch struct {
	Plan       string             `json:"plan"`
	Zone       string             `json:"zone"`
	BillingDay int                `json:"billing_day"`
	Overrides  map[string]*string `json:"overrides"`
	Start      string             `json:"start"`
	End        string             `json:"end"`
	Hours      []string           `json:"hours"`
}

func mergePatch(t *engine.Tenant, body []byte) error {
	// Decoding leaves an absent field as it is, and makes a null one zero.
	patch := tenantPatch{Plan: t.Plan, Zone: t.Zone, BillingDay: t.BillingDay, Overrides: map[string]*string{}, Start: t.Start, End: t.End, Hours: t.Hours}
	if err := decode(body, &patch); err != nil {
		return err
	}
	t.Plan = patch.Plan
	t.Zone = patch.Zone
	t.BillingDay = patch.BillingDay
	t.Start = patch.Start
	t.End = patch.End
	t.Hours = patch.Hours
	// A limit's name means the same in any letter case.
	maps.DeleteFunc(t.Overrides, func(old, _ string) bool {
		for name := range patch.Overrides {
			if strings.EqualFold(name, old) {
				return true
			}
		}
		return patch.Overrides == nil
	})
	for name, limit := range patch.Overrides {
		if limit != nil {
			t.Overrides[name] = *limit
		}
	}
	return nil
}

func (a *API) patchTenant(w http.ResponseWriter, r *http.Request) {
	var body jsontext.Value
	if !readBody(w, r, &body) {
		return
	}
	if err := decode(body, new(tenantPatch)); err != nil {
		refuse(w, http.StatusBadRequest, err.Error())
		return
	}
	var settings engine.Tenant
	err := a.engine.UpdateTenant(r.Context(), r.PathValue("id"), func(t *engine.Tenant) error {
		err := mergePatch(t, body)
		settings = *t
		return err
	})
	a.acknowledge(w, r, err, "patch", "settings", settings)
}

type resetBody struct {
	Limit   string            `json:"limit"`
	Subject string            `json:"subject"`
	Labels  map[string]string `json:"labels"`
}

type creditBody struct {
	resetBody
	Units *int64 `json:"units"`
}

func (b *resetBody) key(r *http.Request) engine.Request {
	return (&requestBody{Tenant: r.PathValue("id"), Subject: b.Subject, Labels: b.Labels}).request()
}

// readAdjustment refuses a query, which usage takes: to ignore one would adjust the wrong key.
func readAdjustment(w http.ResponseWriter, r *http.Request, into any) bool {
	if r.URL.RawQuery != "" {
		refuse(w, http.StatusBadRequest, "this route takes no query: put the subject and labels in the body")
		return false
	}
	return readBody(w, r, into)
}

func (a *API) reset(w http.ResponseWriter, r *http.Request) {
	var body resetBody
	if !readAdjustment(w, r, &body) || refuseKey(w, r, "a reset") {
		return
	}
	err := a.engine.Reset(r.Context(), body.key(r), body.Limit)
	a.acknowledgeAdjustment(w, r, err, "reset", &body)
}

func (a *API) credit(w http.ResponseWriter, r *http.Request) {
	var body creditBody
	if !readAdjustment(w, r, &body) {
		return
	}
	req, err := withKey(body.key(r), r, creditKeys)
	switch {
	case err != nil:
		refuse(w, http.StatusBadRequest, err.Error())
	case body.Units == nil:
		refuse(w, http.StatusBadRequest, `"units" is missing`)
	default:
		err = a.engine.Credit(r.Context(), req, body.Limit, *body.Units)
		a.acknowledgeAdjustment(w, r, err, "credit", &body.resetBody, "units", *body.Units, "key", r.Header.Get(keyHeader))
	}
}

// acknowledgeAdjustment is acknowledge, with a 404 for a tenant that has no plan.
func (a *API) acknowledgeAdjustment(w http.ResponseWriter, r *http.Request, err error, action string, b *resetBody, details ...any) {
	if err != nil && a.hasNoPlan(r, r.PathValue("id")) {
		refuse(w, http.StatusNotFound, err.Error())
		return
	}
	a.acknowledge(w, r, err, action, append([]any{"limit", b.Limit, "subject", b.Subject, "labels", b.Labels}, details...)...)
}
