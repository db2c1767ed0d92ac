package main

import (
	"errors"
	"fmt"
	"io"
	"net/http"
	"runtime"
	"slices"
	"time"
)

// report fails if a cap was exceeded.
func (d *driver) report(w io.Writer, took time.Duration) error {
	if len(d.checks) == 0 {
		return errors.New("no auction ran: give -for more time")
	}
	slices.Sort(d.checks)
	percentile := func(p float64) time.Duration { return d.checks[int(p*float64(len(d.checks)-1))].Round(100) }
	over, full := d.ads.check()
	var mem runtime.MemStats
	runtime.GC()
	runtime.ReadMemStats(&mem)

	_, err := fmt.Fprintf(w, `auctions     %.0f a second over HTTP (%d served, %d unfilled, %d refused by QPS caps)
cap check    p50 %v, p99 %v, p99.9 %v for %d candidates
memory       %d MB of heap, with %d users
violations   %v by creative, campaign and advertiser, whose caps were reached %v times
`,
		float64(len(d.checks))/took.Seconds(), d.statuses[http.StatusOK], d.statuses[http.StatusNoContent], d.statuses[http.StatusTooManyRequests],
		percentile(0.5), percentile(0.99), percentile(0.999), candidateCount, mem.HeapAlloc/1e6, d.server.caps.Len(), over, full)
	if slices.Max(over[:]) > 0 {
		return errors.New("the frequency caps were exceeded")
	}
	return err
}
