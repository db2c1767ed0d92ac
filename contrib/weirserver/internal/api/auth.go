package api

import (
	"errors"
	"fmt"
	"net/http"
	"strings"

	"github.com/weir/weir/engine"
	"github.com/weir/weir/internal/admit"
	"github.com/weir/weir/internal/clientip"
	"github.com/weir/weir/weirhttp"
)

// auth answers a proxy, which may pass a refusal on to its client. It never hears when the
// request ends, so it frees in-flight slots at once.
func (a *API) auth(w http.ResponseWriter, r *http.Request) {
	req, err := a.identity.of(r)
	if err != nil {
		refuse(w, http.StatusBadRequest, err.Error())
		return
	}
	res, err := a.engine.Take(r.Context(), req)
	if err != nil {
		fail(w, err)
		return
	}
	finish(r.Context(), a.engine, &res)
	v := admit.VerdictAfterCharge(r.Context(), a.engine, &req, &res)
	describe(w.Header(), &v)
	if v.Allowed() {
		return
	}
	p := v.Problem()
	if !v.ServersFault() {
		p.Status = a.denyStatus
		// The query may be the client's, so it can only choose another refusal.
		if r.URL.RawQuery != "" && r.URL.Query().Get("deny") == "403" {
			p.Status = http.StatusForbidden
		}
	}
	sendProblem(w, p)
}

// identity reads who is asking for what. Header names are canonical, or empty for none.
type identity struct {
	proxies         clientip.Proxies
	address         func(*http.Request) string
	tenant, subject string
	labels          []labelHeader
}

type labelHeader struct{ label, header string }

func newIdentity(c Config) identity {
	id := identity{
		proxies: clientip.Trust(c.Trusted), address: weirhttp.ClientIP(c.Trusted...),
		tenant: http.CanonicalHeaderKey(c.TenantHeader), subject: http.CanonicalHeaderKey(c.SubjectHeader),
	}
	for label, header := range c.LabelHeaders {
		id.labels = append(id.labels, labelHeader{label, http.CanonicalHeaderKey(header)})
	}
	return id
}

func (id *identity) of(r *http.Request) (req engine.Request, err error) {
	if peer, ok := clientip.Parse(r.RemoteAddr); !ok || !id.proxies.Has(peer) {
		return engine.Request{Tenant: id.address(r)}, nil
	}
	// Of two lines one may be the client's, and there is no telling which.
	only := func(name string) string {
		lines := r.Header[name]
		if len(lines) == 1 {
			return lines[0]
		}
		if len(lines) > 1 {
			err = fmt.Errorf("the header %s is given more than once", name)
		}
		return ""
	}
	req.Tenant = only(id.tenant)
	req.Subject = only(id.subject)
	req.Method = only("X-Forwarded-Method")
	if req.Tenant == "" {
		req.Tenant = id.address(r)
	}
	for _, l := range id.labels {
		if value := only(l.header); value != "" {
			req = req.With(l.label, value)
		}
	}
	if uri := only("X-Forwarded-Uri"); err == nil && uri != "" {
		req.Route, err = pathOf(uri)
	}
	return req, err
}

// pathOf returns the path of a request target, still escaped. It starts with a slash, since
// the engine would take a leading word for the method.
func pathOf(uri string) (string, error) {
	path, _, _ := strings.Cut(uri, "?")
	switch {
	case strings.Contains(path, "#"):
		// Servers differ on whether the path ends there.
		return "", errors.New("the forwarded URI has a # in its path")
	case strings.HasPrefix(path, "/"):
		return path, nil
	case path == "*":
		return "/*", nil
	}
	scheme, rest, ok := strings.Cut(path, "://")
	if !ok || !strings.EqualFold(scheme, "http") && !strings.EqualFold(scheme, "https") {
		return "", errors.New("the forwarded URI is neither a path nor an HTTP URL")
	}
	_, path, _ = strings.Cut(rest, "/")
	return "/" + path, nil
}
