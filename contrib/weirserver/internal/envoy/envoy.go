// Package envoy answers Envoy's rate limit protocol from an engine.
package envoy

import (
	"context"
	"errors"
	"net/http"

	rlsv3 "github.com/envoyproxy/go-control-plane/envoy/service/ratelimit/v3"

	"github.com/weir/weir/engine"
)

// Options are a Service's switches.
type Options struct{}

// OptionsFromEnv reads the variables of envoyproxy/ratelimit.
func OptionsFromEnv(func(string) string) Options { return Options{} }

// Load reads the files under dir, with no switch on.
func Load(dir string) (*Config, error) { return Options{}.Load(dir) }

// Load reads the files under dir as o says. Use it in place of Load with OptionsFromEnv.
func (Options) Load(string) (*Config, error) { return nil, errors.ErrUnsupported }

// Config is a configuration.
type Config struct{}

// Service is not yet implemented.
type Service struct {
	rlsv3.UnimplementedRateLimitServiceServer
}

// New returns a Service.
func New(*engine.Engine, *Config, Options) *Service { return &Service{} }

// Watch reloads until ctx ends.
func (*Service) Watch(context.Context, string, func(error)) error { return errors.ErrUnsupported }

// Policy is what the engine of a Service needs.
func Policy() *engine.Policy { return &engine.Policy{} }

// ForPolicy serves e's own policy.
func ForPolicy(*engine.Engine) rlsv3.RateLimitServiceServer { return &Service{} }

// JSON serves POST /json.
func JSON(rlsv3.RateLimitServiceServer) http.Handler { return http.NotFoundHandler() }
