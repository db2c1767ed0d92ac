package main

import (
	"context"
	"io"
	"math/rand/v2"
	"net/http"
	"slices"
	"sync"
	"time"
)

// reply is how one request ended.
type reply struct {
	at, took time.Duration // at is from the start of the load
	status   int           // 0 if there was none in time
}

// load sends requests to one server, and never retries.
type load struct {
	url      string
	deadline time.Duration
	client   *http.Client
	start    time.Time

	mu      sync.Mutex
	replies []reply
}

func newLoad(url string, deadline time.Duration) *load {
	client := &http.Client{Transport: &http.Transport{MaxIdleConnsPerHost: 4096}}
	return &load{url: url, deadline: deadline, client: client, start: time.Now()}
}

// closedLoop has each client send its next request when the last has ended.
func (l *load) closedLoop(clients int, length time.Duration) {
	var all sync.WaitGroup
	for range clients {
		all.Go(func() {
			for time.Since(l.start) < length {
				l.send(time.Now())
			}
		})
	}
	all.Wait()
}

// phase is a rate that lasts until some time from the start of the load.
type phase struct {
	perSecond float64
	until     time.Duration
}

// openLoop sends requests at random times, whatever becomes of them.
func (l *load) openLoop(phases ...phase) {
	random := rand.New(rand.NewPCG(1, 2))
	var all sync.WaitGroup
	var at time.Duration
	for _, p := range phases {
		for at < p.until {
			due := l.start.Add(at)
			time.Sleep(time.Until(due))
			all.Go(func() { l.send(due) })
			at += time.Duration(random.ExpFloat64() / p.perSecond * float64(time.Second))
		}
	}
	all.Wait()
}

// send times a request from when it was due, so that a late generator hides no delay.
func (l *load) send(due time.Time) {
	ctx, cancel := context.WithDeadline(context.Background(), due.Add(l.deadline))
	defer cancel()
	r := reply{status: l.get(ctx)}
	r.at, r.took = time.Since(l.start), time.Since(due)
	if r.took > l.deadline {
		r.status = 0
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	l.replies = append(l.replies, r)
}

// get returns the status, or 0 for a failure.
func (l *load) get(ctx context.Context) int {
	req, err := http.NewRequestWithContext(ctx, http.MethodGet, l.url, nil)
	if err != nil {
		return 0
	}
	resp, err := l.client.Do(req)
	if err != nil {
		return 0
	}
	defer func() { _ = resp.Body.Close() }()
	if _, err := io.Copy(io.Discard, resp.Body); err != nil {
		return 0
	}
	return resp.StatusCode
}

// summary has replies a second.
type summary struct {
	good, refused, failed float64
	p99                   time.Duration
}

// summarize counts the requests that ended in a span, so that goodput cannot pass the server's capacity.
func summarize(replies []reply, from, to time.Duration) (s summary) {
	one := 1 / (to - from).Seconds()
	var took []time.Duration
	for _, r := range replies {
		switch {
		case r.at < from || r.at >= to:
		case r.status == http.StatusOK:
			s.good += one
			took = append(took, r.took)
		case r.status == http.StatusServiceUnavailable:
			s.refused += one
		default:
			s.failed += one
		}
	}
	if len(took) > 0 {
		slices.Sort(took)
		s.p99 = took[len(took)*99/100]
	}
	return s
}
