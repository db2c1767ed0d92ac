// Command adserver is a small ad server built on weir: a QPS cap for each bidder,
// frequency caps at three levels, and campaigns with flights, alone or as a fleet on Redis.
//
//	POST /bid?bidder=north&user=7    a bid as JSON, or 204 if no ad may be shown
//	POST /win?id=ID&price=2500       the win notice, which charges the campaign
//	POST /loss?id=ID                 the loss notice, which frees the price and the impression
//	GET  /metrics, /debug/pprof/
//
// With -drive it runs seeded auctions, and reports what happened.
package main

import (
	"cmp"
	"context"
	"crypto/rand"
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
	selfDrive := flag.Bool("drive", false, "run seeded auctions, print a report and exit")
	c := config{key: os.Getenv("ADSERVER_KEY"), noticeWait: 5 * time.Minute}
	flag.StringVar(&c.dir, "state", "", "this process's `directory`, which keeps its caps across a restart, and without -redis the budgets")
	flag.StringVar(&c.redis, "redis", "", "the `address` of the Redis through which several processes share budgets and open bids")
	d := driver{started: time.Now(), ads: tally{}}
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
	case c.key == "" && (c.dir != "" || c.redis != ""):
		err = errors.New("-state and -redis need a secret in ADSERVER_KEY, the same for every process")
	default:
		c.key = cmp.Or(c.key, rand.Text())
		err = listenAndServe(ctx, *addr, c)
	}
	stop()
	if err != nil {
		fmt.Fprintln(os.Stderr, "adserver:", err)
		os.Exit(1)
	}
}

func listenAndServe(ctx context.Context, addr string, c config) error {
	ln, err := net.Listen("tcp", addr)
	if err != nil {
		return err
	}
	s, err := newServer(ctx, c)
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
