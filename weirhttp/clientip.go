package weirhttp

import (
	"net"
	"net/http"
	"net/netip"
	"strings"

	"github.com/weir/weir/internal/clientip"
)

// ClientIP returns a key function that gives the client's IPv4 address, or the /64
// of its IPv6 address, since one client commonly holds a whole /64. A client behind
// the NAT64 prefix 64:ff9b::/96 is keyed by its IPv4 address, and one behind
// 64:ff9b:1::/48 by its whole address.
//
// X-Forwarded-For is believed only from a peer in trusted. It is then read from its
// end, across all its lines, up to the first address that is not trusted; what lies
// before that is the client's own claim. An entry that is no address ends the walk
// at the proxy that passed it on. Peers with no IP address, as on a Unix socket,
// are keyed by their RemoteAddr.
func ClientIP(trusted ...netip.Prefix) func(*http.Request) string { return clientIP(false, trusted) }

// ClientIPBehindUnixSocket is ClientIP that also trusts every peer on a Unix socket.
// Use it only if nothing but your proxy can connect to the socket.
func ClientIPBehindUnixSocket(trusted ...netip.Prefix) func(*http.Request) string {
	return clientIP(true, trusted)
}

func clientIP(trustUnix bool, trusted []netip.Prefix) func(*http.Request) string {
	proxies := clientip.Trust(trusted)
	return func(r *http.Request) string {
		peer, ok := clientip.Parse(r.RemoteAddr)
		if !ok && (!trustUnix || !onUnixSocket(r)) {
			return r.RemoteAddr
		}
		client := peer
		if proxies.Has(peer) {
			client = proxies.Client(peer, r.Header["X-Forwarded-For"])
		}
		if !client.IsValid() {
			return r.RemoteAddr
		}
		if client == peer && peer.Is4() {
			// An IPv4 address has one spelling, so the key needs no allocation.
			if host, port, _ := strings.Cut(r.RemoteAddr, ":"); strings.Contains(host, ".") && host[0] != '[' && port != "" {
				return host
			}
		}
		return clientip.Key(client)
	}
}

func onUnixSocket(r *http.Request) bool {
	_, ok := r.Context().Value(http.LocalAddrContextKey).(*net.UnixAddr)
	return ok
}
