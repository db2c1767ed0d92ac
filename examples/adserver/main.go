// Command adserver is a small ad server built on weir: a QPS cap for each bidder,
// frequency caps at three levels, and paced campaign budgets.
//
//	POST /bid?bidder=north&user=7    a bid as JSON, or 204 if no ad may be shown
//	POST /win?id=ID&price=2500       the win notice, which charges the campaign
//	POST /loss?id=ID                 the loss notice, which frees the price and the impression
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
	dir := flag.String("state", "", "the `directory` that keeps caps and budgets across a restart")
	var d driver
	flag.DurationVar(&d.duration, "for", 5*time.Second, "how long -drive runs")
	flag.Uint64Var(&d.users, "users", 1_000_000, "the users of -drive")
	flag.Uint64Var(&d.seed, "seed", 1, "the seed of -drive")
	flag.Parse()

	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	var err error
	switch {
	case flag.NArg() > 0:
		err = fmt.Errorf("unexpected argument %q", flag.Arg(0))
	case *selfDrive:
		err = d.run(ctx, os.Stdout)
	default:
		err = listenAndServe(ctx, *addr, *dir)
	}
	stop()
	if err != nil {
		fmt.Fprintln(os.Stderr, "adserver:", err)
		os.Exit(1)
	}
}

func listenAndServe(ctx context.Context, addr, dir string) error {
	ln, err := net.Listen("tcp", addr)
	if err != nil {
		return err
	}
	s, err := newServer(nil, dir)
	if err != nil {
		return errors.Join(err, ln.Close())
	}
	fmt.Printf("listening on http://%s\n", ln.Addr())
	return errors.Join(s.serve(ctx, ln, s.handler()), s.saveCaps(), s.budgets.Close())
}

// serve answers and saves until ctx is done, and then lets the requests in flight finish.
func (s *server) serve(ctx context.Context, ln net.Listener, h http.Handler) error {
	srv := &http.Server{Handler: h, ReadHeaderTimeout: 5 * time.Second}
	failed := make(chan error, 1)
	go func() { failed <- srv.Serve(ln) }()
	for {
		select {
		case err := <-failed:
			return err
		case <-time.After(saveEvery):
			if err := s.saveCaps(); err != nil {
				fmt.Fprintln(os.Stderr, "adserver: saving the caps:", err)
			}
		case <-ctx.Done():
			grace, cancel := context.WithTimeout(context.Background(), 10*time.Second)
			defer cancel()
			return errors.Join(srv.Shutdown(grace), srv.Close())
		}
	}
}
