// Command load runs wrk against weirhttp on loopback. It fails unless the 2xx
// responses that wrk counted are within the limit's bound, and at least 98% of it.
package main

import (
	"errors"
	"fmt"
	"log"
	"net/http"
	"net/http/httptest"
	"os/exec"
	"regexp"
	"strconv"
	"time"

	"github.com/weir/weir"
	"github.com/weir/weir/weirhttp"
)

const rate, burst = 1000, 100

func main() {
	if err := run(); err != nil {
		log.Fatal(err)
	}
}

func run() error {
	l, err := weir.New[string](weir.TokenBucket(rate, time.Second, burst))
	if err != nil {
		return err
	}
	server := httptest.NewServer(weirhttp.Limit(l, weirhttp.ClientIP())(http.HandlerFunc(func(http.ResponseWriter, *http.Request) {})))
	defer server.Close()

	// wrk's whole life is the span, so the bound does not rest on its rounded report.
	start := time.Now()
	out, err := exec.Command("wrk", "-t1", "-c32", "-d10s", server.URL).CombinedOutput()
	span := time.Since(start)
	if fmt.Printf("%s", out); err != nil {
		return err
	}
	counts := regexp.MustCompile(`(?s)(\d+) requests in .*Non-2xx or 3xx responses: (\d+)`).FindSubmatch(out)
	if counts == nil {
		return errors.New("wrk reported no denials")
	}
	total, totalErr := strconv.Atoi(string(counts[1]))
	denied, deniedErr := strconv.Atoi(string(counts[2]))
	if err := errors.Join(totalErr, deniedErr); err != nil {
		return err
	}

	granted, bound := total-denied, burst+int(span*rate/time.Second)
	fmt.Printf("%d of %d requests got a 2xx in %v: %.2f%% of the bound, %d\n",
		granted, total, span.Round(time.Millisecond), 100*float64(granted)/float64(bound), bound)
	if granted > bound || granted*100 < bound*98 {
		return errors.New("that is not between 98% and 100%")
	}
	return nil
}
