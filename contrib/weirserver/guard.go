package main

import (
	"crypto/sha256"
	"crypto/subtle"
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

// private guards the routes that can read, spend or refund anyone's usage.
func private(on endpoint, token string, next http.Handler) http.Handler {
	switch {
	case token != "":
		next = needToken(token, next)
	case on.exposed:
		next = http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
			refuse(w, http.StatusForbidden, "this route is off: on an address other than loopback, start weirserver with -token-file or "+tokenVariable)
		})
	}
	return noWebPages(on, next)
}

func needToken(token string, next http.Handler) http.Handler {
	// Comparing digests hides the token's length too.
	want := sha256.Sum256([]byte(token))
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		scheme, given, _ := strings.Cut(r.Header.Get("Authorization"), " ")
		got := sha256.Sum256([]byte(strings.TrimLeft(given, " ")))
		if !strings.EqualFold(scheme, "Bearer") || subtle.ConstantTimeCompare(got[:], want[:]) != 1 {
			w.Header().Set("WWW-Authenticate", `Bearer realm="weirserver"`)
			refuse(w, http.StatusUnauthorized, "the token is missing or wrong: send Authorization: Bearer TOKEN")
			return
		}
		next.ServeHTTP(w, r)
	})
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
