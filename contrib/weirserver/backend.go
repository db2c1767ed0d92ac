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
)

// A backend is the engine, and the services that ask it.
type backend struct {
	engine *engine.Engine
	api    *api.API // nil for an Envoy configuration
	envoy  rlsv3.RateLimitServiceServer
	redis  *redis.Client // or nil
	watch  func(context.Context) error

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
		if errors.Is(err, engine.ErrNotApplied) {
			b.reloadFailed(err)
		} else {
			slog.Error("usage could not be stored", "error", err)
		}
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

func (b *backend) servePolicy(c *config, opts []engine.Option) error {
	policy, err := engine.LoadPolicy(c.policy)
	if err != nil {
		return err
	}
	if b.engine, err = engine.New(policy, append(opts, engine.WithAlerts(logAlert))...); err != nil {
		return err
	}
	b.api, b.envoy = api.New(b.engine, c.api), envoy.ForPolicy(b.engine)
	b.watch = func(ctx context.Context) error { return b.engine.Watch(ctx, c.policy) }
	return nil
}

func (b *backend) serveEnvoyConfig(c *config, opts []engine.Option) error {
	rules, err := c.envoy.Load(c.envoyConfig)
	if err != nil {
		return err
	}
	if b.engine, err = engine.New(envoy.Policy(), opts...); err != nil {
		return err
	}
	options := c.envoy
	options.OnReload = func() { slog.Info("reloaded", "dir", c.envoyConfig) }
	service := envoy.New(b.engine, rules, options)
	b.envoy = service
	b.watch = func(ctx context.Context) error { return service.Watch(ctx, c.envoyConfig, b.reloadFailed) }
	return nil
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

func (b *backend) reloadFailed(err error) {
	b.failedReloads.Inc()
	slog.Error("reload failed, and the old version stands", "error", err)
}

func logAlert(a engine.Alert) {
	slog.Warn("usage alert", "limit", a.Name, "tenant", a.Tenant, "subject", a.Subject, "labels", a.Labels,
		"percent", a.Percent, "used", a.Used, "quota", a.Quota)
}

// close goes in order: held grants and advances are handed back through the Redis client.
func (b *backend) close() error {
	if b.api != nil {
		b.api.Close()
	}
	err := b.engine.Close()
	if b.redis != nil {
		err = errors.Join(err, b.redis.Close())
	}
	return err
}
