package main

import (
	"errors"
	"flag"
	"fmt"
	"slices"
	"time"
)

// backendConfig says where usage is kept, and who hears of alerts.
type backendConfig struct {
	snapshot      string
	snapshotEvery time.Duration

	redis, redisPrefix, redisFallback string
	redisReplicas                     int
	redisTimeout, advance             time.Duration
}

func (c *config) defineBackend(fs *flag.FlagSet) {
	fs.StringVar(&c.snapshot, "snapshot", "", "`file` that keeps usage across restarts")
	fs.DurationVar(&c.snapshotEvery, "snapshot-every", 10*time.Second, "time between saves, which is what a crash loses; 0 saves only at the end")

	fs.StringVar(&c.redis, "redis", "", "share usage through the Redis at this `URL`, as redis://HOST:6379/0 or rediss://...")
	fs.StringVar(&c.redisPrefix, "redis-prefix", "weir", "`text` that every Redis key starts with")
	fs.StringVar(&c.redisFallback, "redis-fallback", "share", "`mode` while Redis is down: share (of what each key has left), local (a fixed part of each limit), open or closed")
	fs.IntVar(&c.redisReplicas, "redis-replicas", 1, "`number` of servers that the local fallback divides each limit by; alone, it selects that fallback")
	fs.DurationVar(&c.redisTimeout, "redis-timeout", 500*time.Millisecond, "longest wait for Redis")
	fs.DurationVar(&c.advance, "advance", 0, "draw blocks of a busy key's units from Redis, and hold them this long; 0 is off")
}

var backendNeeds = map[string][]string{
	"snapshot-every": {"snapshot"},
	"redis-prefix":   {"redis"}, "redis-fallback": {"redis"}, "redis-replicas": {"redis"}, "redis-timeout": {"redis"},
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
	case c.snapshot != "" && c.redis != "":
		return errors.New("give -snapshot or -redis, not both: with Redis, the usage is kept there")
	case !slices.Contains([]string{"share", "local", "open", "closed"}, c.redisFallback):
		return fmt.Errorf("-redis-fallback is %q: want share, local, open or closed", c.redisFallback)
	case c.redisReplicas < 1:
		return errors.New("-redis-replicas must be at least 1")
	case c.redisReplicas > 1 && c.redisFallback != "local":
		return errors.New("-redis-replicas needs -redis-fallback local")
	}
	return nil
}
