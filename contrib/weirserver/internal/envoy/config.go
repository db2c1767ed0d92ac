package envoy

import (
	"crypto/sha256"
	"encoding/hex"
	"strconv"
	"strings"

	commonv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/common/ratelimit/v3"
)

// Config is a set of domains, each with its tree of descriptors. It never changes.
type Config struct {
	domains map[string]*node
}

// node is a domain, or a descriptor in one.
type node struct {
	rule      *rule
	children  map[string]*node // by label, which is key_value or key
	wildcards []*node          // the children with a * in their label, in file order
	parts     []string         // the label, split at each *
	value     string
	shared    bool // all the values that fit have one counter
}

type rule struct {
	name                     string
	perUnit                  uint32
	unit                     unit
	unlimited, shadow, quota bool
	replaces                 []string
	metadata                 map[string]any
}

// child returns the node that an entry leads to, or nil.
func (n *node) child(key, value string) *node {
	label := key + "_" + value
	if c := n.children[label]; c != nil {
		return c
	}
	for _, c := range n.wildcards {
		if fits(c.parts, label) {
			return c
		}
	}
	return n.children[key]
}

// fits reports whether text is two or more parts with anything between them. The first
// place of each part leaves the most room for the rest, so it never goes back.
func fits(parts []string, text string) bool {
	text, ok := strings.CutPrefix(text, parts[0])
	for i := 1; ok && i < len(parts)-1; i++ {
		_, text, ok = strings.Cut(text, parts[i])
	}
	return ok && strings.HasSuffix(text, parts[len(parts)-1])
}

// maxKey is the longest key kept as it is, so that long values cannot fill the engine's memory.
const maxKey = 256

// match returns d's rule in the domain n, or nil, and the key of its counter. Keys are in
// snapshots and in Redis, so their form must not change.
func (n *node) match(domain string, d *commonv3.RateLimitDescriptor) (r *rule, key string) {
	override := d.GetLimit()
	b := appendField(make([]byte, 0, maxKey), domain)
	for _, e := range d.GetEntries() {
		value := e.GetValue()
		if override == nil {
			n = n.child(e.GetKey(), value)
			if n == nil {
				return nil, ""
			}
			if n.shared {
				value = n.value
			}
		}
		b = appendField(appendField(b, e.GetKey()), value)
	}
	r = n.rule
	if override != nil {
		r = &rule{perUnit: override.GetRequestsPerUnit(), unit: unit(override.GetUnit())}
	}
	if len(b) > maxKey {
		sum := sha256.Sum256(b)
		return r, "sha256:" + hex.EncodeToString(sum[:])
	}
	return r, string(b)
}

// appendField writes the length first, so that no two lists of fields run together.
func appendField(b []byte, s string) []byte {
	b = strconv.AppendInt(b, int64(len(s)), 10)
	return append(append(append(b, ':'), s...), ',')
}
