package route

import (
	"errors"
	"fmt"
	"regexp"
	"strings"
)

// The ways in which routers and proxies write a parameter.
const (
	name = `[A-Za-z_][\w-]*`
	// {id}, {id:[0-9]{3}}, <int:id>
	bracketed = `\{(?:[^{}]|\{[^{}]*\})+\}|<[^<>/]+>`
)

var (
	// A segment ends at a slash that is not inside braces, as that of {id:[^/]+} is.
	segments = regexp.MustCompile(`(?:\{\w+:(?:[^{}]|\{[^{}]*\})+\}|[^/])+`)
	// Google's {name=shelves/*} only names the segments that follow the equals sign.
	namedSegments = regexp.MustCompile(`\{[A-Za-z_][\w.]*=((?:[^{}]*/)?\*[^{}]*)\}`)
	// These patterns may not match their own text.
	missesItself = regexp.MustCompile(`\{\$\}|\{[\w.]+[:=]|\(\.:format\)`)

	parameter  = regexp.MustCompile(bracketed + `|^\[` + name + `\]|^:.+|\*+`)
	zeroOrMore = regexp.MustCompile(`^(?:\*\*|\*` + name + `|\{.*\.\.\.\}|\{\*.+\}|\{\w+:(?:\.\*|path)\}|\[\[\.\.\.` + name + `\]\]|:\w+(?:\*|\(\.\*\)))$`)
	oneOrMore  = regexp.MustCompile(`^(?:<path:\w+>|\{\w+:\.\+\}|\[\.\.\.` + name + `\]|:\w+\+)$`)
	optional   = regexp.MustCompile(`^(?::\w+\?|\{\w+(?::\w+)?\?\}|\[\[` + name + `\]\])$`)

	// These are looked for outside parameters. Each needs more than a sign that real paths have,
	// such as those of /$batch, /c++, /Products(1), /items[0] and /users/auth0|5f7c.
	parameters   = regexp.MustCompile(bracketed + `|(?:^|/):[^/]+`)
	alternatives = regexp.MustCompile(`\([^()]*\|[^()]*\)|\|[/^]|(?:^|/)[A-Za-z_-]+(?:\|[A-Za-z_-]+)+(?:$|[/ ])|(?:^|/)v\d+\|v\d`)
	expression   = regexp.MustCompile(`^\^|^~\*? |\$$|\\[dwS./]|\.\+|(?:^|[/(])\.\*|\(\?|[)\]/]\?(?:$|/)|\[\^|\][+*]|\[(?:\w-\w|[_.-])*\w-\w[_.-]*\]`)
)

// check refuses a route that no request was meant to have.
func check(path string) error {
	plain := parameters.ReplaceAllString(path, "/x")
	switch {
	case alternatives.MatchString(plain):
		return errors.New("a route is not a regular expression: list each alternative as a route of its own, or write %7C for a real |")
	case expression.MatchString(plain):
		return errors.New("a route is not a regular expression: write * for any text in a segment, as in /v*/chat, " +
			"and /{$} for the end, as in /login/{$}, or percent-encode a sign that the path really has")
	case strings.Contains(plain, "?"):
		return errors.New("a route has no query: write the path alone, and match a parameter with a label and when, or write %3F for a real ?")
	}
	return nil
}

// ErrNeverMatches is matched by the error for a route that no path could match.
var ErrNeverMatches = errors.New("it would never match")

// Add makes a route cover the limit with this number, or be an exception to it.
func (t *Tree) Add(route string, limit int, except bool) error {
	if route == "" {
		return errors.New("a route is a path prefix such as /search, and cannot be empty")
	}
	method, written := cutMethod(strings.Clone(route))
	path := strings.Replace(written, "(.:format)", ".*", 1) // as Rails prints its routes
	switch err := check(path); {
	case err != nil && strings.HasSuffix(written, ".*"): // no release has taken one of these
		return err
	case err != nil:
		return fmt.Errorf("%w: %w", ErrNeverMatches, err)
	}
	e := end{method: method, limit: int32(limit), except: except}
	if bare, ok := strings.CutSuffix(path, ".*"); ok && !except {
		t.addPattern(bare, e) // the writer of /login.* may mean /login too
	}
	if strings.HasPrefix(path, "*.") {
		path = "**/" + path // *.php is in any folder
	}
	t.addPattern(namedSegments.ReplaceAllString(path, "$1"), e)
	if missesItself.MatchString(written) {
		t.addText(written, e) // a request's route may be its router's pattern
	}
	return nil
}

// addText adds a route in which nothing is a wildcard.
func (t *Tree) addText(path string, e end) {
	for segment, rest := next(path); segment != ""; segment, rest = next(rest) {
		t = t.literal(string(unescape(nil, segment)))
	}
	t.ends = append(t.ends, e)
}

func (t *Tree) addPattern(path string, e end) {
	all := segments.FindAllString(path, -1)
	deep := false // A second run of any length would make matching quadratic, so it is one segment.
	for i, segment := range all {
		last := i == len(all)-1
		switch {
		case last && segment == "{$}":
			e.exact = true
		case last && (zeroOrMore.MatchString(segment) || optional.MatchString(segment)):
			// A route is a prefix already.
		case zeroOrMore.MatchString(segment) && !deep:
			t = orNew(&t.deep)
			deep = true
		case oneOrMore.MatchString(segment) && !deep && !last:
			t = orNew(&t.wild)
			t = orNew(&t.deep)
			deep = true
		case zeroOrMore.MatchString(segment) || oneOrMore.MatchString(segment):
			t = orNew(&t.wild)
		default:
			t = t.addSegment(segment)
		}
	}
	t.ends = append(t.ends, e)
}

// addSegment returns the node for a pattern of one segment.
func (t *Tree) addSegment(segment string) *Tree {
	var parts [][]byte
	for _, part := range parameter.Split(segment, -1) {
		parts = append(parts, unescape(nil, part))
	}
	switch {
	case len(parts) == 1:
		return t.literal(string(parts[0]))
	case parameter.ReplaceAllString(segment, "") == "":
		return orNew(&t.wild)
	}
	t.globs = append(t.globs, glob{parts, new(Tree)})
	return t.globs[len(t.globs)-1].child
}

func (t *Tree) literal(segment string) *Tree {
	if t.child == nil || t.segment == segment {
		t.segment = segment
		return orNew(&t.child)
	}
	if t.children == nil {
		t.children = map[string]*Tree{}
	}
	if t.children[segment] == nil {
		t.children[segment] = new(Tree)
	}
	return t.children[segment]
}

func orNew(t **Tree) *Tree {
	if *t == nil {
		*t = new(Tree)
	}
	return *t
}
