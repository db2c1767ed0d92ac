package main

import (
	"crypto/sha256"
	"crypto/subtle"
	"maps"
	"net"
	"net/http"
	"net/netip"
	"slices"
	"strings"

	"github.com/weir/weir/internal/verdict"
)

func refuse(w http.ResponseWriter, status int, why string) {
	w.Header().Set("Content-Type", "application/problem+json")
	w.Header().Set("X-Content-Type-Options", "nosniff")
	// Otherwise net/http would wait for the rest of the body before it answers.
	w.Header().Set("Connection", "close")
	w.WriteHeader(status)
	p := verdict.Plain(status, why)
	_, _ = w.Write(p.Encode())
}

// private guards the routes that can spend or refund anyone's usage.
func private(on endpoint, token string, next http.Handler) http.Handler {
	switch {
	case token != "":
		next = needToken(next, token)
	case on.exposed:
		next = http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
			refuse(w, http.StatusForbidden, "this route is off: on an address other than loopback, start weirserver with -token-file or "+tokenVariable)
		})
	}
	return noWebPages(on, next)
}

const noAdminToken = "administration is off, because the callers' token cannot administer: " +
	"start weirserver with -admin-token-file or " + adminTokenVariable + ", and send that token"

// adminOnly guards administration. It is open only on a server that has no token at all.
func (c *config) adminOnly(next http.Handler) http.Handler {
	switch {
	case c.adminToken != "":
		return needToken(next, c.adminToken)
	case c.token != "":
		return http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { refuse(w, http.StatusForbidden, noAdminToken) })
	}
	return next
}

// eitherToken guards what -admin has that changes nothing, so that a scraper need not hold the
// administrator's token.
func (c *config) eitherToken(next http.Handler) http.Handler {
	if c.token == "" && c.adminToken == "" {
		return next
	}
	return needToken(next, c.token, c.adminToken)
}

// tokenHeader carries the token to /v1/auth, where Authorization may be the client's own.
const tokenHeader = "Weir-Token"

// guardIdentity makes a call to /v1/auth show the token if it says whom to charge. Its address
// is not proof enough: behind a sidecar, or from a browser, anyone can be a loopback peer.
func (c *config) guardIdentity(next http.Handler) http.Handler {
	if c.token == "" {
		return next
	}
	names := slices.AppendSeq([]string{c.api.TenantHeader, c.api.SubjectHeader}, maps.Values(c.api.LabelHeaders))
	for i, name := range names {
		names[i] = http.CanonicalHeaderKey(name)
	}
	tokens := newTokenSet(c.token)
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		i := slices.IndexFunc(names, func(name string) bool { return strings.Join(r.Header[name], "") != "" })
		if i >= 0 && !tokens.has(r.Header.Get(tokenHeader)) && !tokens.has(bearer(r)) {
			unauthorized(w, "the header "+names[i]+" needs weirserver's token: have the proxy send "+tokenHeader+": TOKEN")
			return
		}
		next.ServeHTTP(w, r)
	})
}

// A tokenSet holds digests, since comparing those hides a token's length too.
type tokenSet [][sha256.Size]byte

// newTokenSet leaves out the tokens that are not set.
func newTokenSet(tokens ...string) (set tokenSet) {
	for _, token := range tokens {
		if token != "" {
			set = append(set, sha256.Sum256([]byte(token)))
		}
	}
	return set
}

func (set tokenSet) has(token string) bool {
	got := sha256.Sum256([]byte(token))
	matches := 0
	for _, want := range set {
		matches += subtle.ConstantTimeCompare(got[:], want[:])
	}
	return matches > 0
}

// bearer returns r's bearer token, or "".
func bearer(r *http.Request) string {
	scheme, token, _ := strings.Cut(r.Header.Get("Authorization"), " ")
	if !strings.EqualFold(scheme, "Bearer") {
		return ""
	}
	return strings.TrimLeft(token, " ")
}

func needToken(next http.Handler, anyOf ...string) http.Handler {
	tokens := newTokenSet(anyOf...)
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if !tokens.has(bearer(r)) {
			unauthorized(w, "the token is missing or wrong: send Authorization: Bearer TOKEN")
			return
		}
		next.ServeHTTP(w, r)
	})
}

func unauthorized(w http.ResponseWriter, why string) {
	w.Header().Set("WWW-Authenticate", `Bearer realm="weirserver"`)
	refuse(w, http.StatusUnauthorized, why)
}

// noWebPages refuses what a browser sends for another site. A site that points its own name at
// this machine has an Origin that matches its Host, so only a local name vouches for an Origin.
func noWebPages(on endpoint, next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		local := isLocalHost(r.Host)
		origin, site := r.Header.Get("Origin"), r.Header.Get("Sec-Fetch-Site")
		_, originHost, _ := strings.Cut(origin, "://")
		switch {
		case !local && !on.exposed:
			refuse(w, http.StatusForbidden, "foreign Host: call this port as localhost, or by a loopback address")
		// A page's GET has no Origin, but has Sec-Fetch-Site.
		case origin != "" && (!local || originHost != r.Host), site == "cross-site", site == "same-site":
			refuse(w, http.StatusForbidden, "foreign Origin: web pages may not call this route")
		default:
			next.ServeHTTP(w, r)
		}
	})
}

func isLocalHost(host string) bool {
	if h, _, err := net.SplitHostPort(host); err == nil {
		host = h
	}
	if strings.EqualFold(host, "localhost") {
		return true
	}
	addr, err := netip.ParseAddr(strings.Trim(host, "[]"))
	return err == nil && addr.IsLoopback()
}

const untrustedPeer = "this peer is not among weirserver's -trusted networks"

// proxiesOnly guards a route whose callers have no token, yet say whom to charge.
func proxiesOnly(on endpoint, trusted []netip.Prefix, next http.Handler) http.Handler {
	return noWebPages(on, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if on.exposed && !isTrusted(trusted, r.RemoteAddr) {
			refuse(w, http.StatusForbidden, untrustedPeer)
			return
		}
		next.ServeHTTP(w, r)
	}))
}

func isTrusted(trusted []netip.Prefix, peer string) bool {
	ap, err := netip.ParseAddrPort(peer)
	addr := ap.Addr().Unmap().WithZone("")
	return err == nil && slices.ContainsFunc(trusted, func(p netip.Prefix) bool { return p.Contains(addr) })
}
