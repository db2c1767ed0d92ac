// Command fleet overloads one limit from four processes with advances, on a Redis of its own,
// and kills one of them. It judges them by their own logs, and fails if they miss a target.
// Run it from the bench folder.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"log"
	"os"
	"os/signal"
	"path/filepath"
	"slices"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/weir/weir/bench/cmd/fleet/trace"
)

const (
	// The burst is the least that allows the default hold.
	rate, burst = 200_000, 40_000
	replicas    = 4
	// In requests a second from each worker. Three are still an overload.
	offered, offeredDirect = 100_000, 4_000
	length, killAfter      = 10 * time.Second, 6 * time.Second

	wantPercent, wantPerCall = 98, 500
	wantRecovery             = time.Second
	recoveryWindow           = 250 * time.Millisecond
)

func main() {
	beside := flag.String("beside", "", "add a fifth worker, without advances, built from this `commit`")
	flag.Parse()
	if err := run(*beside); err != nil {
		log.Fatal(err)
	}
}

func run(beside string) error {
	ctx, cancel := signal.NotifyContext(context.Background(), os.Interrupt)
	defer cancel()
	dir, err := os.MkdirTemp("", "weir-fleet")
	if err != nil {
		return err
	}
	defer func() { _ = os.RemoveAll(dir) }()
	programs := slices.Repeat([]string{filepath.Join(dir, "worker.exe")}, replicas)
	if err := runIn(ctx, ".", "go", "build", "-o", programs[0], "./"+source+"/worker"); err != nil {
		return err
	}
	if beside != "" {
		programs = append(programs, filepath.Join(dir, "direct.exe"))
		if err := buildAt(ctx, beside, dir, programs[replicas]); err != nil {
			return err
		}
	}
	addr, stop, err := startRedis(ctx, dir)
	if err != nil {
		return err
	}
	defer stop()
	o, err := overload(ctx, addr, programs)
	if err != nil {
		return err
	}
	return o.report()
}

// outcome is what a run left. The first worker is the one that was killed.
type outcome struct {
	traces       [][]trace.Request
	killed, dead int64 // before the signal, and after its process ended
	keys         int   // of limits on the server, just before the kill
}

func overload(ctx context.Context, addr string, programs []string) (o outcome, err error) {
	start := time.Now().Add(time.Second)
	var workers []worker
	for i, program := range programs {
		perSecond := offered
		if i >= replicas {
			perSecond = offeredDirect
		}
		w, err := startWorker(ctx, program, addr, perSecond, start)
		if err != nil {
			return o, err
		}
		defer kill(w.Cmd)
		workers = append(workers, w)
	}
	select {
	case <-time.After(time.Until(start.Add(killAfter))):
	case <-ctx.Done():
	}
	client := redis.NewClient(&redis.Options{Addr: addr})
	defer func() { _ = client.Close() }()
	keys, err := client.Keys(ctx, "weir:[12]:*").Result()
	if err != nil {
		return o, err
	}
	o.keys = len(keys)
	o.killed = time.Now().UnixNano()
	kill(workers[0].Cmd)
	o.dead = time.Now().UnixNano()
	for _, w := range workers[1:] {
		if err := w.Wait(); err != nil {
			return o, fmt.Errorf("a worker failed: %w", err)
		}
	}
	for _, w := range workers {
		requests, err := w.trace()
		if err != nil {
			return o, err
		}
		o.traces = append(o.traces, requests)
	}
	return o, nil
}

func (o outcome) report() error {
	var granted, asked, calls int
	fmt.Printf("%-8s %9s %9s %12s %13s\n", "worker", "requests", "grants", "store calls", "store errors")
	for i, requests := range o.traces {
		var grants, failures int
		for _, r := range requests {
			if r.Allowed {
				grants++
			}
			if r.Failed {
				failures++
			}
		}
		name, own := "advance", int(requests[len(requests)-1].Calls)
		if granted += grants; i < replicas {
			asked, calls = asked+len(requests), calls+own
		} else {
			name = "direct"
		}
		if i == 0 {
			name = "killed"
		}
		fmt.Printf("%-8s %9d %9d %12d %13d\n", name, len(requests), grants, own, failures)
	}

	var missed error
	check := func(met bool, format string, args ...any) {
		verdict := "ok"
		if !met {
			verdict, missed = "MISSED", errors.New("a target was missed")
		}
		fmt.Printf("%-7s%s\n", verdict, fmt.Sprintf(format, args...))
	}
	limit, all := bucket{int64(time.Second / rate), burst}, slices.Concat(o.traces...)
	// The bound takes the batch that the killed worker never wrote as all granted.
	unwritten := trace.Request{Began: o.traces[0][len(o.traces[0])-1].Ended, Ended: o.dead, Allowed: true}
	peak, exact := limit.peak(append(all, slices.Repeat([]trace.Request{unwritten}, trace.Batch)...)), limit.exact(all)
	took, recovered := limit.recovery(slices.Concat(o.traces[1:]...), o.killed, recoveryWindow, wantPercent)

	fmt.Println()
	check(o.keys == 1 && len(all) > exact*5/4, "%d requests overloaded %d key of %d/s for %v", len(all), o.keys, rate, length)
	check(peak <= burst, "the worst span was %d grants ahead of the rate (bound %d)", peak, burst)
	check(granted*100 >= exact*wantPercent, "%d grants, %.2f%% of an exact limiter's (target %d%%)", granted, 100*float64(granted)/float64(exact), wantPercent)
	check(asked >= calls*wantPerCall, "%d requests for each store call (target %d)", asked/calls, wantPerCall)
	if recovered {
		check(took <= wantRecovery, "%v after the kill, the others had had %d%% of the rate for %v (target %v)", took.Round(time.Millisecond), wantPercent, recoveryWindow, wantRecovery)
	} else {
		check(false, "the others never took up the killed worker's share")
	}
	return missed
}
