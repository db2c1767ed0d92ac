package engine_test

import (
	"fmt"
	"math/rand/v2"
	"path"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/weir/weir/engine"
)

func routeScene(t *testing.T, routes, except []string) *scene {
	t.Helper()
	return newScene(t, onePlan(engine.Rule{Name: "routed", Limit: "1/s", Routes: routes, ExceptRoutes: except}))
}

func (s *scene) covers(method, route string) bool {
	return s.peek(engine.Request{Method: method, Route: route}).Name != ""
}

func TestRouteMatching(t *testing.T) {
	type list = []string
	for _, c := range []struct{ routes, except, covered, spared list }{
		{list{"/search"}, nil, list{"/search", "/search/", "/search/books", "PUT /search"}, list{"", "/", "/searches", "/Search", "/a/search"}},
		{list{"/"}, nil, list{"", "/", "/a/b", "a"}, nil},

		// Wildcards.
		{list{"/users/{id}"}, nil, list{"/users/7", "/users/7/posts", "/users/{id}", "/users/a%2Fb"}, list{"/users", "/users/", "/user/7"}},
		{list{"/users/:id"}, nil, list{"/users/7", "/users/7/posts", "/users/:id"}, list{"/users", "/users//"}},
		{list{"/users/*"}, nil, list{"/users/7", "/users/7/posts"}, list{"/users"}},
		{list{"*/posts"}, nil, list{"/7/posts", "7/posts/1"}, list{"/posts", "/users/7/posts"}},
		{list{"/files/{path...}"}, nil, list{"/files/", "/files/a", "/files/a/b"}, list{"/file"}},
		{list{"/a/b/c", "/a/*/d"}, nil, list{"/a/b/c", "/a/b/d", "/a/x/d"}, list{"/a/x/c", "/a/b"}},
		{list{"/v1/books:search"}, nil, list{"/v1/books:search"}, list{"/v1/books:list"}},
		{list{"/a/%2A"}, nil, list{"/a/*"}, list{"/a/b"}},

		// The end of a path.
		{list{"/users/{$}"}, nil, list{"/users/", "/users", "GET /users/{$}"}, list{"/users/7", "/"}},
		{list{"/{$}"}, nil, list{"/", ""}, list{"/a"}},
		{list{"/users/{id}/{$}"}, nil, list{"/users/7"}, list{"/users", "/users/7/posts"}},

		// Methods.
		{list{"GET /users"}, nil, list{"GET /users/7", "HEAD /users", "/users"}, list{"POST /users", "GET /posts"}},
		{list{"HEAD /users"}, nil, list{"HEAD /users"}, list{"GET /users"}},
		{list{"POST \t/a", "PUT /b"}, nil, list{"POST /a", "PUT /b"}, list{"POST /b", "PUT /a", "HEAD /a"}},
		{list{"M-SEARCH /a"}, nil, list{"M-SEARCH /a", "/a"}, list{"GET /a"}},
		{list{"/a"}, nil, list{"VERSION-CONTROL /a"}, list{"VERSION-CONTROL /b"}},

		// Spelling.
		{list{"users"}, nil, list{"/users", "users/7", "//users"}, list{"/a/users"}},
		{list{"/caf%C3%A9"}, nil, list{"/café", "/caf%C3%A9", "/caf%c3%a9/menu"}, list{"/cafe", "/caf%25C3%25A9"}},
		{list{"/café"}, nil, list{"/café", "/%63af%C3%A9"}, list{"/CAFÉ"}},
		{list{"/100%"}, nil, list{"/100%", "/100%25"}, list{"/100"}},
		{list{"/api//users"}, nil, list{"/api/users", "/api//users", "/api///users/"}, list{"/api/x/users"}},

		// As sent, or as cleaned.
		{list{"/admin"}, nil, list{"/admin/../a", "/a/../admin", "/./admin", "../admin", "/a/%2e%2e/admin", "/admin%2Fa"}, list{"/a/../b", "/a/./admin"}},

		// Exceptions.
		{list{"/users/{id}"}, list{"/users/me"}, list{"/users/7", "/users/men"}, list{"/users/me", "/users/me/posts", "/users//%6De"}},
		{nil, list{"/health"}, list{"", "/a", "/health/../a", "/a/../health", "/health/%2e%2e/a"}, list{"/health", "/health/live", "/health/a/.."}},
		{list{"/api"}, list{"/api/free"}, list{"/api/free/../paid", "/api/paid/../free"}, list{"/api/free/../../a", "/a/../api/free"}},
		{list{"/a"}, list{"GET /a"}, list{"POST /a", "/a"}, list{"GET /a", "HEAD /a"}},
		{list{"/a"}, list{"/a/{$}"}, list{"/a/b"}, list{"/a", "/a/"}},
	} {
		t.Run(fmt.Sprint(c.routes, c.except), func(t *testing.T) {
			s := routeScene(t, c.routes, c.except)
			for _, request := range slices.Concat(c.covered, c.spared) {
				want := slices.Contains(c.covered, request)
				assert.Equal(t, want, s.covers("", request), "%q", request)
				if method, route, ok := strings.Cut(request, " "); ok {
					assert.Equal(t, want, s.covers(method, route), "%q, with the method apart", request)
				}
			}
		})
	}
}

func TestRouteOwnMethodWins(t *testing.T) {
	s := routeScene(t, []string{"POST /a", "HEAD /b"}, nil)
	assert.True(t, s.covers("GET", "POST /a"))
	assert.False(t, s.covers("POST", "GET /a"))
	assert.True(t, s.covers("HEAD", "GET /b"), "a mux serves HEAD under its GET pattern")
}

func TestALimitThatCanApplyLoadsInSpiteOfARouteThatNeverMatches(t *testing.T) {
	var told error
	r := engine.Rule{Name: "routed", Limit: "0/s", Routes: []string{"/a", "/login$"}, ExceptRoutes: []string{"/a?b"}}
	s := newScene(t, onePlan(r), engine.WithErrorHandler(func(err error) { told = err }))
	assert.ErrorContains(t, told, "plans.free.0.routes.1")
	assert.ErrorContains(t, told, "plans.free.0.except_routes.0")
	assert.False(t, s.take(engine.Request{Route: "/a"}).Allowed)
}

func TestRouteRefused(t *testing.T) {
	for _, route := range []string{"", "/.*", "GET /a/.*"} {
		for _, r := range (rules{{Routes: []string{route}}, {ExceptRoutes: []string{route}}}) {
			r.Name, r.Limit = "routed", "1/s"
			_, err := engine.New(onePlan(r))
			assert.ErrorContains(t, err, fmt.Sprintf("%q", route))
		}
	}
}

// prefixCovers is the rule of the first release, which had no patterns.
func prefixCovers(prefix, route string) bool {
	rest, ok := strings.CutPrefix(route, strings.TrimRight(prefix, "/"))
	return ok && (rest == "" || rest[0] == '/')
}

// prefixValid is the first release's check of routes. The busiest request has one of them as its own.
func prefixValid(all rules) bool {
	requests := []string{"unrouted"}
	for _, r := range all {
		requests = append(requests, r.Routes...)
	}
	return !slices.ContainsFunc(requests, func(request string) bool {
		var limits, weighted int
		for _, r := range all {
			if len(r.Routes) == 0 || slices.ContainsFunc(r.Routes, func(prefix string) bool { return prefixCovers(prefix, request) }) {
				if limits++; r.Weighted {
					weighted++
				}
			}
		}
		// A segment that starts with .* is now refused as a regular expression.
		expression := strings.Contains("/"+request, "/.*")
		return request == "" || expression || strings.HasSuffix(request, "*") || limits > 16 || weighted > 4
	})
}

// oddRoute strings together pieces that patterns give a meaning to.
func oddRoute(r *rand.Rand, most int) (route string) {
	pieces := []string{
		"/", "/", "/", "/a", "/a", "/b", "a", "/.", "/..", "/*", "*", "/{id}", "/:id", "/{$}", "/{a...}", "{", "}", ":",
		"%", "%2F", "%2e", "%61", "%25", " ", "\t", "GET ", "GET", "get ", "HEAD ", "M-X ", "-", "é", "\xff",
	}
	for range r.IntN(most + 1) {
		route += pieces[r.IntN(len(pieces))]
	}
	return route
}

func TestRoutePrefixesStillMatch(t *testing.T) {
	r := rand.New(rand.NewPCG(1, 14))
	var asSent, asCleaned int
	for range 2000 {
		prefix := oddRoute(r, 4)
		if !prefixValid(rules{{Routes: []string{prefix}}}) {
			continue
		}
		s, stem := routeScene(t, []string{prefix}, nil), strings.TrimRight(prefix, "/")
		for range 10 {
			for _, route := range []string{stem + oddRoute(r, 3), "/b/.." + stem + oddRoute(r, 2), oddRoute(r, 5)} {
				switch {
				case prefixCovers(prefix, route):
					asSent++
				case strings.HasPrefix(route, "/") && prefixCovers(prefix, path.Clean(route)):
					asCleaned++
				default:
					continue
				}
				for _, method := range []string{"", "POST", "HEAD"} {
					require.True(t, s.covers(method, route), "the route %q, and a request %q %q", prefix, method, route)
				}
			}
		}
	}
	assert.Greater(t, asSent, 1000)
	assert.Greater(t, asCleaned, 1000)
}

func TestRoutePoliciesStayValid(t *testing.T) {
	r := rand.New(rand.NewPCG(2, 14))
	var valid, crowded int
	for range 150 {
		all := make(rules, 1+r.IntN(60))
		for i := range all {
			all[i] = engine.Rule{Name: fmt.Sprint("l", i), Limit: "9/h", Weighted: r.IntN(8) == 0}
			for range min(r.IntN(12), 2) {
				route := []string{"/a", "/a/b/", "/*/b", fmt.Sprintf("/{p%d}", r.IntN(20)), fmt.Sprintf("/a/:p%d", i), oddRoute(r, 3) + "/b"}
				all[i].Routes = append(all[i].Routes, route[r.IntN(len(route))])
			}
		}
		if !prefixValid(all) {
			continue
		}
		valid++
		p, global := onePlan(), r.IntN(len(all))
		p.Global, p.Plans["free"] = all[:global], all[global:]
		s := newScene(t, p)
		s.allow(engine.Request{Tenant: "acme", Route: "/a/b"})
		usage, err := s.Usage(t.Context(), "acme")
		require.NoError(t, err)
		var charged int64
		for i, u := range usage {
			if charged += u.Used; slices.ContainsFunc(all[i].Routes, func(prefix string) bool { return prefixCovers(prefix, "/a/b") }) {
				require.EqualValues(t, 1, u.Used, all[i].Routes)
			}
		}
		if charged > 16 {
			crowded++
		}
	}
	assert.Greater(t, valid, 20)
	assert.Positive(t, crowded)
}

func TestRoutesThatOverlap(t *testing.T) {
	for _, n := range []int{16, 17, 32, 33, 70, 300} {
		t.Run(fmt.Sprint(n), func(t *testing.T) {
			all := make(rules, n)
			for i := range all {
				all[i] = engine.Rule{Name: fmt.Sprint("l", i), Limit: tenPerHour()[i%5], Routes: []string{fmt.Sprintf("/{p%d}", i)}, Weighted: i%3 == 1}
				if i%3 == 2 {
					all[i].Limit = "in-flight 10"
				}
			}
			require.True(t, prefixValid(all))
			s, request := newScene(t, onePlan(all...)), engine.Request{Tenant: "acme", Route: "/a", Cost: 4}
			left := func(unweighted, weighted, slots int64) {
				t.Helper()
				s.left(slices.Repeat([]int64{unweighted, weighted, slots}, n)[:n]...)
			}
			first, second := s.allow(request), s.allow(request)
			left(8, 2, 8)
			require.False(t, s.take(request).Allowed)
			left(8, 2, 8)
			require.NoError(t, s.Settle(t.Context(), first, 1))
			left(8, 5, 8)
			require.NoError(t, s.Finish(t.Context(), first))
			left(8, 5, 9)
			require.NoError(t, s.Cancel(t.Context(), second))
			left(9, 9, 10)
		})
	}
}
