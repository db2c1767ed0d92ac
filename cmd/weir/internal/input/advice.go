package input

import (
	"bytes"
	"cmp"
	"fmt"
	"net/netip"
	"slices"
	"strings"

	"github.com/weir/weir/cmd/weir/internal/safe"
	"github.com/weir/weir/internal/clientip"
)

// Doubts are reasons to think that a file was read with the wrong flags. Each is a
// terminal-safe clause about the file, or empty.
type Doubts struct {
	OneClient   string // all its rows had one key
	NoForwarded string // Options.Trusted had nothing to read
}

// seen is what a file's rows say about its clients.
type seen struct {
	rows         int // until there are several clients
	several      bool
	key, subject []byte     // of the first row
	header       header     // of the first row
	proxy        netip.Addr // a client that named another
	forwarded    bool       // X-Forwarded-For was read
}

// watch notes a row of a file that has had one client so far.
func (r *rows) watch(row *Row) {
	s := &r.seen
	s.rows++
	if s.rows == 1 {
		s.key = bytes.Clone(row.Key)
		s.subject = bytes.Clone(row.Subject)
		s.header = r.header
	}
	s.several = !bytes.Equal(s.key, row.Key) || !bytes.Equal(s.subject, row.Subject)
	if s.several || s.proxy.IsValid() || !r.header.uses(keyColumn, "ip", "network") {
		return
	}
	peer, forwarded := r.peer()
	if addr, ok := clientip.Parse(peer); ok && forwarded != "" {
		lines := []string{forwarded}
		addr = r.proxies.Client(addr, lines)
		if slices.Concat(r.proxies, clientip.Proxies{prefixOf(addr)}).Client(addr, lines) != addr {
			s.proxy = addr
		}
	}
}

func prefixOf(a netip.Addr) netip.Prefix { return netip.PrefixFrom(a, a.BitLen()) }

// Doubts is for after the last row.
func (r *rows) Doubts() (d Doubts) {
	s := &r.seen
	if len(r.proxies) > 0 && s.rows > 0 && !s.forwarded {
		d.NoForwarded = "-trusted changed nothing: it is for the columns ip and network, in rows that have X-Forwarded-For"
	}
	if s.several || s.rows < 2 {
		return d
	}
	h, flag := &s.header, r.opts.keyFlag()
	d.OneClient = fmt.Sprintf("all %d requests were judged as one client", s.rows)
	if len(s.key) > 0 {
		d.OneClient += ", " + safe.Excerpt(string(s.key))
	}
	switch likely := h.likelyKey(); {
	case s.proxy.IsValid():
		d.OneClient += fmt.Sprintf(": it forwards for others, so if it is your proxy, give -trusted %v", prefixOf(s.proxy))
	case h.uses(keyColumn, "ip", "network"):
		d.OneClient += fmt.Sprintf(": if that is a proxy, log X-Forwarded-For and give -trusted, or give %s another of the columns %s", flag, list(h.columns()))
	case likely != "":
		d.OneClient += fmt.Sprintf(": to tell clients apart, try %s %s", flag, safe.Excerpt(likely))
	default:
		d.OneClient += fmt.Sprintf(": to tell clients apart, give %s one of the columns %s", flag, list(h.columns()))
	}
	return d
}

// likelyKey returns a column, other than the key, whose name suggests a client.
func (h *header) likelyKey() string {
	if i := h.origins().of[ipCell]; i != absent && i != h.index[keyColumn] {
		if h.dialect != &unknown {
			return "ip"
		}
		return h.names[i]
	}
	for _, word := range []string{"client", "tenant", "customer", "account", "user", "apikey", "key", "org", "host", "ip"} {
		for i, name := range h.names {
			last := cmp.Or(name[strings.LastIndexByte(name, '.')+1:], name)
			if strings.TrimSuffix(normalName(last), "id") == word && !slices.Contains(h.index, i) {
				return name
			}
		}
	}
	return ""
}
