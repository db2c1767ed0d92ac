package api

import (
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"strings"

	"github.com/weir/weir/engine"
)

const tenantsPath = "/v1/tenants/"

func (a *API) adminRoutes() routes {
	return routes{
		{http.MethodGet, "/v1/tenants", a.listTenants},
		{http.MethodGet, "/v1/tenants/{id}", a.getTenant},
		{http.MethodPut, "/v1/tenants/{id}", a.putTenant},
		{http.MethodPatch, "/v1/tenants/{id}", a.patchTenant},
		{http.MethodDelete, "/v1/tenants/{id}", a.deleteTenant},
		{http.MethodGet, "/v1/tenants/{id}/usage", a.usage},
		{http.MethodPost, "/v1/tenants/{id}/reset", a.reset},
		{http.MethodPost, "/v1/tenants/{id}/credit", a.credit},
		{http.MethodGet, "/v1/usage", a.listUsage},
		{http.MethodGet, "/v1/stats", a.stats},
	}
}

// cutTenant splits a path under tenantsPath after its id.
func cutTenant(u *url.URL) (id, rest string, ok bool) {
	if !strings.HasPrefix(u.Path, tenantsPath) {
		return "", "", false
	}
	// EscapedPath turns %2F into a slash if any other byte was left unescaped.
	path := u.RawPath
	if path == "" {
		path = u.EscapedPath()
	}
	id, ok = strings.CutPrefix(path, tenantsPath)
	if i := strings.IndexByte(id, '/'); i >= 0 {
		id, rest = id[:i], id[i:]
	}
	id, err := url.PathUnescape(id)
	return id, rest, ok && err == nil
}

// tenantID gives an id twice, since JSON cannot hold bytes that are not UTF-8.
type tenantID struct {
	ID      string `json:"id"`
	Escaped string `json:"escaped_id"`
}

func identify(id string) tenantID {
	if id == "." || id == ".." {
		return tenantID{id, strings.Repeat("%2E", len(id))}
	}
	return tenantID{id, url.PathEscape(id)}
}

type tenantEntry struct {
	tenantID
	Settings engine.Tenant `json:"settings"`
}

// listTenants streams, since there may be millions.
func (a *API) listTenants(w http.ResponseWriter, _ *http.Request) {
	send(w, http.StatusOK, "application/json", []byte(`{"tenants":[`+"\n"))
	out, separator := json.NewEncoder(w), ""
	for id, t := range a.engine.Tenants() {
		_, _ = io.WriteString(w, separator) // Encode fails too if this does
		separator = ","
		if out.Encode(tenantEntry{identify(id), t}) != nil {
			return
		}
	}
	_, _ = io.WriteString(w, "]}\n")
}

func (a *API) getTenant(w http.ResponseWriter, r *http.Request) {
	if t, ok := a.engine.Tenant(r.PathValue("id")); ok {
		sendJSON(w, t)
	} else {
		refuse(w, http.StatusNotFound, fmt.Sprintf("the tenant %.60q is neither listed nor set", r.PathValue("id")))
	}
}

type usageReply struct {
	Limits []usageEntry `json:"limits"`
}

type usageEntry struct {
	Name       string  `json:"name"`
	Quota      int64   `json:"quota"`
	Remaining  int64   `json:"remaining"`
	Used       int64   `json:"used"`
	ResetAfter seconds `json:"reset_after_seconds"`
	Lockout    seconds `json:"lockout_seconds"`
}

// usage reads the tenant's own limits or, given a subject or a label, all of its plan's.
func (a *API) usage(w http.ResponseWriter, r *http.Request) {
	req, err := keyInQuery(r)
	if err != nil {
		refuse(w, http.StatusBadRequest, "the query: "+err.Error())
		return
	}
	var all []engine.Usage
	if r.URL.RawQuery == "" {
		all, err = a.engine.Usage(r.Context(), req.Tenant)
	} else {
		all, err = a.engine.Inspect(r.Context(), req)
	}
	if err != nil {
		a.failFor(w, r, r.PathValue("id"), err)
		return
	}
	reply := usageReply{make([]usageEntry, len(all))}
	for i, u := range all {
		reply.Limits[i] = usageEntry{u.Name, u.Quota, u.Remaining, u.Used, seconds(u.ResetAfter), seconds(u.Lockout)}
	}
	sendJSON(w, reply)
}

func keyInQuery(r *http.Request) (engine.Request, error) {
	req := engine.Request{Tenant: r.PathValue("id")}
	query, err := url.ParseQuery(r.URL.RawQuery)
	for name, values := range query {
		switch label, isLabel := strings.CutPrefix(name, "label."); {
		case len(values) > 1:
			return req, fmt.Errorf("%.60q %w", name, errTwice)
		case name == "subject":
			req.Subject = values[0]
		case isLabel:
			req = req.With(label, values[0])
		default:
			return req, fmt.Errorf("%.60q is not a known parameter (subject, label.NAME)", name)
		}
	}
	return req, err
}

// failFor is fail, with a 404 for a tenant that has no plan.
func (a *API) failFor(w http.ResponseWriter, r *http.Request, tenant string, err error) {
	if a.hasNoPlan(r, tenant) {
		refuse(w, http.StatusNotFound, err.Error())
		return
	}
	fail(w, err)
}

func (a *API) hasNoPlan(r *http.Request, tenant string) bool {
	res, invalid := a.engine.Peek(r.Context(), engine.Request{Tenant: tenant})
	return invalid == nil && res.Reason() == engine.UnknownTenant
}
