package weirhttp

import (
	"net"
	"net/http"
	"net/netip"
	"slices"
	"strings"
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
	trusted = slices.Clone(trusted)
	for i, p := range trusted {
		if p.Addr().Is4In6() && p.Bits() >= 96 {
			trusted[i] = netip.PrefixFrom(p.Addr().Unmap(), p.Bits()-96)
		}
	}
	isTrusted := func(a netip.Addr) bool {
		// The zero Addr stands for a trusted peer on a Unix socket.
		return !a.IsValid() || slices.ContainsFunc(trusted, func(p netip.Prefix) bool { return p.Contains(a) })
	}
	return func(r *http.Request) string {
		peer, ok := parseAddr(r.RemoteAddr)
		if !ok && (!trustUnix || !onUnixSocket(r)) {
			return r.RemoteAddr
		}
		client := peer
		if isTrusted(peer) {
			client = forwardedFor(peer, r.Header["X-Forwarded-For"], isTrusted)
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
		return keyOf(client)
	}
}

func onUnixSocket(r *http.Request) bool {
	_, ok := r.Context().Value(http.LocalAddrContextKey).(*net.UnixAddr)
	return ok
}

// Translators give all their IPv4 clients addresses in these (RFC 6052, RFC 8215).
// In the second, where the IPv4 address lies is the operator's choice.
var (
	nat64      = netip.MustParsePrefix("64:ff9b::/96")
	localNAT64 = netip.MustParsePrefix("64:ff9b:1::/48")
)

func keyOf(client netip.Addr) string {
	switch {
	case client.Is4(), localNAT64.Contains(client):
		return client.String()
	case nat64.Contains(client):
		b := client.As16()
		return netip.AddrFrom4([4]byte(b[12:])).String()
	}
	return netip.PrefixFrom(client, 64).Masked().String()
}

func forwardedFor(client netip.Addr, lines []string, isTrusted func(netip.Addr) bool) netip.Addr {
	for _, line := range slices.Backward(lines) {
		for line != "" {
			if !isTrusted(client) {
				return client
			}
			comma := strings.LastIndexByte(line, ',')
			entry := strings.TrimSpace(line[comma+1:])
			if line = line[:max(comma, 0)]; entry == "" {
				continue
			}
			next, ok := parseAddr(entry)
			if !ok {
				return client
			}
			client = next
		}
	}
	return client
}

// parseAddr reads an address with or without a port.
func parseAddr(s string) (netip.Addr, bool) {
	withPort, err := netip.ParseAddrPort(s)
	addr := withPort.Addr()
	if err != nil {
		addr, err = netip.ParseAddr(strings.TrimSuffix(strings.TrimPrefix(s, "["), "]"))
	}
	return addr.Unmap().WithZone(""), err == nil
}
