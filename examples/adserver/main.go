// Command adserver is a small ad server built on weir: a QPS cap for each bidder,
// frequency caps for each user and campaign, and paced campaign budgets.
//
//	POST /bid?bidder=north&user=7    a bid as JSON, or 204 if no campaign may be shown
//	POST /win?id=ID&price=2500       the win notice, which charges the campaign
//	GET  /metrics, /debug/pprof/
//
// With -drive it sends itself seeded traffic, and reports what happened.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"net"
	"net/http"
	"os"
	"os/signal"
	"syscall"
	"time"
)

func main() {
	addr := flag.String("addr", "127.0.0.1:8080", "the `address` to listen on; /metrics and pprof are there too")
	selfDrive := flag.Bool("drive", false, "send the server seeded traffic on a free loopback port, print a report and exit")
	t := traffic{}
	flag.DurationVar(&t.duration, "for", 5*time.Second, "how long -drive runs")
	flag.Uint64Var(&t.users, "users", 1_000_000, "the users of -drive")
	flag.Uint64Var(&t.seed, "seed", 1, "the seed of -drive")
	flag.Parse()

	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	var err error
	switch {
	case flag.NArg() > 0:
		err = fmt.Errorf("unexpected argument %q", flag.Arg(0))
	case *selfDrive:
		err = driveAndReport(ctx, t, os.Stdout)
	default:
		err = listenAndServe(ctx, *addr)
	}
	stop()
	if err != nil {
		fmt.Fprintln(os.Stderr, "adserver:", err)
		os.Exit(1)
	}
}

func listenAndServe(ctx context.Context, addr string) error {
	s, err := newServer(nil)
	if err != nil {
		return err
	}
	ln, err := net.Listen("tcp", addr)
	if err != nil {
		return err
	}
	fmt.Printf("listening on http://%s\n", ln.Addr())
	return serve(ctx, ln, s.handler())
}

// serve answers until ctx is done, and then lets the requests in flight finish.
func serve(ctx context.Context, ln net.Listener, h http.Handler) error {
	srv := &http.Server{Handler: h, ReadHeaderTimeout: 5 * time.Second}
	failed := make(chan error, 1)
	go func() { failed <- srv.Serve(ln) }()
	select {
	case err := <-failed:
		return err
	case <-ctx.Done():
	}
	grace, cancel := context.WithTimeout(context.Background(), 10*time.Second)
	defer cancel()
	if err := srv.Shutdown(grace); err != nil {
		return errors.Join(fmt.Errorf("stopping: %w", err), srv.Close())
	}
	return nil
}
