// Weirserver serves a weir policy, or an envoyproxy/ratelimit configuration, to programs that
// are not Go: over HTTP, as forward authentication, and by Envoy's rate limit protocol.
// See docs/server.md, or run it with -help.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"log/slog"
	"os"
	"os/signal"
	"syscall"
	_ "time/tzdata" // A policy names time zones, and a bare container has none.

	"github.com/redis/go-redis/v9"

	"github.com/weir/weir/contrib/weirserver/internal/envoy"
)

func main() {
	c, err := parseFlags(os.Args[1:], os.Getenv, os.Stdout)
	if errors.Is(err, flag.ErrHelp) {
		return
	}
	if err != nil {
		fmt.Fprintf(os.Stderr, "weirserver: %v\nSee weirserver -help.\n", err)
		os.Exit(2)
	}
	c.envoy = envoy.OptionsFromEnv(os.Getenv)
	slog.SetDefault(slog.New(slog.NewTextHandler(os.Stderr, nil)))
	redis.SetLogger(redisLog{})
	ctx, stop := signal.NotifyContext(context.Background(), syscall.SIGTERM, os.Interrupt)
	// A second signal is caught too: the drain is bounded, and dying in it would lose usage.
	err = run(ctx, c)
	stop()
	if err != nil {
		slog.Error("weirserver failed", "error", err)
		os.Exit(1)
	}
}
