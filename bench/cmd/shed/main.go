// Command shed measures weirhttp.Shed on real net/http servers, over loopback. One server is bound
// by its CPU, and one by a pool. Each runs in a process of its own, and this one sends the load.
//
// Goodput is the replies a second that are a 200 and meet the client's deadline. Its peak is that of
// the server with no guard, under just enough clients to keep it busy. Then a new server, with Shed
// or with no guard, gets half of that for a moment, and then several times that. Those clients do not
// wait for each other.
package main

import (
	"errors"
	"flag"
	"fmt"
	"log"
	"os"
	"text/tabwriter"
	"time"
)

type config struct {
	length, deadline time.Duration
	overload         float64
	procs            int
	cold             bool
}

func main() {
	log.SetFlags(0)
	var c config
	flag.DurationVar(&c.length, "time", time.Minute, "length of the whole run; 10s is a smoke test")
	flag.DurationVar(&c.deadline, "deadline", 500*time.Millisecond, "how long a client waits")
	flag.Float64Var(&c.overload, "overload", 3, "the load, as a multiple of the peak")
	flag.IntVar(&c.procs, "procs", 1, "the servers' GOMAXPROCS")
	flag.BoolVar(&c.cold, "cold", false, "overload each server from its first request")
	only := flag.String("only", "", "measure one server: cpu or pool")
	serveAs := flag.String("serve", "", "be the server of this kind, as the command starts itself")
	guarded := flag.Bool("shed", false, "with -serve, use Shed")
	flag.Parse()

	if *serveAs != "" {
		log.Fatal(serve(*serveAs, *guarded))
	}
	kinds := []string{"cpu", "pool"}
	if *only != "" {
		kinds = []string{*only}
	}
	if err := c.run(kinds); err != nil {
		log.Fatal(err)
	}
}

func (c config) run(kinds []string) error {
	if c.length <= 0 || c.deadline <= 0 || c.overload <= 0 || c.procs <= 0 {
		return errors.New("-time, -deadline, -overload and -procs must be positive")
	}
	// Each server's time is a tenth for the peak, and the rest for two overloads.
	each := c.length / time.Duration(len(kinds))
	peakLength, end := each/10, each*9/20
	calm := end / 6
	if c.cold {
		calm = 0
	}
	middle := (calm + end) / 2

	out := tabwriter.NewWriter(os.Stdout, 0, 0, 2, ' ', 0)
	_, _ = fmt.Fprintln(out, "SERVER\tGUARD\tPEAK/S\tSENT/S\tREFUSED/S\tFAILED/S\tGOOD/S\tOF PEAK\tP99\tOF PEAK, FIRST HALF")
	for _, kind := range kinds {
		clients := 2 * poolSize
		if kind == "cpu" {
			clients = 4 * c.procs
		}
		replies, err := c.against(kind, false, func(l *load) { l.closedLoop(clients, peakLength) })
		if err != nil {
			return err
		}
		peak := summarize(replies, peakLength/4, peakLength).good
		if peak == 0 {
			return fmt.Errorf("the %s server gave no reply in time", kind)
		}
		for _, guard := range []string{"Shed", "none"} {
			replies, err := c.against(kind, guard == "Shed", func(l *load) { l.openLoop(phase{peak / 2, calm}, phase{c.overload * peak, end}) })
			if err != nil {
				return err
			}
			first, s := summarize(replies, calm, middle), summarize(replies, middle, end)
			_, _ = fmt.Fprintf(out, "%s\t%s\t%.0f\t%.0f\t%.0f\t%.0f\t%.0f\t%.0f%%\t%v\t%.0f%%\n", kind, guard,
				peak, s.good+s.refused+s.failed, s.refused, s.failed, s.good, 100*s.good/peak, s.p99.Round(time.Millisecond), 100*first.good/peak)
		}
	}
	_, _ = fmt.Fprintf(out, "\nEach server had half its peak for %v, and then %gx for %v. All but the last column are of the second half of that.\n",
		calm.Round(time.Millisecond), c.overload, (end - calm).Round(time.Millisecond))
	_, _ = fmt.Fprintf(out, "A request fails if it has no reply in %v. P99 is of the good replies.\n", c.deadline)
	return out.Flush()
}

// against starts a server, and returns its replies to the load that send makes.
func (c config) against(kind string, guarded bool, send func(*load)) ([]reply, error) {
	url, stop, err := startServer(kind, guarded, c.procs)
	if err != nil {
		return nil, err
	}
	defer stop()
	l := newLoad(url, c.deadline)
	defer l.client.CloseIdleConnections()
	send(l)
	return l.replies, nil
}
