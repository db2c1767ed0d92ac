package engine_test

import (
	"fmt"
	"net/url"
	"path"
	"slices"
	"strings"

	"github.com/weir/weir/engine"
)

// modelRequest is a Request, and what With and WithCost have put in it.
type modelRequest struct {
	engine.Request
	labels map[string]string
	costs  map[string]int64
}

func (r modelRequest) String() string {
	return fmt.Sprintf("%.4q %q %s %q cost=%d %q %v", r.Tenant, r.Subject, r.Method, r.Route, r.Cost, r.labels, r.costs)
}

func (r modelRule) cost(req modelRequest) int64 {
	switch {
	case r.Cost != "":
		return req.costs[r.Cost]
	case r.Weighted:
		return max(req.Cost, 1)
	}
	return 1
}

func (m *modelEngine) applies(r modelRule, req modelRequest) bool {
	for label, values := range r.When {
		if !slices.Contains(values, req.labels[label]) {
			m.seen["when unmet"]++
			return false
		}
	}
	m.saw("when met", len(r.When) > 0)

	method, sent := modelCutMethod(req.Route)
	if method == "" {
		method = req.Method
	}
	covered := func(method, form string) bool {
		return len(r.Routes) == 0 || slices.ContainsFunc(r.Routes, func(route string) bool {
			return modelMatches(route, method, form, method == "")
		})
	}
	applies := func(form string) bool {
		return covered(method, form) && !slices.ContainsFunc(r.ExceptRoutes, func(route string) bool {
			return modelMatches(route, method, form, false)
		})
	}
	ok := applies(sent) || applies(path.Clean("/"+sent))
	m.saw("route met", ok && len(r.Routes) > 0)
	m.saw("route met only as cleaned", ok && !applies(sent))
	m.saw("route unmet", !ok && !covered("", sent))
	m.saw("method unmet", !ok && covered("", sent) && !covered(method, sent))
	m.saw("route excepted", !ok && covered(method, sent))
	return ok
}

func modelCutMethod(route string) (method, rest string) {
	if method, rest, ok := strings.Cut(route, " "); ok {
		return method, rest
	}
	return "", route
}

func modelSegments(p string) []string {
	segments := strings.FieldsFunc(p, func(c rune) bool { return c == '/' })
	for i, s := range segments {
		if plain, err := url.PathUnescape(s); err == nil {
			segments[i] = plain
		}
	}
	return segments
}

func modelMatches(route, method, form string, anyMethod bool) bool {
	own, pattern := modelCutMethod(route)
	methodSuits := anyMethod || own == "" || own == method || own == "GET" && method == "HEAD"
	have := modelSegments(form)
	for i, want := range modelSegments(pattern) {
		if want == "{$}" {
			return methodSuits && i == len(have)
		}
		if i == len(have) || want != have[i] && !strings.ContainsAny(want[:1], "{:*") {
			return false
		}
	}
	return methodSuits
}
