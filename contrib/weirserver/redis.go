package main

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"log/slog"
	"net/url"
	"slices"
	"strings"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/weir/weir/contrib/weirredis"
)

// startCheckTimeout is how long a silent Redis can delay the start.
const startCheckTimeout = 3 * time.Second

var errRedisURL = errors.New("want a URL such as redis://USER@HOST:6379/0, with only go-redis's options, and any password percent-encoded")

func (b *backend) openStore(c *config) (err error) {
	b.redis, err = c.newRedisClient()
	if err != nil {
		return err
	}
	var fallback weirredis.Option // nil leaves the store's own, which is the share
	switch c.redisFallback {
	case "local":
		fallback = weirredis.WithLocalFallback(c.redisReplicas)
	case "open":
		fallback = weirredis.WithFailOpen()
	case "closed":
		fallback = weirredis.WithFailClosed()
	}
	b.store, err = weirredis.NewStore(b.redis, fallback, weirredis.WithPrefix(c.redisPrefix), weirredis.WithTimeout(c.redisTimeout))
	if err != nil {
		return err
	}
	return checkAtStart(b.store, c.redisAllowEviction)
}

func checkAtStart(store *weirredis.Store, allowEviction bool) error {
	ctx, cancel := context.WithTimeout(context.Background(), startCheckTimeout)
	defer cancel()
	err := store.Check(ctx)
	switch state := stateOf(err); {
	case state == storeDown:
		slog.Warn("starting without Redis, so the fallback decides until it answers", "error", err)
	case state == storeEvicting && allowEviction:
		slog.Warn("starting as -redis-allow-eviction asks", "error", err)
	case state == storeEvicting:
		return fmt.Errorf("%w; or give -redis-allow-eviction", err)
	case errors.Is(err, weirredis.ErrClusterNode):
		return errors.New("the address is one node of a Cluster: give -redis-cluster")
	case errors.Is(err, redis.Nil):
		return errors.New("the Sentinels do not know the URL's master_name")
	case state == storeMisconfigured:
		return err
	}
	return nil
}

// A storeState is what Store.Check has found.
type storeState string

const (
	storeUp            storeState = "up"
	storeDown          storeState = "down"
	storeMisconfigured storeState = "misconfigured"
	storeEvicting      storeState = "evicting"
)

// passingReplies start the errors of a server that will get well with no change to its set-up.
var passingReplies = []string{
	"LOADING", "BUSY", "MASTERDOWN", "CLUSTERDOWN", "TRYAGAIN", "READONLY", "NOREPLICAS", "MISCONF", "OOM", "max number of clients",
}

func stateOf(err error) storeState {
	reply, answered := errors.AsType[redis.Error](err)
	_, badCertificate := errors.AsType[*tls.CertificateVerificationError](err)
	_, notTLS := errors.AsType[tls.RecordHeaderError](err)
	switch {
	case err == nil:
		return storeUp
	case errors.Is(err, weirredis.ErrEvicts):
		return storeEvicting
	case answered && slices.ContainsFunc(passingReplies, func(start string) bool { return redis.HasErrorPrefix(reply, start) }):
		return storeDown
	case answered || badCertificate || notTLS || errors.Is(err, weirredis.ErrClusterNode):
		return storeMisconfigured
	}
	return storeDown
}

// newRedisClient never quotes a password in its errors.
func (c *config) newRedisClient() (redis.UniversalClient, error) {
	u, err := url.Parse(c.redis)
	// A # or a / in a password ends the host early, and the rest would be dialled and logged.
	if err != nil || u.Opaque != "" || u.Fragment != "" || u.Scheme != "unix" && strings.Contains(u.Path, "@") {
		return nil, errRedisURL
	}
	explain := func(err error) error {
		if strings.Contains(u.RawQuery, "@") || strings.Contains(u.RawQuery, "password") {
			return errRedisURL // go-redis quotes the parts of the query that it cannot use
		}
		return err
	}
	sentinel := u.Query().Has("master_name")
	switch {
	case sentinel && c.redisCluster:
		return nil, errors.New("master_name is for Sentinel, which does not go with -redis-cluster")
	case c.redisCluster && !slices.Contains([]string{"", "/", "/0"}, u.Path):
		return nil, errors.New("a Cluster has only database 0")
	case c.redisCluster:
		o, err := redis.ParseClusterURL(c.redis)
		if err != nil {
			return nil, explain(err)
		}
		o.Password = cmp.Or(c.redisPassword, o.Password)
		o.ContextTimeoutEnabled = true
		return redis.NewClusterClient(o), nil
	case sentinel:
		o, err := redis.ParseFailoverURL(c.redis)
		if err != nil {
			return nil, explain(err)
		}
		if o.ReplicaOnly || o.RouteByLatency || o.RouteRandomly {
			return nil, errors.New("only the primary can decide: leave out replica_only, route_by_latency and route_randomly")
		}
		o.Password = cmp.Or(c.redisPassword, o.Password)
		o.SentinelPassword = cmp.Or(c.sentinelPassword, o.SentinelPassword)
		o.ContextTimeoutEnabled = true
		return redis.NewFailoverClient(o), nil
	}
	o, err := redis.ParseURL(c.redis)
	if err != nil {
		return nil, explain(err)
	}
	o.Password = cmp.Or(c.redisPassword, o.Password)
	o.ContextTimeoutEnabled = true
	return redis.NewClient(o), nil
}

// redisLog sends go-redis's own messages to slog.
type redisLog struct{}

func (redisLog) Printf(ctx context.Context, format string, args ...any) {
	slog.WarnContext(ctx, "redis client", "message", fmt.Sprintf(format, args...))
}
