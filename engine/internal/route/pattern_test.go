package route

import (
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// treeOf has one limit. A route that starts with ! is an exception to it.
func treeOf(t testing.TB, routes string) *Tree {
	tree := new(Tree)
	for _, route := range strings.Fields(routes) {
		route, except := strings.CutPrefix(route, "!")
		require.NoError(t, tree.Add(route, 0, except), route)
	}
	return tree
}

func assertCovers(t *testing.T, routes, covered, spared string) {
	t.Helper()
	tree := treeOf(t, routes)
	for _, path := range strings.Fields(covered) {
		assert.NotEmpty(t, tree.Match("GET", path, nil), "%s should cover %s", routes, path)
	}
	for _, path := range strings.Fields(spared) {
		assert.Empty(t, tree.Match("GET", path, nil), "%s should not cover %s", routes, path)
	}
}

func TestPatternsOfRouters(t *testing.T) {
	for _, c := range []struct{ patterns, covered, spared string }{
		{"/*.php /{page}.php /<page>.php /[page].php", "/a.php /a.b.php/x /a%2Ephp /a.ph%70", "/ /a.phpx /aphp /a/b.php"},
		{"*.php /**/*.php", "/a.php /a/b/c.php /a.php/b", "/ /a/b"},
		{"/login.* /login(.:format)", "/login.php /login. /login", "/logins /log.in"},
		{"/api*", "/api /api2/a", "/ap /a/api"},
		{"/v{n}/chat /v*/chat /v{n:[0-9]+}/chat /v<int:n>/chat", "/v1/chat /v22/chat", "/1/chat /v1/embed"},
		{"/models/{m}:generate /models/*:generate /{m=models/*}:generate", "/models/a:generate /models/a%3Agenerate", "/models/a /models/a:count"},
		{"/{a}-to-{b}.csv", "/x-to-y.csv", "/x-y.csv /x-to-y /-to.csv"},
		{"/ab*ba", "/abba /abxba", "/aba"},
		{
			`/u/<int:id>/p /u/<id>/p /u/[id]/p /u/[post-id]/p /u/{id:[0-9]{3}}/p /u/{id:[^/]+}/p /u/{k:a|b}/p /u/:id(\d+)/p /u/{id=*}/p`,
			"/u/7/p /u/7/p/2", "/u/p /u/7 /u/7/8/p",
		},
		{
			"/f/*path /f/** /f/{*path} /f/{**path} /f/{path:.*} /f/{path:path} /f/[[...path]] /f/:path* /f/:id? /f/{id?} /f/{p=**}",
			"/f /f/ /f/a /f/a/b", "/ /fa",
		},
		{"/f/<path:p> /f/[...p] /f/:p+ /f/{p:.+}", "/f/a /f/a/b", "/f /f/"},
		{"/f/**/raw /f/*path/raw /f/{p:.*}/raw", "/f/raw /f/a/raw /f/a/b/raw", "/f/a /raw"},
		{"/f/<path:p>/raw", "/f/a/raw /f/a/b/raw", "/f/raw"},
		{"/**/a/**/b", "/x/y/a/z/b", "/a/b"},
		{"/u/{id}/{$}", "/u/7", "/u/7/p"},
	} {
		for _, pattern := range strings.Fields(c.patterns) {
			// A request may give its router's pattern as its route.
			assertCovers(t, pattern, c.covered+" "+pattern, c.spared)
		}
	}
	assertCovers(t, "/ !/login.* !/static/**/*.css", "/login /static/a.js /static/a.css/../b", "/login.php /static/a/b.css")
}

func TestOddPathsAreLiteral(t *testing.T) {
	for _, path := range strings.Fields(`/$batch /odata/$metadata /c++ /a+b /Products(1) /wiki/Go_(language) /items[0] /f[name] /[::1] /~me /@me
		/users/auth0|5f7c /a.b /.well-known /a;v=1 /a=b /a,b /a^b /C%24 /a%3Fb /a%7Cb users#show https://host/search`) {
		assertCovers(t, path, path+" "+path+"/a", "/ /x "+path+"x")
	}
}

func TestExpressionsAndQueriesAreRefused(t *testing.T) {
	for advice, routes := range map[string][]string{
		"/v*/chat": {
			"/v[0-9]+/chat", "/v[0-9]/chat", "/[a-z]", "/[a-zA-Z_]", "/u/[^/]+", `/u/\d+`, "/u/.+", "/api/.*", "/api/(.*)", "^/api", "GET ^/api",
			"/login$", "/login/$", "/login/?", "/user(s)?", `~* \.php`, "~ /api", "(?i)/api",
		},
		"each alternative": {"/(login|signup)", "/api/(v1|v2)/chat", "/login|/signup", "/login|signup", "/api/v1|v2/chat", "GET|POST /login"},
		"the path alone":   {"/search?q=x", "/search?", "GET /search?q={q}", "/u/{id}?full=1"},
	} {
		for _, route := range routes {
			assert.ErrorContains(t, new(Tree).Add(route, 0, false), advice, route)
		}
	}
	assert.ErrorIs(t, new(Tree).Add("/health$", 0, true), ErrNeverMatches)
}

func TestRequestTargets(t *testing.T) {
	dressed := []string{
		"/search?q=1", "/search?", "/search#top", "/search?a#b", "/search#a?b", "/search;jsessionid=A", "/search;a=1/books?q",
		"https://host/search", "HTTP://me@host:80/search?q=1", "http:/search", "/;a/search", "/se%61rch?q=%2F",
	}
	tree, found := treeOf(t, "/search"), make([]int32, 0, 1)
	for _, target := range slices.Concat(dressed, []string{"POST https://host/search"}) {
		assert.Zero(t, testing.AllocsPerRun(3, func() { found = tree.Match("", target, found[:0]) }), target)
		assert.NotEmpty(t, found, target)
	}
	assertCovers(t, "/search", "/a/..;/search /a#/../search?q /search?/../a", "/a?/search /a;/search /search%3Fq https://search https://search/a https://host?/search")
	assertCovers(t, "/a/{$}", "/a?b/c /a/?b https://host/a", "/a/b?c")
	assertCovers(t, "/*.php", "/a.php?b /a.php;b", "")

	// In an unescaped path, these signs are part of a segment.
	assertCovers(t, "/u/{id}/posts", "/u/a?b/posts /u/a#b/posts /u/a;b/posts", "")
	assertCovers(t, "/ !/health !/*/open !*.css",
		"/health?a /health#a /health;a /health/..;/a /a?/../health /a?/open /a?b.css /a;b.css /a#b.css https://open/a https://health https://a.css/",
		"/health https://host/health /health/live?a /a/open /a/b.css")
}

// Each run of a long path matches. That must not pile up.
func TestDeepPatternKeepsOneEnd(t *testing.T) {
	tree := treeOf(t, "*.php")
	path, found := strings.Repeat("/a.php", 10_000), make([]int32, 0, 1)
	assert.Zero(t, testing.AllocsPerRun(1, func() { found = tree.Match("", path, found[:0]) }))
	assert.Equal(t, []int32{0}, found)
}

func BenchmarkMatch(b *testing.B) {
	tree, found := treeOf(b, "/api/v1/users/{id}/posts /api/v1/search /login !/health"), make([]int32, 0, 1)
	for b.Loop() {
		found = tree.Match("GET", "/api/v1/users/12345/posts", found[:0])
	}
	require.NotEmpty(b, found)
}
