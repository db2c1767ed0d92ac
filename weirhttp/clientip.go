package weirhttp

import (
	"net/http"
	"net/netip"
	"slices"
	"strings"
)

// ClientIP returns a key function that gives the client's IPv4 address, or the /64
// of its IPv6 address, since one client commonly holds a whole /64.
//
// X-Forwarded-For is believed only from a peer in trusted. It is then read from its
// end, across all its lines, up to the first address that is not trusted; what lies
// before that is the client's own claim. An entry that is no address ends the walk
// at the proxy that passed it on. Peers with no IP address, as on a Unix socket,
// are keyed by their RemoteAddr.
func ClientIP(trusted ...netip.Prefix) func(*http.Request) string {
	trusted = slices.Clone(trusted)
	for i, p := range trusted {
		if p.Addr().Is4In6() && p.Bits() >= 96 {
			trusted[i] = netip.PrefixFrom(p.Addr().Unmap(), p.Bits()-96)
		}
	}
	isTrusted := func(a netip.Addr) bool {
		return slices.ContainsFunc(trusted, func(p netip.Prefix) bool { return p.Contains(a) })
	}
	return func(r *http.Request) string {
		client, ok := parseAddr(r.RemoteAddr)
		if !ok {
			return r.RemoteAddr
		}
		client = forwardedFor(client, r.Header["X-Forwarded-For"], isTrusted)
		if client.Is4() {
			return client.String()
		}
		return netip.PrefixFrom(client, 64).Masked().String()
	}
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
