package main

import (
	"errors"
	"flag"
	"fmt"
	"net/url"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/weir/weir/contrib/weirserver/internal/webhook"
)

const (
	redisPasswordVariable    = "WEIRSERVER_REDIS_PASSWORD"
	sentinelPasswordVariable = "WEIRSERVER_SENTINEL_PASSWORD"
	webhookSecretVariable    = "WEIRSERVER_WEBHOOK_SECRET"
)

// backendConfig says where usage is kept, and who hears of alerts.
type backendConfig struct {
	snapshot      string
	snapshotEvery time.Duration

	redis, redisPrefix, redisFallback string
	redisReplicas                     int
	redisTimeout, advance             time.Duration
	redisCluster, redisAllowEviction  bool
	redisPassword, sentinelPassword   string

	webhook     string
	webhookKeys webhook.Keys
}

func (c *config) defineBackend(fs *flag.FlagSet) {
	fs.StringVar(&c.snapshot, "snapshot", "", "`file` that keeps usage across restarts, or off (default: one in $XDG_STATE_HOME/weirserver or ~/.local/state/weirserver)")
	fs.DurationVar(&c.snapshotEvery, "snapshot-every", 10*time.Second, "time between full saves; 0 saves only at the end")

	fs.StringVar(&c.redis, "redis", "", "share usage through the Redis at this `URL`, as redis://HOST:6379/0 or rediss://...; add ?master_name=NAME&addr=HOST:PORT for Sentinel")
	fs.BoolVar(&c.redisCluster, "redis-cluster", false, "the -redis URL names a node of a Cluster; add ?addr=HOST:PORT for others")
	fs.BoolVar(&c.redisAllowEviction, "redis-allow-eviction", false, "start even if Redis may evict keys, which forgets usage")
	fs.String("redis-password-file", "", "`file` that holds Redis's password, in place of "+redisPasswordVariable+"; read once")
	fs.String("sentinel-password-file", "", "`file` that holds the Sentinels' own password, in place of "+sentinelPasswordVariable+"; read once")
	fs.StringVar(&c.redisPrefix, "redis-prefix", "weir", "`text` that every Redis key starts with")
	fs.StringVar(&c.redisFallback, "redis-fallback", "share", "`mode` while Redis is down: share (of what each key has left), local (a fixed part of each limit), open or closed")
	fs.IntVar(&c.redisReplicas, "redis-replicas", 1, "`number` of servers that the local fallback divides each limit by; alone, it selects that fallback")
	fs.DurationVar(&c.redisTimeout, "redis-timeout", 500*time.Millisecond, "longest wait for Redis")
	fs.DurationVar(&c.advance, "advance", 0, "draw blocks of a busy key's units from Redis, and hold them this long; 0 is off")

	fs.StringVar(&c.webhook, "webhook", "", "post usage alerts to this `URL`")
	fs.String("webhook-secret-file", "", "`file` that holds the secret which signs alerts, in place of "+webhookSecretVariable+"; read once")
}

var backendNeeds = map[string][]string{
	"snapshot-every": {"snapshot"},
	"webhook":        {"policy"}, "webhook-secret-file": {"webhook"},
	"redis-cluster": {"redis"}, "redis-allow-eviction": {"redis"}, "redis-password-file": {"redis"}, "sentinel-password-file": {"redis"},
	"redis-prefix": {"redis"}, "redis-fallback": {"redis"}, "redis-replicas": {"redis"}, "redis-timeout": {"redis"},
	"advance": {"redis", "policy"},
}

func (c *config) checkBackend(fs *flag.FlagSet) error {
	if err := checkNeeds(fs, backendNeeds); err != nil {
		return err
	}
	if isGiven(fs, "redis-replicas") && !isGiven(fs, "redis-fallback") {
		c.redisFallback = "local"
	}
	switch {
	case isGiven(fs, "snapshot-every") && c.snapshot == snapshotOff:
		return errors.New("-snapshot-every needs a -snapshot file, not off")
	case c.snapshot != "" && c.snapshot != snapshotOff && c.redis != "":
		return errors.New("give -snapshot or -redis, not both: with Redis, the usage is kept there")
	case !slices.Contains([]string{"share", "local", "open", "closed"}, c.redisFallback):
		return fmt.Errorf("-redis-fallback is %q: want share, local, open or closed", c.redisFallback)
	case c.redisReplicas < 1:
		return errors.New("-redis-replicas must be at least 1")
	case c.redisReplicas > 1 && c.redisFallback != "local":
		return errors.New("-redis-replicas needs -redis-fallback local")
	}
	if err := c.readPasswords(fs); err != nil {
		return err
	}
	return c.checkWebhook(fs)
}

func (c *config) readPasswords(fs *flag.FlagSet) (err error) {
	c.redisPassword, err = readSecret(fs, "redis-password-file", redisPasswordVariable)
	if err != nil {
		return err
	}
	c.sentinelPassword, err = readSecret(fs, "sentinel-password-file", sentinelPasswordVariable)
	return err
}

func (c *config) checkWebhook(fs *flag.FlagSet) error {
	if c.webhook == "" {
		return nil
	}
	u, err := url.Parse(c.webhook)
	if err != nil || u.Host == "" || u.Scheme != "http" && u.Scheme != "https" {
		return errors.New("-webhook must be a URL such as https://HOST/PATH")
	}
	secret, err := readSecret(fs, "webhook-secret-file", webhookSecretVariable)
	if err != nil {
		return err
	}
	c.webhookKeys, err = webhook.ParseKeys(secret)
	if err != nil {
		return fmt.Errorf("-webhook needs a secret in -webhook-secret-file or %s: %w", webhookSecretVariable, err)
	}
	return nil
}

// readSecret reads the file that a flag names, without its line end, or else a variable.
func readSecret(fs *flag.FlagSet, fileFlag, variable string) (string, error) {
	path := fs.Lookup(fileFlag).Value.String()
	if path == "" {
		return os.Getenv(variable), nil
	}
	data, err := os.ReadFile(path)
	if err != nil {
		return "", fmt.Errorf("-%s: %w", fileFlag, err)
	}
	secret := strings.TrimRight(string(data), "\r\n")
	if secret == "" {
		return "", fmt.Errorf("-%s: the file is empty", fileFlag)
	}
	return secret, nil
}
