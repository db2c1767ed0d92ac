// Package route finds the limits whose routes cover a request, in a time that follows the
// length of its path and not the number of routes.
package route

import (
	"encoding/hex"
	"errors"
	"path"
	"slices"
	"strings"
)

// Tree holds routes by their segments. The zero Tree has none.
type Tree struct {
	// Most nodes have one literal child, which needs no map.
	segment  string
	child    *Tree
	children map[string]*Tree
	wild     *Tree
	ends     []end
}

// end is a route that ends at a node.
type end struct {
	method        string
	limit         int32
	exact, except bool
}

// Add makes a route cover the limit with this number, or be an exception to it.
func (t *Tree) Add(route string, limit int, except bool) error {
	method, rest := cutMethod(strings.Clone(route))
	if route == "" || strings.HasSuffix(rest, "*") && !strings.HasSuffix("/"+rest, "/*") {
		return errors.New("a route is a path prefix such as /search, with no wildcard but a whole segment")
	}
	e := end{method: method, limit: int32(limit), except: except}
	for segment, rest := next(rest); segment != ""; segment, rest = next(rest) {
		last, braced := strings.Trim(rest, "/") == "", len(segment) > 2 && segment[0] == '{' && segment[len(segment)-1] == '}'
		switch {
		case last && segment == "{$}":
			// A request's route may be a pattern too, and have this very segment.
			t.ends = append(t.ends, end{method, e.limit, true, except})
			t = t.literal(segment)
		case last && braced && strings.HasSuffix(segment, "...}"):
		case braced || segment == "*" || len(segment) > 1 && segment[0] == ':':
			if t.wild == nil {
				t.wild = new(Tree)
			}
			t = t.wild
		default:
			t = t.literal(string(unescape(nil, segment)))
		}
	}
	t.ends = append(t.ends, e)
	return nil
}

func (t *Tree) literal(segment string) *Tree {
	if t.child == nil {
		t.segment, t.child = segment, new(Tree)
	}
	if t.segment == segment {
		return t.child
	}
	if t.children == nil {
		t.children = map[string]*Tree{}
	}
	if t.children[segment] == nil {
		t.children[segment] = new(Tree)
	}
	return t.children[segment]
}

// cutMethod splits "GET /users" or "M-SEARCH /". A word in lower case is a method only before a path.
func cutMethod(route string) (method, rest string) {
	i, upper := 0, true
	for ; i < len(route) && (route[i]|0x20 >= 'a' && route[i]|0x20 <= 'z' || i > 0 && route[i] == '-'); i++ {
		upper = upper && route[i] < 'a'
	}
	if i == 0 {
		return "", route
	}
	if rest = strings.TrimLeft(route[i:], " \t"); len(rest) == len(route)-i || !upper && rest != "" && rest[0] != '/' {
		return "", route
	}
	return route[:i], rest
}

// next returns the first segment that is not empty, or "".
func next(path string) (segment, rest string) {
	from := 0
	for from < len(path) && path[from] == '/' {
		from++
	}
	to := from
	for to < len(path) && path[to] != '/' {
		to++
	}
	return path[from:to], path[to:]
}

// unescape leaves a % that starts no escape as it is.
func unescape(to []byte, s string) []byte {
	for i := 0; i < len(s); i++ {
		if s[i] == '%' && i+2 < len(s) {
			if decoded, err := hex.AppendDecode(to, []byte(s[i+1:i+3])); err == nil {
				to, i = decoded, i+2
				continue
			}
		}
		to = append(to, s[i])
	}
	return to
}

// Match adds to found, which it keeps in order, the limits that cover a request. A router may
// go by the path as it was sent, as cleaned, or as unescaped and then cleaned, so all count.
func (t *Tree) Match(method, route string, found []int32) []int32 {
	own, sent := cutMethod(route)
	if own != "" && (method != "HEAD" || !strings.EqualFold(own, "GET")) {
		method = own
	}
	escaped, dotted := false, false
	for i := range len(sent) {
		escaped = escaped || sent[i] == '%'
		dotted = dotted || sent[i] == '.' && (i == 0 || sent[i-1] == '/')
	}
	found = t.match(request{method, escaped}, sent, found)
	if dotted {
		found = t.match(request{method, escaped}, clean(sent), found)
	}
	if escaped && (dotted || strings.Contains(sent, "%2F") || strings.Contains(sent, "%2f") || strings.Contains(sent, "%2E") || strings.Contains(sent, "%2e")) {
		found = t.match(request{method, false}, clean(string(unescape(nil, sent))), found)
	}
	return found
}

func clean(p string) string {
	if !path.IsAbs(p) {
		p = "/" + p
	}
	return path.Clean(p)
}

type request struct {
	method  string
	escaped bool
}

// match is Match for one form of the path.
func (t *Tree) match(r request, path string, found []int32) []int32 {
	var room [32]*end
	ends := t.walk(r, path, room[:0])
	for _, e := range ends {
		if !e.except && !slices.ContainsFunc(ends, func(o *end) bool { return o.except && o.limit == e.limit }) {
			if i, ok := slices.BinarySearch(found, e.limit); !ok {
				found = append(found, 0)
				copy(found[i+1:], found[i:])
				found[i] = e.limit
			}
		}
	}
	return found
}

func (t *Tree) walk(r request, path string, ends []*end) []*end {
	for t != nil {
		var segment string
		segment, path = next(path)
		for i := range t.ends {
			if e := &t.ends[i]; (segment == "" || !e.exact) && e.covers(r.method) {
				ends = append(ends, e)
			}
		}
		if segment == "" || t.child == nil && t.wild == nil {
			break
		}
		switch child := t.find(segment, r.escaped); {
		case child == nil:
			t = t.wild
		case t.wild != nil:
			ends = t.wild.walk(r, path, ends)
			fallthrough
		default:
			t = child
		}
	}
	return ends
}

func (t *Tree) find(segment string, escaped bool) *Tree {
	if escaped {
		var room [256]byte
		plain := unescape(room[:0], segment)
		if t.segment == string(plain) {
			return t.child
		}
		return t.children[string(plain)]
	}
	if t.segment == segment {
		return t.child
	}
	return t.children[segment]
}

// covers errs towards applying the limit when the request has no method.
func (e *end) covers(method string) bool {
	if e.method == "" || method == "" {
		return e.method == "" || !e.except
	}
	return strings.EqualFold(e.method, method) || strings.EqualFold(method, "HEAD") && strings.EqualFold(e.method, "GET")
}
