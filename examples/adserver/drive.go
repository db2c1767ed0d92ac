package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"net"
	"net/http"
	"sync"
	"sync/atomic"
	"time"
)

const (
	connections = 8
	// adTime passes for the caps and budgets during a drive, so that the daily cap binds too.
	adTime = 20 * time.Hour
	// history is how many campaigns each user has seen once before a drive.
	history = 2
)

// traffic describes a drive.
type traffic struct {
	duration    time.Duration
	users, seed uint64
}

// fastClock stands still until it is started, and then runs through adTime in one drive.
type fastClock struct {
	speed   float64
	started atomic.Pointer[time.Time]
}

func (c *fastClock) elapsed() time.Duration {
	if started := c.started.Load(); started != nil {
		return time.Duration(float64(time.Since(*started)) * c.speed)
	}
	return 0
}

func (c *fastClock) Now() time.Time {
	return time.Date(2026, 1, 1, 0, 0, 0, 0, time.UTC).Add(c.elapsed())
}

// driver sends a server bids and win notices over HTTP, and tallies the answers.
type driver struct {
	traffic
	server *server
	clock  *fastClock
	client *http.Client
	url    string

	mu  sync.Mutex
	out outcome
}

type outcome struct {
	took                      time.Duration
	served, unfilled, refused int
	checks                    []time.Duration
	ads                       tally
}

func newDriver(t traffic) (*driver, error) {
	if t.duration < time.Millisecond || t.users < 1 || t.users > 5_000_000 {
		return nil, fmt.Errorf("-for must be 1ms or more and -users from 1 to 5000000, got %v and %d", t.duration, t.users)
	}
	d := &driver{
		traffic: t, clock: &fastClock{speed: float64(adTime) / float64(t.duration)}, out: outcome{ads: tally{}},
		client: &http.Client{Transport: &http.Transport{MaxIdleConnsPerHost: connections}},
	}
	var err error
	if d.server, err = newServer(d.clock); err != nil {
		return nil, err
	}
	d.server.observe = func(took time.Duration) {
		d.mu.Lock()
		defer d.mu.Unlock()
		d.out.checks = append(d.out.checks, took)
	}
	return d, nil
}

// seenBefore returns the campaigns in a user's history.
func (d *driver) seenBefore(user uint64) []campaign {
	return d.server.catalog.candidates(user)[:history]
}

func (d *driver) run(ctx context.Context) error {
	for user := uint64(0); user < d.users && ctx.Err() == nil; user++ {
		for _, c := range d.seenBefore(user) {
			d.server.caps.charge(pair{user, c.id})
		}
	}

	ln, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return err
	}
	d.url = "http://" + ln.Addr().String()
	serving, stop := context.WithCancel(context.Background())
	stopped := make(chan error, 1)
	go func() { stopped <- serve(serving, ln, d.server.handler()) }()

	start := time.Now()
	d.clock.started.Store(&start)
	errs := make([]error, connections)
	var wg sync.WaitGroup
	for i := range errs {
		wg.Go(func() {
			r := rand.New(rand.NewPCG(d.seed, uint64(i)))
			users := rand.NewZipf(r, 1.05, 1, d.users-1)
			for errs[i] == nil && ctx.Err() == nil && time.Since(start) < d.duration {
				errs[i] = d.auction(r, users.Uint64())
			}
		})
	}
	wg.Wait()
	d.out.took = time.Since(start)
	d.client.CloseIdleConnections()
	stop()
	return errors.Join(append(errs, <-stopped, ctx.Err())...)
}

// auction asks for one bid. One in twenty comes from the small bidder, and one in five wins.
func (d *driver) auction(r *rand.Rand, user uint64) error {
	bidder, wins := "north", r.IntN(5) == 0
	if r.IntN(20) == 0 {
		bidder = "south"
	}
	from := d.clock.elapsed()
	status, body, err := d.post(fmt.Sprintf("/bid?bidder=%s&user=%d", bidder, user))
	var b bid
	if status == http.StatusOK {
		err = json.Unmarshal(body, &b)
	}
	if err != nil {
		return err
	}
	d.record(status, pair{user, b.Campaign}, span{from, d.clock.elapsed()})
	if status == http.StatusOK && wins {
		_, _, err = d.post(fmt.Sprintf("/win?id=%s&price=%d", b.ID, b.Price*9/10))
	}
	return err
}

func (d *driver) post(path string) (status int, body []byte, err error) {
	resp, err := d.client.Post(d.url+path, "", nil)
	if err != nil {
		return 0, nil, err
	}
	body, err = io.ReadAll(resp.Body)
	if err = errors.Join(err, resp.Body.Close()); err != nil {
		return 0, nil, err
	}
	if resp.StatusCode >= 300 && resp.StatusCode != http.StatusTooManyRequests {
		return 0, nil, fmt.Errorf("%s: %s: %s", path, resp.Status, body)
	}
	return resp.StatusCode, body, nil
}

func (d *driver) record(status int, key pair, when span) {
	d.mu.Lock()
	defer d.mu.Unlock()
	switch status {
	case http.StatusTooManyRequests:
		d.out.refused++
	case http.StatusNoContent:
		d.out.unfilled++
	default:
		d.out.served++
		ads, known := d.out.ads[key]
		for _, c := range d.seenBefore(key[0]) {
			if !known && c.id == key[1] {
				ads = append(ads, span{})
			}
		}
		d.out.ads[key] = append(ads, when)
	}
}
