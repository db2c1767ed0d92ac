// Package api serves an engine's decisions and administration over HTTP.
package api

import (
	"net/http"
	"net/netip"

	"github.com/weir/weir/engine"
)

// OpenAPI describes the routes.
var OpenAPI []byte

// Config says whom /v1/auth believes.
type Config struct {
	Trusted                     []netip.Prefix
	TenantHeader, SubjectHeader string
	LabelHeaders                map[string]string // label to header
	DenyStatus                  int
}

// API serves one engine.
type API struct{}

// New returns the API of e.
func New(*engine.Engine, Config) *API { return new(API) }

// Decisions is not implemented yet.
func (*API) Decisions() http.Handler { return http.NotFoundHandler() }

// Auth is not implemented yet.
func (*API) Auth() http.Handler { return http.NotFoundHandler() }

// Admin is not implemented yet.
func (*API) Admin() http.Handler { return http.NotFoundHandler() }

// Close finishes the held grants.
func (*API) Close() {}
