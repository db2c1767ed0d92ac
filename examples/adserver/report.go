package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"runtime"
	"slices"
	"time"
)

// driveAndReport fails if a cap was exceeded.
func driveAndReport(ctx context.Context, t traffic, w io.Writer) error {
	d, err := newDriver(t)
	if err != nil {
		return err
	}
	if err := d.run(ctx); err != nil {
		return err
	}
	return d.report(w)
}

func (d *driver) report(w io.Writer) error {
	o := &d.out
	auctions := o.served + o.unfilled
	if auctions == 0 {
		return errors.New("no auction ran: give -for more time")
	}
	slices.Sort(o.checks)
	percentile := func(p float64) time.Duration {
		return o.checks[int(p*float64(len(o.checks)-1))].Round(100 * time.Nanosecond)
	}
	violations := o.ads.violations(hourlyCap, time.Hour) + o.ads.violations(dailyCap, 24*time.Hour)
	var mem runtime.MemStats
	runtime.GC()
	runtime.ReadMemStats(&mem)

	_, err := fmt.Fprintf(w, `auctions     %.0f a second over HTTP (%d served, %d unfilled, %d refused by QPS caps)
cap check    p50 %v, p99 %v, p99.9 %v for %d candidates, with %d allocations
memory       %d MB of heap, with %d keys in the daily cap and %d in the hourly
violations   %d (%d pairs of user and campaign reached the daily cap)
`,
		float64(auctions)/o.took.Seconds(), o.served, o.unfilled, o.refused,
		percentile(0.5), percentile(0.99), percentile(0.999), candidateCount, d.allocationsPerCheck(),
		mem.HeapAlloc/1e6, d.server.caps.day.Len(), d.server.caps.hour.Len(),
		violations, o.ads.atCap(dailyCap))
	if violations > 0 {
		return fmt.Errorf("the frequency caps were exceeded %d times", violations)
	}
	return err
}

// allocationsPerCheck counts while nothing else runs, and rounds down as benchmarks do.
func (d *driver) allocationsPerCheck() uint64 {
	const checks = 1000
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	for user := range uint64(checks) {
		d.server.caps.open(user, d.server.catalog.candidates(user))
	}
	runtime.ReadMemStats(&after)
	return (after.Mallocs - before.Mallocs) / checks
}
