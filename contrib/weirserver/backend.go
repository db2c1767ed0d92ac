package main

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net/url"

	rlsv3 "github.com/envoyproxy/go-control-plane/envoy/service/ratelimit/v3"
	"github.com/prometheus/client_golang/prometheus"
	"github.com/redis/go-redis/v9"

	"github.com/weir/weir/contrib/weirredis"
	"github.com/weir/weir/contrib/weirserver/internal/api"
	"github.com/weir/weir/contrib/weirserver/internal/envoy"
	"github.com/weir/weir/engine"
	"github.com/weir/weir/internal/watch"
)

// A backend is the engine, and the services that ask it.
type backend struct {
	engine *engine.Engine
	api    *api.API // nil for an Envoy configuration
	envoy  rlsv3.RateLimitServiceServer
	redis  *redis.Client // or nil
	source source

	failedReloads prometheus.Counter
}

func openBackend(c *config) (_ *backend, err error) {
	b := &backend{failedReloads: prometheus.NewCounter(prometheus.CounterOpts{
		Name: "weirserver_failed_reloads_total",
		Help: "Changes to the policy, the Envoy configuration or the certificate that were refused.",
	})}
	defer func() {
		if err != nil && b.redis != nil {
			_ = b.redis.Close()
		}
	}()
	opts := []engine.Option{engine.WithErrorHandler(func(err error) {
		slog.Error("usage could not be stored", "error", err)
	})}
	if c.snapshot != "" {
		opts = append(opts, engine.WithSnapshot(c.snapshot, c.snapshotEvery))
	}
	if c.redis != "" {
		store, err := b.openStore(c)
		if err != nil {
			return nil, fmt.Errorf("-redis: %w", err)
		}
		opts = append(opts, engine.WithStore(store))
	}
	if c.engineMemory > 0 {
		opts = append(opts, engine.WithMaxMemory(c.engineMemory))
	}
	if c.advance != 0 {
		opts = append(opts, engine.WithAdvance(c.advance))
	}
	if c.policy != "" {
		return b, b.servePolicy(c, opts)
	}
	return b, b.serveEnvoyConfig(c, opts)
}

// maxPolicyBytes is the most that engine.ParsePolicy takes.
const maxPolicyBytes = 16 << 20

func (b *backend) servePolicy(c *config, opts []engine.Option) error {
	b.source.path = c.policy
	b.source.files = watch.Files{
		List:     func() ([]string, error) { return []string{c.policy}, nil },
		MaxBytes: maxPolicyBytes,
		Parse: func(files []watch.File) (func() error, error) {
			policy, err := engine.ParsePolicy(files[0].Data)
			return func() error { return b.applyPolicy(policy) }, err
		},
	}
	files, err := readAll(b.source.files)
	if err != nil {
		return fmt.Errorf("-policy: %w", err)
	}
	policy, err := engine.ParsePolicy(files[0].Data)
	if err != nil {
		return fmt.Errorf("%s: %w", c.policy, err)
	}
	b.engine, err = engine.New(policy, append(opts, engine.WithAlerts(logAlert))...)
	if err != nil {
		return err
	}
	b.api = api.New(b.engine, c.api)
	b.envoy = envoy.ForPolicy(b.engine)
	b.loaded(files)
	return nil
}

func (b *backend) applyPolicy(policy *engine.Policy) error {
	if err := b.engine.Reload(policy); err != nil {
		return err
	}
	b.api.WarnOfUnheld()
	return nil
}

func (b *backend) serveEnvoyConfig(c *config, opts []engine.Option) error {
	files, err := c.envoy.Read(c.envoyConfig)
	if err != nil {
		return err
	}
	rules, err := c.envoy.Parse(files)
	if err != nil {
		return err
	}
	b.engine, err = engine.New(envoy.Policy(), opts...)
	if err != nil {
		return err
	}
	service := envoy.New(b.engine, rules, c.envoy)
	b.envoy = service
	b.source.path = c.envoyConfig
	b.source.files = service.Files(c.envoyConfig)
	b.loaded(files)
	return nil
}

func (b *backend) loaded(files []watch.File) {
	b.source.hash.Store(hashOf(files))
	slog.Info("loaded", "path", b.source.path, "hash", b.source.hashInForce())
}

func (b *backend) openStore(c *config) (*weirredis.Store, error) {
	o, err := redis.ParseURL(c.redis)
	if _, ok := errors.AsType[*url.Error](err); ok {
		// That error quotes the URL, with its password.
		return nil, errors.New("want a URL such as redis://USER:PASSWORD@HOST:6379/0")
	}
	if err != nil {
		return nil, err
	}
	o.ContextTimeoutEnabled = true
	b.redis = redis.NewClient(o)
	var fallback weirredis.Option // nil leaves the store's own, which is the share
	switch c.redisFallback {
	case "local":
		fallback = weirredis.WithLocalFallback(c.redisReplicas)
	case "open":
		fallback = weirredis.WithFailOpen()
	case "closed":
		fallback = weirredis.WithFailClosed()
	}
	return weirredis.NewStore(b.redis, fallback, weirredis.WithPrefix(c.redisPrefix), weirredis.WithTimeout(c.redisTimeout))
}

// redisLog sends go-redis's own messages to slog.
type redisLog struct{}

func (redisLog) Printf(ctx context.Context, format string, args ...any) {
	slog.WarnContext(ctx, "redis client", "message", fmt.Sprintf(format, args...))
}

func logAlert(a engine.Alert) {
	slog.Warn("usage alert", "limit", a.Name, "tenant", a.Tenant, "subject", a.Subject, "labels", a.Labels,
		"percent", a.Percent, "used", a.Used, "quota", a.Quota)
}

// close goes in order: advances are handed back through the Redis client.
func (b *backend) close() error {
	err := b.engine.Close()
	if b.redis != nil {
		err = errors.Join(err, b.redis.Close())
	}
	return err
}
