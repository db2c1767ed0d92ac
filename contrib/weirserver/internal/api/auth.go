package api

import (
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/weir/weir/engine"
	"github.com/weir/weir/internal/admit"
	"github.com/weir/weir/internal/clientip"
	"github.com/weir/weir/weirhttp"
)

// auth answers a proxy, which may pass a refusal on to its client. It never hears when the
// request ends, so it frees in-flight slots at once.
func (a *API) auth(w http.ResponseWriter, r *http.Request) {
	req, err := a.forwarded(r)
	if err != nil {
		a.logMisfit(r, err)
		refuse(w, http.StatusBadRequest, err.Error())
		return
	}
	res, err := a.engine.Take(r.Context(), req)
	if err != nil {
		fail(w, err)
		return
	}
	a.CountUnheld(&res)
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

// logMisfit logs a refused call at most once a minute. A proxy may show nobody the answer's body.
func (a *API) logMisfit(r *http.Request, cause error) {
	now, last := time.Now().Unix(), a.lastMisfit.Load()
	if now-last >= 60 && a.lastMisfit.CompareAndSwap(last, now) {
		slog.Warn("/v1/auth refused a call", "peer", r.RemoteAddr, "error", cause)
	}
}

// forwarded returns the request that a proxy asks about.
func (a *API) forwarded(r *http.Request) (engine.Request, error) {
	req, err := a.identity.of(r)
	prefixes := r.Header["X-Forwarded-Prefix"]
	switch {
	case err != nil || !a.engine.UsesRoutes():
		return req, err
	case req.Route == "":
		return req, errors.New("the policy has limits by route, so the proxy must send X-Forwarded-Uri")
	case len(prefixes) > 0:
		return a.withPrefix(req, prefixes)
	}
	return req, nil
}

// withPrefix puts back what a proxy has stripped from the start of the route. Some proxies pass on
// a prefix that the client has made up, so a prefix may add limits, but never takes one away.
func (a *API) withPrefix(stripped engine.Request, prefixes []string) (engine.Request, error) {
	var route strings.Builder
	for _, prefix := range prefixes {
		if prefix != "" && prefix[0] != '/' || strings.ContainsAny(prefix, "?#") {
			return stripped, errors.New("X-Forwarded-Prefix is not a path")
		}
		route.WriteString(strings.TrimSuffix(prefix, "/"))
	}
	whole := stripped
	whole.Route = route.String() + stripped.Route
	ofStripped, err := a.engine.LimitsFor(stripped)
	if err != nil {
		return stripped, err
	}
	ofWhole, err := a.engine.LimitsFor(whole)
	switch {
	case err != nil:
		return stripped, err
	case containsAll(ofWhole, ofStripped):
		return whole, nil
	case containsAll(ofStripped, ofWhole):
		return stripped, nil
	}
	return stripped, errors.New("different limits apply with X-Forwarded-Prefix and without it: have the proxy ask before it strips the prefix")
}

func containsAll(names, wanted []string) bool {
	return !slices.ContainsFunc(wanted, func(name string) bool { return !slices.Contains(names, name) })
}

// identity reads who is asking for what. Header names are canonical, or empty for none.
type identity struct {
	proxies         clientip.Proxies
	address         func(*http.Request) string
	tenant, subject string
	labels          []labelHeader
	headers         []string // all that only a proxy may send
}

type labelHeader struct{ label, header string }

func newIdentity(c Config) identity {
	id := identity{
		proxies: clientip.Trust(c.Trusted), address: weirhttp.ClientIP(c.Trusted...),
		tenant: http.CanonicalHeaderKey(c.TenantHeader), subject: http.CanonicalHeaderKey(c.SubjectHeader),
	}
	id.headers = []string{"X-Forwarded-For", "X-Forwarded-Uri", "X-Forwarded-Method", "X-Forwarded-Prefix", id.tenant, id.subject}
	for label, header := range c.LabelHeaders {
		id.headers = append(id.headers, http.CanonicalHeaderKey(header))
		id.labels = append(id.labels, labelHeader{label, http.CanonicalHeaderKey(header)})
	}
	return id
}

func (id *identity) of(r *http.Request) (req engine.Request, err error) {
	if peer, ok := clientip.Parse(r.RemoteAddr); !ok || !id.proxies.Has(peer) {
		// To ignore the headers would make all the clients of a proxy one tenant.
		for _, name := range id.headers {
			if len(r.Header[name]) > 0 {
				return req, fmt.Errorf("the header %s comes from a peer that is not among weirserver's -trusted networks", name)
			}
		}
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
