// Package clientip finds a request's client and its key, so that a server and a replay
// of its log agree on both.
package clientip

import (
	"net/netip"
	"slices"
	"strings"
)

// Proxies are the peers whose X-Forwarded-For is believed.
type Proxies []netip.Prefix

// Trust returns a copy of prefixes that matches addresses as Parse gives them.
func Trust(prefixes []netip.Prefix) Proxies {
	proxies := slices.Clone(prefixes)
	for i, p := range proxies {
		if p.Addr().Is4In6() && p.Bits() >= 96 {
			proxies[i] = netip.PrefixFrom(p.Addr().Unmap(), p.Bits()-96)
		}
	}
	return proxies
}

// Has reports whether a is a proxy. The zero Addr stands for a trusted peer on a Unix socket.
func (p Proxies) Has(a netip.Addr) bool {
	return !a.IsValid() || slices.ContainsFunc(p, func(prefix netip.Prefix) bool { return prefix.Contains(a) })
}

// Translators give all their IPv4 clients addresses in these (RFC 6052, RFC 8215).
// In the second, where the IPv4 address lies is the operator's choice.
var (
	nat64      = netip.MustParsePrefix("64:ff9b::/96")
	localNAT64 = netip.MustParsePrefix("64:ff9b:1::/48")
)

// Key returns the network that counts as one client.
func Key(client netip.Addr) string {
	switch {
	case client.Is4(), localNAT64.Contains(client):
		return client.String()
	case nat64.Contains(client):
		b := client.As16()
		return netip.AddrFrom4([4]byte(b[12:])).String()
	}
	return netip.PrefixFrom(client, 64).Masked().String()
}

// Client walks back from peer through the lines of X-Forwarded-For, to the first address
// that is not a proxy's.
func (p Proxies) Client(peer netip.Addr, lines []string) netip.Addr {
	client := peer
	for _, line := range slices.Backward(lines) {
		for line != "" {
			if !p.Has(client) {
				return client
			}
			comma := strings.LastIndexByte(line, ',')
			entry := strings.TrimSpace(line[comma+1:])
			if line = line[:max(comma, 0)]; entry == "" {
				continue
			}
			next, ok := Parse(entry)
			if !ok {
				return client
			}
			client = next
		}
	}
	return client
}

// Parse reads an address with or without a port.
func Parse(s string) (netip.Addr, bool) {
	withPort, err := netip.ParseAddrPort(s)
	addr := withPort.Addr()
	if err != nil {
		addr, err = netip.ParseAddr(strings.TrimSuffix(strings.TrimPrefix(s, "["), "]"))
	}
	return addr.Unmap().WithZone(""), err == nil
}
