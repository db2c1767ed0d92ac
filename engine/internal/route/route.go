// Package route finds the limits whose routes cover a request, in a time that follows the
// length of its path and not the number of routes.
package route

import (
	"bytes"
	"encoding/hex"
	"path"
	"slices"
	"strings"

	"github.com/weir/weir/internal/view"
)

// Tree holds routes by their segments. The zero Tree has none.
type Tree struct {
	// Most nodes have one literal child, which needs no map.
	segment  string
	child    *Tree
	children map[string]*Tree
	wild     *Tree // after any one segment
	deep     *Tree // after any number of segments
	globs    []glob
	ends     []end
}

// glob is a segment such as *.php.
type glob struct {
	parts [][]byte // the text before, between and after its wildcards
	child *Tree
}

// end is a route that ends at a node.
type end struct {
	method        string
	limit         int32
	exact, except bool
}

// cutMethod splits "GET /users" or "M-SEARCH /". A word in lower case is a method only before a path.
func cutMethod(route string) (method, rest string) {
	i, upper := 0, true
	for ; i < len(route) && (isLetter(route[i]) || i > 0 && route[i] == '-'); i++ {
		upper = upper && route[i] < 'a'
	}
	if i == 0 {
		return "", route
	}
	rest = strings.TrimLeft(route[i:], " \t")
	if len(rest) == len(route)-i || !upper && rest != "" && rest[0] != '/' {
		return "", route
	}
	return route[:i], rest
}

func isLetter(c byte) bool { return c|0x20 >= 'a' && c|0x20 <= 'z' }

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

// Match adds to found, which it keeps in order, the limits that cover a request. Routers read a
// path in different ways, so each reading counts. A reading can add a limit, but never lift one.
func (t *Tree) Match(method, route string, found []int32) []int32 {
	own, sent := cutMethod(route)
	if own != "" && (method != "HEAD" || !strings.EqualFold(own, "GET")) {
		method = own
	}
	if isPlain(sent) {
		return t.match(request{method: method}, sent, found)
	}
	if scheme, path, ok := cutOrigin(sent); ok {
		// Only routes that spell out the scheme see the host. A wildcard must not stand for it.
		found = t.find(scheme, false).matchTarget(method, sent[len(scheme):], found)
		sent = path
	}
	return t.matchTarget(method, sent, found)
}

// special has the bytes that can give a path a second reading.
var special = [256]bool{'%': true, '.': true, ':': true, ';': true, '?': true, '#': true}

func isPlain(path string) bool {
	for i := range len(path) {
		if special[path[i]] && (path[i] != '.' || i == 0 || path[i-1] == '/') {
			return false
		}
	}
	return true
}

// cutOrigin splits https://host/search into "https:" and "/search".
func cutOrigin(url string) (scheme, path string, ok bool) {
	i := strings.IndexByte(url, '/')
	if i < 2 || url[i-1] != ':' || !isLetter(url[0]) || strings.ContainsAny(url[:i], "%;?#{<[*") {
		return "", "", false
	}
	scheme, path = url[:i], url[i:]
	if hostAndPath, ok := strings.CutPrefix(path, "//"); ok {
		path = ""
		if end := strings.IndexAny(hostAndPath, "/?#"); end >= 0 {
			path = hostAndPath[end:]
		}
	}
	return scheme, path, true
}

// matchTarget reads a path up to its query, up to its fragment, and whole. The last is for a path
// that was unescaped already, as URL.Path is: its ? was sent as %3F, and is part of a segment.
func (t *Tree) matchTarget(method, target string, found []int32) []int32 {
	for _, end := range [...]int{strings.IndexByte(target, '?'), strings.IndexByte(target, '#'), len(target)} {
		if end < 0 {
			continue
		}
		found = t.matchPath(method, target[:end], found)
		if strings.Contains(target[:end], ";") {
			var room [256]byte
			found = t.matchPath(method, view.String(dropParameters(room[:0], target[:end])), found)
		}
	}
	return found
}

// dropParameters appends path without what follows a semicolon in each segment, as servlets read it.
func dropParameters(to []byte, path string) []byte {
	dropping := false
	for i := range len(path) {
		dropping = path[i] == ';' || dropping && path[i] != '/'
		if !dropping {
			to = append(to, path[i])
		}
	}
	return to
}

// matchPath reads a path as it was sent, as cleaned, and as unescaped and then cleaned.
func (t *Tree) matchPath(method, sent string, found []int32) []int32 {
	escaped := strings.Contains(sent, "%")
	dotted := strings.HasPrefix(sent, ".") || strings.Contains(sent, "/.")
	found = t.match(request{method, escaped}, sent, found)
	if dotted {
		found = t.match(request{method, escaped}, clean(sent), found)
	}
	if escaped && (dotted || hasEscapedSlashOrDot(sent)) {
		var room [256]byte
		found = t.match(request{method, false}, clean(view.String(unescape(room[:0], sent))), found)
	}
	return found
}

func hasEscapedSlashOrDot(s string) bool {
	return strings.Contains(s, "%2F") || strings.Contains(s, "%2f") || strings.Contains(s, "%2E") || strings.Contains(s, "%2e")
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

// match is Match for one reading of the path.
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

// walk adds the routes that match path to ends, once each.
func (t *Tree) walk(r request, path string, ends []*end) []*end {
	for t != nil {
		if t.deep != nil {
			for rest := path; rest != ""; _, rest = next(rest) {
				ends = t.deep.walk(r, rest, ends)
			}
			ends = t.deep.walk(r, "", ends)
		}
		var segment string
		segment, path = next(path)
		for i := range t.ends {
			e := &t.ends[i]
			if (segment == "" || !e.exact) && e.covers(r.method) && !slices.Contains(ends, e) {
				ends = append(ends, e)
			}
		}
		if segment == "" {
			break
		}
		for i := range t.globs {
			if g := &t.globs[i]; g.fits(segment, r.escaped) {
				ends = g.child.walk(r, path, ends)
			}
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

func (g *glob) fits(text string, escaped bool) bool {
	segment := []byte(text)
	if escaped {
		var room [256]byte
		segment = unescape(room[:0], text)
	}
	last := len(g.parts) - 1
	rest, ok := bytes.CutPrefix(segment, g.parts[0])
	for i := 1; ok && i < last; i++ {
		_, rest, ok = bytes.Cut(rest, g.parts[i])
	}
	return ok && bytes.HasSuffix(rest, g.parts[last])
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
